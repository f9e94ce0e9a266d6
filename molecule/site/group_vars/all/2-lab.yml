---
# What the lab changes in the example. A test listens on the controller.
gpuyard_alerts_webhook: http://127.0.0.1:9810/webhook/lab-secret-7f3a
vault_slack_webhook: http://127.0.0.1:9810/slack/lab-secret-7f3a
# Containers cannot serve NFS, and the lab's /home is shared already.
gpuyard_shared_home: controller:/home
gpuyard_shared_home_path: /home
# It would be downloaded. The scenario containers has the runtimes.
gpuyard_container_runtimes: []
gpuyard_metrics_idle_after: 10
slurm_fair_use:
  gpus_per_user: 4
  default_time: 4h
  # alice plays a user of the site's LDAP. Those of gpuyard_users need no listing.
  accounts:
    - name: vision
      users: [alice]
