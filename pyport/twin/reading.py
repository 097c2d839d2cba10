"""From one row per twin to pairs, and the rows that each approach to missing covariates keeps."""

from dataclasses import replace

import numpy as np

from pyport.errors import DataError, FormulaError, ModelError
from pyport.formula.design import (
    assemble_design,
    evaluate_variables,
    non_finite,
    numeric_vector,
    refuse_infinite,
    subset_rows,
)
from pyport.formula.evaluation import Evaluator
from pyport.formula.grouping import Grouping
from pyport.formula.specification import Specification
from pyport.formula.units import one_per_unit
from pyport.formula.values import Factor, Numeric, Value, as_factor
from pyport.numerics.arrays import Ints
from pyport.twin.covariates import describe, require_linear, shared_within
from pyport.twin.pairs import Reading, Twins, phenotype_of
from pyport.twin.zygosity import read_zygosity

MISSING = ("fiml", "twinwise", "pairwise")
MAX_CATEGORIES = 20


def _cotwins(pairs: Grouping) -> tuple[Ints, Ints]:
    """Return each row's place in its pair, and its co-twin's row or else its own."""
    sizes, rows = np.bincount(pairs.codes), np.arange(len(pairs.codes))
    if sizes.max() > 2:
        first = int(np.argmax(sizes[pairs.order] > 2))
        raise DataError(
            f"A pair has at most two rows, but {pairs.name} {pairs.levels[first]} has {sizes[pairs.order[first]]}. "
            "Give each pair its own identifier, and one row per twin."
        )
    if sizes.max() < 2:
        raise DataError(f"No two rows share a {pairs.name}. For one row per pair, convert with twins_from_wide.")
    cotwins = np.bincount(pairs.codes, rows).astype(np.int64)[pairs.codes] - rows * (sizes[pairs.codes] - 1)
    return (cotwins < rows).astype(np.int64), cotwins


def _read_categories(name: str, value: Value, liability: bool | None) -> dict[str, float] | None:
    if liability is None and isinstance(value, Numeric):
        known = numeric_vector(value, f"The phenotype {name}")[~value.missing()]
        liability = bool(((known == known.min()) | (known == known.max())).all())
    if liability is False:
        return None
    factor = as_factor(value).without_unused_levels()
    if len(factor.levels) > 2 and isinstance(value, Factor) and value.kind != "ordered":
        raise DataError(
            f"The phenotype {name} has the unordered levels {list(factor.levels[:6])}. Convert it to numbers, or "
            f"order it: ordered({name}, levels = c(...))."
        )
    if len(factor.levels) > MAX_CATEGORIES:
        raise DataError(
            f"The phenotype {name} has {len(factor.levels)} categories; the limit is {MAX_CATEGORIES}. Merge some, "
            "or treat it as continuous."
        )
    numbers = np.arange(len(factor.levels), dtype=np.float64)
    if isinstance(value, Numeric):
        is_known = factor.codes >= 0
        numbers[factor.codes[is_known]] = numeric_vector(value, f"The phenotype {name}")[is_known]
    return dict(zip(factor.levels, numbers.tolist(), strict=True))


def _require_model(specification: Specification) -> None:
    formula = specification.formula
    if formula.random or not formula.fixed.intercept:
        raise FormulaError(f"A twin model needs an intercept and takes no random terms, unlike {formula.text}.")
    if not specification.row_options.keys() >= {"pair", "zygosity"}:
        raise ModelError("A twin model needs pair= and zygosity=.")


def read_twins(specification: Specification, reading: Reading, pooled: bool) -> Twins:
    _require_model(specification)
    formula, options, table = specification.formula, specification.row_options, specification.table
    evaluator = Evaluator(table)
    everything = evaluate_variables(specification, evaluator)
    chosen = subset_rows(specification, evaluator)
    refuse_infinite(non_finite(everything), chosen, table.index)
    rows = np.flatnonzero(chosen & ~everything[options["pair"].text].missing())
    if not len(rows):
        raise DataError(f"The pair identifier {options['pair'].text} is missing in every row.")
    variables = {text: value.take(rows) for text, value in everything.items()} if len(rows) < len(table) else everything
    pairs = Grouping.of(options["pair"].text, [variables[options["pair"].text]])
    name = options["zygosity"].text
    order, cotwins = _cotwins(pairs)
    labels = read_zygosity(name, variables[name], reading.codes)
    zygosity = one_per_unit(f"The zygosity {name}", labels, pairs).take(pairs.codes)
    assert isinstance(zygosity, Factor)

    measured = ~np.logical_or.reduce(
        [zygosity.missing(), *(variables[node.text].missing() for node in (formula.response, *formula.fixed.offsets))]
    )
    gaps = {
        node.text: variables[node.text].missing()
        for term in formula.fixed.terms
        for node in (formula.fixed.variables[i] for i in term)
    }
    complete = measured & ~np.logical_or.reduce([*gaps.values(), np.zeros(len(rows), dtype=bool)])
    places = np.arange(len(rows))
    both_complete = complete & complete[cotwins] & (cotwins != places)
    used_by = dict(zip(MISSING, (measured, complete, both_complete), strict=True))
    for text, gap in {formula.response.text: ~measured, **gaps}.items():
        if gap[~zygosity.missing()].all():
            raise DataError(f"{text} is never observed in a twin of known zygosity.")
    used = used_by[reading.missing]
    if not used.any():
        raise DataError(f"missing={reading.missing!r} leaves no twins.")

    groups = [zygosity.codes >= 0] * 2 if pooled else [zygosity.codes == 0, zygosity.codes == 1]
    shared, filled, variables = {}, [], dict(variables)
    for text in [text for text, gap in gaps.items() if (gap & used).any()]:
        shared[text] = shared_within(variables[text], cotwins, groups)
        borrows = gaps[text] & ~gaps[text][cotwins] & np.where(zygosity.codes == 1, shared[text][1], shared[text][0])
        if borrows.any():
            variables[text] = variables[text].take(np.where(borrows, cotwins, places))
            gaps[text] = gaps[text] & ~borrows
            filled.append(text)
    if incomplete := {text: variables[text] for text in shared if (gaps[text] & used).any()}:
        gappy_columns = {name for name, column in table.columns.items() if column.missing()[rows].any()}
        require_linear(formula.fixed, incomplete, gappy_columns)
        # A twin without a phenotype still tells about the covariates, unless one that is conditioned on is missing.
        usable = ~np.logical_or.reduce(
            [zygosity.missing(), *(gap for text, gap in gaps.items() if text not in incomplete)]
        )
        used = used | (usable & ~np.logical_and.reduce([gaps[text] for text in incomplete]))
    for text in incomplete:  # Any known value stands in while the terms are coded.
        variables[text] = variables[text].take(np.where(gaps[text], np.argmax(used & ~gaps[text]), places))

    own = np.flatnonzero(used)
    chosen[rows[used]] = False
    if specification.na_action == "fail" and (chosen.any() or not complete.all()):
        raise DataError("na_action='fail' allows no missing values, but some twins have them.")
    if len(own) < len(rows):
        variables = {text: value.take(own) for text, value in variables.items()}
        pairs = Grouping.of(pairs.name, [variables[pairs.name]])
    design = assemble_design(specification, evaluator.memory, variables, rows[own], np.flatnonzero(chosen), rows[:0])
    modelled = [describe(design, text, (shared[text][0], shared[text][1])) for text in incomplete]
    for covariate in modelled:
        design.matrix[np.flatnonzero(gaps[covariate.name][own])[:, None], covariate.columns] = np.nan
    categories = _read_categories(formula.response.text, design.response, reading.liability)
    if design.offset is not None and categories:
        raise FormulaError("The liability model takes no offset.")
    return Twins(
        design=replace(design, units=pairs),
        order=order[own],
        dizygotic=zygosity.codes[own] == 1,
        phenotype=phenotype_of(design, categories),
        categories=categories,
        modelled=modelled,
        pooled=pooled,
        filled=filled,
        kept={approach: int(mask.sum()) for approach, mask in used_by.items()},
        reading=reading,
    )
