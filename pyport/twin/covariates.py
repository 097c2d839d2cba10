"""Covariates with missing values: which can be modelled, and which belong to the pair rather than the twin."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pyport.errors import DataError, FormulaError
from pyport.formula.design import Design
from pyport.formula.syntax import Literal, Name, Node, Operation, names_in
from pyport.formula.terms import Terms
from pyport.formula.values import Factor, Value
from pyport.numerics.arrays import Floats, Ints, Mask


@dataclass(frozen=True, slots=True, eq=False)
class Covariate:
    name: str
    columns: list[int]  # Of the model matrix.
    shared: tuple[bool, bool]  # Whether MZ twins, and DZ twins, always have the same value.
    levels: Floats | None  # (levels, columns): the rows that a categorical one can have.


def shared_within(value: Value, cotwins: Ints, groups: list[Mask]) -> list[bool]:
    """For each group of rows, whether no twin is known to differ from the co-twin. A single twin is its own."""
    cells, known = value.codes if isinstance(value, Factor) else value.values, ~value.missing()
    differs = (cells != cells[cotwins]).reshape(len(cells), -1).any(axis=1) & known & known[cotwins]
    return [not differs[group].any() for group in groups]


def _multiplied_names(node: Node) -> Iterator[str]:
    if isinstance(node, Literal | Name):
        return
    if isinstance(node, Operation):
        varying = sum(any(names_in(operand)) for operand in node.operands)
        if node.operator == "^" or (node.operator == "*" and varying > 1):
            yield from names_in(node)
    for operand in node.operands:
        yield from _multiplied_names(operand)


def require_linear(terms: Terms, incomplete: dict[str, Value], gappy_columns: set[str]) -> None:
    """Each incomplete column may enter once, on its own."""
    seen: dict[str, str] = {}
    for term, label in zip(terms.terms, terms.labels, strict=True):
        for node in (terms.variables[i] for i in term if terms.variables[i].text in incomplete):
            value, names = incomplete[node.text], set(names_in(node)) & gappy_columns or {node.text}
            is_basis = not isinstance(value, Factor) and value.values.size > len(value)
            if len(term) > 1 or is_basis or any(_multiplied_names(node)) or names & seen.keys():
                raise FormulaError(
                    f"{label} is a product, power or second function of {min(names)}, which has missing values. The "
                    "joint model takes each incomplete covariate as normal, and then such a term cannot be. Remove "
                    "it, or use ace(missing='twinwise') to leave those twins' phenotypes out."
                )
            seen |= dict.fromkeys(names, label)


def describe(design: Design, name: str, shared: tuple[bool, bool]) -> Covariate:
    """A number with only two values counts as categorical."""
    coding = design.coding
    number = 1 + next(i for i, term in enumerate(coding.terms.terms) if coding.terms.variables[term[0]].text == name)
    columns = [i for i, own in enumerate(coding.assign) if own == number]
    if factor := coding.factors.get(name):
        if len(columns) != len(factor.levels) - 1:
            raise DataError(f"{name} has missing values, so it needs a full set of contrasts.")
        return Covariate(name, columns, shared, factor.contrast.matrix)
    values = design.matrix[:, columns[0]]
    ends = np.array([[values.min()], [values.max()]])
    return Covariate(name, columns, shared, ends if ((values == ends).any(axis=0)).all() else None)
