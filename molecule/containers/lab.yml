---
containers: true
nodes:
  - {name: controller, groups: [slurm_controller, slurm_login]}
  - {name: compute-01, gpus: "a100:2"}
  - {name: compute-02, gpus: "a100:2"}
  - {name: compute-03, gpus: "a100:2"}
  - {name: compute-04, gpus: "a100:2"}
vars:
  # Apptainer is what `scripts/set-up apptainer` wraps. enroot and pyxis are in no public repository.
  _folder: "{{ lookup('env', 'GPUYARD_CONTAINER_PACKAGES') }}"
  gpuyard_container_runtimes: "{{ ['apptainer', 'enroot', 'pyxis'] if _folder else ['apptainer'] }}"
  gpuyard_container_packages:
    apptainer: ["{{ playbook_dir | realpath | dirname }}/.venv/apptainer.deb"]
    enroot: "{{ query('fileglob', _folder ~ '/enroot_*.deb', _folder ~ '/enroot+caps_*.deb') | sort }}"
    pyxis: "{{ query('fileglob', _folder ~ '/*pyxis*.deb') }}"
  # No node is an A3 High machine, until a test makes one look so.
  gpuyard_tcpx: true
  slurm_conf_extra: {Epilog: /etc/slurm/site-epilog}
  slurm_extra_files:
    site-epilog: |
      #!/bin/sh
      echo "$SLURM_JOB_ID" >> /run/site-epilogs
