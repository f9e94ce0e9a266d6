"""The Prometheus exporter of nodes and of the controller."""
