"""The Argo Workflows backend."""
