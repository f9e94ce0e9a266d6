#!/usr/bin/env bash
# A thin wrapper around `gpuyard lab`, site.yml and the suites in tests/cluster.
set -euo pipefail
cd "$(dirname "$0")/.."

export GPUYARD_TEST_LAB=test GPUYARD_LAB=test
config=tests/test-infra/configs/test-gpu-gres.yaml
inventory=.dev/inventories/test
suites=(check-gres-configuration.sh check-gpu-detection.sh check-gpu-scheduling.sh)

usage() {
    cat << 'TEXT'
Usage: test-gpu-gres-framework.sh [OPTIONS] [COMMAND]

Commands:
  e2e             Start, deploy, test and stop (the default)
  start-cluster   Start the test lab's bare nodes
  deploy-ansible  Run site.yml on them
  run-tests       Run the three suites
  list-tests      Name the suites
  run-test NAME   Run one suite
  status          Show the nodes, and Slurm's view of them
  stop-cluster    Remove the test lab
  help            Show this

Options:
  -v, --verbose   More output from Ansible and pytest
  --no-cleanup    Leave the lab up after e2e
  -h, --help      Show this
TEXT
}

misused() {
    printf 'Error: %s\n\n' "$1" >&2
    usage >&2
    exit 2
}

need_cluster() {
    scripts/set-up lab "$@"
    scripts/in-env gpuyard lab status > /dev/null || {
        echo "Error: the test lab is not running. Start it with \`make test-gpu-gres-start\`." >&2
        exit 1
    }
}

start_cluster() {
    scripts/set-up lab
    scripts/in-env gpuyard lab up "$config" --inventory "$inventory"
}

deploy_ansible() {
    need_cluster
    # This writes the inventory again, should the lab have been started some other way.
    start_cluster > /dev/null
    scripts/in-env ansible-playbook ${verbose:+"$verbose"} -i "$inventory" site.yml < /dev/null
}

run_suites() {
    local suite files=()
    for suite in "$@"; do
        suite=${suite#check-}
        suite=${suite%.sh}
        files+=("tests/cluster/test_${suite//-/_}.py")
    done
    need_cluster dev
    scripts/in-env pytest ${verbose:+"$verbose"} "${files[@]}"
}

run_test() {
    local suite name=${1##*/}
    name=${name%.sh}.sh
    if [[ $name == run-gpu-gres-tests.sh ]]; then
        run_suites "${suites[@]}"
        return
    fi
    for suite in "${suites[@]}"; do
        if [[ $name == "$suite" ]]; then
            run_suites "$suite"
            return
        fi
    done
    misused "there is no suite \"$1\". Choose from: ${suites[*]}"
}

status() {
    scripts/set-up
    scripts/in-env gpuyard lab status
    scripts/in-env gpuyard lab shell -- 'if [ -e /etc/slurm/slurm.conf ]; then sinfo -N -o "%N %T %G %E"; fi' < /dev/null
}

stop_cluster() {
    scripts/set-up
    scripts/in-env gpuyard lab down
}

e2e() {
    scripts/set-up lab dev
    if $cleanup; then trap stop_cluster EXIT; fi
    stop_cluster > /dev/null
    start_cluster
    deploy_ansible
    run_suites "${suites[@]}"
    $cleanup || echo "The test lab is still up. Remove it with \`make test-gpu-gres-stop\`."
}

verbose='' cleanup=true words=()
for argument in "$@"; do
    case $argument in
        -v | --verbose) verbose=-v ;;
        --no-cleanup) cleanup=false ;;
        -h | --help | help) usage; exit ;;
        -*) misused "there is no option $argument." ;;
        *) words+=("$argument") ;;
    esac
done

command=${words[0]:-e2e}
if [[ $command == run-test ]]; then
    ((${#words[@]} == 2)) || misused "run-test takes one name, from: ${suites[*]}"
else
    ((${#words[@]} <= 1)) || misused "$command takes no argument, and was given \"${words[1]}\"."
fi

case $command in
    e2e) e2e ;;
    start-cluster) start_cluster ;;
    deploy-ansible) deploy_ansible ;;
    run-tests) run_suites "${suites[@]}" ;;
    list-tests) printf '%s\n' "${suites[@]}" ;;
    run-test) run_test "${words[1]}" ;;
    status) status ;;
    stop-cluster) stop_cluster ;;
    *) misused "there is no command \"$command\"." ;;
esac
