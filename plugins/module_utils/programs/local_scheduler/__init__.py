"""The detached process that drives a run where no scheduler does. Shipped as a zipapp in the work folder."""
