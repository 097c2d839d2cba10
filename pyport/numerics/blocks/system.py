"""The penalised least-squares system: a workspace that solvers load with data and factor at many covariances.

With rows y = Xβ + Zb + e, Var(e) = inv(weights) and Var(b) = G for each level, write V = Var(y), and P for inv(V)
with X projected out. The dense columns are [X y].
"""

from collections.abc import Sequence

import numpy as np

from pyport.numerics.arrays import Floats
from pyport.numerics.blocks import core, leaves, rows
from pyport.numerics.blocks.pattern import Pattern
from pyport.numerics.triangular import invert, pivoted_root, upper_inverse, upper_triangle

# The core's scores and traces divide by the covariance's root, so its zero pivots are raised to this.
_SMALLEST_VARIANCE = 1e-30
_NO_SHIFTS = np.empty((0, 0))


class BlockSystem:
    """Call `load`, then `factor`, then `solve`; `traces` and `information` refer to that factor.

    A vector with one entry per random effect is an (effects, leaves) array: each factor fills its rows from the
    left and leaves zeros after its last level. Leaves are in the pattern's order.
    `multipliers` gives, per factor and level, the weight of its log-determinant.
    """

    def __init__(self, pattern: Pattern, dense: int, multipliers: Sequence[Floats] | None = None) -> None:
        self.pattern = pattern
        self.panels, self.core = pattern.layout(dense)
        self.random_columns = int(pattern.first_column[-1])
        self.width = width = self.panels.width
        size = self.random_columns + dense
        self.loaded, self.whitened = np.empty((2, self.panels.value_start[-1]))
        self.within, self.scaled, self.lower, self.inverse, self._spare = np.empty((5, self.core.value_start[-1]))
        self.pivots, self.prior, self.column_multipliers = np.zeros((3, size))
        self.prior[: self.random_columns] = self.column_multipliers[: self.random_columns] = 1.0
        self.leaf_multipliers = np.ones(pattern.counts[0]) if multipliers is None else multipliers[0]
        for columns, values in zip(pattern.columns, multipliers[1:] if multipliers else (), strict=False):
            self.column_multipliers[columns] = values
        self._reach = max((len(columns) for columns in pattern.columns), default=1) - 1
        self._root = self._root_inverse = np.empty((0, 0))  # Of the core factors' covariance.
        self._places = np.empty(self.random_columns, dtype=np.int64)  # Of core columns in `_core_part`.
        self._core_part = np.s_[width:, : max(pattern.counts[1:], default=0)]
        self._blocks = [slice(place.start - width, place.stop - width) for place in pattern.effects[1:]]
        for columns, block in zip(pattern.columns, self._blocks, strict=True):
            first = np.arange(block.start, block.stop) * self._core_part[1].stop
            self._places[columns] = first[:, None] + np.arange(columns.shape[1])
        self._effects = self._places // self._core_part[1].stop if self.random_columns else self._places
        last = int(self.core.first_column[-2])
        self._last_supernode = size - last, self.random_columns - last  # Its width, and where dense columns start.
        # No kernel needs more room than this, plus `_variate_room` for each direction of the covariance.
        borders = self.panels.border_start[1:] - self.panels.border_start[:-1]
        heights = self.core.below_start[1:] - self.core.below_start[:-1]
        widest = int(max(borders.max(), heights.max()))
        panel_room = int((self.panels.value_start[1:] - self.panels.value_start[:-1]).max())
        self._variate_room = panel_room // (width + dense) + widest
        self.work = np.empty(3 * panel_room + widest * (widest + self._widest_inner_supernode()) + size)

    def _widest_inner_supernode(self) -> int:
        first = self.core.first_column
        return int((first[1:-1] - first[:-2]).max()) if len(first) > 2 else 0

    def corner(self, values: Floats) -> Floats:
        """Return the dense columns' block of a core matrix, as a view."""
        width, first = self._last_supernode
        return values[-width * width :].reshape(width, width)[first:, first:]

    def load(self, random: Floats, dense: Floats, weights: Floats, dense_products: Floats) -> None:
        """Take sorted rows: (effects, rows), (dense columns, rows), (rows,), and the weighted [X y]'[X y]."""
        self.within[:] = 0.0
        pattern = self.pattern
        leaves.load(
            self.panels, self.core, pattern.first_row, pattern.slots, random, dense, weights,
            self.loaded, self.within, self.work,
        )  # fmt: skip
        self.corner(self.within)[:] += dense_products

    def _banded(self, matrix: Floats) -> Floats:
        """Spread each core factor's block of `matrix` along the core's diagonal."""
        band = np.zeros((2 * self._reach + 1, len(self.pivots)))
        band[self._reach, self.random_columns :] = 1.0
        core.fill_band(matrix, self._effects, band)
        return band

    def _by_level(self, by_column: Floats) -> Floats:
        """Rearrange values of the core's random columns as (core effects, levels, ...)."""
        shape = (len(self._root), self._core_part[1].stop, *by_column.shape[1:])
        arranged = np.zeros((shape[0] * shape[1], *shape[2:]))
        arranged[self._places] = by_column[: self.random_columns]
        return arranged.reshape(shape)

    def factor(self, covariance: Floats) -> float:
        """Factor at a block-diagonal (effects, effects) covariance; return log det V, or NaN on failure.

        `pivots` then ends with those of X' inv(V) X, and lastly y'Py.
        """
        remainder = self.inverse if self.random_columns else self.scaled
        remainder[:] = self.within
        log_determinant = leaves.eliminate(
            self.panels, self.core, self.loaded, covariance, self.leaf_multipliers, self.whitened, remainder, self.work
        )  # fmt: skip
        if self.random_columns:
            own = covariance[self.width :, self.width :]
            self._root = np.zeros((len(own), len(own)))
            for block in self._blocks:
                self._root[block, block] = pivoted_root(own[block, block], _SMALLEST_VARIANCE)[0]
            self._root_inverse = invert(self._root)
            core.rescale(self.core, self._banded(self._root), remainder, self.scaled, self.work)
        if not core.factorise(self.core, self.scaled, self.prior, self.lower, self.pivots, self.work):
            return np.nan
        if count := self.random_columns:
            log_determinant += float(np.log(self.pivots[:count]) @ self.column_multipliers[:count])
        return float(log_determinant)

    def _substitute(self, solution: Floats, shifts: Floats) -> tuple[Floats, Floats]:
        """Finish a solve whose residual is the leaves' Z shifts plus the core's columns times `solution`."""
        combination, scores = solution[:, 0], np.zeros((self.pattern.effects[-1].stop, self.pattern.counts[0]))
        if count := self.random_columns:
            spherical = self._by_level(combination)
            scores[self._core_part] = -self._root_inverse.T @ spherical
            combination[:count] = (self._root @ spherical).take(self._places)
        leaves.scores(self.panels, self.whitened, shifts, combination, scores, self.work)
        return -combination[count:-1], scores

    def solve(self) -> tuple[Floats, Floats]:
        """Return the estimate of β and the scores Z'Py. The conditional modes are G @ scores."""
        solution = np.zeros((len(self.pivots), 1))
        solution[-1] = self.lower[-1]
        core.solve(self.core, self.lower, solution, True, self.work)
        return self._substitute(solution, _NO_SHIFTS)

    def solve_at(self, beta: Floats) -> tuple[Floats, Floats]:
        """Return `fixed_factor` times (the estimate of β - `beta`), and the scores Z' inv(V) (y - X beta)."""
        solution, corner = np.zeros((len(self.pivots), 1)), self.corner(self.lower)
        gap = corner[-1, :-1] - self.fixed_factor().dot(beta)
        solution[self.random_columns : -1, 0], solution[-1] = gap, corner[-1, -1]
        core.solve(self.core, self.lower, solution, True, self.work)
        return gap, self._substitute(solution, _NO_SHIFTS)[1]

    def newton_step(self, covariance: Floats, gradient: Floats, fixed: Floats | None = None) -> tuple[Floats, Floats]:
        """Solve the penalised normal equations for a `gradient` in the random effects.

        Returns the steps in β and in the scores, inv(G) b. β moves only if `fixed` gives its gradient too.
        """
        count, own = self.random_columns, gradient[: self.width]
        shifts, solution = (-covariance[: self.width, : self.width]).dot(own), np.zeros((len(self.pivots), 1))
        if count or fixed is not None:
            leaves.project(self.panels, self.whitened, shifts, solution, self.work)
            if count:
                pull = gradient[self._core_part] + self._by_level(solution[:, 0])
                solution[:count, 0] = (self._root.T @ pull).take(self._places)
            solution[count:-1, 0] += 0.0 if fixed is None else fixed
            core.solve(self.core, self.lower, solution, False, self.work)
            solution[count if fixed is None else -1 :] = 0.0
            core.solve(self.core, self.lower, np.negative(solution, out=solution), True, self.work)
        fixed_step, step = self._substitute(solution, shifts)
        step[: self.width] += own
        return fixed_step, step

    def fixed_factor(self) -> Floats:
        """Return the upper triangular U with U.T @ U = X' inv(V) X."""
        return upper_triangle(self.corner(self.lower)[:-1, :-1].T)

    def fixed_root(self) -> Floats:
        """Return R with R @ R.T = inv(X' inv(V) X)."""
        return upper_inverse(self.fixed_factor())

    def traces(self, restricted: bool) -> list[Floats]:
        """Return per factor the (effects, effects, levels) derivatives in G of log det V: blocks of Z' inv(V) Z.

        With `restricted`, that of log det V + log det X' inv(V) X, which is its block of Z'PZ.
        """
        self.column_multipliers[self.random_columns : -1] = restricted
        traces = [np.empty((self.width, self.width, self.pattern.counts[0]))]
        core.select_inverse(self.core, self.lower, self.column_multipliers, self.inverse, self.work)
        if self.random_columns:
            band = np.zeros((2 * self._reach + 1, len(self.pivots)))
            core.product_band(self.core, self.scaled, self.inverse, band)
            for columns, block in zip(self.pattern.columns, self._blocks, strict=True):
                steps, inverse = np.arange(len(columns)), self._root_inverse[block, block].T
                blocks = band[(self._reach - steps[:, None] + steps)[:, :, None], columns[:, None]]
                traces.append(inverse @ (inverse @ blocks.reshape(len(steps), -1)).reshape(blocks.shape))
            core.rescale(self.core, self._banded(self._root.T.copy()), self.inverse, self._spare, self.work)
            self.inverse, self._spare = self._spare, self.inverse
        leaves.traces(self.panels, self.core, self.whitened, self.inverse, self.leaf_multipliers, traces[0], self.work)
        return traces

    def leverages(self, covariance: Floats, leaf_traces: Floats, random: Floats, dense: Floats) -> Floats:
        """Return each sorted row's variance of its fitted predictor, from the last call of `traces`.

        `dense` is X if that call was restricted, and otherwise has no rows.
        """
        prior, variances = covariance[: self.width, : self.width].copy(), np.zeros(random.shape[1])
        spread = prior @ prior.dot(leaf_traces.reshape(self.width, -1)).reshape(leaf_traces.shape)
        rows.add_quadratic(random, self.pattern.levels, prior[:, :, None] * self.leaf_multipliers - spread, variances)
        if self.random_columns or len(dense):
            leaves.add_border_leverage(
                self.panels, self.core, self.whitened, self.inverse, prior, self.pattern.first_row,
                self.pattern.slots, random, dense, variances, self.work,
            )  # fmt: skip
        return variances

    def information(self, directions: Floats, leaf_count: int, scores: Floats) -> tuple[Floats, Floats]:
        """Return the average information along (count, effects, effects) directions of the covariance.

        A direction D has the variate w = Z D scores. The results are the matrix of w' inv(V) w, and the
        (dense columns, count) part whose squares are lost by projecting out [X y]. The first `leaf_count`
        directions belong to the leaves, and the others to the core.
        """
        count = len(directions)
        if len(self.work) < count * self._variate_room:
            self.work = np.empty(count * self._variate_room)
        products, crossed = np.zeros((leaf_count, leaf_count)), np.zeros((len(self.pivots), count))
        leaves.variates(self.panels, self.whitened, directions, scores, products, crossed, self.work)
        if self.random_columns:
            own, variates = np.s_[: self.random_columns], np.zeros_like(crossed)  # Scaled, like the core itself.
            moved = self._root_inverse @ directions[:, self.width :, self.width :] @ scores[self._core_part]
            variates[own] = moved.reshape(count, -1).T[self._places]
            scaled = self._root.T @ self._by_level(crossed).reshape(len(self._root), -1)
            crossed[own] = scaled.reshape(-1, count)[self._places]
            mixed = crossed.T @ variates
            mixed[:leaf_count, :leaf_count] += products
            core.add_product(self.core, self.scaled, variates, crossed, self.work)
            products = mixed + variates.T @ crossed
        core.solve(self.core, self.lower, crossed, False, self.work)
        if count := self.random_columns:
            products -= crossed[:count].T @ crossed[:count]
        return products, crossed[count:]
