"""Kernels for the core: a symmetric matrix stored by supernodes."""

from typing import NamedTuple

import numpy as np

from pyport.numerics import blas
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.compiled import NO, YES, kernel, subroutine, view


class Supernodes(NamedTuple):
    """A supernode is a run of columns, stored as one (rows, columns) block with its own rows on top."""

    first_column: Ints  # (supernodes + 1,)
    below_start: Ints  # (supernodes + 1,), into `below`
    below: Ints  # The rows under each supernode's own, ascending.
    value_start: Ints  # (supernodes + 1,)
    of_column: Ints  # (columns,)


@subroutine
def _blocks(core: Supernodes, values: Floats, node: int) -> tuple[Floats, Floats, Ints]:
    """Return a supernode's square block, the block under it, and the rows of the latter."""
    width = core.first_column[node + 1] - core.first_column[node]
    height = core.below_start[node + 1] - core.below_start[node]
    start = core.value_start[node]
    return (
        view(values, start, (width, width)),
        view(values, start + width * width, (height, width)),
        view(core.below, core.below_start[node], (height,)),
    )


@subroutine
def exchange(core: Supernodes, values: Floats, columns: Ints, local: Floats, adding: bool) -> None:
    """Add the lower triangle of `local` to the core at these ascending columns, or fill `local` from there."""
    run = 0
    while run < len(columns):
        node = core.of_column[columns[run]]
        first, stop = core.first_column[node], core.first_column[node + 1]
        below = cursor = core.below_start[node]
        run_stop = run
        for i in range(run, len(columns)):
            if columns[i] < stop:
                row, run_stop = columns[i] - first, i + 1
            else:
                span = core.below_start[node + 1] - cursor if core.below[cursor] < columns[i] else 0
                while span > 1:  # Bisect without branching.
                    cursor += span // 2 * (core.below[np.uint64(cursor + span // 2)] <= columns[i])
                    span -= span // 2
                row = stop - first + cursor - below
                cursor += 1
            origin = core.value_start[node] + row * (stop - first) - first
            for j in range(np.uint64(run), np.uint64(run_stop)):  # Unsigned, to skip the test for negatives.
                place = np.uint64(origin + columns[j])
                if adding:
                    values[place] += local[np.uint64(i), j]
                else:
                    local[np.uint64(i), j] = values[place]
        run = run_stop
    if not adding:
        blas.mirror(local)


@kernel
def fill_band(matrix: Floats, effects: Ints, band: Floats) -> None:
    """band[reach + shift, i] = matrix[effects[i] + shift, effects[i]], for a block-diagonal matrix."""
    reach = len(band) // 2
    for i in range(len(effects)):
        for other in range(max(effects[i] - reach, 0), min(effects[i] + reach + 1, len(matrix))):
            band[reach + other - effects[i], i] = matrix[other, effects[i]]


@kernel
def rescale(core: Supernodes, band: Floats, values: Floats, out: Floats, work: Floats) -> None:
    """out = F.T @ values @ F, where F[i + shift, i] = band[reach + shift, i] mixes columns within a level."""
    reach = len(band) // 2
    for node in range(len(core.first_column) - 1):
        square, _, below = _blocks(core, values, node)
        blas.mirror(square)
        first = core.first_column[node]
        width = len(square)
        for row in range(width + len(below)):
            start = core.value_start[node] + row * width
            own = first + row if row < width else below[row - width]
            blas.clear(work, 0, width)
            blas.clear(out, start, width)
            for shift in range(-reach, reach + 1):
                weight = band[reach + shift, own]
                if weight != 0.0:
                    source = view(values, start + shift * width, (width,))
                    for j in range(width):
                        work[j] += weight * source[j]
            for shift in range(-reach, reach + 1):
                low = max(-shift, 0)
                count = max(width - abs(shift), 0)
                weights = view(band, (reach + shift) * band.shape[1] + first + low, (count,))
                mixed, target = view(work, low + shift, (count,)), view(out, start + low, (count,))
                for j in range(count):
                    target[j] += weights[j] * mixed[j]


@kernel
def factorise(core: Supernodes, values: Floats, prior: Floats, out: Floats, pivots: Floats, work: Floats) -> bool:
    """Put the Cholesky factor of `values + diag(prior)` in `out`, and its squared diagonal in `pivots`."""
    blas.copy(values, out)
    for node in range(len(core.first_column) - 1):
        square, under, below = _blocks(core, out, node)
        first = core.first_column[node]
        for i in range(len(square)):
            square[i, i] += prior[first + i]
        if not blas.cholesky(square):
            return False
        for i in range(len(square)):
            pivots[first + i] = square[i, i] * square[i, i]
        if len(below):
            blas.divide_rows(under, square, YES)
            update = view(work, 0, (len(below), len(below)))
            blas.gram(update, 0.0, -1.0, under)
            exchange(core, out, below, update, YES)
    return True


@kernel
def select_inverse(core: Supernodes, lower: Floats, weights: Floats, out: Floats, work: Floats) -> None:
    """Put the stored entries of inv(L).T @ diag(weights) @ inv(L) in `out`, by Takahashi's recurrence.

    This is the derivative of the weighted sum of log pivots, and for unit weights the inverse.
    """
    blas.copy(lower, out)
    for node in range(len(core.first_column) - 2, -1, -1):
        square, under, below = _blocks(core, out, node)
        height, width = under.shape
        trailing = view(work, 0, (height, height))
        slopes = view(work, height * height, (height, width))
        for i in range(height):
            for j in range(width):
                slopes[i, j] = under[i, j]
        if height:
            blas.divide_rows(slopes, square, NO)
        exchange(core, out, below, trailing, NO)
        blas.multiply(under, 0.0, -1.0, trailing, slopes)
        blas.weighted_inverse(square, view(weights, core.first_column[node], (width,)))
        blas.multiply_columns(square, 1.0, -1.0, slopes, under)


@subroutine
def _gather(source: Floats, rows: Ints, gathered: Floats) -> None:
    for i in range(len(rows)):
        for j in range(source.shape[1]):
            gathered[i, j] = source[rows[i], j]


@subroutine
def scatter(target: Floats, rows: Ints, addend: Floats) -> None:
    for i in range(len(rows)):
        for j in range(addend.shape[1]):
            target[rows[i], j] += addend[i, j]


@kernel
def solve(core: Supernodes, lower: Floats, columns: Floats, transposed: bool, work: Floats) -> None:
    """columns = inv(L) @ columns, or inv(L).T @ columns."""
    nodes = len(core.first_column) - 1
    count = columns.shape[1]
    for step in range(nodes):
        node = nodes - 1 - step if transposed else step
        square, under, below = _blocks(core, lower, node)
        own = view(columns, core.first_column[node] * count, (len(square), count))
        update = view(work, 0, (len(below), count))
        if transposed:
            _gather(columns, below, update)
            blas.multiply_columns(own, 1.0, -1.0, under, update)
        blas.divide_columns(own, square, transposed)
        if not transposed:
            blas.multiply(update, 0.0, -1.0, under, own)
            scatter(columns, below, update)


@kernel
def add_product(core: Supernodes, values: Floats, columns: Floats, out: Floats, work: Floats) -> None:
    """out += values @ columns."""
    count = columns.shape[1]
    for node in range(len(core.first_column) - 1):
        square, under, below = _blocks(core, values, node)
        own = view(columns, core.first_column[node] * count, (len(square), count))
        own_out = view(out, core.first_column[node] * count, (len(square), count))
        blas.multiply(own_out, 1.0, 1.0, square, own)
        update = view(work, 0, (len(below), count))
        _gather(columns, below, update)
        blas.multiply_columns(own_out, 1.0, 1.0, under, update)
        blas.multiply(update, 0.0, 1.0, under, own)
        scatter(out, below, update)


@kernel
def product_band(core: Supernodes, left: Floats, right: Floats, band: Floats) -> None:
    """band[reach + shift, i] += (left @ right)[i, i + shift], valid where both lie in one level's block."""
    reach = len(band) // 2
    for node in range(len(core.first_column) - 1):
        square, _, below = _blocks(core, left, node)
        first = core.first_column[node]
        width = len(square)
        height = len(square) + len(below)
        for shift in range(-reach, reach + 1):
            low = max(-shift, 0)
            count = max(width - abs(shift), 0)
            sums = view(band, (reach + shift) * band.shape[1] + first + low, (count,))
            for row in range(height):
                start = core.value_start[node] + row * width
                lefts, rights = view(left, start + low, (count,)), view(right, start + low + shift, (count,))
                for j in range(count):
                    sums[j] += lefts[j] * rights[j]
                if row >= width and width <= row + shift < height:  # The mirror image of this row.
                    for j in range(width):
                        band[reach + shift, below[row - width]] += left[start + j] * right[start + shift * width + j]
