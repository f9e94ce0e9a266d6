"""All that runs on a cluster's hosts to provision and check them."""
