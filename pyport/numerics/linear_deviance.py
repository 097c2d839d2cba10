"""One evaluation of the linear mixed model's profiled deviance, with its derivatives, in one call."""

from typing import NamedTuple

import numpy as np

from pyport.numerics import blas
from pyport.numerics.arrays import Floats
from pyport.numerics.blocks import steps
from pyport.numerics.compiled import flat, kernel, view


class Workspace(NamedTuple):
    """What stays the same from one evaluation to the next."""

    degrees: float
    restricted: bool
    leaf_count: int  # How many of the directions, the first ones, belong to the leaves.
    by_leaf: Floats
    moments: Floats  # The expected and observed squares of the scores, summed over levels, then the deviance's slope.
    products: Floats  # With `crossed`, the room for `steps.information`.
    crossed: Floats


@kernel
def evaluate(
    blocks: steps.Blocks,
    coupling: steps.Coupling | None,
    work: Workspace,
    covariance: Floats,
    directions: Floats,
    scores: Floats,
    gradient: Floats,
    curvature: Floats,
) -> float:
    """Factor, and return the deviance less its constant. Each of the last three arrays is filled unless it is empty."""
    value = steps.factor(blocks, coupling, covariance)
    if not value < np.inf:
        return np.nan
    pivots = blocks.by_column[steps.PIVOTS]
    first = blocks.random_columns
    if work.restricted:
        for i in range(first, len(pivots) - 1):
            value += np.log(pivots[i])
    precision = work.degrees / pivots[-1]
    moments = work.moments
    size, count = len(covariance), len(directions)
    if len(scores):
        steps.solve(blocks, coupling, scores)
        steps.traces(blocks, coupling, work.restricted, work.by_leaf, moments[0])
        blas.multiply_rows(moments[1], 0.0, 1.0, scores, scores)
        for a in range(size):
            for b in range(size):
                moments[2, a, b] = moments[0, a, b] - precision * moments[1, a, b]
    if len(gradient):
        slope = view(moments[2], 0, (size * size, 1))
        blas.multiply(view(gradient, 0, (count, 1)), 0.0, 1.0, view(directions, 0, (count, size * size)), slope)
    if len(curvature):
        steps.information(blocks, coupling, directions, work.leaf_count, scores, work.products, work.crossed)
        lost = view(work.crossed, first * count, (len(pivots) - first, count))
        blas.copy(view(work.products, 0, (curvature.size,)), flat(curvature))
        blas.multiply_columns(curvature, precision, -precision, lost, lost)
    return value + work.degrees * np.log(pivots[-1])
