"""A signed stand-in for NVIDIA's and AMD's apt repositories. The packages have the vendors' names and hold scripts.

The folders `archive` and `updates` stand for Ubuntu's own: kernels, and Canonical's prebuilt modules for them.
A module is a file that holds its version. The kernel's side is a folder, /hw: `modprobe` writes the version there.
"""

import hashlib
import subprocess
from pathlib import Path

KERNEL = "6.12.0-1-amd64"
OLD, PLAIN, NEW = "570.172.08", "580.95.05", "590.48.01"

UBUNTU_KERNEL, NEXT_KERNEL = "6.8.0-45-generic", "6.8.0-50-generic"
PREBUILT = "linux-modules-nvidia-580-server-open"

# Called as `modinfo -k KERNEL -F FIELD MODULE`. DKMS's module comes first, as it does for depmod.
_MODINFO = """#!/bin/sh
for file in /lib/modules/$2/updates/$5 /lib/modules/$2/kernel/$5; do
    [ -e $file ] || continue
    if [ $4 = version ]; then cat $file; elif [ -e $file.$4 ]; then cat $file.$4; fi
    exit 0
done
echo "modinfo: ERROR: Module $5 not found." >&2; exit 1
"""
_MODPROBE = """#!/bin/sh
case $1 in nvidia | amdgpu) ;; *) exit 0 ;; esac
[ ! -e /hw/sys/module/$1 ] || exit 0
[ ! -e /hw/refuse ] || { echo "modprobe: ERROR: could not insert '$1': Key was rejected by service" >&2; exit 1; }
version=$(modinfo -k $(ls -d /lib/modules/*/kernel | cut -d/ -f4 | sort -V | tail -1) -F version $1) || exit 1
mkdir -p /hw/sys/module/$1 && echo $version > /hw/sys/module/$1/version
[ ! -d /hw/with-driver ] || cp -a /hw/with-driver/. /hw/
"""
# As the real one does, it builds only for kernels whose headers are there, and signs if it has a key.
_DKMS = """#!/bin/sh
for headers in /lib/modules/*/build; do for source in /usr/src/dkms/*; do
    [ -e $headers ] && [ -e $source ] || continue
    built=${headers%/build}/updates/${source##*/}
    install -D $source $built
    [ ! -e /var/lib/shim-signed/mok/MOK.priv ] || echo DKMS > $built.signer
done; done
"""
_BUILD = {"DEBIAN/postinst": "#!/bin/sh\n[ ! -x /usr/sbin/dkms ] || dkms autoinstall\n"}


def build(folder: Path) -> str:
    """Fill `folder` with what the vendors' servers hold, and return the public key."""
    home = folder / "gnupg"
    home.mkdir(mode=0o700)
    gpg = ["gpg", "--homedir", str(home), "--batch", "--quiet"]
    try:
        _run([*gpg, "--passphrase", "", "--quick-generate-key", "Stand-in", "ed25519", "sign", "never"])
        key = _run([*gpg, "--armor", "--export"])
        for system, packages in (("debian13", _debian), ("ubuntu2404", _ubuntu)):
            flat = folder / system / "x86_64"
            _common(flat)
            for version in (OLD, PLAIN, NEW):
                packages(flat, version)
                _fabric_manager(flat, version)
            (flat / "8793F200.pub").write_text(key)
            _index(flat, flat, "Packages", gpg)
        for name, kernel in (("archive", UBUNTU_KERNEL), ("updates", NEXT_KERNEL)):
            _archive(folder / name, kernel)
            _index(folder / name, folder / name, "Packages", gpg)
        for release, version in (("30.10", "1:6.14.14.30100000-2204008"), ("30.20.1", "1:6.16.6.30200100-2255209")):
            top = folder / "amdgpu" / release / "ubuntu"
            _system(top)
            _deb(top, "amdgpu-dkms-firmware", version)
            module = _source("amdgpu", version[2:].rpartition(".")[0])
            _deb(top, "amdgpu-dkms", version, module, Depends=f"dkms, amdgpu-dkms-firmware (= {version})")
            _index(top, top / "dists/noble", "main/binary-amd64/Packages", gpg)
    finally:
        subprocess.run(["gpgconf", "--homedir", str(home), "--kill", "all"], check=False)
    return key


def _system(folder: Path) -> None:
    _deb(folder, "kmod", "34-1", {"usr/sbin/modprobe": _MODPROBE, "usr/sbin/modinfo": _MODINFO})
    _deb(folder, "dkms", "3.2-1", {"usr/sbin/dkms": _DKMS})
    _deb(folder, f"linux-headers-{KERNEL}", "6.12.0-1", {f"lib/modules/{KERNEL}/build/Makefile": "", **_BUILD})


def _source(module: str, version: str) -> dict[str, str]:
    remove = f"#!/bin/sh\nrm -f /lib/modules/*/updates/{module}*\n"
    return {f"usr/src/dkms/{module}": version, "DEBIAN/prerm": remove, **_BUILD}


def _archive(folder: Path, kernel: str) -> None:
    version, here = kernel.replace("-generic", ".1"), f"lib/modules/{kernel}"
    image, driver = f"linux-image-{kernel}", f"{PLAIN}-0ubuntu0.24.04.1"
    _system(folder)
    _deb(folder, image, version, {f"{here}/kernel/ext4": "", **_BUILD})
    _deb(folder, f"linux-headers-{kernel}", version, {f"{here}/build/Makefile": "", **_BUILD})
    module = {f"{here}/kernel/nvidia": PLAIN, f"{here}/kernel/nvidia.signer": "Canonical"}
    _deb(folder, f"{PREBUILT}-{kernel}", version, module, Depends=f"{image}, nvidia-kernel-common-580-server")
    _deb(folder, f"linux-modules-nvidia-fs-{kernel}", version, Depends=image)
    for name in ("linux-image", "linux-headers", PREBUILT, "linux-modules-nvidia-fs"):
        _deb(folder, f"{name}-generic", version, Depends=f"{name}-{kernel}")
    parts = f"linux-image-generic (= {version}), linux-headers-generic (= {version})"
    _deb(folder, "linux-generic", version, Depends=parts)
    _deb(folder, "openssh-stand-in", version)
    for name in ("nvidia-kernel-common", "libnvidia-compute", "nvidia-compute-utils"):
        contents = _service("nvidia-persistenced", "/bin/true") if "utils" in name else None
        # The daemon's package has two names, and both hold its unit.
        rivals = f"{name}-any" + ", nvidia-persistenced" * bool(contents)
        _deb(folder, f"{name}-580-server", driver, contents, Provides=f"{name}-any", Conflicts=rivals)
    _deb(folder, "nvidia-fs-dkms", "2.26.6-1", Depends="libnvidia-compute-580-server")


def _common(folder: Path) -> None:
    _system(folder)
    _deb(folder, "libnvidia-container-tools", "1.18.0-1")
    _deb(folder, "nvidia-container-toolkit", "1.18.0-1", Depends="libnvidia-container-tools (= 1.18.0-1)")
    _deb(folder, "nvlsm", "2025.06.5-1")
    _deb(folder, "infiniband-diags", "56.1-1")
    _deb(folder, "site-tool", "1-1", Depends=f"libcuda1 (= {OLD}-1)")


def _debian(folder: Path, version: str) -> None:
    full, module = f"{version}-1", _source("nvidia", version)
    _deb(folder, "firmware-nvidia-gsp", full)
    _deb(folder, "libcuda1", full)
    _deb(folder, "nvidia-persistenced", full, _service("nvidia-persistenced", "/bin/true"))
    _deb(folder, "nvidia-driver-cuda", full, Depends=f"libcuda1 (= {full}), nvidia-persistenced (= {full})")
    kinds = ("nvidia-kernel-open-dkms", "nvidia-kernel-dkms")
    for name, other in (kinds, kinds[::-1]):
        _deb(folder, name, full, module, Depends=f"dkms, firmware-nvidia-gsp (= {full})", Conflicts=other)


def _ubuntu(folder: Path, version: str) -> None:
    full, branch = f"{version}-0ubuntu1", "" if version == NEW else f"-{version[:3]}"

    def package(name: str, contents: dict[str, str] | None = None, kind: str = "", **fields: str) -> None:
        virtual = f"{name}-any"
        _deb(folder, name + branch + kind, full, contents, Provides=virtual, Conflicts=virtual, **fields)

    package("nvidia-kernel-common")
    package("libnvidia-compute", Depends=f"nvidia-kernel-common{branch} (= {full})")
    module = _source("nvidia", version)
    package("nvidia-dkms", module, "-open", Depends=f"dkms, nvidia-kernel-common{branch} (= {full})")
    daemon = "nvidia-compute-utils" if branch else "nvidia-persistenced"
    package(daemon, _service("nvidia-persistenced", "/bin/true"), Depends=f"libnvidia-compute{branch} (= {full})")


def _fabric_manager(folder: Path, version: str) -> None:
    # As the real one does, it starts only beside a module of its own version.
    contents = _service("nvidia-fabricmanager", f"/usr/bin/grep -qx {version} /hw/sys/module/nvidia/version")
    contents["usr/bin/nv-fabricmanager"] = f"#!/bin/sh\necho 'Fabric Manager version is : {version}'\n"
    name = "nvidia-fabricmanager" + "-570" * (version == OLD)
    _deb(folder, name, f"{version}-1", contents, Provides="fabricmanager", Conflicts="fabricmanager")


def _service(name: str, check: str) -> dict[str, str]:
    unit = f"[Service]\nExecStartPre={check}\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
    start = f"#!/bin/sh\nsystemctl daemon-reload\ndeb-systemd-invoke start {name}.service\n"
    return {f"usr/lib/systemd/system/{name}.service": unit, "DEBIAN/postinst": start}


def _deb(folder: Path, name: str, version: str, contents: dict[str, str] | None = None, **fields: str) -> None:
    stem = f"{name}_{version.rpartition(':')[2]}"
    tree = folder / "trees" / stem
    fields = {"Package": name, "Version": version, "Architecture": "all", "Maintainer": "none", **fields}
    control = "".join(f"{key}: {value}\n" for key, value in {**fields, "Description": "Stand-in"}.items())
    for path, text in {"DEBIAN/control": control, **(contents or {})}.items():
        target = tree / path.replace("lib/modules", "usr/lib/modules")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
        target.chmod(0o755 if text.startswith("#!") else 0o644)
    _run(["dpkg-deb", "--root-owner-group", "-Znone", "--build", str(tree), str(folder / f"{stem}.deb")])
    data = (folder / f"{stem}.deb").read_bytes()
    with (folder / "entries").open("a") as entries:
        entries.write(f"{control}Filename: ./{stem}.deb\nSize: {len(data)}\nSHA256: {_sum(data)}\n\n")


def _index(top: Path, folder: Path, name: str, gpg: list[str]) -> None:
    data = (top / "entries").read_bytes()
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    release = f"Origin: Stand-in\nDate: Wed, 01 Jan 2025 00:00:00 UTC\nSHA256:\n {_sum(data)} {len(data)} {name}\n"
    (folder / "Release").write_text(release)
    _run([*gpg, "--output", str(folder / "InRelease"), "--clearsign", str(folder / "Release")])


def _sum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _run(command: list[str]) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
