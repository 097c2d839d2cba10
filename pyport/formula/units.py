"""Equations about units, such as subjects, whose values the data repeat over each unit's rows or give on one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pyport.errors import DataError, FormulaError
from pyport.formula.coding import frame_name
from pyport.formula.contrasts import applying_to
from pyport.formula.design import Design, assemble_design, build_design
from pyport.formula.evaluation import Evaluator
from pyport.formula.grouping import Grouping
from pyport.formula.model_formula import ModelFormula, RandomTerm, read_formula
from pyport.formula.parser import parse
from pyport.formula.specification import Specification
from pyport.formula.syntax import Node, names_in
from pyport.formula.table import Origin, RawTable
from pyport.formula.values import Factor, Value, as_factor
from pyport.numerics.arrays import Ints


def read_equation(option: str, text: str) -> ModelFormula:
    """Read the formula of a further equation."""
    if isinstance(text, str) and "." in names_in(parse(text)):
        raise FormulaError(f"{option}= cannot use '.'. Name its columns.")
    formula = read_formula(text, ())
    if formula.random:
        raise FormulaError(f"{option}= takes no random terms, but has {formula.random[0].text}.")
    return formula


def equation_nodes(formula: ModelFormula) -> Iterator[Node]:
    yield formula.response
    yield from formula.fixed.variables


def _contrasts_for(formula: ModelFormula, contrasts: Mapping[str, Any]) -> dict[str, Any]:
    return applying_to({frame_name(node) for node in formula.fixed.variables}, contrasts)


def split_contrasts(
    specification: Specification, *equations: ModelFormula
) -> tuple[Specification, list[dict[str, Any]]]:
    """Return the specification without the contrasts that only further equations use, and each equation's."""
    given = specification.contrasts
    main, *further = (_contrasts_for(formula, given) for formula in (specification.formula, *equations))
    kept = {name: given[name] for name in given if name in main or not any(name in own for own in further)}
    return replace(specification, contrasts=kept), further


def find_units(design: Design, term: RandomTerm) -> tuple[Ints, Grouping]:
    """Return the positions of all rows, complete or not, that have a level of the term's factor, and those levels."""
    rows = np.union1d(design.positions, design.missing_rows) if len(design.missing_rows) else design.positions
    evaluator = Evaluator(design.specification.table)
    labels = [evaluator.column(node) for node in term.group_variables]
    rows = rows[~np.logical_or.reduce([label.missing() for label in labels])[rows]]
    return rows, Grouping.of(term.group, [label.take(rows) for label in labels])


def one_per_unit(description: str, value: Value, units: Grouping) -> Value:
    """Return the value that each unit's rows share, missing ones aside."""
    present = np.flatnonzero(~value.missing())
    example = units.example_rows()
    example[units.codes[present]] = present
    exact = value if isinstance(value, Factor) or value.digits is None else value.digits
    cells = exact.codes if isinstance(exact, Factor) else exact.values
    if (differing := present[cells[present] != cells[example][units.codes[present]]]).size:
        unit = units.codes[differing[0]]
        first, second = as_factor(value.take(np.array([differing[0], example[unit]]))).labels()
        raise DataError(
            f"{description} must be constant within {units.name}, but varies in "
            f"{len(np.unique(units.codes[differing]))} of {units.count} "
            f"(first: {units.levels[int(np.argmax(units.order == unit))]}, with {first} and {second}). "
            f"Give each {units.name} one value."
        )
    return value.take(example)


def unit_design(
    formula: ModelFormula, table: RawTable, rows: Ints, units: Grouping, contrasts: Mapping[str, Any]
) -> Design:
    """Return the design of an equation with one row per unit. Its `positions` are the units that are complete."""
    names = {name for node in equation_nodes(formula) for name in names_in(node)}
    columns = {
        name: one_per_unit(f"In {formula.text}, {name}", column.take(rows), units)
        for name, column in table.columns.items()
        if name in names
    }
    by_unit = RawTable(columns, table.index[rows[units.example_rows()]])
    return build_design(Specification(formula, by_unit, Origin(), {}, dict(contrasts), "omit"))


def design_on_rows(design: Design, formula: ModelFormula, contrasts: Mapping[str, Any]) -> Design:
    """Return another equation's design on the same rows, whose variables `design` must hold."""
    specification = replace(design.specification, formula=formula, contrasts=dict(contrasts), row_options={})
    return assemble_design(
        specification, design.memory, design.variables, design.rows, design.missing_rows, design.zero_weight_rows
    )
