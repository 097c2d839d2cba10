"""The printed summary of a weighted model."""

import math
from typing import TYPE_CHECKING

from pyport.mixed.fit import MixedFit
from pyport.mixed.summary import variance_error_lines
from pyport.results import text
from pyport.survey.cluster_weights import LEVEL_OPTION
from pyport.survey.solution import ERRORS

if TYPE_CHECKING:
    from pyport.survey.fit import SurveyFit

_SCALINGS = {"A": "scaled by method A", "B": "scaled by method B", None: "as given"}


def _design_lines(fit: "SurveyFit") -> list[str]:
    options, sample = fit.design.specification.row_options, fit.sample
    weights = [f"{options['weights'].text} for rows, {_SCALINGS[sample.scale]}"] if "weights" in options else []
    weights += [
        f"{node.text} for {option.removeprefix(LEVEL_OPTION)}"
        for option, node in options.items()
        if option.startswith(LEVEL_OPTION)
    ]
    weights += [f"1 for {name}" for name in sample.equal_chances]
    strata = f" in {sample.strata.max() + 1} strata" if sample.strata.any() else ""
    units = "" if fit.settings.errors == "model" else f", over {len(sample.strata)} units ({sample.unit_name}){strata}"
    return [
        f" Family: {fit.family.name}  ( {fit.family.link} )",
        f"Formula: {fit.formula}",
        *(f"{option.title():>7}: {options[option].text}" for option in ("subset", "offset") if option in options),
        f"Weights: {'; '.join(weights) if (sample.weights != 1).any() or sample.scale else 'none'}",
        f" Errors: {ERRORS[fit.settings.errors]}{units}",
    ]


def _likelihood_lines(fit: "SurveyFit") -> list[str]:
    solution = fit.solution
    lines = [f"Pseudo-log-likelihood: {fit.loglik():.2f}"] * (fit.settings.method == "ml")
    if solution.nodes:
        check = (
            f"from {solution.cruder[0]}, no estimate moved by more than {fit.quadrature_change:.1g} standard errors"
            if solution.cruder
            else "not checked against more"
        )
        lines.append(f"Adaptive quadrature: {solution.nodes} nodes; {check}")
    return lines


def _variance_lines(fit: "SurveyFit") -> list[str]:
    rows, counts = fit._varcorr_rows(), f"Number of obs: {fit.nobs()}"
    if not rows:
        return [counts]
    closing = [counts]
    if isinstance(fit, MixedFit):
        groups_text = "; ".join(f"{name}, {count}" for name, count in fit.ngrps().items())
        shares = "; ".join(f"{name}, {share:.4f}" for name, share in fit.icc(by_group=True).items())
        closing = [f"{counts}, groups:  {groups_text}", f"ICC: {shares}"]
    return [*variance_error_lines(rows, fit._variance_errors()), *closing]


def summarise(fit: "SurveyFit", ddf: str | None) -> text.Summary:
    method, table = fit.settings.method, fit._coefficient_table(ddf=ddf)
    kind = "Mixed" if fit.design.random else "Single-level"
    title = f"{kind} model fit by {'pseudo-maximum likelihood' if method == 'ml' else method.upper()}"
    df = fit._degrees(ddf)
    tests = "z and chi-square" if math.isinf(df) else f"t and F on {df} df"
    fixed = ["Fixed effects:", *text.coefficient_lines(table)] if len(table) else ["No fixed effect coefficients"]
    return text.Summary.of(
        [
            [title, *_design_lines(fit), f"  Tests: {tests}"],
            _likelihood_lines(fit),
            _variance_lines(fit),
            fixed,
            fit.notes(),
        ],
        table,
    )
