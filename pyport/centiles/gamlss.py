"""Distributional regression with smooth terms, as R's gamlss fits it."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyport.centiles.distributions import PARAMETERS, GamlssFamily
from pyport.centiles.fit import GamlssFit
from pyport.centiles.smoother import FUNCTIONS
from pyport.errors import DataError, DataWarning, FormulaError, ModelError, require_choice, warn
from pyport.formula.design import Design, build_design
from pyport.formula.model_formula import ModelFormula, read_formula
from pyport.formula.specification import specify
from pyport.formula.table import Source
from pyport.formula.units import design_on_rows, equation_nodes, read_equation, split_contrasts


def _one_sided(name: str, text: str | None, main: ModelFormula) -> ModelFormula:
    if not isinstance(text := "~ 1" if text is None else text, str) or not text.lstrip().startswith("~"):
        raise FormulaError(f"{name}_formula must be one-sided, such as '~ pb(age)', not {text!r}.")
    return read_equation(f"{name}_formula", f"{main.response.text} {text}")


def _weight_type(design: Design, given: str | None) -> str | None:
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
    require_choice("weight_type", given or "sampling", ("sampling", "frequency"))
    if given == "frequency" and fractional.any():
        raise DataError(
            f"Frequency weights must be whole, but row {design.index[fractional.argmax()]} has "
            f"{design.weights[fractional.argmax()]:g}."
        )
    return given or "sampling"


def fit_quietly(
    formula: str, data: Any, further: list[str | None], family: str, weight_type: str | None, **options: Any
) -> GamlssFit:
    chosen, source = GamlssFamily.named(family), data if isinstance(data, Source) else Source(data)
    if (main := read_formula(formula, source.names)).random:
        raise FormulaError(
            f"gamlss takes no random terms, such as {main.random[0].text}. For repeated measures see growth_norms."
        )
    for name, text in list(zip(PARAMETERS[1:], further, strict=True))[len(chosen.links) - 1 :]:
        if text is not None and text.replace(" ", "") != "~1":
            raise ModelError(f"The {chosen.name} family has no {name}, so it takes no {name}_formula.")
    equations = [
        _one_sided(name, text, main) for name, text in zip(PARAMETERS[1 : len(chosen.links)], further, strict=False)
    ]
    nodes = [node for equation in equations for node in equation_nodes(equation)]
    specification, contrasts = split_contrasts(specify(formula, source, also=nodes, **options), *equations)
    design = build_design(specification, also=nodes, functions=FUNCTIONS)
    designs = [design, *(design_on_rows(design, *pair) for pair in zip(equations, contrasts, strict=True))]
    return GamlssFit.of(designs, chosen, _weight_type(design, weight_type))


def gamlss(
    formula: str,
    data: Any,
    *,
    sigma_formula: str | None = None,
    nu_formula: str | None = None,
    tau_formula: str | None = None,
    family: str = "BCCG",
    weights: Any = None,
    weight_type: str | None = None,
    contrasts: Mapping[str, Any] | Sequence[str] | None = None,
    subset: Any = None,
    na_action: str = "omit",
) -> GamlssFit:
    """Fit a distribution whose every parameter has a formula.

    Args:
        formula: For μ, such as `"bmi ~ pb(age) + sex"`. `pb(x)` is a smooth term, by local ML unless it has
            `df =`, `lambda =` or `method = "GAIC"`.
        sigma_formula: One-sided, such as `"~ pb(age)"`, and constant by default; like `nu_formula` and `tau_formula`.
        family: `"NO"`, `"BCCG"`, `"BCT"` or `"BCPE"`, or with a log link for μ `"BCCGo"`, `"BCTo"` or `"BCPEo"`.
        weight_type: `"sampling"`, the default, or `"frequency"` for weights that count repeated rows.

    The other arguments are those of `lmer`.
    """
    options = {"weights": weights, "subset": subset, "contrasts": contrasts, "na_action": na_action}
    fit = fit_quietly(formula, data, [sigma_formula, nu_formula, tau_formula], family, weight_type, **options)
    fit._warn_of_problems()
    return fit
