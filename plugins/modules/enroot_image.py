"""Ansible module: import a container image as a .sqsh file."""

from __future__ import annotations

DOCUMENTATION = r"""
module: enroot_image
short_description: Import a container image as a .sqsh file for enroot, pyxis and Apptainer
description:
  - Uses C(enroot import) where that works, and otherwise skopeo, umoci and mksquashfs, or Apptainer. None needs root.
  - Changes nothing while the image's digest is the one that the file was made from.
  - Many hosts may import to one shared file at once. One does the work, and the others wait for it.
  - An option that is left out comes from its C(GPUYARD_) environment variable, as for C(gpuyard image import).
author: The gpuyard project
options:
  uri:
    description:
      - C(docker://[USER@][REGISTRY#]IMAGE[:TAG][@DIGEST]), a name as Docker takes it, C(dockerd://IMAGE),
        C(podman://IMAGE), or a Docker or OCI archive on the host.
    type: str
    required: true
  dest:
    description:
      - The file. If it is a folder or ends in C(/), the file is put there under enroot's name.
    type: path
    required: true
  username:
    description: The registry's user.
    type: str
  password:
    description:
      - The registry's password or token.
      - Without it, the environment and the remote user's enroot, Docker and Podman logins are tried.
    type: str
  plain_http:
    description: Allow a registry without TLS. One on loopback is always allowed.
    type: bool
  architecture:
    description: V(amd64), V(arm64) or V(ppc64le). The default is the host's.
    type: str
  compression:
    description: V(zstd), the default, or V(lz4), V(gzip), V(lzo), V(xz) or V(none).
    type: str
  method:
    description: V(auto), the default, or V(enroot), V(skopeo) or V(apptainer).
    type: str
  temp_dir:
    description: Where to unpack. The default is a local folder with enough room.
    type: path
  force:
    description: Import in any case, also over a file that gpuyard did not make.
    type: bool
    default: false
extends_documentation_fragment: ansible.builtin.files
attributes:
  check_mode:
    description: Looks the digest up, and writes nothing.
    support: full
  diff_mode:
    description: Shows the digest before and after.
    support: full
"""

EXAMPLES = r"""
- name: Have PyTorch on the shared file system
  gpuyard.cluster.enroot_image:
    uri: docker://nvcr.io#nvidia/pytorch:23.10-py3
    dest: /home/images/
    password: "{{ ngc_api_key }}"
    mode: "0644"
  register: pytorch
"""

RETURN = r"""
path:
  description: The file's absolute path.
  returned: success
  type: str
digest:
  description: The digest of the image that the file holds.
  returned: success
  type: str
method:
  description: What made the file, V(enroot), V(skopeo) or V(apptainer).
  returned: success
  type: str
"""

import os
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.common.errors import GpuyardError
from ..module_utils.images.credentials import find_credentials, with_password
from ..module_utils.images.importer import WARNING, import_image, output_path
from ..module_utils.images.record import examine
from ..module_utils.images.reference import parse_reference

_PASSED_ON = ("plain_http", "architecture", "compression", "method", "force")


def _discreet_module() -> type[AnsibleModule]:
    class Discreet(AnsibleModule):
        def log(self, msg: str, log_args: Any = None) -> None:
            """Ansible logs the arguments before any code of ours runs, and a refused URI may hold a password."""
            uri = self.params.get("uri") or ""
            if "@" in uri:
                try:
                    parse_reference(uri)
                except GpuyardError:
                    self.no_log_values.add(uri)
                    return
            AnsibleModule.log(self, msg, log_args)

    return Discreet


def main() -> None:
    module = _discreet_module()(
        argument_spec={
            "uri": {"type": "str", "required": True},
            "dest": {"type": "path", "required": True},
            "username": {"type": "str"},
            "password": {"type": "str", "no_log": True},
            "plain_http": {"type": "bool"},
            "architecture": {"type": "str"},
            "compression": {"type": "str"},
            "method": {"type": "str"},
            "temp_dir": {"type": "path"},
            "force": {"type": "bool", "default": False},
        },
        add_file_common_args=True,
        supports_check_mode=True,
    )
    try:
        result = _import(module, module.params)
    except (GpuyardError, OSError) as error:
        module.fail_json(msg=str(error))
    module.exit_json(**result)


def _import(module: AnsibleModule, params: dict[str, Any]) -> dict[str, Any]:
    def progress(line: str) -> None:
        # A module cannot print as it goes, but the host's journal can be followed.
        module.log(line)
        if line.startswith(WARNING):
            module.warn(line.removeprefix(WARNING))

    reference = parse_reference(params["uri"])
    credentials = None
    if reference.registry and params["password"]:
        credentials = with_password(reference, params["username"], params["password"], "the task")
    elif reference.registry:
        credentials = find_credentials(reference, params["username"])
    dest = params["dest"]
    path = output_path(reference, Path(dest, reference.file_name) if dest.endswith(os.sep) else Path(dest))
    before = examine(path).record
    imported = import_image(
        params["uri"],
        path,
        credentials=credentials,
        progress=progress,
        check_mode=module.check_mode,
        temp_dir=Path(params["temp_dir"]) if params["temp_dir"] else None,
        **{name: params[name] for name in _PASSED_ON},
    )
    changed = imported.changed
    diff = {"before": {"digest": before.digest if before else None}, "after": {"digest": imported.digest}}
    if path.exists():
        attributes = module.load_file_common_arguments(params, path=os.path.realpath(path))
        changed = module.set_fs_attributes_if_different(attributes, changed, diff, expand=False)
    return {"changed": changed, "path": str(path), "digest": imported.digest, "method": imported.method, "diff": diff}


if __name__ == "__main__":
    main()
