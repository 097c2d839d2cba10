"""The compiled chances and draws of the twin sampler, against scipy's."""

import numba
import numpy as np
import pytest
from scipy import special, stats

from pyport.numerics.pair_normal import below, owens_t, positive_pair


@numba.njit
def chances(h, ah):
    return below(ah), owens_t(h, ah, below(-h), below(-abs(ah)))


@numba.njit
def pairs(first, second, correlation, stream):
    return [positive_pair(first, second, correlation, (1 - correlation**2) ** 0.5, stream) for _ in range(20_000)]


@pytest.mark.parametrize("h", [1e-9, 0.4, 2.0, 6.0])
def test_tails_and_owens_t_keep_their_digits(h):
    ah = np.linspace(-12, 12, 961)
    tails, integrals = np.array([chances(h, own) for own in ah]).T
    np.testing.assert_allclose(tails, special.ndtr(ah), rtol=1e-13)
    np.testing.assert_allclose(
        integrals, special.owens_t(h, ah / h), rtol=0, atol=1e-12
    )  # A tenth of a chance that counts.


@pytest.mark.parametrize(("first", "second", "correlation"), [(0.5, -1, 0.8), (-0.5, 0.2, -0.7), (1, 2, 0.0)])
def test_a_positive_pair_is_a_normal_one_cut_at_zero(first, second, correlation):
    drawn = np.array(pairs(float(first), float(second), correlation, np.ones(1, dtype=np.uint64)))
    whole = np.random.default_rng(1).multivariate_normal([first, second], [[1, correlation], [correlation, 1]], 400_000)
    kept = whole[(whole > 0).all(axis=1)]
    for direction in ([1, 0], [0, 1], [1, -1]):
        assert stats.ks_2samp(drawn @ direction, kept @ direction).pvalue > 0.001
