"""The response of a generalised model, in each form that R accepts."""

import numpy as np

from pyport.errors import DataError
from pyport.formula.design import Design
from pyport.formula.values import Factor, Numeric, as_factor
from pyport.numerics.arrays import Floats, Mask
from pyport.numerics.families import Family, Response


def _is_fractional(values: Floats) -> Mask:
    return np.abs(values - values.round()) > 1e-7 * np.maximum(values, 1)


def read_response(design: Design, family: Family) -> Response:
    """Return the response on the rows used, checked against the family."""
    value, name = design.response, design.specification.formula.response.text
    weights = np.ones(len(design)) if design.weights is None else design.weights

    def refuse(rows: Mask, shown: Floats, rule: str, remedy: str) -> None:
        if rows.any():
            first = rows.argmax()
            raise DataError(
                f"For family={family.name!r} the response {name} must {rule}, but is {shown[first]} in row "
                f"{design.index[first]}. {remedy}"
            )

    whole = "Use pp.glm with the quasi family for other numbers."
    if family.kind == "binomial" and isinstance(value, Factor):
        return Response((as_factor(value).without_unused_levels().codes > 0).astype(np.float64), weights)
    if family.kind == "binomial" and isinstance(value, Numeric) and value.values.shape[1:] == (2,):
        counts = value.floats
        refuse(counts.min(axis=1) < 0, counts, "count successes and failures", "The second column is not the total.")
        if family.has_likelihood:
            refuse(_is_fractional(counts).sum(axis=1) > 0, counts, "hold whole numbers", whole)
        trials = counts.sum(axis=1)
        return Response(counts[:, 0] / trials, weights * trials, trials)
    y = np.ascontiguousarray(design.numeric_response())
    if family.kind == "binomial":
        refuse((y < 0) | (y > 1), y, "lie between 0 and 1", "For counts write cbind(successes, failures).")
        if family.has_likelihood and (between := (y > 0) & (y < 1)).any():
            uneven = between & ((np.abs(y * weights - (y * weights).round()) > 1e-3) | _is_fractional(weights))
            refuse(uneven, y, "be a whole number of successes out of weights= trials", whole)
    elif family.kind == "gamma":
        refuse(y <= 0, y, "be positive", "Choose another family.")
    elif family.kind != "gaussian":
        refuse(y < 0, y, "not be negative", "Correct or remove such rows.")
        if family.has_likelihood and value.kind != "integer":
            refuse(_is_fractional(y), y, "be a count", f"For a rate, give the count and offset(log(exposure)). {whole}")
            y = y.round()
    return Response(y, weights)
