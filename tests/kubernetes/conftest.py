"""See docs/dev/kubernetes-tests.md."""

import contextlib
import os

import pytest

from gpuyard.backends.kubernetes import cleanup
from tests.support.kube import Cluster, running_cluster
from tests.support.kube_yard import Yard


@pytest.fixture(scope="session")
def cluster():
    named = os.environ.get("GPUYARD_TEST_KUBECONFIG")
    chosen = contextlib.nullcontext(Cluster(os.path.abspath(named))) if named else running_cluster()
    with chosen as cluster, pytest.MonkeyPatch.context() as patch:
        # So that nothing falls back on the developer's own cluster.
        patch.setenv("KUBECONFIG", str(cluster.kubeconfig))
        # A busy machine may take longer to start a pod than a user would wait.
        patch.setattr(cleanup, "_UNASKED_S", 90)
        yield cluster


@pytest.fixture(scope="session")
def kubeconfig(cluster):
    return cluster.kubeconfig


@pytest.fixture(scope="session")
def stand_in(cluster):
    """Skips the test on a real cluster."""
    cluster.require_stand_in()
    return cluster.stand_in


@pytest.fixture(scope="session")
def image(cluster):
    """An image with busybox."""
    return cluster.stand_in["image"] if cluster.stand_in else _named_image("GPUYARD_TEST_IMAGE")


@pytest.fixture(scope="session")
def image_for(cluster):
    """image_for("torch", make) is make() under the stand-in, and $GPUYARD_TEST_IMAGE_TORCH on a real cluster."""
    return lambda kind, make: make() if cluster.stand_in else _named_image(f"GPUYARD_TEST_IMAGE_{kind.upper()}")


def _named_image(variable):
    return os.environ.get(variable) or pytest.skip(f"name an image that the cluster can pull in {variable}")


@pytest.fixture
def namespace(cluster, tmp_path_factory):
    with cluster.new_namespace(tmp_path_factory.mktemp("namespace")) as namespace:
        yield namespace


@pytest.fixture
def yard(namespace, image, tmp_path):
    return Yard(namespace, image, tmp_path)


@pytest.fixture
def add_node(cluster, stand_in):
    """Cluster.add_node without the name, which it gives. The node is removed after the test."""
    with contextlib.ExitStack() as stack:

        def add(taints=(), **settings):
            name = f"added-{os.urandom(3).hex()}"
            stack.callback(cluster.remove_node, name)
            # Keeps away the pods of other test runs on the same test bed.
            return cluster.add_node(name, taints=[*taints, "added=true:PreferNoSchedule"], **settings)

        yield add
