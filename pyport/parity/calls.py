"""The short calls that a report shows side by side. They are for reading, and are never run."""

import re
from collections.abc import Mapping
from typing import Any

from pyport.formula.labels import quoted
from pyport.formula.syntax import Name
from pyport.parity.findings import CallPair
from pyport.parity.request import Audited, Request

_FUNCTIONS = {
    "lm": "lm",
    "glm": "glm",
    "lmer": "lmerTest::lmer",
    "glmer": "lme4::glmer",
    "geeglm": "geepack::geeglm",
    "svymix": "WeMix::mix",
    "gamlss": "gamlss::gamlss",
    "lms": "gamlss::lms",
}
_BY_FAMILY = {("glm", "negbin"): "MASS::glm.nb", ("glmer", "negbin"): "lme4::glmer.nb"}
_RENAMED = {"reml": "REML", "nagq": "nAGQ"}
_RENAMED |= {f"{parameter}_formula": f"{parameter}.formula" for parameter in ("sigma", "nu", "tau")}
_FIT_ARGUMENT = re.compile(r"(?:(?<=\()|(?<=, ))m(\d?)(?=[,)$])")
_BY_ROW = ("weights", "offset", "subset")
# The typed options that R's function takes. The script sees to the others.
_TAKEN = {
    "lm": _BY_ROW,
    "glm": _BY_ROW,
    "lmer": (*_BY_ROW, "reml"),
    "glmer": (*_BY_ROW, "nagq"),
    "geeglm": (*_BY_ROW, "id", "waves", "corstr"),
    "svymix": (),
    "gamlss": ("weights", "sigma_formula", "nu_formula", "tau_formula"),
    "lms": ("weights", "families", "k"),
}


def _value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"c({', '.join(map(_value, value))})"
    if isinstance(value, str):
        return quoted(value)
    return "NULL" if value is None else str(value).upper() if isinstance(value, bool) else str(value)


def _option(call: Mapping[str, Any], name: str) -> str | None:
    if name in call["row_options"]:
        return call["row_options"][name]
    value = call["given"].get(name)
    if value is None:
        return None
    return value if name.endswith("_formula") else _value(value)


def _family(given: Mapping[str, Any]) -> str:
    options = ", ".join(f"{name} = {_value(given[name])}" for name in ("link", "variance") if given.get(name))
    family = given.get("family", "gaussian").lower().replace("gamma", "Gamma")
    return f"{family}({options})"


def _arguments(model: str, call: Mapping[str, Any]) -> dict[str, str | None]:
    given = call["given"]
    arguments: dict[str, str | None] = {"data": "d"}
    if model == "gamlss":
        arguments["family"] = given.get("family", "BCCG")
    elif (model, given.get("family")) in _BY_FAMILY:
        arguments["link"] = given.get("link")
    elif given.get("family") or given.get("link"):
        arguments["family"] = _family(given)
    arguments |= {_RENAMED.get(name, name): _option(call, name) for name in _TAKEN[model]}
    if model == "svymix":
        arguments |= {"weights": "<the weights of each level>", "cWeights": "TRUE"}
    elif call["contrasts"]:
        chosen = {name: _value(own) if isinstance(own, str) else "<matrix>" for name, own in call["contrasts"].items()}
        arguments["contrasts"] = f"list({', '.join(f'{Name(name).text} = {own}' for name, own in chosen.items())})"
    return arguments


def _r_call(own: Audited, answers: Mapping[str, Any]) -> str:
    model, call = own.model.name, own.call
    script = f"reference_r/{call['script']}"
    if model not in _FUNCTIONS or not answers["default"]:
        uses = "".join(f", which uses {reference}" for reference in answers.get("reference") or [])
        return f"<no single call; see {script}{uses}>"
    function, first = _BY_FAMILY.get((model, call["given"].get("family")), _FUNCTIONS[model]), call["formula"]
    if model == "lms":
        first = ", ".join(side.strip() for side in first.split("~"))
    arguments = "".join(f", {name} = {text}" for name, text in _arguments(model, call).items() if text)
    shown = {*_TAKEN[model], "family", "link", "variance", "contrasts"}
    rest = [name for name in own.fit.call.options if name not in shown]
    return f"{function}({first}{arguments})" + (f" # For {', '.join(rest)}, see {script}." if rest else "")


def _fit_name(number: int) -> str:
    return "m" if number == 1 else f"m{number}"


def _result_pair(python: str, r: str, names: list[str]) -> CallPair:
    """A question calls its own fits `m`, or `m1` and so on. `names` are those that they have in the report."""
    own = {str(number): name for number, name in enumerate(names, start=1)} | {"": names[0]}
    r = _FIT_ARGUMENT.sub(lambda found: own.get(found[1], found[0]), r)
    return CallPair(python if names == ["m"] else f"{python} # Of {', '.join(names)}.", r)


def call_pairs(request: Request, answers: Mapping[str, Any]) -> list[CallPair]:
    """Return the fits' calls, then their results'. A script may give the first fit's own, as `r_call`."""
    pairs = []
    for number, own in enumerate(request.fits, start=1):
        supplied = answers.get("r_call") if number == 1 else None
        r_call = " ".join(supplied) if supplied else _r_call(own, answers)
        pairs.append(CallPair(f"{_fit_name(number)} = {own.fit.call!r}", f"{_fit_name(number)} <- {r_call}"))
    for label, described in request.described_questions().items():
        names = list(map(_fit_name, described["fits"]))
        pairs.append(_result_pair(request.python_calls[label], request.questions[label].r_call, names))
    return pairs
