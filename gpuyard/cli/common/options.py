"""Options that every command which submits or shows runs has in common."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import click
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard import config
from gpuyard.backends.registry import BACKENDS
from gpuyard.cli.common.output import PURPOSE
from gpuyard.client import targets
from gpuyard.core.capabilities import FOR_SSH, FOR_VMS
from gpuyard.core.run import Placement, Target
from gpuyard.log import captured_warnings
from gpuyard.target.runtimes import RUNTIMES

Command = Callable[..., Any]

format_option = click.option(
    "--format", "style", type=click.Choice(["table", "json"], case_sensitive=False), default="table", show_default=True
)
run_argument = click.argument("run_id", metavar="[RUN]", required=False)


def read_with(parse: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """Return an option's callback that turns `parse`'s complaint into a usage error."""

    def callback(ctx: click.Context, param: click.Parameter, given: str | tuple[str, ...] | None) -> Any:
        try:
            return tuple(map(parse, given)) if isinstance(given, tuple) else None if given is None else parse(given)
        except GpuyardError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def parse_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise GpuyardError(f'"{name}" is not set here. Write {name}=VALUE.')
    return name, value if equals else os.environ[name]


def image_options(command: Command) -> Command:
    """Gives the command `image`, `runtime` and `stage_image`."""
    image = click.option(
        "--image", metavar="URI|FILE", help="Run in this container: a .sqsh or .sif, or an image to import."
    )
    runtime = click.option(
        "--runtime", type=click.Choice(list(RUNTIMES), case_sensitive=False), help="[default: the node's]"
    )
    stage = click.option("--stage-image", is_flag=True, help="Copy the image to the nodes' own disks first.")
    return image(runtime(stage(command)))


def kubernetes_options(command: Command) -> Command:
    """Gives the command `kubeconfig`, `kube_context` and `namespace`."""
    kubeconfig = click.option("--kubeconfig", metavar="FILE", help="For Kubernetes.  [default: kubectl's]")
    context = click.option("--kube-context", metavar="NAME", help="[default: the kubeconfig's current one]")
    namespace = click.option("--namespace", metavar="NAME", help="[default: the context's]")
    return kubeconfig(context(namespace(command)))


def ssh_options(command: Command) -> Command:
    """Gives the command `jump_host`, `ssh_port` and `ssh_key`."""
    jump = click.option("--jump-host", metavar="[USER@]NAME[:PORT]", help="Reach --host through this one.")
    port = click.option("--ssh-port", type=click.IntRange(1, 65535), metavar="PORT", help="Of --host.")
    key = click.option(
        "--ssh-key", type=click.Path(exists=True, dir_okay=False, resolve_path=True), help="For both hosts."
    )
    return jump(port(key(command)))


def cloud_options(command: Command) -> Command:
    """Gives the command `project`, `zone`, `bucket` and `max_vms`."""
    project = click.option("--project", metavar="NAME", help="For Compute Engine.  [default: the config's]")
    zone = click.option("--zone", metavar="NAME", help="For Compute Engine.  [default: the config's]")
    bucket = click.option("--bucket", metavar="NAME", help="For the VMs' code and results.  [default: the config's]")
    cap = click.option("--max-vms", type=click.IntRange(1), metavar="N", help="How many VMs may run at once.")
    return project(zone(bucket(cap(command))))


def target_options(
    command: Command, backends: Sequence[str] = tuple(BACKENDS), default: str | None = "slurm", fill: bool = True
) -> Command:
    """Gives the command `target`. Without a `default` backend the config chooses, and with `fill` it fills the gaps."""

    @click.option("--backend", type=click.Choice(backends, case_sensitive=False), default=default)
    @click.option("--host", envvar="GPUYARD_HOST", help="Submit on this login node, over SSH.  [env: GPUYARD_HOST]")
    @ssh_options
    @click.option("--clusters", metavar="NAME", help="One of several Slurm clusters behind the login node.")
    @click.option(
        "--folder",
        metavar="DIR",
        envvar="GPUYARD_FOLDER",
        help="For logs and images; every node must see it.  [env: GPUYARD_FOLDER; default: ~/.local/share/gpuyard]",
    )
    @functools.wraps(command)
    def with_target(*args: Any, backend: str | None, host: str | None, folder: str | None, **rest: Any) -> Any:
        names = [*FOR_SSH[1:], *FOR_VMS * ("gce" in backends), "kubeconfig", "kube_context", "namespace"]
        details = {name: rest.pop(name, None) for name in names} | {"cluster": rest.pop("clusters")}
        # A broken file must not send a run to another backend.
        with captured_warnings():
            backend = backend or targets.default_backend(config.load(), host)
        target = Target(backend, host or None, folder or None, **details)
        return command(*args, target=filled_in(target) if fill else target, **rest)

    decorated = kubernetes_options(with_target) if "k8s" in backends else with_target
    return cloud_options(decorated) if "gce" in backends else decorated


def filled_in(target: Target) -> Target:
    # The Client that submits says what is wrong with the file.
    return targets.filled_in(target, config.load_quietly())


def _keep_purpose(ctx: click.Context, param: click.Parameter, purpose: str | None) -> None:
    if purpose:
        ctx.meta[PURPOSE] = purpose


purpose_option = click.option(
    "--purpose",
    metavar="TEXT",
    expose_value=False,
    callback=_keep_purpose,
    help="What the run is for, for `gpuyard list`.  [env: GPUYARD_PURPOSE]",
)


def placement_options(command: Command) -> Command:
    """Gives the command `placement`."""

    @click.option("--partition", "-p", metavar="NAME")
    @click.option("--account", metavar="NAME")
    @click.option("--qos", metavar="NAME")
    @click.option("--constraint", "features", metavar="FEATURE", multiple=True, help="A feature that the nodes need.")
    @click.option("--nodelist", metavar="NODES", callback=read_with(hostlist.expand), help="Such as gpu[01-04].")
    @click.option("--exclude", metavar="NODES", callback=read_with(hostlist.expand))
    @functools.wraps(command)
    def with_placement(*args: Any, **rest: Any) -> Any:
        named = {name: rest.pop(name) for name in ("partition", "account", "qos", "features")}
        nodes, exclude = (tuple(dict.fromkeys(rest.pop(name) or ())) for name in ("nodelist", "exclude"))
        return command(*args, placement=Placement(**named, nodes=nodes, exclude=exclude), **rest)

    return with_placement
