import json

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.formats.models.credentials import Login, read_credentials
from gpuyard.formats.models.model import Model
from tests.support.messages import warn_to

FILE = {
    "dockerhub": {"username": "u", "password": "planted", "repository": "org"},
    "Registry.example:5000": {"USERNAME": "r", "PASSWORD": 1234},
    "MY-HUB": {"username": "g", "password": " planted "},
    "MAD_AWS_S3": {"username": "key", "password": "planted"},
}


def read(tmp_path, text, environ=None, warn=pytest.fail, mode=0o600):
    warn_to(warn)
    (tmp_path / "credential.json").write_text(text)
    (tmp_path / "credential.json").chmod(mode)
    return read_credentials(tmp_path, environ or {})


def test_entries_are_found_in_either_letter_case_and_never_shown(tmp_path):
    credentials = read(tmp_path, json.dumps(FILE), {"MAD_SECRETS_HFTOKEN": "planted", "OTHER": "x"})

    assert credentials.registry("docker.io/org") == credentials.registry("") == Login("u", "planted", "org")
    assert credentials.registry("registry.example:5000/team") == Login("r", "1234")
    assert credentials.registry("registry.example") is None
    secrets = {"MAD_SECRETS_HFTOKEN": "planted", "MY_HUB_USERNAME": "g", "MY_HUB_PASSWORD": " planted "}
    assert credentials.model_secrets(Model("m", cred="MY-HUB")) == secrets
    assert "planted" not in repr((credentials, credentials.registry("")))


def test_variables_override_the_file(tmp_path):
    environ = {"MAD_DOCKERHUB_PASSWORD": "new", "MAD_AWS_S3": '{"USERNAME": "k2"}', "NAS_NODES": '[{"HOST": "n"}]'}
    credentials = read(tmp_path, json.dumps(FILE), environ)

    assert credentials.registry("dockerhub") == Login("u", "new", "org")
    assert (credentials.login("MAD_AWS_S3"), credentials.nas_nodes()) == ({"username": "k2"}, [{"host": "n"}])


def test_a_file_that_others_can_read_gets_a_warning(tmp_path):
    warnings = []
    read(tmp_path, "{}", warn=warnings.append, mode=0o644)
    assert len(warnings) == 1 and "chmod 600" in warnings[0]


@pytest.mark.parametrize(
    ("text", "environ", "wanted"),
    [
        ('{\n"a": {"password": planted}}', {}, "line 2: this is not valid JSON"),
        ('{"a": "planted"}', {}, "a: expected an object"),
        ('{"a": {"password": ["planted"]}}', {}, "password has to be text"),
        ("{}", {"MAD_MINIO": '{"PASSWORD": "planted'}, "The variable MAD_MINIO"),
        ('{"NAS_NODES": [{"HOST": "-oplanted", "PORT": "planted"}]}', {}, "PORT has to be a number"),
    ],
)
def test_an_error_says_where_and_quotes_no_value(tmp_path, text, environ, wanted):
    with pytest.raises(GpuyardError, match=wanted) as caught:
        read(tmp_path, text, environ)
    assert "planted" not in str(caught.value) and caught.value.__context__ is None
