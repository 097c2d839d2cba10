"""Compare the likelihoods of fits to the same rows."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, DataError, ModelError, warn
from pyport.formula.design import numeric_vector
from pyport.formula.resample import with_response
from pyport.formula.table import read_vector
from pyport.formula.values import same_values
from pyport.numerics.arrays import Floats
from pyport.numerics.rank import Basis
from pyport.results.fit import Fit
from pyport.results.hypotheses import joint_test, upper_tail
from pyport.results.term_tests import droppable_terms


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodFit(Fit):
    """A fit to one response per row, by a likelihood or deviance that may be compared with another's."""

    @abstractmethod
    def _observed(self) -> tuple[Floats, Floats]:
        """The modelled responses and their weights."""

    @abstractmethod
    def _likelihood_basis(self) -> dict[str, object]:
        """What two fits that both state it must share for their likelihoods to be compared."""

    def _as_ml(self) -> Self:
        return self

    def _estimated_dispersion(self) -> tuple[float, int] | None:
        """With its degrees of freedom, where deviances are compared by F."""
        return None

    def _test_against(self, small: "LikelihoodFit", dispersion: tuple[float, int] | None) -> tuple[float, int, float]:
        """The statistic, degrees of freedom and p-value for a nested fit."""
        for fit in (small, self):
            if not fit.converged:
                warn(f"A fit of {fit.formula} did not converge, so its test is not valid.", ConvergenceWarning)
        df = self.parameter_count - small.parameter_count
        if dispersion is None:
            statistic = max(2 * (self.loglik() - small.loglik()), 0.0)
            return statistic, df, upper_tail(statistic, df)
        statistic = max(small.deviance() - self.deviance(), 0.0) / df / dispersion[0] if df else math.nan
        return statistic, df, upper_tail(statistic, df, dispersion[1])

    def _reduction_table(self, smaller: dict[str, "LikelihoodFit"]) -> pd.DataFrame:
        rows = {"<none>": (self.parameter_count, self.loglik(), self.aic(), math.nan, math.nan, math.nan)}
        for label, fit in smaller.items():
            rows[label] = (
                fit.parameter_count,
                fit.loglik(),
                fit.aic(),
                *self._test_against(fit, self._estimated_dispersion()),
            )
        columns = ["npar", "loglik", "aic", "statistic", "df", "p_value"]
        return pd.DataFrame(list(rows.values()), index=pd.Index(rows, name="term"), columns=columns)

    def drop1(self) -> pd.DataFrame:
        """Refit, on the same rows, without each term that no other contains, and test as `pyport.anova` does."""
        self._require_likelihood("drop1")
        design, assign = self.design, np.array(self.design.coding.assign)
        smaller: dict[str, LikelihoodFit] = {  # Columns of zeros are dropped as aliased.
            design.coding.terms.labels[number - 1]: self._on_design(
                replace(design, matrix=design.matrix * (assign != number))
            )
            for number in droppable_terms(design.coding)
        }
        return self._reduction_table(smaller)

    def refit(self, response: object) -> Self:
        """Fit the same design to a new response for the rows used, such as a column of `simulate`."""
        if isinstance(response, pd.Series) and len(response) > self.nobs():  # Padded by na_action="exclude".
            response = response.dropna()
        values = numeric_vector(read_vector(response, "response", self.design.index), "The response")
        if not np.isfinite(values).all():
            raise DataError(
                f"The response is missing or infinite in row {self.design.index[np.isfinite(values).argmin()]}."
            )
        fit = self._on_design(with_response(self.design, values))
        fit._warn_of_problems()
        return fit


def _require_comparable(fits: Sequence[LikelihoodFit]) -> None:
    for first, other in pairwise(fits):
        if first.nobs() != other.nobs() or not first.design.index.equals(other.design.index):
            raise ModelError(
                f"The fits use different rows ({first.nobs()} and {other.nobs()}), so their likelihoods cannot be "
                "compared. Drop incomplete rows before fitting any of them."
            )
        for aspect, own, theirs in zip(("responses", "weights"), first._observed(), other._observed(), strict=True):
            if not np.array_equal(own, theirs):
                raise ModelError(f"The fits of {first.formula} and {other.formula} have different {aspect}.")
        for aspect, value in first._likelihood_basis().items():
            if (given := other._likelihood_basis().get(aspect, value)) != value:
                raise ModelError(f"The fits differ in {aspect} ({value} and {given}), so they cannot be compared.")


def _wald_table(fits: Sequence[Fit]) -> pd.DataFrame:
    """Test that the larger fit's predictor lies in the span of the smaller one's columns."""
    rows = [(len(fits[0].beta), math.nan, math.nan, math.nan)]
    for small, large in pairwise(fits):
        if not small.design.index.equals(large.design.index) or not same_values(
            small.design.response, large.design.response
        ):
            raise ModelError(f"The fits use different rows ({small.nobs()} and {large.nobs()}) or responses.")
        inner, outer = (Basis.of(fit.design.matrix[:, fit.kept], None) for fit in (small, large))
        _, cosines, directions = np.linalg.svd(inner.columns @ outer.columns.T)
        if (cosines < 1 - 1e-9).any():
            raise ModelError(
                f"{small.formula} is not nested in {large.formula}, so they cannot be tested. Compare their qic()."
            )
        test = joint_test(directions[len(cosines) :] @ outer.upper, large.beta, large._reference())
        rows.append((len(large.beta), test.statistic, test.num_df, test.p_value))
    return pd.DataFrame(rows, index=[fit.formula for fit in fits], columns=["npar", "statistic", "df", "p_value"])


def anova(*fits: Fit, refit: bool = True) -> pd.DataFrame:
    """Test each fit against the next smaller one, which must be nested in it.

    The test is the likelihood-ratio chi-square, or F for `lm` and for `glm` with an estimated dispersion,
    or Wald's chi-square for `geeglm` and `sor`. The rows are sorted by parameter count and indexed by formula.
    REML fits are refitted by ML unless `refit` is False.
    """
    if len(fits) == 1 and isinstance(fits[0], Fit):
        return fits[0].anova()
    if fits and all(isinstance(fit, Fit) and fit._compares_by_wald for fit in fits):
        return _wald_table(sorted(fits, key=lambda fit: len(fit.beta)))
    for fit in fits:
        if isinstance(fit, Fit):
            fit._require_likelihood("A likelihood-ratio test")
    ordered = [fit for fit in fits if isinstance(fit, LikelihoodFit)]
    if not fits or len(ordered) < len(fits):
        raise ModelError(
            "anova takes pyport fits of one kind: from lm, glm, lmer and glmer, or from geeglm and sor. A twin fit "
            "has its own compare()."
        )
    ordered = sorted((fit._as_ml() if refit else fit for fit in ordered), key=lambda fit: fit.parameter_count)
    _require_comparable(ordered)
    scaled = all(fit._estimated_dispersion() for fit in ordered)
    dispersion = ordered[-1]._estimated_dispersion() if scaled else None
    tests = [(math.nan,) * 3, *(large._test_against(small, dispersion) for small, large in pairwise(ordered))]
    rows = [
        (
            fit.parameter_count,
            fit.aic(),
            fit.bic(),
            fit.loglik(),
            fit.deviance() if scaled else -2 * fit.loglik(),
            *test,
        )
        for fit, test in zip(ordered, tests, strict=True)
    ]
    columns = ["npar", "aic", "bic", "loglik", "deviance", "statistic", "df", "p_value"]
    return pd.DataFrame(rows, index=[fit.formula for fit in ordered], columns=columns)
