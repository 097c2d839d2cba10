"""Calls, as the user made them."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


def _shown(value: Any) -> str:
    """An array is data, so it is never shown."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_shown(own)}" for key, own in value.items()) + "}"
    is_short_list = isinstance(value, list | tuple) and len(value) <= 8 and all(isinstance(own, str) for own in value)
    return repr(value) if is_short_list or isinstance(value, str | numbers.Number | None) else "<array>"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Call:
    """The call that made a fit, without its data. It prints as Python.

    Attributes:
        function: The fitting function.
        formula: As it was typed.
        options: Those that were given, by name.
    """

    function: Callable[..., Any]
    formula: str
    options: dict[str, Any]

    @property
    def model(self) -> str:
        """The name of the fitting function."""
        return self.function.__name__

    def __repr__(self) -> str:
        options = "".join(f", {name}={_shown(value)}" for name, value in self.options.items())
        return f"{self.model}({self.formula!r}{options})"


@dataclass(frozen=True, slots=True, eq=False)
class MethodCall:
    """What a table was asked of, and how."""

    fits: tuple[Any, ...]
    method: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
