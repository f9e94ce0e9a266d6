#!/bin/bash
# Runs on a VM ahead of a job that has an image. Google's Deep Learning VMs have NVIDIA's toolkit, but no Docker.
# shellcheck disable=SC2317,SC2329
_fail() {
    echo "gpuyard: $1 Choose an image family that has it, or install it in an install script." >&2
    exit 1
}
_has_toolkit() {
    command -v nvidia-ctk > /dev/null || command -v nvidia-container-runtime-hook > /dev/null ||
        _fail "this VM lacks NVIDIA's container toolkit, which gives Docker the GPUs."
}
_get_docker() {
    ! command -v docker > /dev/null || return 0
    command -v apt-get > /dev/null || _fail "this VM has no Docker, and no apt-get to install it."
    echo "gpuyard: installing Docker on the VM." >&2
    # A new VM's own updates hold apt's locks for a while.
    for _ in {1..20}; do
        _said=$(apt-get update -qq 2>&1 && DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-remove --no-install-recommends docker.io 2>&1) && return
        [[ $_said == *" lock "* ]] || break
        sleep 30
    done
    echo "$_said" >&2
    _fail "Docker could not be installed on this VM."
}
