"""Give each number its verdict."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pyport.fit.declaration import Quantity
from pyport.numerics.arrays import Floats
from pyport.parity.tolerances import KNOWN_FAULTS, RULES, Rule

VERDICTS = ("not-compared", "match", "match-converged", "known-difference", "differs")  # A vector shows its last.
_NOT_COMPARED, _MATCH, _CONVERGED, _KNOWN, _DIFFERS = range(5)
OWN_CODE = "pyport's own R code"


class Row(NamedTuple):
    quantity: str
    term: str
    pyport: float
    r_default: float
    r_converged: float
    difference: float  # From the reference: converged R, or for a known fault the independent calculation.
    tolerance: float  # In the same units.
    verdict: str
    note: str
    reference: str = ""  # Whose code gave the number that pyport was compared with.

    def texts(self) -> list[str]:
        """Return the cells as tables show them."""
        values = [f"{value:.9g}" for value in (self.pyport, self.r_default, self.r_converged)]
        gaps = [f"{value:.1e}" if value else "0" for value in (self.difference, self.tolerance)]
        numbers = [text.replace("nan", "-") for text in values + gaps]
        return [self.quantity, self.term, *numbers, self.verdict, self.note]


HEADINGS = ("quantity", "term", "pyport", "default R", "converged R", "difference", "tolerance", "verdict", "cause")


def _keys(terms: list[str] | None, count: int) -> list[tuple[str, int]]:
    """Number repeated terms, so that each is matched once."""
    if terms is None:
        return [("", position) for position in range(count)]
    seen: Counter[str] = Counter()
    keys = []
    for term in terms:
        keys.append((term, seen[term]))
        seen[term] += 1
    return keys


class _Side(NamedTuple):
    keys: list[tuple[str, int]]
    values: Floats
    scale: Floats

    @classmethod
    def of(cls, answer: dict[str, Any] | None) -> "_Side":
        answer = answer or {"terms": None, "values": [], "scale": []}
        values, scale = (np.array(answer["values"], dtype=np.float64), np.array(answer["scale"], dtype=np.float64))
        return cls(_keys(answer["terms"], len(values)), values, np.resize(scale, len(values)))

    def on(self, keys: list[tuple[str, int]]) -> tuple[Floats, Floats, Any]:
        """Return the values and scales at these keys, and which of the keys are present."""
        position = {key: i for i, key in enumerate(self.keys)}
        found = np.array([position.get(key, -1) for key in keys], dtype=np.int64)
        return np.append(self.values, np.nan)[found], np.append(self.scale, np.nan)[found], found >= 0


def _answer(answers: dict[str, Any], run: str, name: str) -> dict[str, Any]:
    """Where R has no package for a model, there is no default run."""
    return ((answers[run] or {}).get("value") or {}).get(name) or {}


def _reference(answers: dict[str, Any], name: str, is_independent: bool) -> str:
    if is_independent:
        return OWN_CODE
    [reference] = _answer(answers, "tight", name).get("reference") or answers.get("reference") or [""]
    return f"{reference}, restarted at pyport's estimates" if any(answers["tight"].get("restarted", [])) else reference


def _usual_cause(answers: dict[str, Any]) -> str:
    default, tight = (_Side.of(_answer(answers, run, "loglik")).values for run in ("default", "tight"))
    if len(default) and len(tight) and tight[0] - default[0] > 0.01:
        return f"it stopped at a log-likelihood lower by {tight[0] - default[0]:.3g}"
    return "its defaults stop short of full precision"


def _compare(name: str, ours: Quantity, answers: dict[str, Any], rule: Rule) -> Iterator[Row]:
    own = _Side(_keys(ours.terms, len(ours.values)), ours.values, ours.values)
    default, tight = (_Side.of(_answer(answers, run, name)) for run in ("default", "tight"))
    independent = (answers.get("independent") or {}).get(name)
    keys = list(dict.fromkeys(own.keys + tight.keys))
    values, _, in_ours = own.on(keys)
    (default_values, _, in_default), (tight_values, scale, in_tight) = default.on(keys), tight.on(keys)
    other_values, other_scale, in_other = _Side.of(independent).on(keys)

    def agrees(reference: Floats, unit: Floats, present: Any) -> Any:
        with np.errstate(invalid="ignore"):
            close = np.abs(values - reference) <= rule.tolerance * unit
        return present & in_ours & (close | (values == reference) | (np.isnan(values) & np.isnan(reference)))

    converged, known = agrees(tight_values, scale, in_tight), agrees(other_values, other_scale, in_other)
    matches = converged & (agrees(default_values, scale, in_default) if answers["default"] else True)
    known &= ~converged
    default_fault = answers.get("default_fault")  # R's plain call goes wrong, and the tight run avoids the cause.
    verdicts = np.select(
        [matches, converged, known], [_MATCH, _KNOWN if default_fault else _CONVERGED, _KNOWN], _DIFFERS
    )
    absent = _answer(answers, "tight", name).get("absent")
    if absent:  # R has shown that these do not exist, as under separation.
        positions = {tight.keys[int(number) - 1] for number in absent["positions"]}
        verdicts[[key in positions for key in keys] & in_ours] = _NOT_COMPARED
    tolerances = rule.tolerance * np.where(known, other_scale, scale)
    with np.errstate(invalid="ignore", divide="ignore"):
        differences = values - np.where(known, other_values, tight_values)
        gaps = np.abs(np.where(converged & ~matches, values - default_values, differences)) / tolerances

    def note(i: int) -> str:
        if not (in_ours[i] and in_tight[i]) and verdicts[i] == _DIFFERS:
            return "only pyport has this" if in_ours[i] else "only R has this"
        if verdicts[i] == _NOT_COMPARED and absent:
            return absent["reason"][0]
        if verdicts[i] == _KNOWN:
            return KNOWN_FAULTS[(independent["fault"] if independent and known[i] else default_fault or [])[0]]
        if verdicts[i] != _CONVERGED:
            return ""
        if not in_default[i]:
            return "default R failed"
        [cause] = (answers.get("causes") or {}).get(name) or [_usual_cause(answers)]
        gap = f"is off by {gaps[i]:.3g} tolerances" if np.isfinite(gaps[i]) else f"gives {default_values[i]:g}"
        return f"default R {gap.replace('gives nan', 'gives no value')}: {cause}"

    worst = np.lexsort([np.nan_to_num(gaps, nan=0.0), verdicts])[-1:]
    for i in worst.tolist() if rule.long else range(len(keys)):
        label = f"element {i + 1}" if rule.personal or not keys[i][0] else keys[i][0]
        term = f"worst of {len(keys)}: {label}" if rule.long else keys[i][0]
        numbers = (float(column[i]) for column in (values, default_values, tight_values, differences, tolerances))
        reference = _reference(answers, name, known[i])
        yield Row(name, term, *numbers, VERDICTS[verdicts[i]], note(i), reference)  # type: ignore[arg-type, call-arg]


def rule_for(model: str, name: str) -> Rule:
    kind = name.rpartition(": ")[2]
    return RULES.get(f"{model}.{kind}", RULES[kind])


def compare(model: str, quantities: dict[str, Quantity], answers: dict[str, Any]) -> list[Row]:
    """Return one row per quantity and term: the fit's in the order of the table of tolerances, then its results'."""
    order = {name: place for place, name in enumerate(RULES)}
    rows: list[Row] = []
    for name in sorted(quantities, key=lambda name: order.get(name, len(order))):
        reason = (answers.get("unavailable") or {}).get(name)
        if not answers["tight"]["value"] or name.partition(": ")[0] in (answers.get("failed") or []):
            reason = ["R's tight run failed"]
        if reason:
            rows.append(Row(name, "", np.nan, np.nan, np.nan, np.nan, np.nan, VERDICTS[_NOT_COMPARED], reason[0]))
        else:
            rows += _compare(name, quantities[name], answers, rule_for(model, name))
    return rows
