"""Covariance structures of random effects, as smooth functions of unconstrained parameters.

Boundaries are folded away: a standard deviation enters squared and a bounded correlation through a sine. An
optimum on a boundary is then an ordinary minimum, and a false one shows as downward curvature.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Protocol, Self

import numpy as np

from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.triangular import pivoted_root

# In standardised effects, relative to the residual standard deviation.
SINGULAR_TOLERANCE = 1e-4
_ZERO_TOLERANCE = 1e-5


class Structure(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def count(self) -> int:
        """The number of parameters."""

    def expand(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the covariance and its (count, size, size) derivatives."""

    def bend(self, parameters: Floats, slope: Floats) -> Floats:
        """Return the Hessian of sum(slope * covariance)."""

    def near(self, covariance: Floats) -> tuple[Self, Floats]:
        """Return well-conditioned coordinates, and in them the parameters of a nearby covariance."""

    def locate(self, covariance: Floats) -> Floats:
        """Return the parameters of a nearby covariance in the present coordinates."""

    def is_skewed(self, parameters: Floats) -> bool:
        """Return whether `near` would give much better coordinates."""

    def tangents(self, parameters: Floats) -> Floats:
        """Return directions that span the covariance's changes, also on a boundary if the structure is linear."""

    def scales(self, parameters: Floats) -> Floats:
        """Return for each parameter the size of a change that would matter."""

    def snapped(self, parameters: Floats) -> Floats:
        """Move parameters that are within the optimiser's precision of a boundary onto it."""


@dataclass(frozen=True, slots=True, eq=False)
class Unstructured:
    """Any covariance, through the entries of a pivoted Cholesky factor."""

    size: int
    count: int
    places: Ints  # Of the parameters in the flattened factor.
    pivots: Ints  # For each parameter, the one on the diagonal of its column.
    # Both derivatives only pick entries and double or drop some, so each is a lookup and a product.
    first: tuple[Ints, Floats]
    second: tuple[Ints, Floats]

    @staticmethod
    @lru_cache(maxsize=64)
    def pivoted(order: tuple[int, ...]) -> "Unstructured":
        size = len(order)
        columns, steps = np.triu_indices(size)
        rows, count = np.array(order)[steps], len(columns)
        entries = np.zeros((size, size), dtype=np.int64)
        entries[rows, columns] = np.arange(1, count + 1)
        half = np.zeros((count, size, size), dtype=np.int64)
        half[np.arange(count), rows] = entries.T[columns]
        other = half.transpose(0, 2, 1)
        first = np.maximum(np.maximum(half, other) - 1, 0), 1.0 * (half > 0) + (other > 0)
        second = rows[:, None] * size + rows, 2.0 * (columns == columns[:, None])
        return Unstructured(size, count, rows * size + columns, np.searchsorted(columns, columns), first, second)

    def expand(self, parameters: Floats) -> tuple[Floats, Floats]:
        derivatives = parameters.take(self.first[0]) * self.first[1]
        doubled = parameters.dot(derivatives.reshape(self.count, -1))
        return 0.5 * doubled.reshape(self.size, self.size), derivatives

    def bend(self, parameters: Floats, slope: Floats) -> Floats:
        return slope.take(self.second[0]) * self.second[1]

    def near(self, covariance: Floats) -> tuple["Unstructured", Floats]:
        root, order = pivoted_root(covariance)
        chart = Unstructured.pivoted(tuple(order.tolist()))
        return chart, root.take(chart.places)

    def locate(self, covariance: Floats) -> Floats:
        order = self.places[: self.size] // self.size
        ridge = 1e-12 * (1 + covariance.trace()) * np.eye(self.size)
        return np.linalg.cholesky(covariance[np.ix_(order, order)] + ridge).T[np.triu_indices(self.size)]

    def is_skewed(self, parameters: Floats) -> bool:
        values = parameters.tolist()
        pairs = zip(values, self.pivots.tolist(), strict=True)
        return any(abs(value) > 2.0 * abs(values[pivot]) + _ZERO_TOLERANCE for value, pivot in pairs)

    def tangents(self, parameters: Floats) -> Floats:
        vectors = np.maximum(*np.eye(self.size)[np.array(np.triu_indices(self.size))])
        return vectors[:, :, None] * vectors[:, None]

    def scales(self, parameters: Floats) -> Floats:
        return np.abs(parameters[self.pivots])

    def snapped(self, parameters: Floats) -> Floats:
        return np.where(np.abs(parameters[self.pivots]) < _ZERO_TOLERANCE, 0.0, parameters)


@dataclass(frozen=True, slots=True, eq=False)
class Patterned:
    """Standard deviations, one or one per effect, around a correlation pattern: `diag`, `cs` or `ar1`."""

    pattern: str
    size: int
    homogeneous: bool

    @property
    def _deviations(self) -> int:
        return 1 if self.homogeneous else self.size

    @property
    def count(self) -> int:
        return self._deviations + (self.pattern != "diag")

    @property
    def _power(self) -> int:
        """Separate deviations must share a sign, or they would flip correlations; so they are squares."""
        return 1 if self.homogeneous or self.pattern == "diag" else 2

    @property
    def correlation_range(self) -> tuple[float, float]:
        """Its middle and half its width."""
        lowest = -1 / (self.size - 1) if self.pattern == "cs" else -1.0
        return (1 + lowest) / 2, (1 - lowest) / 2

    def _correlations(self, parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the correlation matrix and its first two derivatives in the last parameter."""
        lags = np.abs(np.arange(self.size) - np.arange(self.size)[:, None])
        if self.pattern == "diag":
            return np.eye(self.size), 0.0 * lags, 0.0 * lags
        lags = lags if self.pattern == "ar1" else np.minimum(lags, 1)
        middle, radius = self.correlation_range
        sine, cosine = radius * np.sin(parameters[-1]), radius * np.cos(parameters[-1])
        rho = middle + sine
        first = lags * rho ** np.maximum(lags - 1, 0)
        second = lags * (lags - 1) * rho ** np.maximum(lags - 2, 0)
        return rho**lags, first * cosine, second * cosine**2 - first * sine

    def _spread(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the standard deviations and their (parameters, size) derivatives."""
        own = parameters[: self._deviations]
        shares = np.ones((1, self.size)) if self.homogeneous else np.eye(self.size)
        return own**self._power @ shares, self._power * own[:, None] ** (self._power - 1) * shares

    def expand(self, parameters: Floats) -> tuple[Floats, Floats]:
        (correlation, turn, _), (deviations, growth) = (self._correlations(parameters), self._spread(parameters))
        half, outer = growth[:, :, None] * deviations * correlation, np.outer(deviations, deviations)
        derivatives = np.concatenate([half + half.transpose(0, 2, 1), [outer * turn]])
        return outer * correlation, derivatives[: self.count]

    def bend(self, parameters: Floats, slope: Floats) -> Floats:
        (correlation, turn, second), (deviations, growth) = (self._correlations(parameters), self._spread(parameters))
        hessian = np.empty((self._deviations + 1, self._deviations + 1))
        hessian[:-1, :-1] = 2 * growth @ (slope * correlation) @ growth.T
        if self._power == 2:
            hessian[:-1, :-1] += np.diag(4 * (slope * correlation) @ deviations)
        hessian[-1, :-1] = hessian[:-1, -1] = 2 * growth @ (slope * turn) @ deviations
        hessian[-1, -1] = deviations @ (slope * second) @ deviations
        return hessian[: self.count, : self.count]

    def near(self, covariance: Floats) -> tuple["Patterned", Floats]:
        deviations = np.sqrt(covariance.diagonal())
        own = np.sqrt([covariance.diagonal().mean()]) if self.homogeneous else deviations ** (1 / self._power)
        if self.pattern == "diag":
            return self, own
        correlation = covariance / np.maximum(np.outer(deviations, deviations), 1e-300)
        pairs = correlation.diagonal(1) if self.pattern == "ar1" else correlation[np.triu_indices(self.size, 1)]
        middle, radius = self.correlation_range
        return self, np.append(own, np.arcsin(np.clip((pairs.mean() - middle) / radius, -0.95, 0.95)))

    def locate(self, covariance: Floats) -> Floats:
        return self.near(covariance)[1]

    def is_skewed(self, parameters: Floats) -> bool:
        return False

    def tangents(self, parameters: Floats) -> Floats:
        return self.expand(np.ones(self.count) if self.pattern == "diag" else parameters)[1]

    def scales(self, parameters: Floats) -> Floats:
        return np.append(np.abs(parameters[: self._deviations]), 1.0)[: self.count]

    def snapped(self, parameters: Floats) -> Floats:
        own = parameters[: self._deviations]
        own = np.where(np.abs(own) ** self._power < _ZERO_TOLERANCE, 0.0, own)
        return np.concatenate([own, parameters[self._deviations :]])


def make_structure(name: str, size: int, homogeneous: bool) -> Structure:
    if name == "us" or size == 1:
        return Unstructured.pivoted(tuple(range(size)))
    return Patterned(name, size, homogeneous)


@dataclass(frozen=True, slots=True, eq=False)
class BlockCovariance:
    """The structures of all random terms along one diagonal."""

    structures: tuple[Structure, ...]
    effects: tuple[slice, ...]
    parameters: tuple[slice, ...]

    @classmethod
    def of(cls, structures: Sequence[Structure]) -> "BlockCovariance":
        sizes = [0, *accumulate(structure.size for structure in structures)]
        counts = [0, *accumulate(structure.count for structure in structures)]
        return cls(tuple(structures), tuple(map(slice, sizes, sizes[1:])), tuple(map(slice, counts, counts[1:])))

    @property
    def size(self) -> int:
        return self.effects[-1].stop

    @property
    def count(self) -> int:
        return self.parameters[-1].stop

    def _blocks(self) -> "zip[tuple[Structure, slice, slice]]":
        return zip(self.structures, self.effects, self.parameters, strict=True)

    def expand(self, parameters: Floats) -> tuple[Floats, Floats]:
        if len(self.structures) == 1:
            return self.structures[0].expand(parameters[: self.count])
        covariance, derivatives = (np.zeros((self.size, self.size)), np.zeros((self.count, self.size, self.size)))
        for structure, effects, own in self._blocks():
            covariance[effects, effects], derivatives[own, effects, effects] = structure.expand(parameters[own])
        return covariance, derivatives

    def bend(self, parameters: Floats, slope: Floats) -> Floats:
        if len(self.structures) == 1:
            return self.structures[0].bend(parameters[: self.count], slope)
        hessian = np.zeros((self.count, self.count))
        for structure, effects, own in self._blocks():
            hessian[own, own] = structure.bend(parameters[own], slope[effects, effects])
        return hessian

    def near(self, covariance: Floats) -> tuple["BlockCovariance", Floats]:
        charts = [structure.near(covariance[effects, effects]) for structure, effects, _ in self._blocks()]
        structures, parameters = zip(*charts, strict=True)
        return BlockCovariance(structures, self.effects, self.parameters), np.concatenate(parameters)

    def locate(self, covariance: Floats) -> Floats:
        return np.concatenate([structure.locate(covariance[own, own]) for structure, own, _ in self._blocks()])

    def recharted(self, parameters: Floats) -> tuple["BlockCovariance", Floats] | None:
        """Return the same point in better coordinates, or None if the present ones are good."""
        if not any(structure.is_skewed(parameters[own]) for structure, _, own in self._blocks()):
            return None
        structures, moved = list(self.structures), parameters.copy()
        for i, (structure, _, own) in enumerate(self._blocks()):
            if structure.is_skewed(parameters[own]):
                structures[i], moved[own] = structure.near(structure.expand(parameters[own])[0])
        return BlockCovariance(tuple(structures), self.effects, self.parameters), moved

    def snapped(self, parameters: Floats) -> Floats:
        own = [structure.snapped(parameters[own]) for structure, _, own in self._blocks()]
        return np.concatenate([*own, parameters[self.count :]])

    def tangents(self, parameters: Floats) -> Floats:
        directions = np.zeros((self.count, self.size, self.size))
        for structure, effects, own in self._blocks():
            directions[own, effects, effects] = structure.tangents(parameters[own])
        return directions

    def steps(self, parameters: Floats) -> Floats:
        """Return step sizes for differencing a gradient."""
        scales = [structure.scales(parameters[own]) for structure, _, own in self._blocks()]
        return 1e-4 * np.maximum(np.concatenate(scales), 0.01)

    def singular_blocks(self, covariance: Floats) -> list[bool]:
        roots = (pivoted_root(covariance[effects, effects]) for effects in self.effects)
        return [bool(root[order[-1], -1] < SINGULAR_TOLERANCE) for root, order in roots]
