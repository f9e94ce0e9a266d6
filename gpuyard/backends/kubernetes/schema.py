"""Check a pod patch against the cluster's own OpenAPI schema. Argo would drop an unknown key without a word. Pure."""

from collections.abc import Iterator, Mapping
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import nearest

from gpuyard.core.pod_patch import DIRECTIVE

_TYPES = {"object": "dict", "array": "list", "string": "str", "integer": "int", "boolean": "bool"}
_WORDS = {"object": "keys and values", "array": "a list", "string": "text", "integer": "a whole number"}


def faults(patch: Mapping[str, Any], openapi: Mapping[str, Any]) -> list[str]:
    """`openapi` is the server's document for api/v1."""
    schemas = openapi["components"]["schemas"]

    def check(value: Any, schema: Mapping[str, Any], path: str) -> Iterator[str]:
        while reference := schema.get("allOf", [schema])[0].get("$ref"):
            schema = schemas[reference.rpartition("/")[2]]
        if value is None or (kind := str(schema.get("type"))) not in _TYPES:
            return
        if type(value).__name__ != _TYPES[kind]:
            yield f"{path}: found {value!r:.80}. Write {_WORDS.get(kind, 'true or false')}."
        elif kind == "array":
            for number, item in enumerate(value):
                yield from check(item, schema["items"], f"{path}[{number}]")
        elif kind == "object":
            known = schema.get("properties", {})
            for key in (key for key in value if key != DIRECTIVE):
                below = f"{path}.{key}".lstrip(".")
                if known and key not in known:
                    yield f'{below}: this cluster\'s pods have no such key. The nearest is "{nearest(key, known)}".'
                else:
                    yield from check(value[key], known.get(key) or schema.get("additionalProperties", {}), below)

    return [f"The pod patch: {fault}" for fault in check(patch, schemas["io.k8s.api.core.v1.PodTemplateSpec"], "")]
