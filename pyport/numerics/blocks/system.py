"""The penalised least-squares system: a workspace that solvers load with data and factor at many covariances.

With rows y = Xβ + Zb + e, Var(e) = inv(weights) and Var(b) = G for each level, write V = Var(y), and P for inv(V)
with X projected out. The dense columns are [X y].
"""

from collections.abc import Sequence

import numpy as np

from pyport.numerics.arrays import Floats
from pyport.numerics.blocks import core, leaves
from pyport.numerics.blocks.pattern import Pattern
from pyport.numerics.triangular import invert, pivoted_root, upper_inverse

# The core's scores and traces divide by the covariance's root, so its zero pivots are raised to this.
_SMALLEST_VARIANCE = 1e-30


class BlockSystem:
    """Call `load`, then `factor`, then `solve`; `traces` and `information` refer to that factor.

    Per-level results come as one array per factor, the level last and leaves in the pattern's order.
    `multipliers` gives, per factor and level, the weight of its log-determinant.
    """

    def __init__(self, pattern: Pattern, dense: int, multipliers: Sequence[Floats] | None = None) -> None:
        self.pattern = pattern
        self.panels, self.core = pattern.layout(dense)
        self.random_columns = int(pattern.first_column[-1])
        self.width = width = self.panels.width
        size = self.random_columns + dense
        self.loaded, self.whitened = np.empty((2, self.panels.value_start[-1]))
        self.within, self.scaled, self.lower, self.inverse, self._spare = np.empty(
            (5, self.core.value_start[-1])
        )
        self.pivots, self.prior, self.column_multipliers = np.zeros((3, size))
        self.prior[: self.random_columns] = self.column_multipliers[: self.random_columns] = 1.0
        self.leaf_multipliers = np.ones(pattern.counts[0]) if multipliers is None else multipliers[0]
        for columns, values in zip(pattern.columns, multipliers[1:] if multipliers else (), strict=False):
            self.column_multipliers[columns] = values
        self._reach = max((len(columns) for columns in pattern.columns), default=1) - 1
        self._roots: list[Floats] = []
        self._root_inverses: list[Floats] = []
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
        width = len(self.pivots) - self.core.first_column[-2]
        first = width - (len(self.pivots) - self.random_columns)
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

    def _banded(self, blocks: Sequence[Floats]) -> Floats:
        """Spread one block per core factor along the core's diagonal."""
        band = np.zeros((2 * self._reach + 1, len(self.pivots)))
        band[self._reach, self.random_columns :] = 1.0
        for columns, block in zip(self.pattern.columns, blocks, strict=True):
            steps = np.arange(len(block))
            band[(self._reach + steps[:, None] - steps)[:, :, None], columns] = block[:, :, None]
        return band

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
            places = self.pattern.effects[1:]
            self._roots = [pivoted_root(covariance[place, place], _SMALLEST_VARIANCE)[0] for place in places]
            self._root_inverses = [invert(root) for root in self._roots]
            core.rescale(self.core, self._banded(self._roots), remainder, self.scaled, self.work)
        if not core.factorise(self.core, self.scaled, self.prior, self.lower, self.pivots, self.work):
            return np.nan
        if count := self.random_columns:
            log_determinant += float(np.log(self.pivots[:count]) @ self.column_multipliers[:count])
        return float(log_determinant)

    def solve(self) -> tuple[Floats, list[Floats]]:
        """Return the estimate of β, and each factor's (effects, levels) scores Z'Py. The modes are G @ scores."""
        solution = np.zeros((len(self.pivots), 1))
        solution[-1] = self.lower[-1]
        core.solve(self.core, self.lower, solution, True, self.work)
        combination = solution[:, 0]  # Of the core's columns, giving the residual: (-b, -β, 1).
        scores = [np.empty((self.width, self.pattern.counts[0]))]
        for columns, root, inverse in zip(
            self.pattern.columns, self._roots, self._root_inverses, strict=True
        ):
            spherical = combination[columns]
            scores.append(-inverse.T @ spherical)
            combination[columns] = root @ spherical
        leaves.scores(self.panels, self.whitened, combination, scores[0], self.work)
        return -combination[self.random_columns : -1], scores

    def fixed_root(self) -> Floats:
        """Return R with R @ R.T = inv(X' inv(V) X)."""
        return upper_inverse(self.corner(self.lower)[:-1, :-1].T)

    def traces(self, restricted: bool) -> list[Floats]:
        """Return each level's (effects, effects) derivative in G of log det V, the level's block of Z' inv(V) Z.

        With `restricted`, that of log det V + log det X' inv(V) X, which is its block of Z'PZ.
        """
        self.column_multipliers[self.random_columns : -1] = restricted
        traces = [np.empty((self.width, self.width, self.pattern.counts[0]))]
        core.select_inverse(self.core, self.lower, self.column_multipliers, self.inverse, self.work)
        if self.random_columns:
            band = np.zeros((2 * self._reach + 1, len(self.pivots)))
            core.product_band(self.core, self.scaled, self.inverse, band)
            for columns, inverse in zip(self.pattern.columns, self._root_inverses, strict=True):
                steps = np.arange(len(columns))
                blocks = band[(self._reach - steps[:, None] + steps)[:, :, None], columns[:, None]]
                traces.append(inverse.T @ (inverse.T @ blocks.reshape(len(steps), -1)).reshape(blocks.shape))
            transposed = self._banded([root.T for root in self._roots])
            core.rescale(self.core, transposed, self.inverse, self._spare, self.work)
            self.inverse, self._spare = self._spare, self.inverse
        leaves.traces(
            self.panels, self.core, self.whitened, self.inverse, self.leaf_multipliers, traces[0], self.work
        )
        return traces

    def information(self, directions: Floats, leaf_count: int, scores: list[Floats]) -> tuple[Floats, Floats]:
        """Return the average information along (count, effects, effects) directions of the covariance.

        A direction D has the variate w = Z D scores. The results are the matrix of w' inv(V) w, and the
        (dense columns, count) part whose squares are lost by projecting out [X y]. The first `leaf_count`
        directions belong to the leaves, and the others to the core.
        """
        count = len(directions)
        if len(self.work) < count * self._variate_room:
            self.work = np.empty(count * self._variate_room)
        products, crossed = np.zeros((leaf_count, leaf_count)), np.zeros((len(self.pivots), count))
        leaves.variates(self.panels, self.whitened, directions, scores[0], products, crossed, self.work)
        if self.random_columns:
            variates = np.zeros_like(crossed)  # In the scaled basis, like the core itself.
            blocks = zip(
                self.pattern.columns,
                self.pattern.effects[1:],
                self._roots,
                self._root_inverses,
                scores[1:],
                strict=True,
            )
            for columns, place, root, inverse, score in blocks:
                variates[columns] = (inverse @ directions[:, place, place] @ score).transpose(1, 2, 0)
                crossed[columns] = (root.T @ crossed[columns].reshape(len(root), -1)).reshape(
                    *columns.shape, -1
                )
            mixed = crossed.T @ variates
            mixed[:leaf_count, :leaf_count] += products
            core.add_product(self.core, self.scaled, variates, crossed, self.work)
            products = mixed + variates.T @ crossed
        core.solve(self.core, self.lower, crossed, False, self.work)
        if count := self.random_columns:
            products -= crossed[:count].T @ crossed[:count]
        return products, crossed[count:]
