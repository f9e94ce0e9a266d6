"""Compute Engine: VMs that are made with gcloud, and delete themselves."""
