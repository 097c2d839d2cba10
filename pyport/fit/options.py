"""A fitting function's options, read from its signature and docstring, and those that many models share."""

import inspect
import re
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any

import numpy as np

from pyport.errors import ModelError
from pyport.formula.specification import NA_ACTIONS

_ENTRY = re.compile(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


@dataclass(frozen=True, slots=True, eq=False)
class About:
    """What a type does not say of an option: `Annotated[str, About(choices=("a", "b"))]`."""

    choices: Collection[str] | Callable[[], Collection[str]] = ()  # In any letter case.
    advice: str = ""  # Follows the refusal of another choice.
    help: str = ""  # Used if the function's docstring has no entry for the option.
    flag: str = ""  # On the command line, if not the option's own name; such as "--reml/--ml".
    metavar: str = ""
    from_texts: Callable[[Sequence[str]], Any] | None = None  # Reads a flag that may be repeated.


@dataclass(frozen=True, slots=True, eq=False)
class Option:
    name: str
    default: Any
    kinds: tuple[Any, ...]  # The classes that a value may have, or Any.
    help: str
    about: About

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def choices(self) -> list[str]:
        return list(self.about.choices() if callable(self.about.choices) else self.about.choices)

    def _chosen(self, value: Any) -> str:
        for choice in self.choices:
            if isinstance(value, str) and choice.lower() == value.lower():
                return choice
        listed = ", ".join(map(repr, self.choices))
        raise ModelError(f"{self.name}={value!r} is not valid. Use one of {listed}. {self.about.advice}".strip())

    def read(self, value: Any) -> Any:
        """Check a flag or a choice, and spell the latter as the model does."""
        if value is None and NoneType in self.kinds:
            return None
        if set(self.kinds) - {NoneType} == {bool}:
            if not isinstance(value, bool | np.bool_):
                raise ModelError(f"{self.name} must be True or False, not {value!r}.")
            return bool(value)
        if not self.about.choices or (bool in self.kinds and isinstance(value, bool)):
            return value
        is_several = Sequence in self.kinds and isinstance(value, list | tuple)
        return [self._chosen(own) for own in value] if is_several else self._chosen(value)

    def without_none(self, value: Any) -> Any:
        """Commands and plans have no None, so "none" stands for it among choices and in a mapping."""
        if Mapping in self.kinds and isinstance(value, Mapping):
            return {key: None if str(own).lower() == "none" else own for key, own in value.items()}
        return None if self.about.choices and NoneType in self.kinds and str(value).lower() == "none" else value


def documented_arguments(function: Callable[..., Any]) -> dict[str, str]:
    entries = _ENTRY.findall(inspect.cleandoc(function.__doc__ or "").partition("Args:\n")[2].partition("\n\n")[0])
    return {name: " ".join(text.split()) for name, text in entries}


def read_options(function: Callable[..., Any]) -> dict[str, Option]:
    """Return a function's keyword-only parameters."""
    options, documented = {}, documented_arguments(function)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            annotation, about = parameter.annotation, About()
            if typing.get_origin(annotation) is Annotated:
                annotation, about = typing.get_args(annotation)
            members = typing.get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
            kinds = tuple(typing.get_origin(member) or member for member in members)
            options[name] = Option(name, parameter.default, kinds, documented.get(name, about.help), about)
    return options


def read_pairs(texts: Sequence[str]) -> dict[str, str]:
    if malformed := [text for text in texts if "=" not in text]:
        raise ModelError(f"{malformed[0]!r} must have the form NAME=VALUE.")
    return dict(text.rsplit("=", 1) for text in texts)


def _read_contrasts(texts: Sequence[str]) -> dict[str, Any]:
    named: dict[str, Any] = read_pairs([text for text in texts if "=" in text])
    if defaults := [name.strip() for text in texts if "=" not in text for name in text.split(",")]:
        named["."] = defaults
    return named


DATA_HELP = "A pandas, polars or Arrow frame, or a dict of columns. It is never modified."
Column = Annotated[Any, About(metavar="COLUMN")]  # A column's name, an R expression or an array.
LinkName = Annotated[str | None, About(help='Such as `"probit"` or `"log"`. By default the family\'s own, as in R.')]
Offset = Annotated[Any, About(metavar="COLUMN", help="Added to the linear predictor: a column, expression or array.")]
Subset = Annotated[Any, About(metavar="CONDITION", help='The rows to use, such as `"age > 18"`.')]
Contrasts = Annotated[
    Mapping[str, Any] | Sequence[str] | None,
    About(
        help='By factor, such as `{"dose": "contr.sum"}`; or one name, for all unordered factors.',
        flag="--contrast",
        metavar="[FACTOR=]CONTRAST",
        from_texts=_read_contrasts,
    ),
]
NaAction = Annotated[
    str,
    About(
        NA_ACTIONS,
        help='`"omit"` drops incomplete rows; `"exclude"` also keeps their place in fitted values and residuals; '
        '`"fail"` refuses them.',
    ),
]
