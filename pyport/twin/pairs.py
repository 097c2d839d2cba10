"""From one row per twin to pairs, and the rows that each approach to missing covariates keeps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyport.errors import DataError, FormulaError, ModelError
from pyport.formula.design import (
    Design,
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
from pyport.numerics.arrays import Floats, Ints, Mask
from pyport.twin.covariates import Covariate, describe, require_linear, shared_within
from pyport.twin.zygosity import ZYGOSITIES, read_zygosity

MISSING = ("fiml", "twinwise", "pairwise")
MAX_CATEGORIES = 20
MAX_MODELLED = 20


@dataclass(frozen=True, slots=True, eq=False)
class Twins:
    design: Design  # Its matrix has NaN where a modelled covariate is missing.
    pairs: Grouping
    order: Ints  # 0 or 1: a twin's place among its pair's rows.
    dizygotic: Mask
    phenotype: Floats  # Less any offset; or the number of its category. NaN where it is missing.
    categories: list[str] | None
    modelled: list[Covariate]
    pooled: bool
    filled: list[str]  # Covariates whose gaps were filled from the co-twin.
    kept: dict[str, int]  # How many phenotypes each approach would use.

    @property
    def likelihood_of(self) -> str:
        """The variables whose density the likelihood is."""
        return ", ".join([self.design.specification.formula.response.text, *(own.name for own in self.modelled)])

    def by_pair(self, values: Floats, blank: float = np.nan) -> Floats:
        """Rearrange (rows, ...) as (pairs, 2, ...)."""
        paired = np.full((2 * self.pairs.count, *values.shape[1:]), blank)
        paired[2 * self.pairs.codes + self.order] = values
        return paired.reshape(self.pairs.count, 2, *values.shape[1:])

    def zygosity_masks(self) -> list[Mask]:
        """The MZ pairs and the DZ pairs."""
        dizygotic = np.zeros(self.pairs.count, dtype=bool)
        dizygotic[self.pairs.codes] = self.dizygotic
        return [~dizygotic, dizygotic]

    def complete_pairs(self) -> list[int]:
        """The numbers of MZ and DZ pairs with both phenotypes."""
        both = np.bincount(self.pairs.codes, ~np.isnan(self.phenotype)) == 2
        return [int(both[own].sum()) for own in self.zygosity_masks()]

    def resampled(self, design: Design, rows: Ints, pair_numbers: Ints) -> "Twins":
        pairs = Grouping.of(self.pairs.name, [Numeric(pair_numbers, "integer")])
        return replace(
            self,
            design=design,
            pairs=pairs,
            order=self.order[rows],
            dizygotic=self.dizygotic[rows],
            phenotype=self.phenotype[rows],
        )


def _cotwins(pairs: Grouping) -> tuple[Ints, Ints]:
    """Return each row's place in its pair, and its co-twin's row or else its own."""
    sizes, rows = np.bincount(pairs.codes), np.arange(len(pairs.codes))
    if sizes.max() > 2:
        label = pairs.levels[int(np.argmax(sizes[pairs.order] > 2))]
        raise DataError(
            f"A pair has at most two rows, but {pairs.name} {label} has "
            f"{sizes[pairs.order][sizes[pairs.order] > 2][0]}. "
            "Give each pair its own identifier, and one row per twin."
        )
    if sizes.max() < 2:
        raise DataError(f"No two rows share a {pairs.name}. For one row per pair, convert with twins_from_wide.")
    cotwins = np.bincount(pairs.codes, rows).astype(np.int64)[pairs.codes] - rows * (sizes[pairs.codes] - 1)
    return (cotwins < rows).astype(np.int64), cotwins


def _read_phenotype(name: str, value: Value, liability: bool | None) -> tuple[Floats, list[str] | None]:
    if liability is None and isinstance(value, Numeric):
        known = numeric_vector(value, f"The phenotype {name}")[~value.missing()]
        liability = bool(((known == known.min()) | (known == known.max())).all())
    if liability is False:
        return numeric_vector(value, f"The phenotype {name}"), None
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
    return np.where(factor.codes < 0, np.nan, factor.codes), list(factor.levels)


def _require_model(specification: Specification) -> None:
    formula = specification.formula
    if formula.random or not formula.fixed.intercept:
        raise FormulaError(f"A twin model needs an intercept and takes no random terms, unlike {formula.text}.")
    if not specification.row_options.keys() >= {"pair", "zygosity"}:
        raise ModelError("A twin model needs pair= and zygosity=.")


def read_twins(
    specification: Specification, missing: str, pooled: bool, codes: dict[str, Any], liability: bool | None
) -> Twins:
    _require_model(specification)
    formula, options, table = specification.formula, specification.row_options, specification.table
    evaluator = Evaluator(table)
    everything, chosen = evaluate_variables(specification, evaluator), subset_rows(specification, evaluator)
    refuse_infinite(non_finite(everything), chosen, table.index)
    if not len(rows := np.flatnonzero(chosen & ~everything[options["pair"].text].missing())):
        raise DataError(f"The pair identifier {options['pair'].text} is missing in every row.")
    variables = {text: value.take(rows) for text, value in everything.items()} if len(rows) < len(table) else everything
    pairs, name = Grouping.of(options["pair"].text, [variables[options["pair"].text]]), options["zygosity"].text
    order, cotwins = _cotwins(pairs)
    labels = Factor(np.nan_to_num(read_zygosity(name, variables[name], codes), nan=-1).astype(np.int64), ZYGOSITIES)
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
    used_by = dict(
        zip(
            MISSING, (measured, complete, complete & complete[cotwins] & (cotwins != np.arange(len(rows)))), strict=True
        )
    )
    for text, gap in {formula.response.text: ~measured, **gaps}.items():
        if gap[~zygosity.missing()].all():
            raise DataError(f"{text} is never observed in a twin of known zygosity.")
    if not (used := used_by[missing]).any():
        raise DataError(f"missing={missing!r} leaves no twins.")

    groups = [zygosity.codes >= 0] * 2 if pooled else [zygosity.codes == 0, zygosity.codes == 1]
    shared, filled, variables = {}, [], dict(variables)
    for text in [text for text, gap in gaps.items() if (gap & used).any()]:
        shared[text] = shared_within(variables[text], cotwins, groups)
        borrows = gaps[text] & ~gaps[text][cotwins] & np.where(zygosity.codes == 1, shared[text][1], shared[text][0])
        variables[text], gaps[text] = (
            variables[text].take(np.where(borrows, cotwins, np.arange(len(rows)))),
            gaps[text] & ~borrows,
        )
        filled += [text] * bool(borrows.any())
    if incomplete := {text: variables[text] for text in shared if (gaps[text] & used).any()}:
        require_linear(
            formula.fixed, incomplete, {name for name, column in table.columns.items() if column.missing()[rows].any()}
        )
        # A twin without a phenotype still tells about the covariates, unless one that is conditioned on is missing.
        usable = ~np.logical_or.reduce(
            [zygosity.missing(), *(gap for text, gap in gaps.items() if text not in incomplete)]
        )
        used = used | (usable & ~np.logical_and.reduce([gaps[text] for text in incomplete]))
    for text in incomplete:  # Any known value stands in while the terms are coded.
        variables[text] = variables[text].take(
            np.where(gaps[text], np.argmax(used & ~gaps[text]), np.arange(len(rows)))
        )

    own, chosen[rows[used]] = np.flatnonzero(used), False
    if specification.na_action == "fail" and (chosen.any() or not complete.all()):
        raise DataError("na_action='fail' allows no missing values, but some twins have them.")
    if len(own) < len(rows):
        variables = {text: value.take(own) for text, value in variables.items()}
    design = assemble_design(specification, evaluator.memory, variables, rows[own], np.flatnonzero(chosen), rows[:0])
    modelled = [describe(design, text, (shared[text][0], shared[text][1])) for text in incomplete]
    for covariate in modelled:
        design.matrix[np.flatnonzero(gaps[covariate.name][own])[:, None], covariate.columns] = np.nan
    phenotype, categories = _read_phenotype(formula.response.text, design.response, liability)
    if design.offset is not None and categories:
        raise FormulaError("The liability model takes no offset.")
    phenotype = phenotype if design.offset is None else phenotype - design.offset
    if np.nanmin(phenotype) == np.nanmax(phenotype):
        raise DataError(f"The phenotype {formula.response.text} is the same for every twin.")
    pairs = pairs if len(own) == len(rows) else Grouping.of(pairs.name, [variables[pairs.name]])
    counts = {approach: int(mask.sum()) for approach, mask in used_by.items()}
    return Twins(
        design, pairs, order[own], zygosity.codes[own] == 1, phenotype, categories, modelled, pooled, filled, counts
    )
