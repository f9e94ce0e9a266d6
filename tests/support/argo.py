"""What Argo's controller would write, and jobs that try a renderer. No controller can be had for the tests."""

import re

import yaml
from hypothesis import strategies as st

from gpuyard.client.client import Client
from gpuyard.core.run import Artifact, Job, Run, Target

HARD_TEXTS = (
    *("{{x}}", "{{=1+1}}", "{{workflow.name}}", "{{inputs.parameters.none}}", "{{", "{{{{{", "}}", "${{x}}"),
    *("$(HOME)", "$(GPUYARD_RUN_ID)", "$(GPUYARD_BRACE)", "$$", "$", "$(", "", " ", "a\n---\nb", "# no", "'\"\\"),
    *("y", "NO", "null", "~", "1e3", "0o7", "007", "1_0", "12:00:00", ".inf", "2001-01-01", "<<", "=", "é😀\x85\u2028"),
)
texts = st.lists(
    st.sampled_from(HARD_TEXTS) | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6), max_size=4
).map("".join)
names = st.sampled_from(
    ["run", "in", "true", "1", "a.b", "a_b", "a-b", "A-B", "a--b", "a-", "1-a", "x" * 63]
) | st.builds(str.__add__, st.sampled_from("aB7"), st.text("aB7._-", max_size=62))


@st.composite
def runs(draw):
    """A chain, in which each job reads what the one before it wrote."""
    jobs = []
    for name in draw(st.lists(names, min_size=1, max_size=5, unique=True)):
        made = draw(st.lists(names, max_size=2, unique=True))
        read = [each.name for each in jobs[-1].outputs] * draw(st.integers(1, 2)) if jobs else []
        job = Job(
            name,
            ("echo", *draw(st.lists(texts, max_size=3))),
            "image:1",
            environment={"TEXT": draw(texts)},
            after=tuple(each.name for each in jobs[-1:]),
            inputs=tuple(Artifact(each, f"/in/{n}") for n, each in enumerate(read)),
            outputs=tuple(Artifact(each, f"/out/{n} {{é}}", bool(n)) for n, each in enumerate(made)),
        )
        jobs.append(job)
    return Run(draw(texts), tuple(jobs))


def dry_run(run, home, secrets=None):
    return Client(home).dry_run(run, Target("argo", kubeconfig=str(home / "no-kubeconfig")), secrets)


def templates(workflow):
    """By the job's own name. Takes a Workflow or its text."""
    workflow = yaml.safe_load(workflow) if isinstance(workflow, str) else workflow
    return {each["metadata"]["annotations"]["gpuyard/job"]: each for each in workflow["spec"]["templates"][1:]}


def expanded(container):
    """Return the command and the variables, as the kubelet hands them to the program."""
    values = {}

    def expand(text):
        return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else values.get(m[1], m[0]), text)

    for each in container["env"]:
        values[each["name"]] = expand(each.get("value", ""))
    return tuple(map(expand, container["command"])), values


def name_hash(name):
    """FNV-1a, with which Argo names both a node and its pod."""
    value = 0x811C9DC5
    for byte in name.encode():
        value = (value ^ byte) * 0x01000193 % 2**32
    return value


def node(workflow, task, phase, message=None, code=None, artifacts=None, **more):
    """Return one entry of status.nodes."""
    name = f"{workflow}.{task}"
    made = {"id": f"{workflow}-{name_hash(name)}", "name": name, "displayName": task, "phase": phase, "type": "Pod"}
    if phase == "Omitted":
        made |= {"type": "Skipped", "message": "omitted: depends condition not met"}
    elif phase != "Pending":
        made["hostNodeName"] = "cpu-0"
    outputs = ({} if code is None else {"exitCode": str(code)}) | ({"artifacts": artifacts} if artifacts else {})
    made |= ({"message": message} if message else {}) | ({"outputs": outputs} if outputs else {}) | more
    return {made["id"]: made}
