"""The system's operations, compiled so that a solver's kernel can run several in one call.

`coupling` is None where the core has no random columns, which keeps their code from being compiled at all.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyport.numerics import blas
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.blocks import core, leaves, rows
from pyport.numerics.compiled import NO, YES, composite, flat, subroutine, view


class Blocks(NamedTuple):
    panels: leaves.Panels
    core: core.Supernodes
    random_columns: int
    by_panel: Floats  # Rows `LOADED` and `WHITENED`.
    by_entry: Floats  # Of the core: rows `WITHIN` to `SPARE`.
    by_column: Floats  # Rows `PIVOTS` to `SOLUTION`.
    leaf_multipliers: Floats
    work: Floats


LOADED, WHITENED = range(2)
WITHIN, SCALED, LOWER, INVERSE, SPARE = range(5)
PIVOTS, PRIOR, MULTIPLIERS, SOLUTION = range(4)


class Coupling(NamedTuple):
    """The core's random columns, which are scaled by the root of their covariance. A level's are consecutive."""

    effects: Ints  # Of each column, counted among the core's.
    factors: Ints  # Of each of the core's effects.
    places: Ints  # Of each column in a flattened (effects, leaves) array.
    roots: Floats  # `ROOT` and `ROOT_INVERSE`, then two spare matrices.
    bands: Floats  # The root and its transpose spread along the core's diagonal, then the core's traces.
    spare: Floats  # (2, columns, 1)


ROOT, ROOT_INVERSE = range(2)
TRACE_BAND = 2


class Design(NamedTuple):
    """Sorted rows."""

    first_row: Ints
    slots: NDArray[np.int32]
    levels: NDArray[np.uint32]
    random: Floats
    dense: Floats


@subroutine
def _mix(coupling: Coupling, matrix: Floats, transposed: bool, source: Floats, target: Floats) -> None:
    """Multiply each level's rows of `source` by the trailing block of a block-diagonal matrix, or its transpose."""
    reach = coupling.bands.shape[1] // 2
    size = coupling.roots.shape[1]
    first = len(matrix) - size
    count = source.shape[1]
    for i in range(len(coupling.effects)):
        own = coupling.effects[i]
        for j in range(count):
            target[i, j] = 0.0
        for other in range(max(own - reach, 0), min(own + reach + 1, size)):
            weight = matrix[first + other, first + own] if transposed else matrix[first + own, first + other]
            if weight != 0.0:
                for j in range(count):
                    target[i, j] += weight * source[i + other - own, j]


@subroutine
def corner_start(blocks: Blocks) -> tuple[int, int]:
    """Return where the dense columns' block begins in a core matrix, and the length of its rows there."""
    last = blocks.core.first_column[-2]
    width, first = blocks.core.first_column[-1] - last, blocks.random_columns - last
    return blocks.core.value_start[-2] + first * width + first, width


@composite
def load(blocks: Blocks, design: Design, weights: Floats, dense_products: Floats) -> None:
    within = blocks.by_entry[WITHIN]
    blas.clear(within, 0, len(within))
    leaves.load(
        blocks.panels, blocks.core, design.first_row, design.slots, design.random, design.dense, weights,
        blocks.by_panel[LOADED], within, blocks.work,
    )  # fmt: skip
    start, width = corner_start(blocks)
    for i in range(len(dense_products)):
        for j in range(len(dense_products)):
            within[start + i * width + j] += dense_products[i, j]


@composite
def factor(blocks: Blocks, coupling: Coupling | None, covariance: Floats) -> float:
    by_entry, by_column = blocks.by_entry, blocks.by_column
    remainder = by_entry[SCALED if coupling is None else INVERSE]
    blas.copy(by_entry[WITHIN], remainder)
    volume = leaves.eliminate(
        blocks.panels, blocks.core, blocks.by_panel[LOADED], covariance, blocks.leaf_multipliers,
        blocks.by_panel[WHITENED], remainder, blocks.work,
    )  # fmt: skip
    if coupling is not None:
        core.rescale(blocks.core, coupling.bands[0], remainder, by_entry[SCALED], blocks.work)
    if not core.factorise(
        blocks.core, by_entry[SCALED], by_column[PRIOR], by_entry[LOWER], by_column[PIVOTS], blocks.work
    ):
        return np.nan
    for i in range(blocks.random_columns):
        volume += np.log(by_column[PIVOTS, i]) * by_column[MULTIPLIERS, i]
    return volume


@composite
def substitute(blocks: Blocks, coupling: Coupling | None, shifts: Floats, scores: Floats) -> None:
    """Finish a solve whose residual is the leaves' Z shifts plus the core's columns times inv(L).T @ `SOLUTION`."""
    solution = blocks.by_column[SOLUTION]
    column = view(solution, 0, (len(solution), 1))
    core.solve(blocks.core, blocks.by_entry[LOWER], column, YES, blocks.work)
    blas.clear(scores, 0, scores.size)
    if coupling is not None:
        entries = flat(scores)
        _mix(coupling, coupling.roots[ROOT_INVERSE], YES, column, coupling.spare[0])
        _mix(coupling, coupling.roots[ROOT], NO, column, coupling.spare[1])
        for i in range(blocks.random_columns):
            entries[coupling.places[i]], solution[i] = -coupling.spare[0, i, 0], coupling.spare[1, i, 0]
    leaves.scores(blocks.panels, blocks.by_panel[WHITENED], shifts, solution, scores, blocks.work)


@composite
def solve(blocks: Blocks, coupling: Coupling | None, scores: Floats) -> None:
    """Fill the scores Z'Py, and leave minus the estimate of β in `SOLUTION`."""
    solution = blocks.by_column[SOLUTION]
    blas.clear(solution, 0, len(solution))
    solution[-1] = blocks.by_entry[LOWER, -1]
    substitute(blocks, coupling, view(scores, 0, (0, scores.shape[1])), scores)


@composite
def newton_step(
    blocks: Blocks,
    coupling: Coupling | None,
    covariance: Floats,
    gradient: Floats,
    fixed: Floats,
    shifts: Floats,
    step: Floats,
) -> None:
    """Fill `step`, and replace the gradient `fixed` by its step. If that is empty, β stays. `shifts` is spare."""
    solution = blocks.by_column[SOLUTION]
    first = blocks.random_columns
    width = blocks.panels.width
    column = view(solution, 0, (len(solution), 1))
    count = gradient.shape[1]
    blas.clear(solution, 0, len(solution))
    own = view(shifts, 0, (width, count))
    blas.clear(own, 0, own.size)
    for a in range(width):
        for b in range(width):
            for j in range(count):
                own[a, j] -= covariance[a, b] * gradient[b, j]
    if first or len(fixed):
        leaves.project(blocks.panels, blocks.by_panel[WHITENED], own, column, blocks.work)
        if coupling is not None:
            entries = flat(gradient)
            for i in range(first):
                coupling.spare[0, i, 0] = solution[i] + entries[coupling.places[i]]
            _mix(coupling, coupling.roots[ROOT], YES, coupling.spare[0], column)
        for i in range(len(fixed)):
            solution[first + i] += fixed[i]
        core.solve(blocks.core, blocks.by_entry[LOWER], column, NO, blocks.work)
        for i in range(len(solution)):
            solution[i] = -solution[i] if i < first + len(fixed) else 0.0
    substitute(blocks, coupling, own, step)
    for i in range(len(fixed)):
        fixed[i] = -solution[first + i]
    for a in range(width):
        for j in range(count):
            step[a, j] += gradient[a, j]


@composite
def traces(blocks: Blocks, coupling: Coupling | None, restricted: bool, by_leaf: Floats, summed: Floats) -> None:
    """Fill the leaves' traces, the core's `TRACE_BAND`, and the block-diagonal sum over all levels."""
    by_entry = blocks.by_entry
    multipliers = blocks.by_column[MULTIPLIERS]
    width = blocks.panels.width
    for i in range(blocks.random_columns, len(multipliers) - 1):
        multipliers[i] = 1.0 if restricted else 0.0
    selected = by_entry[INVERSE if coupling is None else SPARE]
    core.select_inverse(blocks.core, by_entry[LOWER], multipliers, selected, blocks.work)
    blas.clear(summed, 0, summed.size)
    if coupling is not None:
        band = coupling.bands[TRACE_BAND]
        inverse = coupling.roots[ROOT_INVERSE]
        total = coupling.roots[2]
        half = coupling.roots[3]
        reach, size = len(band) // 2, len(inverse)
        blas.clear(band, 0, band.size)
        core.product_band(blocks.core, by_entry[SCALED], selected, band)
        blas.clear(total, 0, total.size)
        for i in range(blocks.random_columns):
            own = coupling.effects[i]
            for other in range(max(own - reach, 0), min(own + reach + 1, size)):
                if coupling.factors[own] == coupling.factors[other]:
                    total[own, other] += band[reach + other - own, i]
        blas.multiply(half, 0.0, 1.0, total, inverse)
        blas.multiply_columns(total, 0.0, 1.0, inverse, half)
        for a in range(size):
            for b in range(size):
                summed[width + a, width + b] = total[a, b]
        core.rescale(blocks.core, coupling.bands[1], selected, by_entry[INVERSE], blocks.work)
    leaves.traces(
        blocks.panels,
        blocks.core,
        blocks.by_panel[WHITENED],
        by_entry[INVERSE],
        blocks.leaf_multipliers,
        by_leaf,
        blocks.work,
    )
    for a in range(width):
        for b in range(width):
            total_trace = 0.0
            for j in range(by_leaf.shape[2]):
                total_trace += by_leaf[a, b, j]
            summed[a, b] = total_trace


@composite
def leverages(blocks: Blocks, design: Design, covariance: Floats, by_leaf: Floats, spare: Floats, out: Floats) -> None:
    """Fill `out` with the leaves' part. `by_leaf` holds their traces; it and its twin `spare` are overwritten."""
    width, _, count = by_leaf.shape
    blas.clear(spare, 0, spare.size)
    for a in range(width):
        for c in range(width):
            for b in range(width):
                for j in range(count):
                    spare[a, b, j] += covariance[a, c] * by_leaf[c, b, j]
    for a in range(width):
        for b in range(width):
            for j in range(count):
                by_leaf[a, b, j] = covariance[a, b] * blocks.leaf_multipliers[j]
            for c in range(width):
                for j in range(count):
                    by_leaf[a, b, j] -= spare[a, c, j] * covariance[c, b]
    blas.clear(out, 0, len(out))
    rows.add_quadratic(design.random, design.levels, by_leaf, out)


@composite
def add_core_leverages(blocks: Blocks, design: Design, dense: Floats, covariance: Floats, out: Floats) -> None:
    leaves.add_border_leverage(
        blocks.panels, blocks.core, blocks.by_panel[WHITENED], blocks.by_entry[INVERSE], covariance,
        design.first_row, design.slots, design.random, dense, out, blocks.work,
    )  # fmt: skip


@composite
def information(
    blocks: Blocks,
    coupling: Coupling | None,
    directions: Floats,
    leaf_count: int,
    scores: Floats,
    products: Floats,
    crossed: Floats,
) -> None:
    """Fill `products[0]` and `crossed[0]`, whose rows past the random columns are those lost. The rest is spare."""
    count = len(directions)
    first = blocks.random_columns
    own = view(products[1], 0, (leaf_count, leaf_count))
    total = products[0]
    cross = crossed[0]
    blas.clear(products, 0, products.size)
    blas.clear(crossed, 0, crossed.size)
    leaves.variates(blocks.panels, blocks.by_panel[WHITENED], directions, scores, own, cross, blocks.work)
    for a in range(leaf_count):
        for b in range(leaf_count):
            total[a, b] = own[a, b]
    if coupling is not None:
        variates = crossed[1]
        entries = flat(scores)
        spare = coupling.spare
        for direction in range(leaf_count, count):
            for i in range(first):
                spare[0, i, 0] = entries[coupling.places[i]]
            _mix(coupling, directions[direction], NO, spare[0], spare[1])
            _mix(coupling, coupling.roots[ROOT_INVERSE], NO, spare[1], spare[0])
            for i in range(first):
                variates[i, direction] = spare[0, i, 0]  # Scaled, like the core itself.
        _mix(coupling, coupling.roots[ROOT], YES, cross, crossed[2])
        blas.copy(view(crossed[2], 0, (first * count,)), view(cross, 0, (first * count,)))
        blas.multiply_columns(total, 1.0, 1.0, cross, variates)
        core.add_product(blocks.core, blocks.by_entry[SCALED], variates, cross, blocks.work)
        blas.multiply_columns(total, 1.0, 1.0, variates, cross)
    core.solve(blocks.core, blocks.by_entry[LOWER], cross, NO, blocks.work)
    blas.multiply_columns(total, 1.0, -1.0, view(cross, 0, (first, count)), view(cross, 0, (first, count)))


@composite
def joint_curvature(
    blocks: Blocks,
    coupling: Coupling | None,
    directions: Floats,
    leaf_count: int,
    scores: Floats,
    products: Floats,
    crossed: Floats,
    out: Floats,
) -> None:
    information(blocks, coupling, directions, leaf_count, scores, products, crossed)
    start, width = corner_start(blocks)
    lower = blocks.by_entry[LOWER]
    count = len(directions)
    first = blocks.random_columns
    fixed = crossed.shape[1] - first - 1
    for a in range(count):
        for b in range(count):
            out[a, b] = products[0, a, b]
            for i in range(fixed):
                out[a, b] += crossed[0, first + i, a] * crossed[0, first + i, b]
    for a in range(fixed):
        row = view(lower, start + a * width, (a + 1,))
        for b in range(count + a + 1):
            total = 0.0
            for i in range(a + 1 if b < count else b - count + 1):
                total += row[i] * (crossed[0, first + i, b] if b < count else lower[start + (b - count) * width + i])
            out[count + a, b] = out[b, count + a] = 2.0 * total
