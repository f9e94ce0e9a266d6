import logging
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Nothing is timed, since the machine may be busy with a lab.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# No test reads, or acts on, the config of whoever runs it.
os.environ["GPUYARD_CONFIG"] = os.devnull
# Tests read Ansible's own output, unless they ask for the callback of the checkout's ansible.cfg.
os.environ["ANSIBLE_STDOUT_CALLBACK"] = "default"
# No test leaves an SSH master behind, or finds another test's. tests/services/test_ssh.py turns sharing on.
os.environ["GPUYARD_SSH_PERSIST"] = "0"
# No test reaches Slack: this names no protocol that could.
os.environ["GPUYARD_SLACK_URL"] = "nowhere://slack"
# No test asks a metadata service for AWS's credentials, or reads those of whoever runs it.
for _name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[_name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.environ["BOTO_CONFIG"] = os.devnull

# Not handed down: the sabotage tests start a pytest that is meant to fail.
_FAILURES = os.environ.pop("GPUYARD_FAILURES", None)


@pytest.fixture(autouse=True)
def _log_handlers():
    """Remove the handlers that a test adds with tests.support.messages."""
    logger = logging.getLogger("gpuyard")
    handlers, level = list(logger.handlers), logger.level
    yield
    logger.handlers = handlers
    logger.setLevel(level)


@pytest.fixture(scope="session")
def corpus():
    """Real captures from public repositories, which are kept outside the project."""
    folder = Path(os.environ.get("GPUYARD_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))
    if not folder.is_dir():
        if "GPUYARD_CORPUS" in os.environ or (os.environ.get("CI") == "true" and folder.parent.is_dir()):
            pytest.fail(f"the corpus of real captures should be at {folder}, and is not", pytrace=False)
        pytest.skip(f"no corpus of real captures at {folder}; set GPUYARD_CORPUS")
    return folder


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: bool(item.get_closest_marker("last")) - bool(item.get_closest_marker("first")))


def _note_failure(report):
    """Other output buries a failure, so scripts/name-failures repeats this file at the very end."""
    if report.failed and _FAILURES:
        lines = report.longreprtext.splitlines()
        where = [line for line in lines if line.startswith(">")][:1]
        gist = [line[:240] for line in where + [line for line in lines if line.startswith("E ")][:12]]
        with open(_FAILURES, "a") as file:
            print(f"FAILED {report.nodeid} ({report.when})", *gist, *lines[-1:], sep="\n", file=file)


def pytest_runtest_logreport(report):
    _note_failure(report)


def pytest_collectreport(report):
    _note_failure(report)
