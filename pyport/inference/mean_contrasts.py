"""Weights that compare marginal means within families, which may differ in size."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from pyport.errors import ModelError
from pyport.numerics.arrays import Ints

METHODS = ("pairwise", "revpairwise", "trt.vs.ctrl", "consec")


class Contrasts(NamedTuple):
    names: list[str]
    weights: Any  # Sparse, (contrasts, means).
    examples: Ints  # For each contrast, a mean of its family.


def pair_count(method: str, means: int) -> int:
    return means * (means - 1) // 2 if method.endswith("pairwise") else means - 1


def _pairs(method: str, family: Ints) -> Ints:
    """Return the (2, pairs) means, of which the second is subtracted from the first."""
    if method.endswith("pairwise"):
        positions = np.triu_indices(len(family), 1) if method == "pairwise" else np.tril_indices(len(family), -1)
        return family[np.array(positions)]
    later = np.arange(1, len(family))
    return family[np.array([later, later - 1 if method == "consec" else 0 * later])]


def paired_contrasts(method: str, families: Sequence[Ints], cells: Sequence[str], sign: str) -> Contrasts:
    pairs = np.hstack([_pairs(method, family) for family in families]).T
    if not len(pairs):
        raise ModelError(
            "There is only one mean to compare. Give a covariate several values with at=, or take a nested factor out "
            "of by=."
        )
    cells = [f"({cell})" if set(cell) & set("-+/*") else cell for cell in cells]
    names = [f"{cells[i]} {sign} {cells[j]}" for i, j in pairs.tolist()]
    entries = np.tile([1.0, -1.0], len(pairs)), (np.arange(len(pairs)).repeat(2), pairs.ravel())
    return Contrasts(names, csr_array(entries, shape=(len(pairs), len(cells))), pairs[:, 0])


def custom_contrasts(
    method: Mapping[str, Sequence[float]], families: Sequence[Ints], cells: Sequence[str]
) -> Contrasts:
    """Apply the same weights to every family."""
    own = [cells[i] for i in families[0]]
    if any([cells[i] for i in family] != own for family in families):
        raise ModelError("The by groups hold different levels, so one set of weights cannot serve them. Leave out by=.")
    for name, weights in method.items():
        if np.shape(weights) != (len(own),) or not np.issubdtype(np.asarray(weights).dtype, np.number):
            raise ModelError(f"The contrast {name!r} needs one weight for each of the {len(own)} means, {own[:20]}.")
    means = np.repeat(families, len(method), axis=0)
    values = np.tile(np.array(list(method.values()), dtype=np.float64).ravel(), len(families))
    entries = values, (np.arange(len(means)).repeat(len(own)), means.ravel())
    return Contrasts(list(method) * len(families), csr_array(entries, shape=(len(means), len(cells))), means[:, 0])
