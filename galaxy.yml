---
namespace: gpuyard
name: cluster
version: 0.2.0
readme: README.md
authors:
  - The gpuyard developers
description: From bare GPU machines to a Slurm cluster that is proven to work
license:
  - Apache-2.0
tags: [infrastructure, linux, slurm, gpu, hpc]
build_ignore:
  - ".*"
  - "*.tar.gz"
  - Makefile
  - ansible.cfg
  - benchmarks
  - dist
  - hatch_build.py
  - inventories/lab
  - molecule
  - pyproject.toml
  - scripts
  - tests
