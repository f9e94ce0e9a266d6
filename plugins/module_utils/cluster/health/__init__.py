"""The one judgement of a node and its cards: signals in, findings out."""
