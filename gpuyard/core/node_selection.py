"""Read a file's node selector and tolerations, by Kubernetes's rules."""

import re

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field

from gpuyard.core.run import Toleration

_LABEL = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_DOMAIN_PART = re.compile(r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?")
_RULE = "up to 63 letters, digits, dots, hyphens and underscores, with a letter or digit at each end"
_KEY_ADVICE = f"Write {_RULE}, after an optional domain such as example.com/."
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def is_qualified_name(text: str) -> bool:
    """Whether Kubernetes takes it as the key of a label or a taint, or as the name of a resource."""
    domain, slash, name = text.rpartition("/")
    if slash and (len(domain) > 253 or not all(_DOMAIN_PART.fullmatch(part) for part in domain.split("."))):
        return False
    return bool(_LABEL.fullmatch(name))


def read_selector(at: Field, allow_null: bool = False) -> dict[str, str]:
    """A label whose value is null is left out."""
    selector = {}
    for key, entry in at.entries().items():
        if not is_qualified_name(key):
            entry.error(f"cannot be the key of a node's label. {_KEY_ADVICE}")
        if entry.given:
            selector[key] = _label_value(entry)
        elif not allow_null:
            entry.error('has no value. Write one, or "" for a label that is empty.')
    return selector


def read_tolerations(at: Field) -> tuple[Toleration, ...]:
    return tuple(_toleration(item) for item in at.items(lone=isinstance(at.value, dict)))


def _toleration(at: Field) -> Toleration:
    if not isinstance(at.value, dict):
        at.error("is not a toleration. Write its key, operator, value and effect as keys and values.")
        return Toleration()
    at.expect(("key", "operator", "value", "effect", "tolerationSeconds"))
    key, value = at["key"].verbatim() or "", _label_value(at["value"])
    # Each is None if it is at fault, so that nothing more is made of it.
    operator = at["operator"].choice(("Equal", "Exists")) if at["operator"].value not in (None, "") else "Equal"
    effect = at["effect"].choice(_EFFECTS) if at["effect"].value not in (None, "") else ""
    seconds = at["tolerationSeconds"].integer(-(2**63), 2**63 - 1)
    if key and not is_qualified_name(key):
        at["key"].refuse(f"A toleration cannot have this key. {_KEY_ADVICE}")
    if operator == "Equal" and at["key"].value in (None, ""):
        at.error("this toleration has no key. Add one, or write operator: Exists to tolerate every taint.")
    if operator == "Exists" and value:
        at["value"].refuse("A toleration with operator Exists takes no value. Remove it, or write operator: Equal.")
    if seconds is not None and effect not in (None, "NoExecute"):
        at["tolerationSeconds"].error("needs effect: NoExecute. Set that, or remove this key.")
    return Toleration(key, operator or "Equal", value, effect or "", seconds)


def _label_value(at: Field) -> str:
    value = at.verbatim() or ""
    if value and not _LABEL.fullmatch(value):
        at.refuse(f"Write {_RULE}.")
    return value
