"""Sequential offsetted regressions, for subjects sampled on an auxiliary variable (Schildcrout et al., 2018)."""

import math
import numbers
from dataclasses import replace
from typing import Annotated, Any

from pyport.errors import DataError, FormulaError, ModelError, require_choice, silenced
from pyport.fit.fit import Fit
from pyport.fit.model import model
from pyport.fit.options import About, Column, Contrasts, NaAction, Offset, Subset
from pyport.fit.side_by_side import SideBySide
from pyport.formula.design import build_design
from pyport.formula.specification import specify
from pyport.formula.units import design_on_rows, equation_nodes, read_equation, split_contrasts
from pyport.hints import with_hints
from pyport.marginal.audit import SOR_ASKERS, declare_sor
from pyport.marginal.first_stage import outcome_nodes
from pyport.marginal.fits import SorFit
from pyport.marginal.panel import read_subjects
from pyport.marginal.sampling_checks import AUX, check_sampling
from pyport.marginal.sor_solution import METHODS, Settings, SorSolution
from pyport.numerics.families import GlmFamily


@model(SorFit, script="sor", declare=declare_sor, askers=SOR_ASKERS)
def sor(
    formula: str,
    data: Any,
    *,
    aux: Annotated[str, About(metavar="FORMULA")],
    id: Column,
    ratio: Annotated[Any, About(metavar="NUMBER|COLUMN")],
    family: Annotated[str, About(("binomial", "poisson", "gaussian"))] = "binomial",
    corstr: Annotated[str, About(("independence", "exchangeable", "ar1"))] = "independence",
    waves: Column = None,
    method: Annotated[str, About(METHODS)] = "sor",
    probability: Column = None,
    sigma_known: bool = False,
    offset: Offset = None,
    contrasts: Contrasts = None,
    subset: Subset = None,
    na_action: NaAction = "omit",
) -> SorSolution:
    """Fit the population's marginal model to subjects who were sampled on a binary auxiliary variable.

    Args:
        formula: R's, such as `"y ~ x + year"`.
        aux: The first stage, with the outcome as an ordinary variable: `"z ~ x + y + y:year"`.
        id: The subject of each row.
        ratio: P(sampled | z = 1) / P(sampled | z = 0): a number, or a column if it differs between strata.
        family: That of the outcome, with its canonical link.
        corstr: The working correlation. Any but independence needs each wave's mean to be free of other waves'
            covariates.
        waves: The time of each row, which puts a subject's rows in order. By default, the order that they have.
        method: `"sor"`; `"ipw"`, `"ipw_modelled"` or `"ipw_stabilised"` for weighting; or `"naive"`.
        probability: Each subject's chance of being sampled, which weighting needs if there are strata.
        sigma_known: Leave a normal outcome's variance out of the sandwich, as R's SOR package does.

    Returns:
        The fit. Its first stage is the equation `"aux"`.

    Example:
        >>> from pyport.studies.auxiliary_sampling import draw_cohort
        >>> sample = pp.sampling_design(draw_cohort(np.random.default_rng(1), "free"), 800, aux="z", id="id").draw(1)
        >>> fit = pp.sor("y ~ age + year", sample, aux="z ~ age + year + y", id="id", ratio="ratio")
    """
    if method.startswith("ipw"):
        require_choice(f"With method={method!r}, corstr", corstr, ("independence",))
    if ratio is None or (isinstance(ratio, numbers.Real) and not 0 < float(ratio) < math.inf):
        raise DataError(f"ratio= must be positive, but is {ratio}. It is P(sampled | z = 1) / P(sampled | z = 0).")
    if isinstance(ratio, numbers.Real):
        ratio = repr(float(ratio))
    equation = read_equation(AUX, aux)
    if equation.fixed.offsets:
        raise FormulaError("aux= takes no offset. That of the ratio is added for you.")
    rows = {"id": id, "ratio": ratio, "waves": waves, "probability": probability, "offset": offset, "subset": subset}
    given = specify(formula, data, contrasts=contrasts, na_action=na_action, also=equation_nodes(equation), **rows)
    specification, [own] = split_contrasts(given, equation)
    design = build_design(specification, also=equation_nodes(equation))
    first = design_on_rows(design, equation, own)
    outcome_nodes(first, specification.formula.response)
    subjects = read_subjects(design)
    design = replace(design, equations={AUX: first}, units=subjects)
    check_sampling(design, subjects)
    return SorSolution.of(design, Settings(GlmFamily.named(family), corstr, method, sigma_known))


@with_hints
def compare_sor(formula: str, data: Any, **options: Any) -> SideBySide:
    """Show the naive, weighted and SOR estimates together.

    Args:
        formula: As in `sor`.
        data: The sampled subjects' rows.
        **options: Those of `sor`, except `method`. The weighted fit always assumes independence.

    Returns:
        The three fits, which print side by side.

    Example:
        >>> from pyport.studies.auxiliary_sampling import draw_cohort
        >>> sample = pp.sampling_design(draw_cohort(np.random.default_rng(1), "free"), 800, aux="z", id="id").draw(1)
        >>> table = pp.compare_sor("y ~ age", sample, aux="z ~ age + y", id="id", ratio="ratio").tidy()
    """
    if "method" in options:
        raise ModelError("compare_sor chooses method= itself.")
    fit = sor(formula, data, **options)
    with silenced():  # They would repeat its warnings. Their notes are shown.
        naive, weighted = fit.update(method="naive"), fit.update(method="ipw", corstr="independence")
    fits: dict[str, Fit] = {"naive": naive, "ipw": weighted, "sor": fit}
    return SideBySide(fits, list(fit.fixef().index), [])
