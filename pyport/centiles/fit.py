"""The result of `gamlss` and `lms`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pyport.centiles.diagnostics import Scores, q_table
from pyport.centiles.distributions import PARAMETERS, BoxCoxFamily, Distribution, GamlssFamily
from pyport.centiles.equations import Equation, coefficient_covariance, is_smooth, make_predictor
from pyport.centiles.solver import solve
from pyport.errors import ConvergenceWarning, DataError, ModelError, RankWarning, SingularFitWarning, require_choice
from pyport.formula.design import Design
from pyport.formula.grouping import Grouping
from pyport.formula.new_rows import code_new_rows
from pyport.formula.resample import ClusterSampler
from pyport.formula.syntax import Node
from pyport.formula.table import as_frame
from pyport.formula.units import same_rows
from pyport.inference.centiles import Covariates, ReferenceFit, require_positive
from pyport.numerics.arrays import Floats, Ints
from pyport.numerics.threads import single_threaded
from pyport.results import text
from pyport.results.generalised import link_scale
from pyport.results.hypotheses import FixedDf, Reference
from pyport.results.scales import Scale
from pyport.results.wald import coefficient_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _has_normal_tails(family: GamlssFamily, predictors: Floats) -> bool:
    return family.is_normal_at_infinite_tau and predictors[3].min() > math.log(1e6)


@dataclass(frozen=True, eq=False, repr=False)
class GamlssFit(ReferenceFit):
    family: GamlssFamily
    equations: list[Equation]
    predictors: Floats  # (parameters, rows)
    covariance: Floats  # Of all parameters' ordinary coefficients.
    weights: Floats
    weight_type: str | None
    power: float | None = None  # Of age, from `lms`.
    candidates: pd.DataFrame | None = field(default=None)  # The families that `lms` tried.

    @classmethod
    def of(cls, designs: list[Design], family: GamlssFamily, weight_type: str | None) -> Self:
        design, y = designs[0], designs[0].numeric_response()
        if isinstance(family, BoxCoxFamily):
            require_positive(design.specification.formula.response.text, y, design.index)
        if not np.ptp(y):
            raise DataError(f"{design.specification.formula.response.text} is the same in every row.")
        weights = (
            np.ones(len(y))
            if design.weights is None
            else design.weights / (design.weights.mean() if weight_type == "sampling" else 1)
        )
        predictors = [make_predictor(own, round(weights.sum())) for own in designs]
        if weights.sum() < 3 * (count := sum(len(own.basis.kept) for own in predictors)):
            raise ModelError(f"The model has {count} coefficients for {len(y)} rows. Simplify it.")
        with single_threaded():
            values, deviance, convergence = solve(family, y, weights, predictors)
            covariance = coefficient_covariance(
                family, values, y, weights, [own.basis for own in predictors], weight_type == "sampling"
            )
        equations = [
            Equation.of(own, predictor, weights * np.clip(family.working(i, values, y)[1], 1e-10, 1e10))
            for i, (own, predictor) in enumerate(zip(designs, predictors, strict=True))
        ]
        if _has_normal_tails(family, values):  # The information in an infinite tau is rounding noise.
            covariance[-len(equations[3].kept) :] = covariance[:, -len(equations[3].kept) :] = np.nan
        first = equations[0]
        own_covariance = covariance[: len(first.kept), : len(first.kept)]
        return cls(
            design,
            first.kept,
            first.beta,
            own_covariance,
            -deviance / 2,
            convergence,
            family,
            equations,
            values,
            covariance,
            weights,
            weight_type,
        )

    @property
    def parameters(self) -> tuple[str, ...]:
        return PARAMETERS[: len(self.equations)]

    @property
    def parameter_count(self) -> Any:
        """The effective degrees of freedom."""
        return sum(equation.edf for equation in self.equations)

    def _place(self, parameter: str) -> tuple[Equation, slice]:
        require_choice("parameter", parameter, self.parameters)
        number = PARAMETERS.index(parameter)
        start = sum(len(equation.kept) for equation in self.equations[:number])
        return self.equations[number], slice(start, start + len(self.equations[number].kept))

    def coef(self, parameter: str = "mu") -> pd.Series:
        """Return one parameter's ordinary coefficients. That of a `pb` term is the slope of its straight line."""
        equation = self._place(parameter)[0]
        return pd.Series(equation.beta, index=equation.names, copy=True)

    def vcov(self, parameter: str = "mu") -> pd.DataFrame:
        """Return their covariance, with the smooth curves held fixed."""
        equation, place = self._place(parameter)
        return pd.DataFrame(self.covariance[place, place], index=equation.names, columns=equation.names, copy=True)

    def edf(self) -> pd.Series:
        """Return each parameter's effective degrees of freedom."""
        return pd.Series([equation.edf for equation in self.equations], index=list(self.parameters))

    def smooths(self) -> pd.DataFrame:
        """Return each smooth term's λ and edf, its line included, and whether λ is at a limit."""
        rows = [
            (name, smoother.term, lam, edf, smoother.is_at_limit(lam))
            for name, equation in zip(self.parameters, self.equations, strict=True)
            for smoother, lam, edf in zip(equation.smoothers, equation.lambdas, equation.smooth_edf, strict=True)
        ]
        return pd.DataFrame(rows, columns=["parameter", "term", "lambda", "edf", "at_limit"])

    def deviance(self) -> float:
        """Return the global deviance, -2 log-likelihood."""
        return -2 * self.log_likelihood

    def gaic(self, k: float = 2.0) -> float:
        return self.deviance() + k * float(self.parameter_count)

    def nobs(self) -> int:
        """Return the number of rows, or the total of frequency weights."""
        return round(self.weights.sum())

    def _predictors_at(self, data: Any) -> Floats:
        values = np.array([equation.predict(code_new_rows(equation.design, data)) for equation in self.equations])
        if self.family.restricts_predictor and (values[0] <= 0).any():
            raise ModelError(
                f"The median is not positive at some of these rows. Use family='{self.family.name}o', or stay "
                "within the data."
            )
        return values

    def predict(self, newdata: Any = None, *, type: str = "response") -> pd.DataFrame:
        """Return each parameter, on the scale of its "link" or of the "response"."""
        require_choice("type", type, ("link", "response"))
        values = self.predictors if newdata is None else self._predictors_at(newdata := as_frame(newdata))
        columns = np.transpose(values if type == "link" else self.family.inverse_links(values))
        if newdata is None:
            return self.design.by_row(columns, columns=self.parameters)
        if self.age in newdata:
            self._warn_of_extrapolation(pd.to_numeric(newdata[self.age]).to_numpy(dtype=np.float64, na_value=np.nan))
        return pd.DataFrame(columns, index=newdata.index, columns=self.parameters)

    def fitted(self, parameter: str = "mu") -> pd.Series:
        self._place(parameter)
        return self.predict()[parameter]

    def distribution(self, newdata: Any = None) -> Distribution:
        """Return the fitted distribution of each row."""
        return self.family.at(self.predictors if newdata is None else self._predictors_at(newdata))

    def _age_nodes(self) -> list[list[Node]]:
        nodes = [node for equation in self.equations for node in equation.design.coding.terms.variables]
        return [
            list(filter(is_smooth, nodes)),
            [node for node in nodes if not any(node.text in own.design.coding.factors for own in self.equations)],
            nodes,
        ]

    def _quantiles(self, rows: pd.DataFrame, probabilities: Floats) -> Floats:
        return self.distribution(rows).ppf(probabilities[:, None]).T

    def _medians(self) -> Floats:
        return self.distribution().ppf(0.5)

    def zscores(self, data: Any = None) -> pd.Series:
        if data is None:
            return self.design.by_row(self.distribution().zscore(self.design.numeric_response()))
        y, index = self._new_measurements(data := as_frame(data)), data.index
        if isinstance(self.family, BoxCoxFamily):
            self._require_positive(y, index)
        return pd.Series(self.distribution(data).zscore(y), index=index)

    def residuals(self) -> pd.Series:
        """Return the z-scores, as gamlss does."""
        return self.zscores()

    def lms_table(self, ages: Any, *, at: Covariates = None) -> pd.DataFrame:
        """Return L, M and S by age. For BCT and BCPE there is also T, without which the table gives wrong tails."""
        if not isinstance(self.family, BoxCoxFamily):
            raise ModelError("The normal family has no L, M and S. Use predict().")
        index = self.centiles(ages, [50], at=at).index
        table = pd.DataFrame(
            np.transpose(self.family.inverse_links(self._predictors_at(self._at_ages(index.to_numpy(), at)))),
            index,
            list("MSLT")[: len(self.equations)],
        )
        return table[list("LMST")[: len(self.equations)]].reset_index()

    def _scores(self) -> Scores:
        return Scores(
            self._ages(),
            self.distribution().zscore(self.design.numeric_response()),
            self.weights,
            self.weight_type != "sampling",
        )

    def q_stats(self, groups: int = 10) -> pd.DataFrame:
        """Return each age group's deviates for the z-scores' four moments, and their Q tests. As in gamlss, there are
        more groups if the fit's degrees of freedom need them."""
        return q_table(self._scores(), self.edf().tolist(), groups)

    def worm(self, groups: int = 4) -> pd.DataFrame:
        """Return the cubic through each age group's worm: misfit in location, scale, skewness and kurtosis."""
        rows = {label: group.worm()[1] for label, group in self._scores().groups(groups)}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["b0", "b1", "b2", "b3"])

    def worm_plot(self, groups: int = 4) -> "Figure":
        from pyport.plots.charts import worm_panels

        return worm_panels({f"{self.age} {label}": group.worm()[0] for label, group in self._scores().groups(groups)})

    def _plots(self) -> dict[str, Callable[[], "Figure"]]:
        return super()._plots() | {"worm": self.worm_plot}

    def _reference(self, ddf: str | None = None) -> Reference:
        require_choice("For this model, ddf", ddf or "residual", ("residual", "asymptotic"))
        return FixedDf(self.beta_covariance, math.inf if ddf == "asymptotic" else self.df_residual())

    def _term_hypotheses(self, type: int) -> list[Floats]:
        if self.equations[0].smoothers:
            raise ModelError(
                "A Wald test would see only the straight line of a smooth term. Compare fits by gaic(), or use "
                "contest()."
            )
        return super()._term_hypotheses(type)

    def _scale(self) -> Scale | None:
        return link_scale(self.family.links[0]) or super()._scale()

    def _marginal_ddf(self) -> None:
        if self.equations[0].smoothers:
            raise ModelError("Marginal means would leave out the smooth terms. Use predict() or centiles().")

    def _table(self, parameter: str) -> pd.DataFrame:
        equation, place = self._place(parameter)
        return coefficient_table(
            equation.names,
            equation.beta,
            np.sqrt(self.covariance.diagonal()[place]),
            np.full(len(equation.kept), self.df_residual()),
        )

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        return [
            (name, name, *row[:4], self.df_residual(), row[4])
            for name in self.parameters[1:]
            for row in self._table(name).itertuples()
        ]

    def _other_measures(self) -> dict[str, Any]:
        return {"family": self.family.name, "edf": self.parameter_count}

    def _problems(self) -> list[tuple[str, Any]]:
        problems = super()._problems()
        for name, equation in zip(self.parameters, self.equations, strict=True):
            if name != "mu" and (aliased := [own for own in equation.design.coding.names if own not in equation.names]):
                problems.append(
                    (
                        f"The formula of {name} is rank deficient, so these were dropped: {', '.join(aliased)}.",
                        RankWarning,
                    )
                )
            for smoother, lam, edf in zip(equation.smoothers, equation.lambdas, equation.smooth_edf, strict=True):
                if lam in (1e-7, 1e7) and smoother.is_at_limit(lam) and edf > 2.05:
                    problems.append(
                        (
                            f"For {name}, the λ of {smoother.term} is held at its limit, {lam:g}. Rescale the "
                            "response, or use a log link.",
                            ConvergenceWarning,
                        )
                    )
        if self.family.is_normal_at_infinite_tau and self.predictors[3].max() > math.log(1e4):
            problems.append(
                (
                    "Boundary fit: tau grows without bound, as the tails are no heavier than normal. Consider BCCG "
                    "or BCPE.",
                    SingularFitWarning,
                )
            )
        return problems

    def notes(self) -> list[str]:
        lines = [
            f"For {row.parameter}, {row.term} is a straight line: its λ is at the limit."
            for row in self.smooths().query("at_limit and edf < 2.05").itertuples()
        ]
        weights = {
            "sampling": "Sampling weights, rescaled to mean 1; errors are robust, and take rows as independent.",
            "frequency": "Frequency weights: each row counts that many times.",
        }
        lines += [weights[self.weight_type]] if self.weight_type else []
        return (
            lines
            + ["Standard errors hold the smooth curves fixed. For centiles use centile_errors()."]
            * bool(len(self.smooths()))
            + super().notes()
        )

    def summary(self) -> text.Summary:
        sections = [[f"GAMLSS fit, family {self.family.name}", *self._call_lines()]]
        for name, equation, link in zip(self.parameters, self.equations, self.family.links, strict=True):
            right = equation.design.specification.formula.text.partition(" ~ ")[2]
            table = (
                text.coefficient_lines(self._table(name), legend=name == self.parameters[-1]) if equation.kept else []
            )
            sections.append([f"{name} ~ {right}  ({link} link, edf {equation.edf:.4g})", *table])
        criteria = {
            "Global Deviance": self.deviance(),
            "AIC": self.aic(),
            "SBC": self.bic(),
            "edf": self.parameter_count,
        }
        sections.append(
            [
                *text.named_values(list(criteria), [f"{value:.2f}" for value in criteria.values()]),
                f"No. of observations in the fit: {self.nobs()}",
            ]
        )
        tried = [] if self.candidates is None else ["Families tried:", *text.frame_lines(self.candidates.round(2), 9)]
        return text.Summary.of([*sections, tried, self.notes()], self._table("mu"))

    def _simulate(self, count: int, generator: np.random.Generator) -> Floats:
        return self.distribution().rvs((count, len(self.design)), generator)

    def _fit_again(self, **arguments: Any) -> Any:
        from pyport.centiles.gamlss import gamlss

        further = [equation.design.specification for equation in self.equations[1:]]
        formulas: dict[str, Any] = {
            f"{name}_formula": own.formula.text[own.formula.text.index(" ~ ") + 1 :]
            for name, own in zip(self.parameters[1:], further, strict=True)
        }
        for name, own in zip(formulas, further, strict=True):
            arguments["contrasts"] = ({} if name in arguments else own.contrasts) | dict(arguments["contrasts"] or {})
        weight_type = self.weight_type if arguments.get("weights") is not None else None
        return partial(gamlss, family=self.family.name, weight_type=weight_type, **formulas)(**arguments)

    def _on_rows(self, design: Design, rows: Ints) -> Self:
        return self.of(
            [design, *(same_rows(equation.design, design, rows) for equation in self.equations[1:])],
            self.family,
            self.weight_type,
        )

    def _on_design(self, design: Design) -> Self:
        return self._on_rows(design, np.arange(len(design)))

    def _clusters(self, name: str | None, required: bool = True) -> Grouping:
        if required and self.weight_type == "frequency":
            raise ModelError(
                "Resampling rows would ignore their frequencies. Repeat the rows instead of weighting them."
            )
        return super()._clusters(name, required)

    def _cluster_refitter(self, clusters: Grouping) -> Callable[[Ints], Self]:
        sampler = ClusterSampler(self.design, clusters)
        return lambda chosen: self._on_rows(sampler(chosen), sampler.rows(chosen))

    @property
    def _default_bootstrap(self) -> str:
        return "cluster"
