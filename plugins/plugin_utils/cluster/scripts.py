"""Whether the scripts that new files name can run where Slurm runs them, and whether jobs have to try them. Pure."""

import posixpath
from collections.abc import Iterator

from ...module_utils.cluster.host.files import CONF_DIR
from ...module_utils.cluster.host.scripts import PLACES, PRIVATE, named_by, text_obstacle
from .needs import Files
from .situation import Situation
from .takeover.keep import settings_of

# Slurm runs these as the job's user.
_RUN_BY_USERS = ("task", "srun")


def script_faults(situation: Situation, old: Files | None, new: Files) -> Iterator[tuple[str, str]]:
    """Yield each host with its fault."""
    inventory, before = situation.inventory, set(_scripts(old) if old else ())
    for key, path in _scripts(new):
        name = posixpath.relpath(path, CONF_DIR)
        hosts = {host for group in PLACES[key.lower()] for host in inventory.members[group]}
        if key.lower() == "mailprog" and (key, path) in before:
            # Slurm only logs that it is missing, and no job suffers.
            continue
        if name in new.texts:
            if why := text_obstacle(new.texts[name]):
                yield "", f"{key} names {path}, which {why}. Correct it in slurm_extra_files."
            continue
        for host in sorted(hosts & situation.surveys.keys()):
            why = situation.surveys[host].scripts.get(path, "")
            if name in (situation.view.stored.good or ()):
                why = "is about to go, since slurm_extra_files no longer has it"
            if why and (why != PRIVATE or key.lower().startswith(_RUN_BY_USERS)) and not _comes(situation, host, path):
                yield host, f"{key} names {path}, which {why}. Mend the script there, or correct slurm_conf_extra."
        if new.config.configless and (key, path) not in before and inventory.limited:
            for host in sorted(hosts - situation.surveys.keys()):
                yield host, f"it would fetch a slurm.conf that names {path}, unchecked. Run without --limit."


def need_trying(situation: Situation, old: Files, new: Files) -> bool:
    """Any file may be one that a site's prolog or epilog reads."""
    folders = "slurm_job_hooks" in situation.settings.features
    ours = any(old.config.settings.get(key) != new.config.settings.get(key) for key in ("prolog", "epilog"))
    return bool(_hooks(new)) or folders or ours


def hooks_change(old: Files, new: Files) -> bool:
    """Whether the new files bring a prolog or an epilog of the site's that has never run."""

    def hooks(files: Files) -> set[tuple[str, str | None]]:
        return {(path, files.texts.get(posixpath.relpath(path, CONF_DIR))) for path in _hooks(files)}

    return any(text is not None or path not in _hooks(old) for path, text in hooks(new) - hooks(old))


def _hooks(files: Files) -> list[str]:
    return [path for key, path in _scripts(files) if "prolog" in key.lower() or "epilog" in key.lower()]


def _scripts(files: Files) -> list[tuple[str, str]]:
    return list(named_by((key, value) for key, values in settings_of(files).items() for value in values))


def _comes(situation: Situation, host: str, path: str) -> bool:
    """Return whether the script is in a shared home that the roles have yet to mount. A later check verifies it."""
    seen = situation.hosts.get(host)
    home = seen.settings.features.get("shared_home") if seen and "shared_home" not in seen.features_had else None
    return bool(home and path.startswith(home["path"].rstrip("/") + "/"))
