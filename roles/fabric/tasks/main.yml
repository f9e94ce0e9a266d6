---
# The RDMA packages are installed with the others (module_utils/packages/needs.py), and the ports are checked by the node program.
[]
