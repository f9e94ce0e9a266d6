"""Tell, by their paths, the files in which programs keep logins. Pure."""

import re

# A file that shows what goes into the real one.
_SAMPLE = re.compile(r"(^|[._-])(example|sample|template|dist)([._-]|$)", re.IGNORECASE)
_FOLDERS = (r"\.(ssh|aws|azure|gnupg|kube|oci|password-store|secrets?)", r"\.config/(gcloud|gh|rclone|doctl|op)")
_FILES = (
    # Variables. A dot in front rules out code, such as env.py.
    r"\.env([._-][^/]*)?|[^/]+\.env(\.(local|dev|development|prod|production|staging|test|bak))?|\.envrc(\.[^/]*)?",
    # Package registries and git.
    r"[._]netrc|\.(git-credentials|gitcookies|pypirc|npmrc|dockercfg|dockerconfigjson)",
    r"\.docker/config\.json|containers/auth\.json|\.m2/settings\.xml|pypoetry/auth\.toml",
    r"\.(cargo|gem|dbt|terraform\.d)/credentials[^/]*|(enroot/)?\.credentials",
    # Clouds, clusters and databases.
    r"kubeconfig(\.ya?ml)?|[^/]+\.kubeconfig|rclone\.conf|\.(s3cfg|boto|passwd-s3fs|databrickscfg|mc/config\.json)",
    r"\.(pgpass|my\.cnf|mylogin\.cnf|htpasswd|terraformrc|vault[-_](token|pass[^/]*))|[^/]+\.tfstate(\.backup)?",
    r"(application_default_)?credentials?\.(json|ya?ml|toml|ini|csv)|secrets?\.(json|ya?ml|toml|ini)",
    r"client_secrets?[^/]*\.json|service[-_]account[-_]key[^/]*\.json",
    # Services for machine learning.
    r"kaggle\.json|\.?huggingface/(token|stored_tokens)|\.(hf_token|comet\.config|modal\.toml|ngc/config)|clearml\.conf",
    # Keys. One in PEM is found by its content.
    r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?|[^/]*\.(p12|pfx|ppk|jks|keystore|keytab|kdbx)",
)
_IN_FOLDER = re.compile(rf"(^|/)(({'|'.join(_FOLDERS)})(/|\Z)|\.env/)", re.IGNORECASE)
_FILE = re.compile(rf"(^|/)({'|'.join(_FILES)})\Z", re.IGNORECASE)


def is_secret(path: str, is_folder: bool) -> bool:
    """A link counts as a file."""
    if _IN_FOLDER.search(path + "/" * is_folder):
        return True
    return not is_folder and bool(_FILE.search(path)) and not _SAMPLE.search(path.rpartition("/")[2])
