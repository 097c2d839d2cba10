"""What a reader must know about how a model read its response."""

import numpy as np

from pyport.formula.design import Design
from pyport.formula.values import Factor, as_factor
from pyport.numerics.arrays import Floats
from pyport.numerics.families.support import Support

_FEW_VALUES = 7
_FIRST_ROWS = 100  # Enough to rule most responses out without sorting them.


def _success_note(name: str, response: Factor) -> str:
    failure, *successes = as_factor(response).without_unused_levels().levels
    if len(successes) == 1:
        return f"Success is {name} = {successes[0]!r}, and failure is {failure!r}."
    shown = ", ".join(map(repr, successes[:_FEW_VALUES])) + (", ..." if len(successes) > _FEW_VALUES else "")
    return f"Failure is {name} = {failure!r}, and every other level counts as success: {shown or 'there is none'}."


def few_values_notes(name: str, values: Floats) -> list[str]:
    """Note a variable that is modelled as continuous, but repeats a few values."""
    values = values[~np.isnan(values)]
    if len(np.unique(values[:_FIRST_ROWS])) > _FEW_VALUES:
        return []
    distinct = np.unique(values).tolist()
    if not 1 < len(distinct) <= _FEW_VALUES or len(values) <= 2 * len(distinct):
        return []
    taken = "the values 0 and 1" if distinct == [0, 1] else f"{len(distinct)} distinct values"
    remedy = "a binomial model" if len(distinct) == 2 else "a model for counts or ordered categories"
    return [f"The response {name} takes only {taken}, but is fitted as continuous. Consider {remedy}."]


def response_notes(design: Design, support: Support) -> list[str]:
    name, response = design.specification.formula.response.text, design.response
    if isinstance(response, Factor):
        return [_success_note(name, response)] if support.has_trials else []
    return [] if support.is_discrete else few_values_notes(name, response.floats)
