#!/bin/bash
# A VM's start-up script. The worker is part of it, so that a VM that cannot read the bucket still deletes itself.
home=/var/lib/gpuyard-vm

finish() {
    # A VM that cannot delete itself keeps its disk.
    rm -f "$home"/work/jobs/*/secrets.sh
    python3 -IS "$home/worker.pyz" delete >> "$home/worker.log" 2>&1
    deleted=$?
    rm -f "$home/worker.pid"
    # Google keeps this in the serial console.
    (cat "$home/worker.log")
    # One that is off costs only its disk, and `gpuyard vms` lists it.
    [ "$deleted" = 0 ] || shutdown -h now
}
trap finish EXIT

mkdir -p "$home/bin" && chmod 700 "$home" && cd "$home" || exit
base64 --decode << 'WORKER' | gzip --decompress > worker.pyz || exit
@WORKER@
WORKER

# A start-up script has no home and no profile, where an image puts CUDA and conda on PATH.
export HOME=/root USER=root LOGNAME=root
python=$(command -v python3) || exit
PATH=$(bash --login -c 'echo; printf %s "$PATH"' 2> /dev/null < /dev/null | tail -n 1):$PATH:$home/bin
ln -sf "$python" bin/python

"$python" -IS worker.pyz work "$home/work" >> worker.log 2>&1 &
worker=$!
echo "$worker" > worker.pid
trap 'kill -TERM "$worker"' TERM INT HUP
while kill -0 "$worker" 2> /dev/null; do wait "$worker"; done
