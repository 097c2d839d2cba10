"""How an audit reads the results of `gamlss` and `lms`."""

import numpy as np
import pandas as pd

from pyport.errors import ModelError
from pyport.fit.declaration import Asker, Quantity, Question
from pyport.fit.fit import solution_of
from pyport.fit.norm_questions import ages_as_labels, cells, centile_askers, own_question, row_asker, valued_rows
from pyport.results.call import MethodCall

_PREDICTED = {"fit": "prediction", "se_fit": "prediction_error", "lwr": "prediction_limits", "upr": "prediction_limits"}


def _ask_predict(table: pd.DataFrame, call: MethodCall) -> Question:
    kept, quantities = valued_rows(table, call)
    if kept.columns.nlevels == 1:
        kept = kept.set_axis(pd.MultiIndex.from_product([kept.columns, ["fit"]]), axis=1)
    kinds = kept.columns.get_level_values(1).map(_PREDICTED)
    for kind in kinds.unique():
        own = kept.loc[:, kinds == kind]
        quantities[kind] = Quantity.of(np.ravel(own.T), np.repeat(own.columns.map(", ".join), len(own)).tolist())
    return own_question(call, quantities, "predictAll(m, newdata)")


def _ask_lms_table(table: pd.DataFrame, call: MethodCall) -> Question:
    ages = ages_as_labels(table.columns[0], table.iloc[:, 0])
    return own_question(call, {"prediction": cells(table.iloc[:, 1:], ages)}, "predictAll(m, newdata)")


def _ask_edf(series: pd.Series, call: MethodCall) -> Question:
    return own_question(call, {"edf": Quantity.of(series, series.index)}, "c(m$mu.df, m$sigma.df, m$nu.df, m$tau.df)")


def _ask_smooths(table: pd.DataFrame, call: MethodCall) -> Question:
    terms = table.parameter + ": " + table.term
    quantities = {name: Quantity.of(table[name], terms) for name in ("lambda", "edf")}
    left_out = ["The column at_limit of smooths(), which R does not report."]
    return own_question(call, quantities, "edfAll(m); getSmo(m)$lambda", not_audited=left_out)


def _age_limits(labels: pd.Index, call: MethodCall) -> dict[str, Quantity]:
    if solution_of(call.subject).weight_type == "sampling":
        raise ModelError(f"{call.method}() cannot be audited with sampling weights, which gamlss's diagnostics ignore.")
    return {"age_limits": Quantity.of([float(limit) for label in labels for limit in label.split(" to ")])}


def _ask_q_stats(table: pd.DataFrame, call: MethodCall) -> Question:
    groups, moments = table[table.index.str.contains(" to ")], table.drop(columns="N")
    quantities = _age_limits(groups.index, call) | {
        "groups": Quantity.of(groups.N),
        "zscores": cells(groups.drop(columns="N"), range(1, len(groups) + 1)),
    }
    for name, row in {"statistic": "Q", "edf": "df", "p_value": "p_value"}.items():
        quantities[name] = cells(moments[moments.index == row])
    return own_question(call, quantities, f"Q.stats(m, age, n.inter = {call.given.get('groups', 10)})")


def _ask_worm(table: pd.DataFrame, call: MethodCall) -> Question:
    quantities = _age_limits(table.index, call) | {"zscores": cells(table, range(1, len(table) + 1))}
    return own_question(call, quantities, f"wp(m, age, n.inter = {call.given.get('groups', 4)})$coef")


ASKERS: dict[str, Asker] = centile_askers("q<family>(cent / 100, <predictAll(m, newdata)>)") | {
    "zscores": row_asker("zscores", "qnorm(p<family>(y, <predictAll(m, newdata)>))"),
    "residuals": row_asker("zscores", "residuals(m)"),
    "fitted": row_asker("prediction", "fitted(m)"),
    "predict": _ask_predict,
    "lms_table": _ask_lms_table,
    "edf": _ask_edf,
    "smooths": _ask_smooths,
    "q_stats": _ask_q_stats,
    "worm": _ask_worm,
}
