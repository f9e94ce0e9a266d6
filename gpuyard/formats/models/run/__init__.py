"""Run built models, and collect what they leave."""
