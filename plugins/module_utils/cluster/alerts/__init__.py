"""Tell a webhook or Slack of drains and failed proofs, from the controller."""
