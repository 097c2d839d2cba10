"""Validation leaves no public method out."""

import pyport as pp
from pyport.parity.validation.methods import WITHOUT_COUNTERPART, public_methods, results_of
from pyport.parity.validation.suite import SUITE
from pyport.results.call import origin_of
from tests.support import quietly

# Each returns plain numbers, which the audit of the fit compares.
NUMBERS = {"aic", "bic", "deviance", "df_residual", "is_singular", "loglik", "ngrps", "nobs", "sigma"}
NUMBERS |= {"f_test", "gaic", "null_deviance", "r_squared"}


def test_every_public_method_is_validated_for_some_model():
    public, validated = set(), set()
    for check in SUITE:
        with quietly():
            fit = getattr(pp, check.model)(check.formula, check.data(), **check.options)
            validated |= {origin_of(result).method for result in results_of(check.name, fit)}
        public |= set(public_methods(fit))
    assert public - validated == WITHOUT_COUNTERPART | NUMBERS
    assert {"emmeans", "pairs", "contrast"} <= validated
