---
_slurm_cluster_controller: "{{ groups['slurm_controller'][0] }}"
_slurm_cluster_problems: "{{ _gpuyard_activated.problem or _gpuyard_settled.failures | join(_slurm_cluster_newline) }}"
_slurm_cluster_newline: "\n"
_slurm_cluster_first_features: [host_names, clock]

# What the roles leave on a host. While none of it has changed, a run passes the roles over.
_slurm_cluster_watched:
  - /etc/gpuyard/tcpx.json
  - /etc/logrotate.d/slurmctld
  - /etc/logrotate.d/slurmd
  - /etc/logrotate.d/slurmdbd
  - /etc/munge/munge.key
  - /etc/my.cnf.d/90-gpuyard.cnf
  - /etc/mysql/mariadb.conf.d/90-gpuyard.cnf
  - /etc/slurm
  - /etc/slurm/slurmdbd.conf
  - /etc/systemd/system/gpuyard-boot.service
  - /etc/systemd/system/gpuyard-proof.service
  - /etc/systemd/system/gpuyard-watch.service
  - /etc/systemd/system/multi-user.target.wants/gpuyard-proof.service
  - /etc/systemd/system/multi-user.target.wants/gpuyard-watch.service
  - /etc/systemd/system/slurmd.service.d/gpuyard.conf
  - /etc/systemd/system/slurmdbd.service.d/gpuyard.conf
  - /etc/udev/rules.d/70-gpuyard-amdgpu.rules
  - /usr/bin/lshw
  - /usr/bin/lspci
  - /usr/bin/srun
  - /usr/local/bin/srun
  - /usr/local/libexec/gpuyard-health
  - /usr/local/libexec/gpuyard-load
  - /usr/local/libexec/gpuyard-node
  - /usr/local/libexec/gpuyard-tcpx
  - /usr/local/sbin/gpuyard-proof
  - /usr/local/sbin/munged
  - /usr/local/sbin/slurmctld
  - /usr/local/sbin/slurmd
  - /usr/local/sbin/slurmdbd
  - /usr/sbin/logrotate
  - /usr/sbin/munged
  - /usr/sbin/slurmctld
  - /usr/sbin/slurmd
  - /usr/sbin/slurmdbd
  # Present while the service runs.
  - /run/gpuyard-proof
  - /run/gpuyard-watch
  - /var/lib/gpuyard-proof
  - /var/lib/slurm/slurmctld
  - /var/lib/slurm/slurmd
  - /var/log/slurm
