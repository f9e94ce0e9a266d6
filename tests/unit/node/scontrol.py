"""A stand-in for scontrol that keeps its nodes in the JSON file named by $NODES."""

import fcntl
import json
import os
import sys

with open(os.environ["NODES"], "r+") as file:
    fcntl.flock(file, fcntl.LOCK_EX)
    cluster = json.load(file)
    nodes, comments, reservations = cluster["nodes"], cluster["comments"], cluster["reservations"]
    settings = dict(word.split("=", 1) for word in sys.argv[2:] if "=" in word)
    failure = None
    if cluster["away_for"]:
        cluster["away_for"] -= 1
        failure = "slurm_load_node error: Unable to contact slurm controller (connect failure)"
    elif sys.argv[1:] == ["show", "reservation"]:
        print("\n".join(f"ReservationName={name} StartTime=now" for name in reservations))
    elif sys.argv[1] == "create":
        if settings["ReservationName"] in reservations or settings["Nodes"] not in nodes:
            failure = "Duplicate reservation name" if settings["Nodes"] in nodes else "Invalid node name specified"
        else:
            reservations.append(settings["ReservationName"])
    elif sys.argv[1] == "notify" or "JobId" in settings:
        cluster["to_jobs"].append(" ".join(sys.argv[1:]))
    elif "Comment" in settings:
        comments[settings["NodeName"]] = settings["Comment"]
    elif sys.argv[1] == "show":
        for name in sys.argv[3:] or nodes:
            if name not in nodes:
                failure = f"Node {name} not found"
                break
            state, reason = nodes[name]
            print(f"NodeName={name} Arch=x86_64\n   State={state} ThreadsPerCore=2 TmpDisk=0")
            print(f"   Reason={reason} [root@2025-01-01T00:00:00]\n" if reason else "")
            print(f"   Comment={comments[name]}\n" if comments.get(name) else "")
    else:
        name = settings["NodeName"]
        base = "IDLE" if settings["State"] == "RESUME" else nodes[name][0].split("+")[0]
        nodes[name] = [f"{base}+DRAIN", settings["Reason"]] if settings["State"] == "DRAIN" else [base, ""]
    file.seek(0)
    file.truncate()
    json.dump(cluster, file)
sys.exit(failure)
