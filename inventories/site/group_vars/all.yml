---
# Variables for the whole cluster go under "all". docs/reference/variables.md lists them.
slurm_cluster_name: research
slurm_partitions:
  - name: train
    nodes: [training]
    max_time: "2-00:00:00"
    default: true
  - name: interactive
    nodes: [notebooks]
    max_time: "8:00:00"
  - name: cpu
    nodes: [preprocessing]
slurm_conf_extra:
  PriorityType: priority/multifactor
  PriorityWeightFairshare: 10000
