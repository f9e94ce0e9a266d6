# Every target sets up what it needs, so each works in a bare clone.
# Paths stay relative, so the clone's own path may hold spaces.
IN_ENV := scripts/in-env
SUBMAKE := $(MAKE) --no-print-directory
HARNESS := tests/test-gpu-gres-framework.sh
SCENARIOS ?= slurm-24.11 changes slurm-22.05 packer containers site
# Choose tests by their markers, as with pytest's -m, and by their names, as with its -k. The defaults choose all.
MARKS ?= slow or not slow
ONLY ?= test
PYTEST = $(IN_ENV) pytest -m '$(MARKS)' -k '$(ONLY)'
QUICK := $(SUBMAKE) --keep-going MARKS="not slow"

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help demo demo-nccl test lint test-unit test-real-slurm test-molecule test-installed test-slow test-qemu benchmarks \
	test-oldest-slurm test-benchmarks test-images test-enroot test-collective test-frameworks test-services test-kubernetes test-gpu \
	test-gpu-gres test-gpu-gres-start test-gpu-gres-deploy test-gpu-gres-tests test-gpu-gres-stop test-gpu-gres-status

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-22s %s\n", $$1, $$2 }' Makefile
	@echo "Choose a target's tests with MARKS='not slow' (pytest's -m) or ONLY=rolled_back (its -k)."

demo: ## Provision a cluster in containers and run GPU jobs on it (simulated GPUs)
	@scripts/demo

demo-nccl: ## Provision a cluster with containers, and run an all-reduce between two nodes (CPUs and gloo)
	@scripts/demo-nccl

# Labs mostly wait, so two run at once, and what keeps a core busy runs beside them at a low priority.
test: ## What CI runs: everything but what is left to test-slow
	@scripts/set-up dev python39 ptxas sh-lint lab images minio azurite kubernetes argo chromium prometheus apptainer peers
	@GPUYARD_CONTAINER_PACKAGES= scripts/name-failures scripts/side-by-side \
		'$(QUICK) test-molecule SCENARIOS=slurm-24.11 test-oldest-slurm' \
		'$(QUICK) test-molecule SCENARIOS="changes site containers"' \
		'nice $(QUICK) lint test-unit test-images test-benchmarks test-installed test-real-slurm test-services test-kubernetes'

# With the packages of enroot and pyxis, every test of containers has cases that `make test` skips.
test-slow: ## Only what `make test` leaves out: the tests marked slow, the rest on Slurm 22.05, and the heavy set-ups
	@scripts/set-up dev python39 ptxas sh-lint lab images minio azurite kubernetes argo chromium prometheus gcloud
	$(IN_ENV) pytest -m slow $(addprefix tests/,unit real_slurm images services kubernetes installed)
	@$(SUBMAKE) test-collective test-frameworks test-qemu
	@$(SUBMAKE) test-molecule SCENARIOS='slurm-24.11 changes site' MARKS=slow
	@$(SUBMAKE) test-molecule SCENARIOS=containers $(if $(GPUYARD_CONTAINER_PACKAGES),,MARKS=slow)
	@$(SUBMAKE) test-molecule SCENARIOS=slurm-22.05 MARKS='slow or not every_release'
	@$(SUBMAKE) test-molecule SCENARIOS=packer

lint: ## Style, types, import rules, and Ansible's lint and sanity checks
	@scripts/set-up dev
	$(IN_ENV) ruff check
	$(IN_ENV) ruff format --check
	$(IN_ENV) mypy
	$(IN_ENV) lint-imports
	$(IN_ENV) ansible-lint --offline < /dev/null
	$(IN_ENV) scripts/sanity
	$(IN_ENV) antsibull-changelog lint
	$(IN_ENV) antsibull-changelog lint-changelog-yaml changelogs/changelog.yaml

test-unit: ## The quick tests, which need no Docker
	@scripts/set-up dev python39 ptxas sh-lint
	$(PYTEST) tests/unit

test-real-slurm: ## Rendered files, judged by real Slurm daemons
	@scripts/set-up dev lab
	$(PYTEST) tests/real_slurm

test-collective: ## Our own collective test, on real PyTorch with gloo
	@scripts/set-up dev torch
	$(PYTEST) tests/collective

test-frameworks: ## The launchers, on real torchrun, DeepSpeed and megatron-core, and three real parsers
	@scripts/set-up dev frameworks
	$(PYTEST) tests/frameworks

test-images: ## Image imports, with the real tools and a real registry
	@scripts/set-up dev python39 lab images
	$(PYTEST) tests/images -m 'not enroot and ($(MARKS))'

test-services: ## Jobs, models and data on real Docker, MinIO, sshd and git
	@scripts/set-up dev python39 lab images minio azurite chromium prometheus
	$(PYTEST) tests/services

test-kubernetes: ## Jobs, models and Workflows on a real Kubernetes control plane
	@scripts/set-up dev lab kubernetes argo images azurite
	$(PYTEST) tests/kubernetes

test-enroot: ## Our images against real enroot's; name its packages' folder in GPUYARD_CONTAINER_PACKAGES
	@scripts/set-up dev lab images
	$(PYTEST) tests/images -m enroot

test-molecule: ## Whole clusters; choose with SCENARIOS=
	@scripts/set-up dev lab $(filter packer,$(SCENARIOS)) $(if $(filter containers,$(SCENARIOS)),apptainer images azurite) \
		$(if $(filter site,$(SCENARIOS)),prometheus) $(if $(filter changes slurm-22.05,$(SCENARIOS)),peers)
	@GPUYARD_MARKS='$(MARKS)' GPUYARD_TESTS='$(ONLY)' scripts/name-failures sh -c \
		'for each; do $(IN_ENV) molecule test -s $$each < /dev/null || code=1; done; exit $${code:-0}' - $(SCENARIOS)

test-oldest-slurm: ## The tests marked every_release, on Slurm 22.05
	@$(SUBMAKE) test-molecule SCENARIOS=slurm-22.05 MARKS='every_release and ($(MARKS))'

test-installed: ## Provision from the wheel, a git URL and the Galaxy tarball
	@scripts/set-up dev lab
	$(PYTEST) tests/installed

test-benchmarks: ## The benchmarks that need no lab, at a tiny size and unjudged
	@scripts/set-up dev images
	$(PYTEST) tests/benchmarks

test-qemu: ## Machines in QEMU: cgroup v2, NFS, the clock and reboots
	@scripts/set-up dev qemu
	$(PYTEST) tests/slow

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
