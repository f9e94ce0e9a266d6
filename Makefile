# Every target sets up what it needs, so each works in a bare clone.
# Paths stay relative, so the clone's own path may hold spaces.
IN_ENV := scripts/in-env
SUBMAKE := $(MAKE) --no-print-directory
HARNESS := tests/test-gpu-gres-framework.sh
SCENARIOS ?= slurm-24.11 slurm-22.05 packer containers site
# Expressions for pytest's -k. "test" is in every test's name.
ONLY ?= test
# What CI leaves to test-slow. The tests of test_changes.py build on each other, so it can run only their start.
SLOW_24_11 := test_slow or test_operations.py \
	or (test_changes.py and not test_a_partition_edit and not test_the_removal_of_its_partition) \
	or test_swapped_minors or test_shards_amd or test_mig_instances \
	or test_a_wrong_file or test_no_driver_behind \
	or test_check_mode_shows or test_files_that_a_nodes_own_slurmd or test_no_file_changes_once \
	or test_a_job_that_stops_politely or test_up_again or test_a_node_that_cannot_boot
QUICK_22_05 := test_gres_configuration.py or test_gpu_detection.py or test_gpu_scheduling.py \
	or test_two_nodes_get_their_gpus or test_a_failure_skips_only
SLOW_CONTAINERS := test_slow or test_check_mode or test_two_nodes_all_reduce_by_playbook or test_a_source_is_built \
	or test_slurm_accepts_the_corpus or test_the_playbook_runs_a_model or test_slurm_runs_it_on_a3_nodes

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help demo demo-nccl test lint test-unit test-real-slurm test-molecule test-installed test-slow test-qemu benchmarks \
	test-images test-enroot test-collective test-frameworks test-services test-kubernetes test-gpu \
	test-gpu-gres test-gpu-gres-start test-gpu-gres-deploy test-gpu-gres-tests test-gpu-gres-stop test-gpu-gres-status

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-22s %s\n", $$1, $$2 }' Makefile

demo: ## Provision a cluster in containers and run GPU jobs on it (simulated GPUs)
	@scripts/demo

demo-nccl: ## Provision a cluster with containers, and run an all-reduce between two nodes (CPUs and gloo)
	@scripts/demo-nccl

test: ## What CI runs: everything below, but for the parts left to test-slow
	@scripts/set-up dev python39 ptxas sh-lint lab images minio azurite kubernetes argo chromium prometheus
	@scripts/side-by-side '$(IN_ENV) python -m gpuyard.lab.torch_image && $(SUBMAKE) test-real-slurm' \
		'$(SUBMAKE) test-services test-kubernetes ONLY="not test_slow"'
	@scripts/side-by-side '$(SUBMAKE) test-molecule SCENARIOS=slurm-24.11 ONLY="not ($(SLOW_24_11))"' \
		'$(SUBMAKE) lint test-unit test-images test-installed ONLY=test_the_wheel_holds'
	@$(SUBMAKE) test-molecule SCENARIOS=slurm-22.05 ONLY='not test_slow and ($(QUICK_22_05))'
	@GPUYARD_CONTAINER_PACKAGES= $(SUBMAKE) test-molecule SCENARIOS=containers ONLY='not ($(SLOW_CONTAINERS))'

lint: ## Style, types, import rules and Ansible's rules
	@scripts/set-up dev
	$(IN_ENV) ruff check
	$(IN_ENV) ruff format --check
	$(IN_ENV) mypy
	$(IN_ENV) lint-imports
	$(IN_ENV) ansible-lint --offline < /dev/null

test-unit: ## The quick tests, which need no Docker
	@scripts/set-up dev python39 ptxas sh-lint
	$(IN_ENV) pytest tests/unit

test-real-slurm: ## Rendered files, judged by real Slurm daemons
	@scripts/set-up dev lab
	$(IN_ENV) pytest tests/real_slurm

test-collective: ## Our own collective test, on real PyTorch with gloo
	@scripts/set-up dev torch
	$(IN_ENV) pytest tests/collective

test-frameworks: ## The launchers, on real torchrun, DeepSpeed and megatron-core, and three real parsers
	@scripts/set-up dev frameworks
	$(IN_ENV) pytest tests/frameworks

test-images: ## Image imports, with the real tools and a real registry
	@scripts/set-up dev python39 lab images
	$(IN_ENV) pytest tests/images --ignore tests/images/test_enroot.py

test-services: ## Jobs, models and data on real Docker, MinIO, sshd and git; choose with ONLY=
	@scripts/set-up dev python39 lab images minio azurite chromium prometheus
	$(IN_ENV) pytest tests/services -k '$(ONLY)'

test-kubernetes: ## Jobs, models and Workflows on a real Kubernetes control plane; choose with ONLY=
	@scripts/set-up dev lab kubernetes argo
	$(IN_ENV) pytest tests/kubernetes -k '$(ONLY)'

test-enroot: ## Our images against real enroot's; name its packages' folder in GPUYARD_CONTAINER_PACKAGES
	@scripts/set-up dev lab images
	$(IN_ENV) pytest tests/images/test_enroot.py

test-molecule: ## Whole clusters; choose with SCENARIOS= and ONLY=
	@scripts/set-up dev lab $(filter packer,$(SCENARIOS)) $(if $(filter containers,$(SCENARIOS)),apptainer images azurite) \
		$(if $(filter site,$(SCENARIOS)),prometheus)
	export GPUYARD_FAILURES="$$PWD/.venv/failures"; : > "$$GPUYARD_FAILURES"; for scenario in $(SCENARIOS); do \
		GPUYARD_TESTS='$(ONLY)' $(IN_ENV) molecule test -s $$scenario < /dev/null || \
		{ head -n 18 "$$GPUYARD_FAILURES"; exit 1; }; done

test-installed: ## Provision from the wheel, a git URL and the Galaxy tarball
	@scripts/set-up dev lab
	$(IN_ENV) pytest tests/cluster/test_installed.py -k '$(ONLY)'

test-slow: test-services test-kubernetes test-enroot test-collective test-frameworks test-qemu ## In full, what `make test` cuts short or leaves out
	@$(SUBMAKE) test-molecule test-installed

test-qemu: ## Machines in QEMU: cgroup v2, NFS, the clock and reboots
	@scripts/set-up dev qemu
	$(IN_ENV) pytest tests/slow

test-gpu: ## On a machine with a real NVIDIA GPU: detection, the load test and burn-in, also as Slurm jobs
	@scripts/set-up dev
	$(IN_ENV) pytest -raP tests/gpu

benchmarks: ## Measure speed and scale
	@scripts/set-up dev lab images peers
	$(IN_ENV) python -m benchmarks

test-gpu-gres: ## The three GPU suites on a new lab: start, deploy, tests, stop
	@$(HARNESS) e2e

test-gpu-gres-start: ## Start the test lab
	@$(HARNESS) start-cluster

test-gpu-gres-deploy: ## Run site.yml on it
	@$(HARNESS) deploy-ansible

test-gpu-gres-tests: ## Run the three suites on it
	@$(HARNESS) run-tests

test-gpu-gres-stop: ## Remove it
	@$(HARNESS) stop-cluster

test-gpu-gres-status: ## Show its state
	@$(HARNESS) status
