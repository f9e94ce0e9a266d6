---
# One machine with GPUs, provisioned from itself:
#   ansible-playbook -i inventories/workstation site.yml --ask-become-pass
slurm_controller:
  hosts:
    workstation:
      ansible_connection: local
      ansible_python_interpreter: /usr/bin/python3
      slurm_host_address: localhost
slurm_compute:
  hosts:
    workstation:
