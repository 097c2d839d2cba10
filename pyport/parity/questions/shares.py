"""The ICC and R² of mixed models."""

import pandas as pd

from pyport.errors import ModelError
from pyport.fit.declaration import Quantity, Question
from pyport.parity.questions.held_tables import plain, r_call
from pyport.results.call import MethodCall


def ask_shares(shares: pd.Series, call: MethodCall) -> Question:
    model, arguments = call.subject.call.model, plain(call.given)
    if model not in ("lmer", "glmer"):
        raise ModelError(
            f"{call.method}() of {model} cannot be audited: R has no function that gives it. "
            "Audit the fit, whose variances it is made from."
        )
    quantities = {"variance_share": Quantity.of(shares, map(str, shares.index))}
    shown = r_call(f"performance::{call.method}", arguments)
    return Question((call.subject,), "results_shares", call.method, arguments, quantities, shown)
