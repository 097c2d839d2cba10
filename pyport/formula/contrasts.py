"""Contrasts: the columns that stand for a factor's levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import LimitError, ModelError, suggest
from pyport.numerics.arrays import Floats
from pyport.numerics.bases import OrthogonalPolynomials

MAX_POLYNOMIAL_LEVELS = 95
NAMED_CONTRASTS = ("contr.treatment", "contr.sum", "contr.helmert", "contr.poly", "contr.SAS")


@dataclass(frozen=True, slots=True, eq=False)
class Contrast:
    name: str | None  # R's function, or None for the user's own matrix.
    matrix: Floats  # (levels, columns)
    suffixes: tuple[str, ...]


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(str(i + 1) for i in range(count))


def _named_contrast(name: str, variable: str, levels: Sequence[str]) -> Contrast:
    count = len(levels)
    if name == "contr.treatment":
        return Contrast(name, np.eye(count, count - 1, -1), tuple(levels[1:]))
    if name == "contr.SAS":
        return Contrast(name, np.eye(count, count - 1), tuple(levels[:-1]))
    if name == "contr.sum":
        return Contrast(name, np.vstack([np.eye(count - 1), -np.ones(count - 1)]), _numbered(count - 1))
    if name == "contr.helmert":
        matrix = np.eye(count, count - 1, -1) * np.arange(1, count) - np.triu(np.ones((count, count - 1)))
        return Contrast(name, matrix, _numbered(count - 1))
    if count > MAX_POLYNOMIAL_LEVELS:
        raise LimitError(
            f"{variable} has {count} levels; polynomial contrasts take at most {MAX_POLYNOMIAL_LEVELS}. "
            "Make it an unordered factor or a number."
        )
    scores = np.arange(count, dtype=np.float64)
    suffixes = (".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, count)))[: count - 1]
    return Contrast(name, OrthogonalPolynomials.on(scores, count - 1).at(scores), suffixes)


def _user_contrast(given: Any, variable: str, levels: Sequence[str]) -> Contrast:
    suffixes: tuple[str, ...] = ()
    if isinstance(given, pd.DataFrame):
        if not isinstance(given.columns, pd.RangeIndex):
            suffixes = tuple(map(str, given.columns))
        if not isinstance(given.index, pd.RangeIndex):
            if sorted(map(str, given.index)) != sorted(levels):
                raise ModelError(f"The contrasts for {variable} must be indexed by its levels, {list(levels)}.")
            given = given.rename(index=str).loc[list(levels)]
    try:
        matrix = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != len(levels) or not 0 < matrix.shape[1] < len(levels):
        raise ModelError(
            f"The contrasts for {variable} must be a name such as 'contr.sum', or numbers with one row for "
            f"each of its {len(levels)} levels in use, {list(levels[:8])}, and fewer columns than rows."
        )
    if not np.isfinite(matrix).all():
        raise ModelError(f"The contrasts for {variable} contain missing or infinite values.")
    return Contrast(None, matrix, suffixes or _numbered(matrix.shape[1]))


def make_contrast(given: Any, variable: str, levels: Sequence[str], ordered: bool) -> Contrast:
    """Return the contrast that the user asked for, or R's default when `given` is None."""
    if given is None:
        given = "contr.poly" if ordered else "contr.treatment"
    if isinstance(given, Contrast):
        return given
    if not isinstance(given, str):
        return _user_contrast(given, variable, levels)
    name = "contr." + given.removeprefix("contr.")
    if name not in NAMED_CONTRASTS:
        raise ModelError(f"There are no contrasts {given!r}. {suggest(name, NAMED_CONTRASTS)}")
    return _named_contrast(name, variable, levels)
