"""Take over a cluster that something else has set up."""
