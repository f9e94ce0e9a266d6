"""A program of its own: print as JSON the models that a get_models_json.py lists.

Such a file imports CustomModel from madengine, which need not be installed, and so finds the class below.
"""

import json
import os
import sys
import traceback
import types
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


# The order of the fields and their defaults are madengine's interface.
@dataclass
class CustomModel:
    name: str
    dockerfile: str = ""
    dockercontext: str = ""
    scripts: str = ""
    url: str = ""
    cred: str = ""
    owner: str = ""
    data: str = ""
    n_gpus: str = "-1"
    timeout: int = 7200
    training_precision: str = ""
    tags: list[str] = field(default_factory=list)
    args: str = ""
    multiple_results: str = ""
    skip_gpu_arch: str = ""

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def update_model(self) -> None:
        """Subclasses fill in their fields here."""


def _module(name: str, **members: Any) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(members)
    parent, _, last = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], last, module)
    return module


def _fault(error: BaseException, script: Path) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(script)]
    line = lines[-1] if lines else getattr(error, "lineno", 1)
    return f"{line}: {type(error).__name__}: {error}"


def _entry(model: Any, script: Path) -> dict[str, Any]:
    if not isinstance(model, CustomModel):
        return {"entry": model}
    try:
        model.update_model()
    except Exception as error:
        return {"entry": model.to_dict(), "fault": _fault(error, script)}
    return {"entry": model.to_dict()}


def main(script: Path, root: str) -> None:
    # What the file prints must not mix with the answer.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.chdir(root)
    sys.path.insert(0, str(script.parent))
    for package in ("madengine", "madengine.utils", "madengine.tools"):
        _module(package, __path__=[])
    for package in ("madengine.utils", "madengine.tools"):
        _module(f"{package}.discover_models", CustomModel=CustomModel)
    module = _module("get_models_json", __file__=str(script))
    try:
        exec(compile(script.read_bytes(), str(script), "exec", dont_inherit=True), vars(module))
        text = json.dumps({"models": [_entry(model, script) for model in module.list_models()]}, default=str)
    except (Exception, SystemExit) as error:
        text = json.dumps({"fault": _fault(error, script)})
    with answer:
        answer.write(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
