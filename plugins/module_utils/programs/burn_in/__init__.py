"""The node's side of a burn-in: load every GPU, watch the cards, and log what happens. It gives no verdict."""
