"""Where a host keeps what gpuyard knows of its users."""

from __future__ import annotations

from pathlib import Path

from ..host.files import STATE_DIR

RECORD = STATE_DIR / "users.json"
KEYS = Path("/etc/ssh/gpuyard-keys")
SSHD_CONFIG = Path("/etc/ssh/sshd_config")
SSHD_DROP_IN = Path("/etc/ssh/sshd_config.d/90-gpuyard-keys.conf")
# Only during a trial of the guard. sshd takes the first value that it finds, so this comes before the site's files.
TRIAL_DROP_IN = Path("/etc/ssh/sshd_config.d/00-gpuyard-trial.conf")
TRIAL_KEY = Path("/etc/ssh/gpuyard-trial-key")
