"""The Kubernetes backend, and what the Argo backend shares with it."""
