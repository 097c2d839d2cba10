"""Kernels between rows and levels. `columns` and `levels` are (effects, rows); per-level arrays have levels last."""

import numpy as np
from numpy.typing import NDArray

from pyport.numerics.arrays import Floats
from pyport.numerics.compiled import kernel


@kernel
def add_effects(columns: Floats, levels: NDArray[np.uint32], effects: Floats, out: Floats) -> None:
    """out += Z effects."""
    for a in range(len(columns)):
        for i in range(len(out)):
            out[i] += columns[a, i] * effects[a, levels[a, i]]


@kernel
def collect(columns: Floats, levels: NDArray[np.uint32], values: Floats, out: Floats) -> None:
    """out += Z' values."""
    for a in range(len(columns)):
        for i in range(len(values)):
            out[a, levels[a, i]] += columns[a, i] * values[i]


@kernel
def add_quadratic(columns: Floats, levels: NDArray[np.uint32], matrices: Floats, out: Floats) -> None:
    """out += z' M z, with z each row's leading columns and M its leaf's symmetric matrix."""
    for a in range(len(matrices)):
        for b in range(a + 1):
            count = 1.0 if a == b else 2.0
            for i in range(len(out)):
                out[i] += count * columns[a, i] * columns[b, i] * matrices[a, b, levels[0, i]]
