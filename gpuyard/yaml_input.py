"""Read a file that a person wrote into a pydantic schema."""

import logging
from pathlib import Path
from typing import Any, TypeVar, get_args

import pydantic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Document, Place, nearest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import load as load_document

log = logging.getLogger(__name__)

Model = TypeVar("Model", bound=pydantic.BaseModel)


class Schema(pydantic.BaseModel):
    """The base for what `load` reads into. A plain number is welcome where text is expected."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, frozen=True)


def load(path: Path, schema: type[Model]) -> Model:
    """Read `path` as `schema`. All errors come in one GpuyardError; unknown keys are logged as warnings."""
    document = load_document(path, log.warning, defer_errors=True)
    data = _known_part(document, document.value, schema, ())
    try:
        model = schema.model_validate(data)
    except pydantic.ValidationError as invalid:
        document.errors.extend(_explain(document, error) for error in invalid.errors())
    if document.errors:
        raise GpuyardError("\n".join(document.errors))
    return model


def _schema_in(annotation: Any) -> type[pydantic.BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        return annotation
    return next(filter(None, map(_schema_in, get_args(annotation))), None)


def _known_part(document: Document, data: Any, schema: type[pydantic.BaseModel] | None, place: Place) -> Any:
    """Warn of each key that `schema` lacks, and leave out those with no value so that their defaults apply."""
    if schema is None or not isinstance(data, list | dict):
        return data
    if isinstance(data, list):
        return [_known_part(document, item, schema, (*place, index)) for index, item in enumerate(data)]
    known = {}
    for key, value in data.items():
        if key not in schema.model_fields:
            meant = nearest(key, schema.model_fields)
            log.warning(
                '%s: unknown key, ignored. The nearest known one is "%s".', document.where((*place, key)), meant
            )
        elif value is None:
            log.warning("%s: has no value, and counts as left out.", document.where((*place, key)))
        else:
            known[key] = _known_part(document, value, _schema_in(schema.model_fields[key].annotation), (*place, key))
    return known


def _explain(document: Document, error: Any) -> str:
    where = document.where(error["loc"])
    if error["type"] == "missing":
        return f"{where}: is missing. Add it."
    if error["type"] == "value_error":
        return f"{where}: {error['ctx']['error']}"
    found = error["input"]
    shown = "a list" if isinstance(found, list) else "a mapping" if isinstance(found, dict) else repr(found)[:80]
    advice = {
        "model_type": "Write `key: value` lines here",
        "dict_type": "Write `key: value` lines here",
        "tuple_type": "Write a list, each item after a dash",
        "string_type": "Write text, in quotes",
    }.get(error["type"], error["msg"].replace("Input should", "It must"))
    return f"{where}: found {shown}. {advice}."
