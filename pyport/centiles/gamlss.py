"""Distributional regression with smooth terms, as R's gamlss fits it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pyport.centiles.audit import declare
from pyport.centiles.distributions import GamlssFamily
from pyport.centiles.fit import GamlssFit
from pyport.centiles.questions import ASKERS
from pyport.centiles.smoother import FUNCTIONS
from pyport.centiles.solution import GamlssSolution
from pyport.errors import DataError, DataWarning, FormulaError, ModelError, warn
from pyport.fit.model import model
from pyport.fit.options import About, Contrasts, NaAction, Subset
from pyport.formula.design import Design, build_design
from pyport.formula.model_formula import ModelFormula, read_formula
from pyport.formula.specification import specify
from pyport.formula.table import Source
from pyport.formula.units import design_on_rows, equation_nodes, read_equation, split_contrasts

Weights = Annotated[Any, About(metavar="COLUMN", help="Of the rows: a column, expression or array.")]
WeightType = Annotated[
    str | None,
    About(
        ("sampling", "frequency"), help='`"sampling"`, the default, or `"frequency"` if weights count repeated rows.'
    ),
]
_OneSided = Annotated[str | None, About(metavar="FORMULA")]


def _one_sided(name: str, text: str | None, main: ModelFormula) -> ModelFormula:
    text = "~ 1" if text is None else text
    if not isinstance(text, str) or not text.lstrip().startswith("~"):
        raise FormulaError(f"{name}_formula must be one-sided, such as '~ pb(age)', not {text!r}.")
    return read_equation(f"{name}_formula", f"{main.response.text} {text}")


def read_weight_type(design: Design, given: str | None) -> str | None:
    if design.weights is None:
        if given:
            raise ModelError("weight_type= needs weights=.")
        return None
    fractional = design.weights != design.weights.round()
    if given is None and not fractional.any() and design.weights.max() > 1:
        warn(
            "These whole weights are taken as sampling weights. If they count rows, pass weight_type='frequency'.",
            DataWarning,
        )
    if given == "frequency" and fractional.any():
        row = fractional.argmax()
        raise DataError(f"Frequency weights must be whole, but row {design.index[row]} has {design.weights[row]:g}.")
    return given or "sampling"


def build_equations(
    formula: str, data: Any, family: GamlssFamily, further: Mapping[str, str | None], **row_options: Any
) -> Design:
    """Return the design of μ, which holds the others. `further` has their formulas, and a missing one is constant."""
    source = data if isinstance(data, Source) else Source(data)
    main = read_formula(formula, source.names)
    if main.random:
        term = main.random[0].text
        raise FormulaError(f"gamlss takes no random terms, such as {term}. For repeated measures see growth_norms.")
    for name, text in further.items():
        if name not in family.parameters and text is not None and str(text).replace(" ", "") != "~1":
            raise ModelError(f"The {family.name} family has no {name}, so it takes no {name}_formula.")
    names = family.parameters[1:]
    formulas = [_one_sided(name, further.get(name), main) for name in names]
    nodes = [node for own in formulas for node in equation_nodes(own)]
    specification, contrasts = split_contrasts(specify(formula, source, also=nodes, **row_options), *formulas)
    design = build_design(specification, also=nodes, functions=FUNCTIONS)
    designs = [design_on_rows(design, *pair) for pair in zip(formulas, contrasts, strict=True)]
    return replace(design, equations=dict(zip(names, designs, strict=True)))


@model(GamlssFit, script="gamlss", declare=declare, askers=ASKERS)
def gamlss(
    formula: str,
    data: Any,
    *,
    sigma_formula: _OneSided = None,
    nu_formula: _OneSided = None,
    tau_formula: _OneSided = None,
    family: Annotated[str, About(GamlssFamily.registered)] = "BCCG",
    weights: Weights = None,
    weight_type: WeightType = None,
    contrasts: Contrasts = None,
    subset: Subset = None,
    na_action: NaAction = "omit",
) -> GamlssSolution:
    """Fit centiles: a distribution whose every parameter has a formula.

    Args:
        formula: For μ, such as `"bmi ~ pb(age) + sex"`. `pb(x)` is a smooth term, by local ML unless it has
            `df =`, `lambda =` or `method = "GAIC"`.
        sigma_formula: For the spread: one-sided, such as `"~ pb(age)"`, and constant by default.
        nu_formula: The same for the skewness, in the Box-Cox families.
        tau_formula: The same for the tails, in BCT and BCPE.
        family: `"NO"`, `"BCCG"`, `"BCT"` or `"BCPE"`, or with a log link for μ `"BCCGo"`, `"BCTo"` or `"BCPEo"`.

    Returns:
        A fit with an equation for each parameter, and with `centiles`, `zscores` and `chart`.

    Example:
        >>> norms = pp.gamlss("Reaction ~ pb(Days)", sleep, sigma_formula="~ Days", family="BCCGo")
        >>> table = norms.centiles([0, 5, 9])
    """
    chosen = GamlssFamily.named(family)
    further = {"sigma": sigma_formula, "nu": nu_formula, "tau": tau_formula}
    design = build_equations(
        formula, data, chosen, further, weights=weights, subset=subset, contrasts=contrasts, na_action=na_action
    )
    return GamlssSolution.of(design, chosen, read_weight_type(design, weight_type))
