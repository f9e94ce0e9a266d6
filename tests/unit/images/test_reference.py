import contextlib

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.reference import parse_reference
from hypothesis import given
from hypothesis import strategies as st

DIGEST = "sha256:" + "ab" * 32
HUB = "docker://registry-1.docker.io#"
NGC = "docker://nvcr.io#nvidia/pytorch:23.10-py3"


@pytest.mark.parametrize(
    ("text", "canonical", "file_name"),
    [
        (NGC, NGC, "nvidia+pytorch+23.10-py3.sqsh"),
        (" NVCR.io/nvidia/pytorch:23.10-py3\r\n", NGC, "nvidia+pytorch+23.10-py3.sqsh"),
        ("ubuntu:24.04", f"{HUB}library/ubuntu:24.04", "ubuntu+24.04.sqsh"),
        ("Docker://docker.io/ubuntu", f"{HUB}library/ubuntu:latest", "ubuntu+latest.sqsh"),
        ("rocm/pytorch", f"{HUB}rocm/pytorch:latest", "rocm+pytorch+latest.sqsh"),
        ("localhost/library/a", "docker://localhost#library/a:latest", "library+a+latest.sqsh"),
        ("docker://me@x.org@head:5000#a:1", "docker://me@x.org@head:5000#a:1", "a+1.sqsh"),
        ("docker://$oauthtoken@nvcr.io#a:1", "docker://$oauthtoken@nvcr.io#a:1", "a+1.sqsh"),
        (f"a:1@{DIGEST}", f"{HUB}library/a:1@{DIGEST}", f"a+{DIGEST}.sqsh"),
        (f"docker://r#a:{DIGEST}", f"docker://r#a@{DIGEST}", f"a+{DIGEST}.sqsh"),
        ("docker://r#a:1.tar", "docker://r#a:1.tar", "a+1.tar.sqsh"),
        ("dockerd://team/a:1", "dockerd://team/a:1", "team+a+1.sqsh"),
        ("podman://a", "podman://a", "a.sqsh"),
        ("/data/my a:1.tar.gz", "/data/my a:1.tar.gz", "my a+1.sqsh"),
        ("docker-archive:///data/a.tar:b:1", "docker-archive:/data/a.tar:b:1", "a+b+1.sqsh"),
        ("oci:folder/", "oci:folder/", "folder.sqsh"),
    ],
)
def test_each_spelling_has_one_uri_and_enroots_file_name(text, canonical, file_name):
    reference = parse_reference(text)

    assert (str(reference), reference.file_name) == (canonical, file_name)
    assert bool(reference.registry) == canonical.startswith("docker://")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "empty"),
        ("a\nb", "control character"),
        ("Ubuntu", "lower-case"),
        ("a/../b", "lower-case"),
        ("ubuntu:", "a tag"),
        ("ubuntu@sha256:abc", "64"),
        ("r:99999/a", "PORT"),
        ("https://r/a", "https://"),
        ("dockerd://--help", "docker images"),
        ("a.sqsh", "needs no import"),
        ("oci:", "needs a path"),
    ],
)
def test_a_wrong_name_is_explained(text, problem):
    with pytest.raises(GpuyardError, match=problem):
        parse_reference(text)


@given(
    st.sampled_from(["", "docker://", "https://", "dockerd://", "oci-archive://"]),
    st.text("@:/#%a $", max_size=4),
    st.text("@:/#%a $", max_size=4),
    st.sampled_from(["r.io#a:1", "r.io/a", f"a@{DIGEST}", "r.io/a.tar", "r.io/a.sqsh"]),
)
def test_a_password_is_refused_and_not_repeated(scheme, before, after, place):
    with pytest.raises(GpuyardError) as caught:
        parse_reference(f"{scheme}me:{before}hunter2{after}@{place}")

    assert "hunter2" not in str(caught.value)


@given(st.lists(st.sampled_from([*"a/:#@. A1", "docker://", "oci:", "podman://", ".tar", DIGEST, "r.io"]), max_size=7))
def test_any_text_is_refused_or_gives_a_stable_uri_and_a_plain_file_name(parts):
    reference = None
    with contextlib.suppress(GpuyardError):
        reference = parse_reference("".join(parts))

    if reference:
        assert parse_reference(str(reference)) == reference
        assert "/" not in reference.file_name
        assert reference.file_name.endswith(".sqsh")
