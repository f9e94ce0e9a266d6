"""The order and the batches of a rolling reboot."""
