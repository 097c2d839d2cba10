"""Refuse accounts of the sampling that would turn the correction round, or that contradict themselves."""

import numpy as np

from pyport.errors import DataError
from pyport.formula.values import Factor, Value
from pyport.numerics.arrays import Floats

_ROUNDING = 0.05  # Probabilities and ratios are often copied from a table, to two digits.
_IMPROBABLE = 1e-5


def refuse_text(description: str, name: str, value: Value) -> None:
    """Text has no order, so nothing says which of its labels stands for 1."""
    if isinstance(value, Factor) and value.kind == "text":
        raise DataError(
            f"{description} is text, which does not say which label counts as 1. Write a comparison, such as "
            f"I({name} == 'case'), or recode it as 0 and 1."
        )


def _varies_with(values: Floats, auxiliary: Floats, tolerance: float) -> bool:
    """Whether subjects' values, which should belong to strata, tell their auxiliary variable instead.

    A stratum may hold one value of that variable by chance, but not a large one, nor one for each value.
    """
    logs = np.log(values)
    zeros, ones = logs[auxiliary == 0], logs[auxiliary == 1]
    if max(ones.min() - zeros.max(), zeros.min() - ones.max()) > tolerance:
        return True
    order = np.argsort(logs)
    strata = np.cumsum(np.diff(logs[order], prepend=logs.min()) > tolerance)
    sizes = np.bincount(strata)
    lopsided = []
    for own in (auxiliary[order] == 0, auxiliary[order] == 1):
        is_pure = np.bincount(strata, own) == sizes
        lopsided.append(sizes[is_pure & (own.mean() ** sizes < _IMPROBABLE)].sum())
    return bool(min(lopsided) > 0 or max(lopsided) > len(values) / 4)


def require_consistent(name: str, auxiliary: Floats, ratios: Floats, probabilities: Floats | None) -> None:
    """Check the sampling's description, given one value of each per subject and the auxiliary variable's name."""
    meaning = f"P(sampled | {name} = 1) / P(sampled | {name} = 0)"
    if _varies_with(ratios, auxiliary, 1e-9):
        raise DataError(
            f"ratio= varies with the auxiliary variable {name}, but it is {meaning}, which all subjects of a stratum "
            "share. Give that one number as ratio=, and each subject's own chance as probability=."
        )
    if probabilities is not None and _varies_with(probabilities / ratios**auxiliary, auxiliary, _ROUNDING):
        raise DataError(
            f"ratio= contradicts probability=: within each stratum, ratio= must be {meaning}. Check that it is not "
            "upside down, and that it is a column if the strata have different ratios."
        )
