"""The variance of a predictor that holds conditional modes, with the variance components held fixed."""

from collections.abc import Sequence

import numpy as np

from pyport.formula.design import RandomDesign
from pyport.inference.prediction import random_columns
from pyport.mixed.effects import FittedEffects
from pyport.numerics.arrays import Floats
from pyport.numerics.blocks.pattern import find_pattern
from pyport.numerics.blocks.system import BlockSystem
from pyport.numerics.rank import Basis
from pyport.results.parts import Rows


def prediction_variances(
    effects: FittedEffects, fixed: Basis, weights: Floats, rows: Rows, terms: Sequence[RandomDesign]
) -> Floats:
    """Add the rows to the fitted ones with no weight, and take what would be their leverages at unit weight.

    `fixed` and the working `weights` are in the solver's order of rows. An unseen level counts as a known zero.
    """
    random, unsort, count = effects.random, effects.random.pattern.unsort, len(rows.matrix)
    columns = np.zeros((len(random.columns), count))
    codes = np.zeros((len(random.groupings), count), dtype=np.int64)
    for design, (matrix, groups) in zip(terms, random_columns(rows, terms), strict=True):
        [term] = (term for term in random.terms if term.design is design)
        columns[term.effects] = term.basis.T @ matrix.T * (groups >= 0)
        codes[term.factor] = np.maximum(groups, 0)
    pattern = find_pattern(
        [np.concatenate([grouping.codes, own]) for grouping, own in zip(random.groupings, codes, strict=True)],
        [grouping.count for grouping in random.groupings],
        [place.stop - place.start for place in random.pattern.effects],
    )

    def joined(fitted: Floats, new: Floats) -> Floats:
        return pattern.sort(np.concatenate([unsort(fitted), new], axis=-1))

    columns, weights = joined(random.columns, columns), joined(weights, np.zeros(count))
    dense = joined(fixed.columns, fixed.inverse.T @ rows.matrix.T[fixed.kept])
    # The system needs a response that no column explains, though the variances do not depend on it.
    loaded = np.vstack([dense, np.random.default_rng(0).standard_normal(len(weights))])
    system = BlockSystem(pattern, len(loaded))
    system.load(system.design(columns, loaded), weights, (loaded * weights) @ loaded.T)
    system.factor(effects.covariance)
    variances = pattern.unsort(system.leverages(effects.covariance, columns, dense))
    return effects.sigma**2 * variances[len(variances) - count :]
