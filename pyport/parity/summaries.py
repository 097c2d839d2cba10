"""What a recording keeps of a quantity that has a value for each row or subject.

When it is made, every element is compared with R's. The verdict is kept, with a sketch of the values that earned it:
pyport's, so that R's imprecision does not add up over the rows and hide a change in one.
"""

import re
from typing import Any

import numpy as np

from pyport.fit.declaration import Quantity
from pyport.numerics.arrays import Floats
from pyport.parity.sketch import digest, distance, tolerant_sketch

_SCIENTIFIC = re.compile(r"(?<![\w.])\d(?:\.\d+)?e\+\d\d\b")


def _by_label(quantity: Quantity) -> tuple[Any, str]:
    """Return the order of the elements by their terms, and a digest of those."""
    if quantity.terms is None:
        return slice(None), ""
    # R labels the integer 100000 so, and the same number as a float 1e+05.
    terms = [
        _SCIENTIFIC.sub(lambda number: f"{float(number[0]):.0f}", term) if "e+" in term else term
        for term in map(str, quantity.terms)
    ]
    order = sorted(range(len(terms)), key=terms.__getitem__)
    return order, digest([terms[i] for i in order])


def sketch_of(quantity: Quantity, tolerances: Floats) -> dict[str, Any]:
    order, labels = _by_label(quantity)
    return {"labels": labels} | tolerant_sketch(quantity.values[order], tolerances[order])


def change_in(quantity: Quantity, sketch: dict[str, Any]) -> tuple[float, str]:
    """Return how far the quantity is from its sketch, in allowances, and what has changed if anything has."""
    order, labels = _by_label(quantity)
    if len(quantity.values) != sketch["count"]:
        return np.inf, f"the recording has {sketch['count']} values"
    if labels != sketch["labels"]:
        return np.inf, "the labels are not those recorded"
    moved = distance(sketch, quantity.values[order])
    return moved, "" if moved <= 1 else "some values are not those that were compared with R; a live audit shows which"
