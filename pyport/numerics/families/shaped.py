"""Families with a shape parameter that is estimated with the coefficients."""

import math
from abc import abstractmethod
from typing import ClassVar

from pyport.numerics.arrays import Floats
from pyport.numerics.families.glm_family import GlmFamily
from pyport.numerics.families.support import Response


class ShapedFamily(GlmFamily):
    """An exponential family for each `shape`, which is zero where it becomes a simpler one. Solvers search its root."""

    shape_name: ClassVar[str]
    reported_name: ClassVar[str]  # Of the function of the shape that R reports.
    boundary_message: ClassVar[str]

    @abstractmethod
    def shape_terms(self, y: Floats) -> Floats:
        """Return each response's part of -2 log-likelihood that has the shape but not η, and its slope: (2, rows)."""

    @abstractmethod
    def loss_by_shape(self, mean: Floats, y: Floats) -> Floats:
        """Return the derivative in the shape of each row's loss, for unit weight."""

    @abstractmethod
    def log_variance_by_shape(self, mean: Floats) -> Floats:
        """Return the derivative in the shape of the variance's logarithm."""

    @abstractmethod
    def starting_shape(self, response: Response, mean: Floats) -> float:
        """Return a rough estimate, off the boundary."""

    @abstractmethod
    def is_at_boundary(self, mean: Floats) -> bool:
        """Whether the shape is zero, to the optimiser's precision."""

    @abstractmethod
    def reported(self) -> tuple[float, float]:
        """Return the value that R reports, and its derivative in the shape."""

    @property
    def parameter_count(self) -> int:
        return super().parameter_count + 1

    def shape_constant(self, response: Response) -> tuple[float, float]:
        """Return the weighted sums of `shape_terms`."""
        distinct, weights = response.tally
        value, slope = self.shape_terms(distinct) @ weights
        return float(value), float(slope)

    def shape_slope(self, response: Response, mean: Floats) -> float:
        """Return the derivative of -2 log-likelihood in the shape."""
        return float(response.weights @ self.loss_by_shape(mean, response.values)) + self.shape_constant(response)[1]

    def shape_curvature(self, response: Response, mean: Floats) -> float:
        """Return roughly the expected second derivative."""
        return float(response.weights @ self.log_variance_by_shape(mean) ** 2)

    def reported_error(self, response: Response, mean: Floats) -> float:
        """Return the standard error of `reported`, from the observed information with the means held fixed."""
        if not self.shape:
            return math.nan
        step = 0.001 * self.shape
        above = self.with_shape(self.shape + step).shape_slope(response, mean)
        below = self.with_shape(self.shape - step).shape_slope(response, mean)
        return math.sqrt(4 * step / (above - below)) * abs(self.reported()[1])

    def log_likelihood(self, loss: float, terms: Floats, response: Response) -> float:
        return super().log_likelihood(loss, terms, response) - self.shape_constant(response)[0] / 2
