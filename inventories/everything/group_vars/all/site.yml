---
# Each part is off unless its variable is here. Leave out what your site already runs.

# docs/admin/drivers.md. Fabric Manager comes with it on NVSwitch machines.
gpuyard_driver: nvidia-580.95.05
# docs/admin/fabric.md
gpuyard_fabric: true

# docs/admin/container-runtimes.md, which also has enroot and pyxis.
# On Debian 13, add the download's sum to gpuyard_container_checksums.
gpuyard_container_runtimes: [apptainer]

# docs/admin/site-features.md
gpuyard_host_names: true
gpuyard_clock: true
# Not on /home, which on most machines already holds the admin's own home.
gpuyard_shared_home: controller:/srv/home
gpuyard_shared_home_path: /shared/home

# docs/admin/site-features.md. ssh_keys takes the lines of .pub files.
gpuyard_groups:
  research: 20000
gpuyard_users:
  - {name: ada, uid: 20001, groups: [research], ssh_keys: []}
  - {name: ben, uid: 20002, groups: [research], ssh_keys: []}
gpuyard_job_limits: true
gpuyard_ssh_guard: true

# docs/admin/site-features.md
slurm_job_scratch: /scratch
slurm_job_hooks: true

# docs/admin/fair-use.md
slurm_fair_use:
  gpus_per_user: 16
  default_time: 4h

# docs/admin/site-features.md
gpuyard_login_tools: true

# docs/admin/alerts.md. A webhook's URL is a secret: put vault_slack_webhook in a file of `ansible-vault create`.
# Without that file a run stops. For a receiver of your own, there is gpuyard_alerts_webhook.
gpuyard_alerts_slack: "{{ vault_slack_webhook }}"
gpuyard_metrics: true
