"""A digest of what a user's function does, which changes with its code but not with its comments or place."""

import dis
import hashlib
import numbers
import site
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_PYPORT = str(Path(__file__).parents[1])
_ASSIGNMENTS = ("STORE_GLOBAL", "STORE_DEREF")


@cache
def _is_library(file: str) -> bool:
    """Installed code is known by name alone, so that a checkpoint outlives an upgrade."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), _PYPORT]
    return file.startswith("<frozen") or any(Path(file).is_relative_to(folder) for folder in folders)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_constant, value))
    return isinstance(value, numbers.Number | str | bytes | None)


class _Description:
    """Follows a function into the user's other functions, classes and modules that it names.

    Lists, arrays and other objects that can change count only for the code in them: they may be logs or caches.
    """

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.seen: dict[int, Any] = {}

    def add(self, value: Any, names: tuple[str, ...] = ()) -> None:
        """`names` are the attributes that may be read from the value."""
        if _is_constant(value):
            self.parts.append(sorted(map(repr, value)) if isinstance(value, frozenset) else value)
        elif isinstance(value, ModuleType):
            self._add_module(value, names)
        elif id(value) not in self.seen:
            self.seen[id(value)] = value  # Kept alive, so that no other object takes its id.
            self._add_object(value)

    def _add_module(self, module: ModuleType, names: tuple[str, ...]) -> None:
        self.parts.append(module.__name__)
        if not _is_library(getattr(module, "__file__", None) or "<frozen>"):
            for name in names:
                if name in vars(module):
                    self.add(vars(module)[name], tuple(other for other in names if other != name))

    def _add_object(self, value: Any) -> None:
        members: list[Any] = []
        if isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, partial):
            members = [value.func, *value.args, *sorted(value.keywords), *value.keywords.values()]
        elif isinstance(value, MethodType):
            members = [value.__func__, value.__self__]
        elif isinstance(value, property):
            members = [value.fget]
        elif isinstance(value, type):
            methods = [member for name, member in vars(value).items() if name != "__dict__"]
            members = [member for member in methods if callable(member) or isinstance(member, property | classmethod)]
            members += value.__bases__
        elif isinstance(value, Mapping | list | tuple):
            members = list(filter(callable, value.values() if isinstance(value, Mapping) else value))
        else:
            members = [type(value), getattr(value, "__name__", None)]
        for member in [*members, getattr(value, "__wrapped__", None)]:
            self.add(member)

    def _add_function(self, function: FunctionType) -> None:
        if _is_library(function.__code__.co_filename):
            self.parts.append(function.__name__)
            return
        codes = list(_nested(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        for step in steps:
            self.parts.append(step.opname)
            self.add(None if isinstance(step.argval, CodeType) else step.argval)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.add(default)
        outside = {step.argval: function.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                outside[name] = cell.cell_contents
        counters = {step.argval for step in steps if step.opname in _ASSIGNMENTS}
        attributes = tuple(name for code in codes for name in code.co_names)
        for name, value in outside.items():
            if name not in counters:
                self.add(value, attributes)


def fingerprint(function: Any) -> str:
    """Return a digest that can be compared with another from the same minor version of Python."""
    description = _Description()
    description.add(function)
    return hashlib.sha256(repr(description.parts).encode()).hexdigest()
