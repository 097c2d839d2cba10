"""What each class of saved fit says about its model, and the numbers that it holds."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from pyport.centiles.distributions import GamlssFamily
from pyport.data.serialised import RObject
from pyport.errors import ModelError
from pyport.formula.syntax import Node, Operation
from pyport.migration.language import to_node
from pyport.numerics.arrays import Floats
from pyport.numerics.families import GlmFamily

ROW_OPTIONS = ("weights", "offset", "subset", "id", "waves")
# Arguments that are read from the object rather than its call, and those that only steer R's search or output.
_READ = {
    "formula",
    "data",
    "family",
    "link",
    "REML",
    "nAGQ",
    "corstr",
    "contrasts",
    "na.action",
    "std.err",
    "scale.fix",
}
_READ |= {f"{name}.{part}" for name in ("mu", "sigma", "nu", "tau") for part in ("formula", "start")}
_STEERING = {"control", "i.control", "start", "etastart", "mustart", "init.theta", "verbose", "trace", "singular.ok"}
_STEERING |= {"model", "x", "y", "qr", "epsilon", "maxit", "n.cyc", "c.crit", "gd.tol", "autostep", "start.from"}
_METHODS = ('"qr"', '"glm.fit"', "RS(", "CG(", "mixed(")


class Numbers(NamedTuple):
    values: pd.Series
    unit: Floats | float  # In which a difference is measured.


@dataclass(frozen=True, slots=True, eq=False)
class SavedFit:
    model: str
    formula: Node
    call: RObject
    frame: RObject | None  # The model frame: each expression's values, on the rows used.
    data: RObject | None  # The whole data frame.
    options: dict[str, Any]
    numbers: dict[str, Numbers]
    levels: dict[str, list[str]]  # Of each factor.
    ordered: set[str]
    equations: dict[str, Node] = field(default_factory=dict)  # Further formulas, by option.
    columns: dict[str, Floats] = field(default_factory=dict)  # Values to check the data by, beside the frame's.
    carried: dict[str, Any] = field(default_factory=dict)  # The contrasts on the model frame's columns.
    random_columns: list[Floats] = field(default_factory=list)  # Each random effect's values, by row.

    def row_options(self) -> dict[str, Node]:
        given = self.call.members
        return {name: to_node(given[name], _data_name(self.call)) for name in ROW_OPTIONS if given.get(name)}


def _data_name(call: RObject) -> str | None:
    data = call.members.get("data")
    return data.value if data and data.kind == "symbol" else None


def _one(item: RObject) -> Any:
    return np.asarray(item.value).ravel()[0].item()


def _named(item: RObject) -> pd.Series:
    return pd.Series(item.array(), index=item.attributes["names"].value if "names" in item.attributes else None)


def _single(value: float, unit: float) -> Numbers:
    return Numbers(pd.Series({"": value}), unit)


def _coefficients(estimates: pd.Series, covariance: Floats) -> dict[str, Numbers]:
    errors = np.sqrt(covariance.diagonal())
    return {"estimate": Numbers(estimates, errors), "std_error": Numbers(pd.Series(errors, estimates.index), errors)}


def _levels(listed: RObject | None) -> dict[str, list[str]]:
    return {name: own.value for name, own in listed.members.items()} if listed else {}


def _ordered(*terms: RObject) -> set[str]:
    classes = [own.attributes["dataClasses"].members for own in terms if "dataClasses" in own.attributes]
    return {name for own in classes for name, kind in own.items() if kind == "ordered"}


def _contrast(contrast: RObject) -> Any:
    if contrast.kind == "character":
        return _one(contrast)
    if contrast.kind not in ("double", "integer"):
        raise ModelError("it has contrasts that are neither a name nor an ordinary matrix")
    labels = contrast.attributes["dimnames"].value[1] if "dimnames" in contrast.attributes else None
    return pd.DataFrame(contrast.array(), columns=labels.value) if labels else contrast.array().tolist()


def _contrasts(given: RObject | None) -> dict[str, Any]:
    """Those of every fixed factor, whether its column, the call or R's options set them."""
    return {"contrasts": {name: _contrast(own) for name, own in given.members.items()}} if given else {}


def _family(family: RObject, estimates_theta: bool) -> dict[str, Any]:
    name, link = _one(family["family"]), _one(family["link"])
    if name.startswith("Negative Binomial"):
        if not estimates_theta:
            raise ModelError("it fixes the negative binomial's theta, which pyport estimates")
        name = "negbin"
    return {"family": name, "link": link} | ({"variance": _one(family["varfun"])} if "varfun" in family.members else {})


def _padded(omitted: RObject | None) -> dict[str, str]:
    return {"na_action": "exclude"} if omitted and "exclude" in omitted.classes else {}


def _regression(model: str, fit: RObject, options: dict[str, Any], numbers: dict[str, Numbers]) -> SavedFit:
    members = fit.members
    options |= _contrasts(members.get("contrasts")) | _padded(members.get("na.action"))
    data = members["data"] if members.get("data") and "data.frame" in members["data"].classes else None
    factors = _levels(members.get("xlevels")), _ordered(fit["terms"])
    formula = to_node(fit["terms"], _data_name(fit["call"]))
    return SavedFit(model, formula, fit["call"], members.get("model"), data, options, numbers, *factors)


def _glm(fit: RObject) -> SavedFit:
    linear, members = "glm" not in fit.classes, fit.members
    options = {} if linear else _family(fit["family"], "negbin" in fit.classes)
    weights = fit["weights"].array() if members.get("weights") else 1.0
    squares = float(np.sum(weights * fit["residuals"].array() ** 2))
    known = GlmFamily.registered().get(options.get("family", ""))
    fixed = known is not None and not known.has_dispersion
    dispersion = 1.0 if fixed else squares / max(_one(fit["df.residual"]), 1)
    estimates = _named(fit["coefficients"]).dropna()
    numbers = {"estimate": Numbers(estimates, np.abs(estimates.to_numpy()))}
    if members.get("qr"):
        root = linalg.solve_triangular(
            fit["qr"]["qr"].array()[: len(estimates), : len(estimates)], np.eye(len(estimates))
        )
        numbers = _coefficients(estimates, dispersion * root @ root.T)
    numbers["deviance"] = _single(squares if linear else _one(fit["deviance"]), dispersion)
    if "negbin" in fit.classes:
        numbers["theta"] = _single(_one(fit["theta"]), _one(fit["SE.theta"]))
    return _regression("lm" if linear else "glm", fit, options, numbers)


def _geeglm(fit: RObject) -> SavedFit:
    geese = fit["geese"]
    if _one(geese["model"]["scale.fix"]):
        raise ModelError("pyport has no scale.fix")
    if (errors := _one(fit["std.err"])) != "san.se":
        raise ModelError(f"pyport has no std.err = {errors!r}")
    options = _family(fit["family"], False) | {"corstr": _one(fit["corstr"])}
    numbers = _coefficients(_named(fit["coefficients"]), geese["vbeta"].array())
    numbers["alpha"] = Numbers(pd.Series(geese["alpha"].array()), 0.1)
    numbers["subjects"] = _single(len(geese["clusz"].value), 0.0)
    return _regression("geeglm", fit, options, numbers)


def _sparse(matrix: RObject) -> sparse.csc_array:
    slots = matrix.attributes
    return sparse.csc_array((slots["x"].value, slots["i"].value, slots["p"].value), shape=slots["Dim"].value)


def _random_columns(fit: RObject) -> list[Floats]:
    """Z' has a row for each effect of each group, and a row of data belongs to one group."""
    transposed, starts = _sparse(fit["pp"]["Zt"]).tocsr(), fit["Gp"].value
    return [
        transposed[start + i : stop : len(names.value)].sum(axis=0)
        for start, stop, names in zip(starts[:-1], starts[1:], fit["cnms"].value, strict=True)
        for i in range(len(names.value))
    ]


def _variances(fit: RObject, variance: float) -> Numbers:
    """Each term's first block of Λ'Λ, listed as `varcorr` lists them."""
    factor = _sparse(fit["pp"]["Lambdat"])
    values, units = [], []
    for start, names in zip(fit["Gp"].value, fit["cnms"].value, strict=False):
        block = factor[start : start + len(names.value), start : start + len(names.value)].toarray()
        covariance = variance * block.T @ block
        values += covariance.diagonal().tolist()
        units += (covariance.diagonal() + 0.01 * variance).tolist()
    return Numbers(pd.Series(values), np.array(units))


def _mixed(fit: RObject) -> SavedFit:
    state, sizes, found = fit["pp"], fit["devcomp"]["dims"].members, fit["devcomp"]["cmp"].members
    linear, restricted, call = not sizes["GLMM"], bool(sizes["REML"]), fit["call"]
    variance = found["sigmaREML" if restricted else "sigmaML"] ** 2 if linear else 1.0
    labels = state["X"].attributes["dimnames"].value[1]
    estimates = pd.Series(fit["beta"].value, labels.value if labels else None)
    information = np.triu(state["VtV"].array())
    information += np.triu(information, 1).T - state["RZX"].array().T @ state["RZX"].array()
    numbers = _coefficients(estimates, variance * np.linalg.inv(information))
    options: dict[str, Any] = {} if restricted else {"reml": False}
    if not linear:
        options = _family(fit["resp"]["family"], "nevals" in fit.attributes)
        options |= {} if sizes["nAGQ"] == 1 else {"nagq": int(sizes["nAGQ"])}
        derivatives = fit["optinfo"].members.get("derivs")
        if sizes["nAGQ"] and derivatives and derivatives.members.get("Hessian"):
            last = np.s_[-len(estimates) :]
            numbers |= _coefficients(estimates, 2 * np.linalg.pinv(derivatives["Hessian"].array())[last, last])
        elif sizes["nAGQ"]:  # lme4 then falls back on a cruder formula.
            del numbers["std_error"]
    numbers["variance"] = _variances(fit, variance)
    if linear:
        numbers["sigma"] = _single(variance**0.5, variance**0.5)
    if sizes.get("nAGQ", 1) <= 1:  # With more nodes lme4 leaves out a constant.
        numbers["loglik"] = _single(-found["REML" if restricted else "dev"] / 2, 1.0)
    frame = fit["frame"]
    options |= _contrasts(state["X"].attributes.get("contrasts"))
    options |= _padded(frame.attributes.get("na.action"))
    formula = to_node(
        call["formula"] if "formula" in call["formula"].classes else frame.attributes["formula"], _data_name(call)
    )
    levels = {name: own.attributes["levels"].value for name, own in frame.members.items() if "factor" in own.classes}
    ordered = {name for name, own in frame.members.items() if "ordered" in own.classes}
    carried = {
        name: _contrast(own.attributes["contrasts"])
        for name, own in frame.members.items()
        if "contrasts" in own.attributes
    }
    saved = SavedFit("lmer" if linear else "glmer", formula, call, frame, None, options, numbers, levels, ordered)
    return replace(saved, carried=carried, random_columns=_random_columns(fit))


def _gamlss(fit: RObject) -> SavedFit:
    if (family := _one(fit["family"])) not in GamlssFamily.registered():
        raise ModelError(f"pyport has no gamlss family {family}")
    weights, options = fit["weights"].array(), {"family": family}
    if (weights != weights.round()).any():
        raise ModelError("R took its fractional weights as they came; fit it with pp.gamlss and a weight_type")
    options |= {"weight_type": "frequency"} if "weights" in fit["call"].members else {}
    numbers = {"deviance": _single(_one(fit["G.deviance"]), 10.0), "edf": _single(_one(fit["df.fit"]), 5.0)}
    formulas: dict[str, Any] = {}
    levels: dict[str, list[str]] = {}
    used, columns = weights > 0, {"(response)": fit["y"].array()}
    for name, own in zip(fit["parameters"].value, GamlssFamily.named(family).links, strict=True):
        if (link := _one(fit[f"{name}.link"])) != own.name:
            raise ModelError(f"pyport has no {name}.link = {link!r} for {family}")
        formulas[f"{name}_formula"] = to_node(fit[f"{name}.formula"], _data_name(fit["call"]))
        levels |= _levels(fit.members.get(f"{name}.xlevels"))
        matrix, fitted = fit[f"{name}.x"], fit[f"{name}.fv"].array()[used]
        if chosen := _contrasts(matrix.attributes.get("contrasts")):
            options["contrasts"] = options.get("contrasts", {}) | chosen["contrasts"]
        labels = matrix.attributes["dimnames"].value[1].value
        columns |= {f"{name}: {label}": values for label, values in zip(labels, matrix.array().T, strict=True)}
        numbers[name] = Numbers(pd.Series(fitted), {"mu": fit["y"].array().std(), "nu": 1.0}.get(name, fitted))
    main = formulas.pop("mu_formula")
    equations: dict[str, Node] = {
        name: Operation("~", node.operands[-1:]) for name, node in formulas.items() if node.operands[-1].text != "1"
    }
    columns = {name: values[used] for name, values in columns.items()}
    terms = [fit[f"{name}.terms"] for name in fit["parameters"].value]
    return SavedFit(
        "gamlss", main, fit["call"], None, None, options, numbers, levels, _ordered(*terms), equations, columns
    )


READERS = {
    **dict.fromkeys(("lm", "aov", "glm", "negbin"), _glm),
    **dict.fromkeys(("lmerMod", "lmerModLmerTest", "glmerMod"), _mixed),
    "geeglm": _geeglm,
    "gamlss": _gamlss,
}


def read_fit(fit: RObject) -> SavedFit:
    """Raise `ModelError`, with a clause that says why, if pyport has no such model."""
    if (kind := next(iter(fit.classes), fit.kind)) not in READERS:
        raise ModelError(f"it is of class {kind}, and pyport takes {', '.join(READERS)}")
    call = fit["call"]
    for name, value in zip(call.tags[1:], call.value[1:], strict=True):
        usual = name == "method" and (to_node(value).text.startswith(_METHODS))
        if not usual and name not in (*ROW_OPTIONS, *_READ, *_STEERING):
            raise ModelError(f"pyport has no argument {name}" + f" = {to_node(value).text}" * (name == "method"))
    return READERS[kind](fit)
