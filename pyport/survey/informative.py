"""Simulate a survey's own clusters and weights, with the weights related to the outcome.

Rows are drawn by their weights alone, so given its weight a sampled row is like any other. Each error is therefore
drawn given its standardised log weight, with which it has a stated correlation in the population.
"""

import math
import numbers
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pyport.errors import ModelError
from pyport.numerics.arrays import Floats
from pyport.numerics.triangular import pivoted_root
from pyport.results.text import align, format_numbers
from pyport.simulation.study import Study, study
from pyport.survey.fit import SurveyFit, SurveyMixedFit


def _correlated(log_weights: Floats, weights: Floats, correlation: float, rng: np.random.Generator) -> Floats:
    """Return values that are standard normal in the population, for which `weights` stand."""
    centred = log_weights - np.average(log_weights, weights=weights)
    if (spread := math.sqrt(np.average(centred**2, weights=weights))) < 1e-8:
        return rng.standard_normal(len(centred))
    return correlation * centred / spread + math.sqrt(1 - correlation**2) * rng.standard_normal(len(centred))


def _row_errors(fit: SurveyMixedFit, correlation: float, rng: np.random.Generator) -> Floats:
    """Scaling removes a cluster's mean log weight, so that is drawn anew, as if rows were independent."""
    leaves, logs = fit.random.groupings[0].codes, np.log(fit.sample.weights[0])
    sizes = np.bincount(leaves)
    within = logs - (np.bincount(leaves, logs) / sizes)[leaves]
    variance = within @ within / max(len(logs) - len(sizes), 1)
    logs = within + (np.sqrt(variance / sizes) * rng.standard_normal(len(sizes)))[leaves]
    return _correlated(logs, np.exp(logs) * fit.sample.multipliers[1], correlation, rng)


def _draw(
    fit: SurveyMixedFit, rng: np.random.Generator, informativeness: float, cluster_informativeness: float
) -> Floats:
    from scipy import stats

    predictor = fit._fixed_predictor(fit.design)
    for placed, term in zip(fit.random.terms, fit.term_covariances(), strict=True):
        grouping, covariance = placed.design.grouping, term.covariance
        example = np.empty(grouping.count, dtype=np.int64)
        example[grouping.codes] = np.arange(len(predictor))
        weights, multipliers = (
            fit.sample.weights[placed.factor + 1, example],
            fit.sample.multipliers[placed.factor + 1, example],
        )
        first = _correlated(np.log(weights), multipliers, cluster_informativeness * term.term.effects.intercept, rng)
        loadings = covariance[0] / math.sqrt(covariance[0, 0] or 1.0)
        rest = pivoted_root(covariance - np.outer(loadings, loadings))[0] @ rng.standard_normal(
            (len(loadings), grouping.count)
        )
        predictor = predictor + (placed.design.matrix.T * (np.outer(loadings, first) + rest)[:, grouping.codes]).sum(
            axis=0
        )
    ranks = stats.norm.cdf(_row_errors(fit, informativeness, rng)).clip(1e-15, 1 - 1e-15)
    return fit.family.quantile(ranks, fit.family.mean(predictor), fit.response, fit.sigma() ** 2)


def _refit(fit: SurveyFit, responses: Floats) -> SurveyFit:
    return fit._refitter()(responses)


@dataclass(frozen=True, eq=False, repr=False)
class ScalingSimulation:
    study: Study

    def tidy(self) -> pd.DataFrame:
        """Return each method's bias by term, and whether it is `least_biased` to within its Monte Carlo error."""
        table = self.study.measures().query("measure == 'bias'").rename(columns={"estimate": "bias"})
        least = table.bias.abs() - table.mcse <= table.bias.abs().groupby(table.term).transform("min")
        return table[["method", "term", "bias", "mcse"]].assign(least_biased=least).reset_index(drop=True)

    def __repr__(self) -> str:
        [assumed], table = self.study.design.scenarios.values(), self.tidy()
        rows = [["", *table.method.unique(), " least biased"]]
        for term, own in table.groupby("term", sort=False):
            cells = format_numbers(own[["bias", "mcse"]].to_numpy().ravel(), 2)
            rows.append(
                [
                    str(term),
                    *(f" {bias} ({error})" for bias, error in zip(cells[::2], cells[1::2], strict=True)),
                    ", ".join(own.method[own.least_biased]),
                ]
            )
        return "\n".join([
            f"Bias (Monte Carlo error) in {self.study.replicates.replicate.nunique()} samples from fit A, with "
            "these clusters and weights.",
            f"Assumed informativeness: log weights correlate {assumed['informativeness']:g} with rows' errors, and "
            f"{assumed['cluster_informativeness']:g} with clusters' intercepts.",
            "",
            *align(rows),
        ])  # fmt: skip


def simulate_scalings(
    fits: dict[str, SurveyFit], informativeness: float, cluster_informativeness: float, **options: Any
) -> ScalingSimulation:
    scenario = {"informativeness": informativeness, "cluster_informativeness": cluster_informativeness}
    for name, value in scenario.items():
        if not isinstance(value, numbers.Real) or not -1 < value < 1:
            raise ModelError(f"{name} is a correlation, so it must lie between -1 and 1, not {value!r}.")
    if not isinstance(source := fits["A"], SurveyMixedFit) or not source.converged:
        raise ModelError("The simulation needs a converged fit A with random terms.")
    methods = {method: partial(_refit, fit) for method, fit in fits.items()}
    return ScalingSimulation(
        study(partial(_draw, source), methods, source._all_estimates().dropna().to_dict(), [scenario], **options)
    )
