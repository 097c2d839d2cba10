"""How an audit reads the results of `growth_norms` and `growth_outcome`."""

import pandas as pd

from pyport.fit.declaration import Asker, Question
from pyport.fit.norm_questions import ages_as_labels, cells, centile_askers, columns, own_question, row_asker
from pyport.inference.random_effects import Modes
from pyport.results.call import MethodCall

_IN_NORMS = "<no single call: see reference_r/norms_results.R>"
_IN_OUTCOME = "<no single call: see reference_r/growth_outcome.R>"


def _ask_children(table: pd.DataFrame, call: MethodCall) -> Question:
    return own_question(call, {"ranef": cells(table.astype(float), map(str, table.index))}, _IN_NORMS)


def _ask_velocity_norms(table: pd.DataFrame, call: MethodCall) -> Question:
    return own_question(call, {"centiles": cells(table, ages_as_labels(table.index.name, table.index))}, _IN_NORMS)


def _ask_degree_tests(table: pd.DataFrame, call: MethodCall) -> Question:
    return own_question(call, columns(table, ["loglik", "bic", "statistic", "p_value"], table.index), _IN_NORMS)


def _ask_effects(table: pd.DataFrame, call: MethodCall) -> Question:
    names = ["estimate", "std_error", "statistic", "df", "p_value", "lower", "upper"]
    return own_question(call, columns(table, names, table.index), _IN_OUTCOME)


def _ask_ranef(modes: Modes, call: MethodCall) -> Question:
    [table] = modes.values()
    return own_question(call, {"ranef": cells(table, map(str, table.index))}, _IN_OUTCOME)


def _by_row(r_call: str) -> dict[str, Asker]:
    return {name: row_asker(name, r_call) for name in ("fitted", "residuals")}


NORMS_ASKERS: dict[str, Asker] = {
    **centile_askers(_IN_NORMS),
    **_by_row(_IN_NORMS),
    "zscores": row_asker("zscores", _IN_NORMS),
    "children": _ask_children,
    "velocity_norms": _ask_velocity_norms,
    "degree_tests": _ask_degree_tests,
}
OUTCOME_ASKERS: dict[str, Asker] = {**_by_row(_IN_OUTCOME), "effects": _ask_effects, "ranef": _ask_ranef}
