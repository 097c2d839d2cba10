"""Tests of the degree of a polynomial mean curve."""

import math

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from pyport.errors import ModelError, require_count
from pyport.fit.fit import Fit, solution_of
from pyport.formula.model_formula import ModelFormula
from pyport.formula.parser import parse
from pyport.formula.syntax import Name, names_in
from pyport.growth.norms_solution import NormsSolution
from pyport.inference.centiles import GrowthReference
from pyport.results.table import Table


def _other_terms(formula: ModelFormula, age: str) -> list[str]:
    """All but the fixed terms in age."""
    uses = {label: set(names_in(parse(label))) for label in formula.fixed.labels}
    if mixed := [label for label, names in uses.items() if age in names and len(names) > 1]:
        raise ModelError(f"degree_tests replaces the terms in {age}, but {mixed[0]} has other variables too.")
    others = [label for label, names in uses.items() if age not in names]
    return others + [own.text for own in (*formula.fixed.offsets, *formula.random)]


def degree_tests(fit: Fit[NormsSolution], highest: int) -> Table:
    require_count("highest", highest)
    solution = solution_of(fit)
    solution.design.require_original("degree_tests")
    formula, age = solution.design.specification.formula, GrowthReference(solution).age
    others = " + ".join(_other_terms(formula, age))
    rows, last_deviance = [], math.nan
    for degree in range(1, highest + 1):
        changed = f"{formula.response.text} ~ poly({Name(age).text}, {degree}) + {others}"
        own = fit.update(changed, boxcox=solution.found.power)
        fixed = solution_of(own).fixed
        if degree not in fixed.kept:
            raise ModelError(f"The ages do not determine a polynomial of degree {degree}.")
        statistic = last_deviance - own.deviance()
        if solution.sample.weights and degree > 1:
            statistic = fixed.values[degree] ** 2 / fixed.covariance[degree, degree]
        rows.append((own.loglik(), own.bic(), statistic, chdtrc(1, np.maximum(statistic, 0))))
        last_deviance = own.deviance()
    test = "Wald" if solution.sample.weights else "likelihood-ratio"
    return Table(
        rows,
        index=pd.Index(np.arange(1, highest + 1), name="degree"),
        columns=["loglik", "bic", "statistic", "p_value"],
        heading=[f"Each degree in {age} against the one below: {test} tests"],
    )
