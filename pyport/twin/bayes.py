"""Twin variance components by Bayes, with incomplete covariates of any kind (Schwabe et al., 2016)."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pyport.errors import ConvergenceWarning, DataError, LimitError, ModelError, require_choice, require_count, suggest
from pyport.formula.specification import specify
from pyport.inference.replicates import Failure, read_seed, run_replicates
from pyport.numerics.arrays import Floats
from pyport.numerics.chains import effective_size, highest_density, r_hat
from pyport.numerics.optimiser import Convergence
from pyport.results import text
from pyport.results.fit import parameter_label
from pyport.results.wald import tail_probabilities
from pyport.twin.covariates import Covariate
from pyport.twin.fit import TwinFit, require_pairs
from pyport.twin.pairs import Twins, read_twins
from pyport.twin.sampler import Chain, Latents, Prior
from pyport.twin.standard import Standardised, standardise
from pyport.twin.structure import MODELS, shares_of
from pyport.twin.zygosity import ZYGOSITIES, read_codes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SWEEPS = 10_000_000
_LARGEST_R_HAT = 1.01


def _run_chain(
    twins: Twins, data: Standardised, model: str, options: dict[str, Any], _number: int, rng: np.random.Generator
) -> Floats:
    places = [slice(*ends) for ends in pairwise([0, *accumulate(len(own.columns) for own in twins.modelled)])]
    covariates = [
        Latents(
            place,
            None if own.levels is None else (own.levels - data.column_centres[place]) / data.column_units[place],
            own.shared,
        )
        for place, own in zip(places, twins.modelled, strict=True)
    ]
    order = np.argsort(data.masks[1], kind="stable")
    chain = Chain(
        data.phenotype[order],
        data.conditioned[order],
        data.modelled[order],
        int(data.masks[0].sum()),
        covariates,
        model,
        twins.pooled,
        Prior(),
    )
    return chain.run(options["warmup"], options["draws"], rng)


def _latent_names(twins: Twins, covariate: Covariate) -> list[str]:
    """A factor of many levels has a latent for each but the first, whatever its contrasts."""
    coding = twins.design.coding
    if len(covariate.columns) == 1:
        return [coding.names[covariate.columns[0]]]
    return [f"{covariate.name}{level}" for level in coding.factors[covariate.name].levels[1:]]


@dataclass(frozen=True, eq=False, repr=False)
class BayesFit(TwinFit):
    """The result of `ace_bayes`. Estimates are posterior means, and standard errors posterior standard deviations."""

    draws: dict[str, Floats]  # Each (chains, draws), as ArviZ loads them.

    @classmethod
    def of(cls, twins: Twins, model: str, options: dict[str, Any]) -> Self:
        require_pairs(twins, model)
        data, names = standardise(twins), twins.design.coding.names
        replicator = partial(_run_chain, twins, data, model, options)
        chains = run_replicates(
            lambda: replicator,
            options["chains"],
            options["seed"],
            options["n_jobs"],
            "Chains" if options["progress"] else None,
        )
        if failures := [chain for chain in chains if isinstance(chain, Failure)]:
            raise ModelError(f"The sampler failed: {failures[0].reason}")
        coefficients, components, correlations = np.split(
            np.array(chains), [len(names), len(names) + len(model)], axis=2
        )
        beta = data.beta(coefficients)
        summed = np.array([[letter in letters for letters in shares_of(model).values()] for letter in model])
        shares = components @ summed / components.sum(axis=2, keepdims=True)
        groups = (
            ["twins"]
            if twins.pooled
            else [name for name, mask in zip(ZYGOSITIES, data.masks, strict=True) if mask.any()]
        )
        labels = [*names, *model, *shares_of(model)]
        labels += [
            parameter_label(group, f"cor__{name}")
            for group in groups
            for own in twins.modelled
            for name in _latent_names(twins, own)
        ]
        if len(set(labels)) < len(labels):
            raise DataError(
                f"A covariate has the name of a component or a share, {[*model, *shares_of(model)]}. Rename it."
            )
        draws = dict(
            zip(
                labels,
                np.concatenate([beta, data.unit**2 * components, shares, correlations], axis=2).transpose(2, 0, 1),
                strict=True,
            )
        )
        mixed = all(not r_hat(draws[name]) > _LARGEST_R_HAT for name in draws)
        flat = beta.reshape(-1, len(names))
        return cls(
            twins.design,
            list(range(len(names))),
            flat.mean(axis=0),
            np.atleast_2d(np.cov(flat.T)),
            math.nan,
            Convergence(mixed, True, math.nan, len(flat)),
            twins,
            model,
            options,
            draws,
        )

    @property
    def seed(self) -> int:
        return int(self.options["seed"])

    @property
    def parameter_count(self) -> int:
        return len(self.beta) + len(self.model)

    def _moments(self, name: str) -> tuple[float, float]:
        return float(self.draws[name].mean()), float(self.draws[name].std(ddof=1))

    @cached_property
    def _variances(self) -> dict[str, tuple[float, float]]:
        return {name: self._moments(name) for name in (*self.model, *shares_of(self.model))}

    def _limits(self, names: list[str], level: float) -> Floats:
        return self.confint(names, level).to_numpy()

    def confint(self, parm: str | Sequence[str] | None = None, level: float = 0.95) -> pd.DataFrame:
        """Return highest posterior density intervals."""
        tail_probabilities(level)
        names = list(self.draws) if parm is None else [parm] if isinstance(parm, str) else list(parm)
        for name in names:
            if name not in self.draws:
                raise ModelError(f"There is no parameter {name!r}. {suggest(str(name), self.draws)}")
        return pd.DataFrame(
            [highest_density(self.draws[name], level) for name in names], index=names, columns=["lower", "upper"]
        )

    def posterior(self, level: float = 0.95) -> pd.DataFrame:
        """Return each parameter's mean, standard deviation, HPD interval, R-hat and effective sample size."""
        rows = [
            (*self._moments(name), *highest_density(draws, level), r_hat(draws), effective_size(draws))
            for name, draws in self.draws.items()
        ]
        tail_probabilities(level)
        return pd.DataFrame(rows, index=list(self.draws), columns=["mean", "sd", "lower", "upper", "r_hat", "ess"])

    def _tidy_rows(self, ddf: str | None = None) -> list[tuple[Any, ...]]:
        """A posterior has no tests."""
        return [(*row[:5], math.nan, math.nan, math.nan) for row in super()._tidy_rows(ddf)]

    def _other_parameters(self) -> list[tuple[Any, ...]]:
        labels = list(self.draws)[len(self.beta) + len(self._variances) :]
        return self._component_rows() + [
            ("covariate", *label.split(": ", 1), *self._moments(label)) for label in labels
        ]

    def _criteria(self) -> dict[str, float]:
        return {}

    def _problems(self) -> list[tuple[str, Any]]:
        if self.converged:
            return []
        r_hats = pd.Series({name: r_hat(draws) for name, draws in self.draws.items()})
        message = (
            f"The chains have not mixed: R-hat is {r_hats.max():.3f} for {r_hats.idxmax()}, and over {_LARGEST_R_HAT} "
            f"for {(r_hats > _LARGEST_R_HAT).sum()} of {len(r_hats)} parameters. Raise draws= and warmup=."
        )
        return [(message, ConvergenceWarning)]

    def summary(self, level: float = 0.95) -> text.Summary:
        table, options = self.posterior(level), self.options
        title = f"{self.model} model by Gibbs sampling: "
        title += f"{options['chains']} chains of {options['draws']} draws, seed {self.seed}"
        numbers = [text.format_numbers(row, 3) for row in table.iloc[:, :4].to_numpy()]
        rows = [
            [name, *cells, f"{own.r_hat:.3f}".replace("nan", "NA"), f"{own.ess:.0f}".replace("nan", "NA")]
            for (name, own), cells in zip(table.iterrows(), numbers, strict=True)
        ]
        lines = text.align([["", "Mean", "SD", f"{100 * level:g}% HPD", "", "R-hat", "ESS"], *rows])
        return text.Summary.of([[title, *self._description()], lines, self._heritability_lines(), self.notes()], table)

    def _plots(self) -> dict[str, Callable[[], "Figure"]]:
        return {"trace": self._trace_plot} | super()._plots()

    def _trace_plot(self) -> "Figure":
        from pyport.plots.twins import trace_panels

        return trace_panels({name: self.draws[name] for name in (*self.model, *self.names[:21])})

    def _simulate(self, count: int, generator: np.random.Generator) -> Floats:
        raise ModelError("A Bayesian fit does not simulate. Its uncertainty is in draws and confint().")

    def _fit_again(self, **arguments: Any) -> Any:
        return partial(ace_bayes, model=self.model, **self.options)(**arguments)

    def _on_twins(self, twins: Twins) -> Self:
        return self.of(twins, self.model, self.options | {"progress": False})


def ace_bayes(
    formula: str,
    data: Any,
    *,
    pair: Any,
    zygosity: Any,
    model: str = "ACE",
    pooled: bool = False,
    chains: int = 4,
    draws: int = 2000,
    warmup: int = 300,
    seed: int | None = None,
    n_jobs: int = 1,
    progress: bool = True,
    codes: Mapping[Any, str | None] | None = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    na_action: str = "omit",
) -> BayesFit:
    """Sample the posterior of a twin model whose incomplete covariates may be categorical.

    Args:
        chains: Independent chains, from scattered starts.
        draws: Kept from each chain, after `warmup` more.
        seed: The same seed gives the same draws with any `n_jobs`.

    The other arguments are those of `ace`.
    """
    require_choice("model", model := str(model).upper(), MODELS)
    for name, count in {"chains": chains, "draws": draws, "warmup": warmup}.items():
        require_count(name, count)
    if draws < 10 or chains * (draws + warmup) > MAX_SWEEPS:
        raise LimitError(f"draws must be at least 10, and all chains' sweeps at most {MAX_SWEEPS:,}.")
    specification = specify(
        formula, data, contrasts=contrasts, na_action=na_action, pair=pair, zygosity=zygosity, subset=subset
    )
    twins = read_twins(specification, "fiml", bool(pooled), meanings := read_codes(codes), None)
    if twins.categories:
        raise DataError(
            f"ace_bayes needs a continuous phenotype, but {specification.formula.response.text} is categorical. Use "
            "ace."
        )
    options = {"pooled": bool(pooled), "codes": meanings, "chains": chains, "draws": draws, "warmup": warmup}
    fit = BayesFit.of(twins, model, options | {"seed": read_seed(seed), "n_jobs": n_jobs, "progress": progress})
    fit._warn_of_problems()
    return fit
