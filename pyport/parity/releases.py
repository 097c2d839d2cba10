"""Numbers that a release changed on purpose, which an earlier recording therefore cannot match."""

from collections.abc import Callable
from typing import NamedTuple

from pyport.fit.declaration import Quantity
from pyport.parity.request import Audited


class Change(NamedTuple):
    release: str
    models: tuple[str, ...]  # Empty for all.
    parts: tuple[str, ...]  # Quantities, options, or "data".
    what: str
    applies: Callable[[Audited], bool] = lambda audited: True
    term: str = ""  # Only terms that contain this.


def _is_ade(audited: Audited) -> bool:
    return "D" in audited.declaration.options["components"]


def _has_times(audited: Audited) -> bool:
    return any(column["kind"] == "date-time" for column in audited.data["columns"].values())


_ESTIMATES = ("estimate", "std_error", "p_value", "correlation")
CHANGES = (
    Change("0.2.0", ("ace", "ace_bayes"), _ESTIMATES, "h2 under ADE is the share of A plus D", _is_ade, "h2"),
    Change("0.2.0", ("ace_bayes",), _ESTIMATES, "a factor's cor__ is the correlation in each level", term="cor__"),
    Change("0.2.0", ("svymix",), ("scale",), "svymix without random terms uses its weights as given",
           lambda audited: not audited.design.random),
    Change("0.2.0", (), ("data",), "date-times count seconds", _has_times),
)  # fmt: skip


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".")[:3] if part.isdigit()]


def changes_since(release: str, audited: Audited) -> list[Change]:
    return [
        change
        for change in CHANGES
        if _numbers(release) < _numbers(change.release)
        and (not change.models or audited.model.script in change.models)
        and change.applies(audited)
    ]


def as_first_recorded(audited: Audited, held: set[str]) -> dict[str, Quantity]:
    """Return those of 0.1.0's numbers that are no longer the default, but that a fit still gives."""
    if audited.model.script != "svymix" or "df" in held:
        return {}
    z_tests = audited.fit.tidy("asymptotic").query("effect == 'fixed'")
    return {"p_value": Quantity.of(z_tests.p_value, z_tests.term)}
