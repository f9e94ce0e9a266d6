---
# The RDMA packages are installed with the others (module_utils/cluster/packages/needs.py), and the ports are checked by the node program.
[]
