---
argument_specs:
  main:
    short_description: (private) Give each job local scratch, and run the site's own prologs and epilogs
    description:
      - A step of the role slurm_cluster, which documents every variable and names the programs in slurm.conf.
