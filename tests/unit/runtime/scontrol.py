"""A stand-in for scontrol that keeps its nodes in the JSON file named by $NODES."""

import fcntl
import json
import os
import sys

with open(os.environ["NODES"], "r+") as file:
    fcntl.flock(file, fcntl.LOCK_EX)
    cluster = json.load(file)
    nodes = cluster["nodes"]
    failure = None
    if cluster["away_for"]:
        cluster["away_for"] -= 1
        failure = "slurm_load_node error: Unable to contact slurm controller (connect failure)"
    elif sys.argv[1] == "show":
        for name in sys.argv[3:] or nodes:
            if name not in nodes:
                failure = f"Node {name} not found"
                break
            state, reason = nodes[name]
            print(f"NodeName={name} Arch=x86_64\n   State={state} ThreadsPerCore=2 TmpDisk=0")
            print(f"   Reason={reason} [root@2025-01-01T00:00:00]\n" if reason else "")
    else:
        settings = dict(word.split("=", 1) for word in sys.argv[2:])
        name = settings["NodeName"]
        base = "IDLE" if settings["State"] == "RESUME" else nodes[name][0].split("+")[0]
        nodes[name] = [f"{base}+DRAIN", settings["Reason"]] if settings["State"] == "DRAIN" else [base, ""]
    file.seek(0)
    file.truncate()
    json.dump(cluster, file)
sys.exit(failure)
