"""What the other tests rely on in a kubelet. On a real cluster, these hold the stand-in against the real one."""

import base64
import re

import pytest

from tests.support.kube import AMD, NVIDIA, until
from tests.support.kube_api import Api, Refused


@pytest.fixture
def shell(image):
    return lambda script, name="main", **more: {"name": name, "image": image, "command": ["sh", "-c", script], **more}


def start(namespace, name, *containers, **spec):
    spec = {"restartPolicy": "Never", "containers": containers, **spec}
    namespace.create("pods", {"metadata": {"name": name}, "spec": spec})


def state(pod, key="containerStatuses"):
    return pod["status"].get(key, [{}])[0].get("state", {})


def ending(namespace, name, phase):
    pod = namespace.pod_in(name, "Succeeded", "Failed")
    assert pod["status"]["phase"] == phase, pod["status"]
    return state(pod)["terminated"]


def test_a_pod_gets_its_variables_and_volumes_and_its_log_is_served(namespace, shell):
    namespace.create("secrets", {"metadata": {"name": "s"}, "data": {"KEY": base64.b64encode(b"$(A)").decode()}})
    namespace.create("configmaps", {"metadata": {"name": "c"}, "data": {"file": "text\n"}})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("persistentvolumeclaims", {"metadata": {"name": "p"}, "spec": claim})
    volumes = [
        {"name": "c", "configMap": {"name": "c", "defaultMode": 0o555}},
        {"name": "m", "emptyDir": {"medium": "Memory", "sizeLimit": "100Mi"}},
        {"name": "p", "persistentVolumeClaim": {"claimName": "p"}},
    ]
    mounts = [{"name": "c", "mountPath": "/c"}, {"name": "m", "mountPath": "/dev/shm"}]
    first = shell("cat /c/file > /dev/shm/f; echo kept > /p/f", "first")
    first["volumeMounts"] = [*mounts, {"name": "p", "mountPath": "/p", "subPath": "a/b"}]
    script = """echo '$(A) $$(A) $(NONE) $(B)' "$KEY" "$P_KEY" $POD `id -u`; cat /dev/shm/f /p/a/b/f
        stat -Lc %a /c/file; readlink /c/file; printf '\\377 end'; printf why > /dev/termination-log; exit 3"""
    variables = [
        {"name": "A", "value": "a"},
        {"name": "B", "value": "$(A)$$"},
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "KEY"}}},
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ]
    main = shell(script, env=variables, envFrom=[{"prefix": "P_", "secretRef": {"name": "s"}}])
    main |= {"securityContext": {"runAsUser": 1234}, "volumeMounts": [*mounts, {"name": "p", "mountPath": "/p"}]}
    start(namespace, "one", main, initContainers=[first], volumes=volumes)

    ended = ending(namespace, "one", "Failed")

    assert (ended["exitCode"], ended["reason"], ended["message"]) == (3, "Error", "why")
    assert namespace.log("one") == b"a $(A) $(NONE) a$ $(A) $(A) one 1234\ntext\nkept\n555\n..data/file\n\xff end"
    assert namespace.log("one", limitBytes=3) == b"a $"
    assert re.match(rb"\d{4}-\S+\.\d{9}Z a ", namespace.log("one", timestamps="true"))
    assert namespace.log("one", sinceTime="2200-01-01T00:00:00Z") == b""


@pytest.mark.slow
def test_the_pods_of_an_indexed_job_find_each_other_only_through_a_service(namespace, shell):
    script = """other=job-$((1 - JOB_COMPLETION_INDEX)).peers; echo $JOB_COMPLETION_INDEX > /tmp/index.html
        httpd -p 8000 -h /tmp; wget -qO- $other:8000 2> /dev/null || echo unknown
        until wget -qO- $other:8000 2> /dev/null; do sleep 0.2; done; sleep 2"""
    template = {"spec": {"restartPolicy": "Never", "subdomain": "peers", "containers": [shell(script)]}}
    job = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": template}
    namespace.create("jobs", {"metadata": {"name": "job"}, "spec": job})
    until(lambda: namespace.get("jobs", "job")["status"].get("ready") == 2)
    pods = [pod["metadata"]["name"] for pod in namespace.list("pods")]
    until(lambda: [namespace.log(pod) for pod in pods] == [b"unknown\n"] * 2)

    service = {"clusterIP": "None", "selector": {"job-name": "job"}}
    namespace.create("services", {"metadata": {"name": "peers"}, "spec": service})

    assert [namespace.log(pod, follow="true") for pod in pods] == [b"unknown\n1\n", b"unknown\n0\n"]
    until(lambda: namespace.get("jobs", "job")["status"].get("succeeded") == 2)


@pytest.mark.slow
def test_each_way_of_waiting_and_ending_has_its_reason(namespace, shell):
    start(namespace, "memory", shell("exec tail /dev/zero", resources={"limits": {"memory": "16Mi"}}))
    start(namespace, "late", shell("sleep 600"), activeDeadlineSeconds=3, terminationGracePeriodSeconds=1)
    start(namespace, "typo", shell("", command=["no-such-program"]))
    start(namespace, "image", shell("", image="localhost:1/absent"))
    start(namespace, "secret", shell("", envFrom=[{"secretRef": {"name": "absent"}}]))
    start(namespace, "init", shell(""), initContainers=[shell("exit 4", "first")])
    again = shell("[ -e /e/f ] && echo second || { touch /e/f; echo first; exit 1; }")
    again["volumeMounts"] = [{"name": "e", "mountPath": "/e"}]
    start(namespace, "again", again, restartPolicy="OnFailure", volumes=[{"name": "e", "emptyDir": {}}])

    assert ending(namespace, "memory", "Failed")["reason"] == "OOMKilled"
    assert namespace.pod_in("late", "Failed")["status"]["reason"] == "DeadlineExceeded"
    assert ending(namespace, "typo", "Failed")["reason"] == "StartError"
    assert state(namespace.pod_in("init", "Failed"), "initContainerStatuses")["terminated"]["exitCode"] == 4
    assert ending(namespace, "again", "Succeeded")["reason"] == "Completed"
    assert (namespace.log("again", previous="true"), namespace.log("again")) == (b"first\n", b"second\n")
    for name, reason in {"image": "ImagePullBackOff", "secret": "CreateContainerConfigError"}.items():
        until(lambda name=name, reason=reason: state(namespace.get("pods", name))["waiting"]["reason"] == reason)
        with pytest.raises(Refused, match=r"400.*waiting to start"):
            namespace.log(name)


@pytest.mark.slow
def test_a_sidecar_outlasts_the_main_container_and_deletion_is_graceful(namespace, shell):
    polite = "trap 'echo bye; exit 0' TERM; echo ready; while :; do sleep 0.1; done"
    sidecar = shell(polite, "side", restartPolicy="Always")
    start(namespace, "pair", shell("sleep 1; ps"), initContainers=[sidecar], shareProcessNamespace=True)
    start(namespace, "polite", shell(polite))
    namespace.pod_in("polite", "Running")
    until(lambda: namespace.log("polite"))
    following = namespace.call("GET", namespace.path("pods", "polite/log"), stream=True, follow="true")

    namespace.delete("pods", "polite")

    assert following.content == b"ready\nbye\n"
    until(lambda: not namespace.get("pods", "polite"))
    ending(namespace, "pair", "Succeeded")
    assert b"echo bye" in namespace.log("pair", container="main")
    assert namespace.log("pair", container="side", tailLines=1) == b"bye\n"


@pytest.mark.slow
def test_pods_can_be_placed_only_and_logs_can_rotate(namespace, shell, add_node):
    node = add_node(gpus={AMD: 2}, labels={"pool": namespace.name}, taints=["mine=yes:NoSchedule"])
    namespace.place_only()
    namespace.rotate_logs(100)
    where = {"nodeSelector": {"pool": namespace.name}, "tolerations": [{"key": "mine", "operator": "Exists"}]}
    start(namespace, "fits", shell("seq 1000", resources={"limits": {AMD: "2"}}), **where)
    start(namespace, "other", shell("", resources={"limits": {NVIDIA: "1"}}), **where)

    assert until(lambda: namespace.get("pods", "fits")["spec"].get("nodeName")) == node
    conditions = until(lambda: namespace.get("pods", "other")["status"].get("conditions"))
    assert f"Insufficient {NVIDIA}" in conditions[0]["message"]
    assert not state(namespace.get("pods", "fits"))

    namespace.resume()
    ending(namespace, "fits", "Succeeded")
    assert namespace.log("fits").endswith(b"1000\n") and len(namespace.log("fits")) < 110


@pytest.mark.slow
def test_a_claim_for_one_node_holds_back_a_pod_on_another(namespace, shell, stand_in):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("persistentvolumeclaims", {"metadata": {"name": "p"}, "spec": claim})
    (namespace.claim_folder("p") / "seed").write_text("seed\n")
    volumes = [{"name": "p", "persistentVolumeClaim": {"claimName": "p"}}]
    volumes += [{"name": "m", "emptyDir": {"medium": "Memory"}}]
    mounts = [{"name": "p", "mountPath": "/p", "readOnly": True}, {"name": "m", "mountPath": "/usr"}]
    start(namespace, "first", shell("sleep 600", volumeMounts=mounts), volumes=volumes, nodeName="amd-0")
    namespace.pod_in("first", "Running")
    reader = shell("cat /p/seed; ls /usr; ! touch /p/new 2> /dev/null", volumeMounts=mounts)
    start(namespace, "second", reader, volumes=volumes, nodeName="amd-1")
    until(lambda: namespace.list("events", fieldSelector="reason=FailedAttachVolume"))

    namespace.pause()
    namespace.delete("pods", "first", gracePeriodSeconds=1)
    assert namespace.get("pods", "first")["status"]["phase"] == "Running"
    namespace.resume()

    ending(namespace, "second", "Succeeded")
    assert namespace.log("second") == b"seed\n"


def test_the_second_user_has_only_its_namespace(namespace):
    user = Api(namespace.user())

    assert user.list("pods", namespace.name) == []
    with pytest.raises(Refused, match="403"):
        user.list("nodes")
