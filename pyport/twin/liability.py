"""The likelihood of a binary or ordinal phenotype, which cuts a normal liability of unit variance at thresholds.

The first threshold is zero, since the intercept takes its place.
"""

import math

import numpy as np
from scipy.special import ndtri

from pyport.numerics.arrays import Floats
from pyport.numerics.bivariate_normal import FAR, rectangle
from pyport.numerics.optimiser import REJECTED, Point
from pyport.twin.standard import Standardised
from pyport.twin.structure import PairModel


class LiabilityLikelihood:
    """The parameters are the structure's, the coefficients, the later thresholds, and any shifts of all thresholds."""

    def __init__(self, data: Standardised, structure: PairModel, categories: int) -> None:
        self.data, self.categories = data, categories
        variances, width, cuts = len(structure.covariances), data.conditioned.shape[2], categories - 1
        zygosity = data.masks[1].astype(np.int64)
        self.variances = variances
        self.first_cut = first_cut = variances + width
        self.count = first_cut + cuts * (int(structure.means.max()) + 1) - 1
        # Each pair's four limits and its correlation are linear in the parameters.
        self.slopes, self.origin = np.zeros((5, len(zygosity), self.count)), np.zeros((5, len(zygosity)))
        self.slopes[4, :, :variances] = structure.covariances[:, zygosity, 0, 1].T
        for place, (twin, side) in enumerate(((0, 0), (0, 1), (1, 0), (1, 1))):
            cut = data.phenotype[:, twin] + side - 1
            cell = structure.means[zygosity, twin]
            finite = (cut >= 0) & (cut < cuts)
            self.origin[place] = np.where(finite, 0.0, FAR if side else -FAR)
            self.slopes[place, finite, variances:first_cut] = -data.conditioned[finite, twin]
            for rows, number in ((finite & (cut > 0), cut), (finite & (cell > 0), cut + cuts * cell)):
                self.slopes[place, rows, first_cut - 1 + number[rows].astype(np.int64)] = 1.0

    def __call__(self, parameters: Floats, expected: bool = False) -> Point:
        """With `expected`, the curvature is that of the scores' outer products."""
        local = self.origin + self.slopes @ parameters
        if np.abs(local[4]).max() > 1 - 1e-10 or (local[[0, 2]] >= local[[1, 3]]).any():
            return REJECTED
        probabilities, gradient, hessian = rectangle(local[:4], local[4])
        if not probabilities.min() > 1e-15:  # Smaller ones are lost in rounding.
            return REJECTED
        scores = np.einsum("an,anp->np", gradient / probabilities, self.slopes)
        curvature = scores.T @ scores
        if not expected:
            bent = np.einsum("abn,bnp->anp", hessian / probabilities, self.slopes)
            curvature -= self.slopes.reshape(-1, self.count).T @ bent.reshape(-1, self.count)
        return Point(-2 * float(np.log(probabilities).sum()), -2 * scores.sum(axis=0), 2 * curvature)

    def start(self) -> Floats:
        known = self.data.phenotype[~np.isnan(self.data.phenotype)]
        counts = np.bincount(known.astype(np.int64), minlength=self.categories) + 0.5
        thresholds = ndtri(counts.cumsum()[:-1] / counts.sum())
        start = np.zeros(self.count)
        start[: self.variances] = 0.25
        start[self.variances] = -thresholds[0]
        start[self.first_cut : self.first_cut + len(thresholds) - 1] = thresholds[1:] - thresholds[0]
        return start

    def draw(self, parameters: Floats, generator: np.random.Generator) -> Floats:
        """Draw (pairs, 2) categories."""
        rho = self.slopes[4] @ parameters
        noise = generator.standard_normal((2, len(rho)))
        errors = np.column_stack([noise[0], rho * noise[0] + np.sqrt(1 - rho**2) * noise[1]])
        liabilities = self.data.conditioned @ parameters[self.variances : self.first_cut] + errors
        return np.digitize(liabilities, [0, *parameters[self.first_cut :], math.inf]).astype(np.float64)
