import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import RELEASES, parse_release


@pytest.mark.parametrize(
    ("text", "release"),
    [
        ("24.11", "24.11"),
        ("22.5", "22.05"),
        ("slurm-wlm 22.05.8\n", "22.05"),
        ("23.11.4-1.2ubuntu5", "23.11"),
        ("slurm-22.05.9-1.el9", "22.05"),
    ],
)
def test_versions_are_read_as_programs_and_packages_print_them(text, release):
    assert str(parse_release(text)) == release


@pytest.mark.parametrize("text", ["", "latest", "24", "2024.11", "24.115", "1.24.11"])
def test_anything_else_is_refused(text):
    with pytest.raises(GpuyardError, match="is not a Slurm version"):
        parse_release(text)


def test_releases_sort_by_date():
    assert list(RELEASES) == sorted(RELEASES)
    assert parse_release("23.2") < parse_release("23.11")
