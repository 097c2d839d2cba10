"""Twins' data in standard units, as (pairs, 2, ...) arrays."""

import math
from dataclasses import dataclass

import numpy as np

from pyport.errors import DataError, LimitError
from pyport.numerics.arrays import Floats, Mask
from pyport.numerics.rank import Basis
from pyport.twin.pairs import Twins
from pyport.twin.zygosity import ZYGOSITIES

MAX_MODELLED = 20


@dataclass(frozen=True, slots=True, eq=False)
class Standardised:
    phenotype: Floats
    conditioned: Floats  # Orthonormal, the constant first. An absent twin has the co-twin's.
    modelled: Floats
    masks: list[Mask]  # The MZ pairs and the DZ pairs.
    centre: float
    unit: float
    column_centres: Floats  # Of the modelled columns.
    column_units: Floats
    to_beta: Floats  # From the coefficients of the conditioned columns, followed by the modelled.

    def beta(self, coefficients: Floats) -> Floats:
        beta = coefficients @ self.to_beta.T
        beta[..., 0] += self.centre
        return beta


def _require_independent(names: list[str], matrix: Floats) -> Basis:
    basis = Basis.of(matrix, None)
    if aliased := [name for i, name in enumerate(names) if i not in basis.kept]:
        raise DataError(f"The covariates are collinear: the others determine {', '.join(aliased[:10])}. Remove it.")
    return basis


def _require_modellable(twins: Twins, columns: list[int]) -> None:
    design = twins.design
    if len(columns) > MAX_MODELLED:
        raise LimitError(f"The incomplete covariates have {len(columns)} columns; the limit is {MAX_MODELLED}.")
    known = ~np.isnan(design.matrix[:, columns])
    for number, zygosity in enumerate(ZYGOSITIES):
        counts = known[(twins.dizygotic == number) | twins.pooled].sum(axis=0)
        if (twins.dizygotic == number).any() and counts.min() <= design.matrix.shape[1]:
            name = design.coding.names[columns[counts.argmin()]]
            raise DataError(f"{name} is known for only {counts.min()} {zygosity} twins. Remove it, or try pooled=True.")
    whole = known.all(axis=1)
    if whole.sum() > 10 * design.matrix.shape[1]:
        matrix = design.matrix[whole]
        rare = np.setdiff1d(np.arange(matrix.shape[1]), Basis.of(matrix, None).kept)
        if suspects := [i for i in rare.tolist() if matrix[:, i].any() and (i in columns or np.ptp(matrix[:, i]))]:
            raise DataError(
                f"The covariates are collinear: the others determine {design.coding.names[suspects[0]]}. Remove it."
            )


def standardise(twins: Twins) -> Standardised:
    matrix, names, phenotype = twins.design.matrix, twins.design.coding.names, twins.phenotype
    modelled = [column for covariate in twins.modelled for column in covariate.columns]
    conditioned = [i for i in range(len(names)) if i not in modelled]
    measured = ~np.isnan(phenotype)
    if measured.sum() <= len(names) + 3:
        raise DataError(f"There are only {measured.sum()} twins with a phenotype, for {len(names)} coefficients.")
    basis = _require_independent([names[i] for i in conditioned], matrix.T[conditioned].T[measured])
    inverse = basis.inverse / basis.inverse[0, 0]
    known = phenotype[measured]
    centre, unit = (0.0, 1.0) if twins.categories else (float(known.mean()), float(known.std()))
    centres, units = np.zeros(0), np.ones(0)
    to_beta = np.zeros((len(names), len(names)))
    to_beta[conditioned, : len(conditioned)] = inverse
    if modelled:
        _require_modellable(twins, modelled)
        centres, units = np.nanmean(matrix[:, modelled], axis=0), np.nanstd(matrix[:, modelled], axis=0)
        if not math.isfinite(units.sum()) or not units.all():
            raise DataError(f"{names[modelled[units.argmin()]]} is the same for every twin. Remove it.")
        to_beta[modelled, np.arange(len(conditioned), len(names))] = 1 / units
        to_beta[0, len(conditioned) :] = -centres / units
    columns = twins.by_pair(matrix[:, conditioned] @ inverse)
    return Standardised(
        phenotype=twins.by_pair((phenotype - centre) / unit),
        conditioned=np.where(np.isnan(columns), columns[:, ::-1], columns),
        modelled=twins.by_pair((matrix[:, modelled] - centres) / units),
        masks=twins.zygosity_masks(),
        centre=centre,
        unit=unit,
        column_centres=centres,
        column_units=units,
        to_beta=unit * to_beta,
    )
