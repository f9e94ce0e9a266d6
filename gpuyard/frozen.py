"""`@frozen` is `@dataclass(frozen=True)` for the classes that every `gpuyard submit` loads.

dataclasses compiles six methods for each class, which was a third of a submission's time. These classes get closures
instead. They are real dataclasses, so `fields`, `replace` and `asdict` work. `__post_init__`, `InitVar` and
`field(init=False)` are not supported: use dataclasses itself for those, and for every class that a submission skips.
"""

from collections.abc import Sequence
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from typing import Any, NoReturn, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: _Class) -> _Class:
    # Without a docstring, dataclasses would work one out from the signature.
    cls.__doc__ = cls.__doc__ or cls.__name__
    declared = fields(dataclass(init=False, repr=False, eq=False)(cls))
    compared = [each.name for each in declared if each.compare]
    shown = [each.name for each in declared if each.repr]

    def key(self: object) -> tuple[object, ...]:
        return tuple(map(vars(self).__getitem__, compared))

    def equals(self: object, other: object) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def text(self: object) -> str:
        return f"{cls.__qualname__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    methods = {"init": _initializer(declared), "eq": equals, "hash": lambda self: hash(key(self)), "repr": text}
    for name, method in {**methods, "setattr": _refuse, "delattr": _refuse}.items():
        setattr(cls, f"__{name}__", method)
    return cls


def _initializer(declared: Sequence[Field[Any]]) -> Any:
    positional = [each.name for each in declared if not each.kw_only]
    defaults = {each.name: each.default for each in declared}
    without_default = [(each.name, each.default_factory) for each in declared if each.default is MISSING]

    def initialize(self: object, /, *args: Any, **given: Any) -> None:
        expected = len(args) + len(given)
        given.update(zip(positional, args, strict=False))
        values = vars(self)
        values.update(defaults, **given)
        if len(given) != expected or len(values) != len(defaults):
            raise TypeError(f"{type(self).__name__}() takes each of these once, and no more: {', '.join(defaults)}")
        for name, factory in without_default:
            if name not in given:
                if factory is MISSING:
                    raise TypeError(f"{type(self).__name__}() lacks the argument {name!r}")
                values[name] = factory()

    return initialize


def _refuse(self: object, name: str, *_: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change the field {name!r}")
