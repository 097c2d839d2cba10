"""The deviance of growth joined to screening scores: that of `lmer`, plus one integral for each child.

With relative covariance G, scores s = Z' inv(V) r and traces T = Z' inv(V) Z, a child's level u = f'b has, given the
measurements, the mean f'Gs and the variance σ² f'Gh, where h = f - TGf. An unmeasured child has s = 0 and T = 0.
"""

import math
from itertools import accumulate, pairwise

import numpy as np

from pyport.errors import ModelError
from pyport.growth.children import Children
from pyport.growth.screening import Score, integrate
from pyport.mixed.linear import LinearDeviance, LinearSolution
from pyport.mixed.profiles import Unprofiled
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.families import ShapedFamily
from pyport.numerics.optimiser import REJECTED, Point

_NODES = (15, 61)  # Measurements leave little doubt about a level; the unmeasured need more, but share integrals.
_FAINT = 0.1  # A variance of the level, relative to the residual's.


class JointDeviance:
    """The parameters are those of `Unprofiled`, then each score's. `deviance` must be solved at `plain`."""

    def __init__(self, deviance: LinearDeviance, plain: LinearSolution, children: Children, scores: list[Score]):
        self.deviance, self.scores = deviance, scores
        self.growth = Unprofiled(deviance)
        self.fineness = 1  # Multiplies the number of nodes.
        random = deviance.random
        own = np.pad(plain.parameters, (0, len(deviance.dense)))
        self.start = np.concatenate([own, *(score.start for score in scores)])
        ends = accumulate([len(own), *(len(score.start) for score in scores)])
        self.own = slice(len(own))
        self.places = [slice(*pair) for pair in pairwise(ends)]
        self.constant = plain.deviance - self.growth(own).value + sum(score.constant for score in scores)
        leaves = random.pattern.levels[0]
        self.measured = np.empty(random.pattern.counts[0], dtype=np.int64)  # The child of each of the solver's levels.
        self.measured[leaves] = random.pattern.sort(children.measured)
        self.entries = np.full(children.everyone.count, len(self.measured))
        self.entries[self.measured] = np.arange(len(self.measured))
        if scores:
            self._arrange_scores(np.flatnonzero(~children.sampled), plain.covariance)

    def _arrange_scores(self, others: Ints, covariance: Floats) -> None:
        random, level = self.deviance.random, self.deviance.random.terms[0].basis[0]
        if level @ covariance @ level < 1e-8 * (level @ level):
            raise ModelError("The children's levels at age zero do not vary, so no score can depend on them.")
        if level @ covariance @ level < _FAINT * (level @ level):  # From there the scores' slopes run off to infinity.
            covariance = covariance + 2 * _FAINT * np.eye(len(covariance))
            self.growth.chart, self.start[: self.growth.chart.count] = self.growth.chart.near(covariance)
            self.growth(self.start[self.own])
        self.level_unit = math.sqrt(self.growth.unit * level @ covariance @ level)
        self.level = level / self.level_unit
        self.products = np.array([random.collect(column) for column in self.deviance.dense[:-1]])
        cells = np.vstack([row for own in self.scores for row in (own.columns, own.offset, own.values, own.known)])
        _, first, pattern, counts = np.unique(
            cells[:, others], return_index=True, return_inverse=True, return_counts=True, axis=1
        )
        self.entries[others] += pattern.ravel()
        self.counts = np.concatenate([np.ones(len(self.measured)), counts])
        self.batches = [[score.take(part) for score in self.scores] for part in (self.measured, others[first])]
        predicted = self.level @ covariance @ self.growth.scores
        for score, place in zip(self.batches[0], self.places, strict=True):
            if score.known.any():
                self.start[place] = score.start_given(predicted)
        self.roots = [
            place.stop - 1
            for own, place in zip(self.scores, self.places, strict=True)
            if isinstance(own.family, ShapedFamily)
        ]

    def mirrored_start(self) -> Floats:
        """Where levels hardly vary, a score's slope can run off towards infinity with the wrong sign."""
        start = self.start.copy()
        for score, place in zip(self.scores, self.places, strict=True):
            start[place.start + len(score.kept)] *= -1
        return start

    def _conditional(self) -> tuple[Floats, Floats]:
        """Return s and h for the measured children, then for each pattern of the others."""
        padding = (0, 0), (0, len(self.counts) - len(self.measured))
        reach = self.growth.covariance @ self.level
        known = np.pad(np.tensordot(reach, self.growth.traces[0], 1), padding)
        return np.pad(self.growth.scores, padding), self.level[:, None] - known

    def __call__(self, parameters: Floats) -> Point:
        growth, count = self.growth, len(self.measured)
        point = growth(parameters[self.own])
        if not math.isfinite(point.value) or not self.scores:
            return point._replace(value=point.value + self.constant)
        s, h = self._conditional()
        reach = growth.covariance @ self.level
        mean, variance = reach @ s, np.maximum(growth.variance * (reach @ h), 0.0)
        with np.errstate(all="ignore"):
            parts = [
                integrate(
                    batch, [parameters[own] for own in self.places], mean[at], variance[at], nodes * self.fineness
                )
                for batch, at, nodes in zip(self.batches, (np.s_[:count], np.s_[count:]), _NODES, strict=True)
                if len(mean[at])
            ]
        values, slopes = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        if not np.isfinite(values.sum() + slopes.sum()):
            return REJECTED
        self.by_mean = slopes[0]
        by_covariance = h[:, None] * (slopes[0] * s + growth.variance * slopes[1] * h)
        by_beta = np.zeros((len(self.products), len(mean)))
        by_beta[:, :count] = -slopes[0, :count] * (self.products * (growth.covariance @ h[:, :count])).sum(axis=1)
        rows = np.vstack([np.tensordot(growth.directions, by_covariance), by_beta, slopes[1] * variance, slopes[2:]])
        by_shape = rows[self.roots] @ self.counts
        rows[self.roots] *= 2 * parameters[self.roots, None]
        gradient, curvature = rows @ self.counts, (rows * self.counts) @ rows.T / 2
        gradient[self.own] += point.gradient
        curvature[self.own, self.own] += point.curvature
        curvature[self.roots, self.roots] += 2 * by_shape
        slope = by_covariance @ self.counts
        chart = slice(growth.chart.count)
        curvature[chart, chart] += growth.chart.bend(parameters[self.own], (slope + slope.T) / 2)
        return Point(point.value + self.constant + values @ self.counts, gradient, curvature)

    def hessian(self, parameters: Floats, curvature: Floats) -> Floats:
        sizes = 1e-3 / np.sqrt(np.abs(curvature.diagonal()) + 1)
        rows = [self(parameters + step).gradient - self(parameters - step).gradient for step in np.diag(sizes)]
        halves = np.array(rows) / (4 * sizes[:, None])
        return halves + halves.T

    def reported(self, parameters: Floats) -> Floats:
        """Return β, the variances in the order of `varcorr`, and each score's parameters, in the user's units."""
        deviance, growth = self.deviance, self.growth
        own = parameters[self.own]
        coefficients = deviance.projection + deviance.scale * (growth.origin + own[growth.chart.count : -1])
        relative = np.append(deviance.random.listed(growth.chart.expand(own)[0]), 1.0)
        scores = [
            score.reported(parameters[place], self.level_unit * deviance.scale)
            for score, place in zip(self.scores, self.places, strict=True)
        ]
        variance = deviance.scale**2 * growth.unit * math.exp(own[-1])
        return np.concatenate([deviance.model.fixed.inverse @ coefficients, variance * relative, *scores])

    def effects(self) -> Floats:
        """Return every child's expected (effects, children) at the last evaluation."""
        random, growth = self.deviance.random, self.growth
        pulls = np.pad(random.unweighted(growth.scores), ((0, 0), (0, 1)))
        if self.scores:
            s, h = self._conditional()
            pulls = s - growth.variance * h * self.by_mean / 2
        return self.deviance.scale * random.terms[0].basis @ growth.covariance @ pulls[:, self.entries]
