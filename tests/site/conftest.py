"""These tests run on the lab of molecule/site, once it is provisioned."""

from tests.cluster.conftest import alice, connect, controller, gpuyard, lab, playbook, slurm  # noqa: F401
from tests.site.logins import ssh_as  # noqa: F401
