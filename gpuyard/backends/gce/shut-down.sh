#!/bin/bash
# A VM's shut-down script. It gives the worker what time there is to stop its task, upload and report.
worker=$(cat /var/lib/gpuyard-vm/worker.pid 2> /dev/null) && kill -TERM "$worker" 2> /dev/null || exit 0
for _ in {1..160}; do
    kill -0 "$worker" 2> /dev/null || break
    sleep 0.5
done
