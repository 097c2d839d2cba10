"""Tests of a twin model's covariates."""

import pytest

import pyport as pp
from tests.support import assert_close, quietly
from tests.support.twin import PAIRS, simulated


@pytest.mark.parametrize("formula", ["y ~ x1 + sex", "y ~ x1 + sex * zygosity"])
def test_type_three_tests_beside_an_incomplete_covariate_do_not_depend_on_the_contrasts(formula):
    with quietly():
        treatment, summed = (
            pp.ace(formula, simulated(), **PAIRS, contrasts={"sex": coding}) for coding in ("treatment", "sum")
        )
    assert_close(treatment.anova().statistic, summed.anova().statistic, 1e-5)
    assert_close(summed.anova().statistic["x1"], summed.tidy().set_index("term").statistic["x1"] ** 2, 1e-8)
