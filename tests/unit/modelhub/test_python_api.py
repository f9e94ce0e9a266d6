"""From a file to the stand-in, through ModelhubCredential and PipelineManager."""

import base64
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpuyard import GpuyardError, ModelhubCredential, PipelineManager
from gpuyard.formats.pipelines.modelhub import runner
from gpuyard.formats.pipelines.read import reader
from tests.support.messages import logged
from tests.support.modelhub import API_KEY, CLIENT, SECRET, TENANT, serve

FILE = """\
name: Sorting
experiment_id: 007
image: registry.example.com/sort:1.10
stages:
  - name: make
    command: sh -c 'echo "a  b" > /out/a'
    params: {RATE: 1.10, FAST: NO}
    resources: {requests: {cpu: 0.5, memory: 1Gi}}
    tolerations: [{key: gpu, operator: Exists, effect: NoExecute, tolerationSeconds: 5}]
    blob_storage_config: [{container: raw, blob_url: "https://blobs.example.com", mount_path: /raw}]
    artifacts: {outputs: [{name: a, path: /out/a}, {name: b, path: /out/b, archive: {tar: {}}}]}
  - name: use
    type: custom
    command: cat /in/a
    params: {FORM: "{{x}}"}
    depends_on: [make]
    node_selector: {gpu: true}
    blob_storage_config:
      - {container: raw, blob_url: "https://blobs.example.com", mount_path: /raw}
      - {container: done, blob_url: "https://blobs.example.com", mount_path: /done}
    artifacts: {inputs: [{name: a, path: /in/a}]}
"""


@pytest.fixture(autouse=True)
def _pipeline_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pipeline.yaml").write_text(FILE)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "modelhub.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=m -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-keyout", f"{pem}.key", "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    return pem


@pytest.fixture
def tls_service(certificate):
    with serve(certificate, f"{certificate}.key") as service:
        yield service


def credential_for(service):
    return ModelhubCredential(modelhub_url=service.url, client_id=CLIENT, client_secret=SECRET)


def test_a_file_arrives_in_the_shape_that_the_service_takes(service, caplog):
    manager = PipelineManager(credential=credential_for(service), client_id=TENANT)

    assert manager.start_pipeline("pipeline.yaml")["pipeline_id"] == "p1"

    (body,) = service.runs
    make, use = body.pop("stages")
    assert body == {
        "name": "Sorting",
        "experiment_id": "007",
        "image_tag": "registry.example.com/sort:1.10",
        **dict.fromkeys(["description", "dataset_id", "pyproject"]),
    }
    assert make == {
        "name": "make",
        "type": "custom",
        "command": "sh -c 'echo \"a  b\" > /out/a'",
        "depends_on": [],
        "params": {"RATE": "1.10", "FAST": "NO"},
        "resources": {"requests": {"cpu": "0.5", "memory": "1Gi"}, "limits": {}},
        "node_selector": {},
        "tolerations": [{"key": "gpu", "operator": "Exists", "value": "", "effect": "NoExecute"}],
        "blob_storage_config": {"container": "raw", "blob_url": "https://blobs.example.com", "mount_path": "/raw"},
        "artifacts": {
            "inputs": [],
            "outputs": [
                {"name": "a", "path": "/out/a", "archive": {"none": {}}},
                {"name": "b", "path": "/out/b", "archive": {"tar": {}}},
            ],
        },
    }
    assert (use["depends_on"], use["node_selector"], len(use["blob_storage_config"])) == (["make"], {"gpu": "true"}, 2)
    assert "Stage 'make' has 'tolerationSeconds'" in caplog.text
    assert "Stage 'use' has '{{' or '$(' in 'params'" in caplog.text
    assert "Stage 'use' has a list in 'blob_storage_config'" in caplog.text


def test_an_invalid_file_reaches_no_service(service):
    Path("pipeline.yaml").write_text(FILE.replace("    command: cat /in/a\n", ""))

    with pytest.raises(GpuyardError, match="Stage 'use' must have a 'command' field"):
        PipelineManager(credential_for(service), TENANT).start_pipeline(Path("pipeline.yaml"))
    assert not service.requests


def test_a_pyproject_file_is_sent_with_a_warning(service):
    Path("pyproject.toml").write_text("[project]\n")
    pipeline, said = reader.check(Path("pipeline.yaml")).pipeline, logged()

    runner.start(pipeline, service.environ, False, pyproject="pyproject.toml")

    assert base64.b64decode(service.runs[0]["pyproject"]) == b"[project]\n"
    assert "'pyproject'" in said[0]


def test_an_unknown_certificate_gets_no_request(tls_service):
    with pytest.raises(GpuyardError, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE"):
        PipelineManager(credential_for(tls_service), TENANT).start_pipeline("pipeline.yaml")
    assert not tls_service.requests


def test_a_ca_file_is_trusted_for_its_own_names_only(tls_service, certificate, monkeypatch):
    PipelineManager(credential_for(tls_service), TENANT, verify_ssl=certificate).start_pipeline("pipeline.yaml")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    PipelineManager(credential_for(tls_service), TENANT).start_pipeline("pipeline.yaml")
    tls_service.url = tls_service.url.replace("127.0.0.1", "localhost")
    with pytest.raises(GpuyardError, match="mismatch"):
        PipelineManager(credential_for(tls_service), TENANT).start_pipeline("pipeline.yaml")

    assert len(tls_service.runs) == 2


def test_a_manager_may_have_no_tenant_and_no_tls_checks(tls_service, caplog):
    tls_service.tenant = CLIENT

    PipelineManager(credential=credential_for(tls_service), verify_ssl=False).start_pipeline("pipeline.yaml")

    assert len(tls_service.runs) == 1
    assert "TLS checks are off" in caplog.text
    assert f"taken to be {CLIENT}" in caplog.text


def test_the_environment_fills_in_but_displaces_nothing(service, monkeypatch):
    for name, value in {**service.environ, "MODELHUB_API_KEY": API_KEY}.items():
        monkeypatch.setenv(name, value)
    by_key, by_secret = ModelhubCredential(), ModelhubCredential(client_secret=SECRET)

    for credential in (by_key, by_secret):
        manager = PipelineManager(credential)
        manager.start_pipeline("pipeline.yaml")
        assert "planted" not in repr([credential, manager, vars(credential), vars(manager)])

    assert service.kinds == ["search", "create", "submit", "token", "search", "update", "submit"]


def test_threads_share_one_renewal_of_a_revoked_token(service):
    manager = PipelineManager(credential_for(service), TENANT)
    manager.start_pipeline("pipeline.yaml")
    service.tokens.clear()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(manager.start_pipeline, ["pipeline.yaml"] * 4))

    assert (service.kinds.count("token"), len(service.runs)) == (2, 5)


@pytest.mark.parametrize(
    ("of_credential", "of_manager", "complaint"),
    [
        ({"client_secret": None}, {}, "MODELHUB_CLIENT_SECRET"),
        ({"client_secret": b"planted"}, {}, "client_secret takes a string"),
        ({"api_key": "planted\nkey"}, {}, "line break"),
        ({}, {"timeout": None}, "number of seconds"),
        ({}, {"verify_ssl": None}, "True, False or the path"),
        ({}, {"verify_ssl": ""}, "True, False or the path"),
        ({}, {"verify_ssl": "pipeline.yaml"}, "PEM"),
    ],
)
def test_a_bad_argument_is_refused_by_name(service, of_credential, of_manager, complaint):
    arguments = {"modelhub_url": service.url, "client_id": CLIENT, "client_secret": SECRET, **of_credential}

    with pytest.raises(GpuyardError, match=complaint) as caught:
        PipelineManager(ModelhubCredential(**arguments), TENANT, **of_manager)
    assert "planted" not in str(caught.value)


def test_a_secret_param_that_the_service_repeats_is_hidden(service):
    secret = "planted-9c1e-77ab"
    Path("pipeline.yaml").write_text(FILE.replace("FAST: NO", f"DB_PASSWORD: {secret}"))
    manager = PipelineManager(credential=credential_for(service), client_id=TENANT)
    service.faults["create"].append((422, {"detail": f"bad: {secret}"}))
    service.faults["submit"].append((200, {"params": [secret]}))

    with pytest.raises(GpuyardError, match=r"bad: \[hidden\]"):
        manager.start_pipeline("pipeline.yaml")

    assert manager.start_pipeline("pipeline.yaml")["reply"] == {"params": ["[hidden]"]}
    assert service.pipelines["p1"]["stages"][0]["params"]["DB_PASSWORD"] == secret
