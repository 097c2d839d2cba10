"""The solution of generalised estimating equations, with the conventions of R's geepack."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from pyport.errors import ModelError, Problem
from pyport.formula.design import Design
from pyport.formula.response import read_response
from pyport.inference.prediction import fixed_predictor
from pyport.inference.term_tables import refitted_table
from pyport.marginal.panel import read_panel
from pyport.marginal.working import NO_GEE_LIKELIHOOD, Working, marginal_residuals
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily, Response
from pyport.numerics.gee import by_family, solve_gee
from pyport.numerics.irls import irls
from pyport.numerics.rank import Basis, weighted_products
from pyport.numerics.row_likelihood import EXPECTED, LOSS, SCORE
from pyport.numerics.sandwich import sandwich
from pyport.results import parts
from pyport.results.estimates import MAIN, Estimates, Parameter
from pyport.results.generalised import separated_columns, separation_message
from pyport.results.solution import Solution

ERRORS = ("robust", "naive")


@dataclass(frozen=True, eq=False, repr=False)
class GeeSolution(Solution):
    family: GlmFamily
    response: Response
    working: Working
    errors: str
    dispersion: float
    covariances: dict[str, Floats]  # For each kind of errors.
    independent_information: Floats  # Of β under independence, which QIC needs.
    likelihood = NO_GEE_LIKELIHOOD

    @classmethod
    def of(cls, design: Design, family: GlmFamily, corstr: str, errors: str) -> Self:
        panel = read_panel(design, corstr)
        response = read_response(design, family.as_quasi())
        ordered, offset = panel.sorted_response(response), panel.sort(design.offset)
        basis = Basis.of(panel.sort(design.matrix.T).T, ordered.weights)
        if len(basis.kept) >= len(design):
            raise ModelError(f"The model has {len(basis.kept)} coefficients for {len(design)} rows. Simplify it.")
        start = irls(family, basis, ordered, offset)
        basis, terms = start.basis, start.terms
        if not terms[SCORE].any() or (family.is_normal and start.loss < 1e-26 * (ordered.weights @ ordered.values**2)):
            raise ModelError("The response is constant, or the covariates fit it exactly: nothing is left to model.")
        correlation = panel.correlation(corstr)
        separated = separated_columns(design, start)
        if separated and correlation.has_parameters:
            raise ModelError(separation_message(design, separated))
        total, roots = float(ordered.weights.sum()), np.sqrt(ordered.weights)
        pair_weights = correlation.pair_sums(ordered.weights)

        def estimate_alpha(residuals: Floats) -> Floats:
            products = correlation.pair_sums(roots * residuals) * total / (residuals @ residuals)
            return correlation.least_squares(products, pair_weights)

        linearise = by_family(family, ordered, offset)
        found = solve_gee(
            basis.columns, start.coefficients, linearise, correlation, estimate_alpha, once=bool(separated)
        )
        dispersion = float(found.residuals @ found.residuals) / total
        bread = basis.inverse @ found.bread
        covariances = {"robust": sandwich(bread, found.scores), "naive": dispersion * bread @ basis.inverse.T}
        information = basis.upper.T @ weighted_products(basis.columns, terms[EXPECTED]) @ basis.upper
        information /= terms[SCORE] @ (terms[SCORE] / np.maximum(terms[EXPECTED], 1e-300)) / total
        convergence = replace(found.convergence, converged=False) if separated else found.convergence
        beta = basis.inverse @ found.coefficients
        estimates = Estimates.of(
            {MAIN: (design, basis.kept)}, beta, covariances[errors], convergence, separated=separated
        )
        working = Working(panel, corstr, found.alpha)
        return cls(design, estimates, family, response, working, errors, dispersion, covariances, information)

    def again(self, design: Design) -> Self:
        return self.of(design, self.family, self.working.corstr, self.errors)

    def qic(self) -> dict[str, float]:
        quasi = -float(self.family.terms(fixed_predictor(self.design, self.fixed), self.response)[LOSS].sum()) / 2
        trace = float(np.vdot(self.independent_information, self.covariances["robust"]))
        count = len(self.fixed) + len(self.working.alpha)
        spare = self.working.panel.subjects.count - count - 1
        correction = 2 * count * (count + 1) / spare if spare > 0 else math.nan
        criteria = {"QIC": 2 * (trace - quasi), "QICu": 2 * (len(self.fixed) - quasi), "Quasi Lik": quasi, "CIC": trace}
        return criteria | {"params": len(self.fixed), "QICC": criteria["QIC"] + correction}

    def other_parameters(self) -> list[Parameter]:
        return [Parameter("dispersion", None, "scale", self.dispersion), *self.working.parameters()]

    def measures(self) -> dict[str, Any]:
        return self.working.measures() | {"dispersion": self.dispersion, "qic": self.qic()["QIC"]}

    def problems(self) -> list[Problem]:
        return super().problems() + self.working.problems(len(self.fixed))

    @property
    def distribution(self) -> tuple[GlmFamily, Response]:
        return self.family, self.response

    @property
    def references(self) -> parts.References:
        return parts.References({"asymptotic": math.inf, "residual": self.df_residual}, for_means="residual")

    @property
    def term_tests(self) -> parts.TermTests:
        return parts.TermTests(1, sequential=partial(refitted_table, self), compares_fits=True)

    @property
    def fitted(self) -> Floats:
        return self.family.mean(fixed_predictor(self.design, self.fixed))

    @property
    def residuals(self) -> Mapping[str, Callable[[], Floats]]:
        means = self.fitted
        return marginal_residuals(self.response, means, self.family.variance(means))

    @property
    def sigma(self) -> float:
        return math.sqrt(self.dispersion)
