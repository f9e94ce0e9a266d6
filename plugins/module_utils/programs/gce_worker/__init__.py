"""What runs on a VM of Compute Engine: its share of a run, the uploads, and its own deletion."""
