"""MALA against densities whose distribution functions are known."""

import numpy as np
import pytest
from scipy import stats

from fboost.boosting.mala import MALA


def test_exact_draws_stay_exact_and_never_pass_a_bound():
    def gamma(rows):
        return stats.gamma(1.5).logpdf(rows).sum(1), 0.5 / rows - 1

    rng = np.random.default_rng(0)
    start = rng.gamma(1.5, size=(20_000, 2))
    moved = MALA().move(gamma, start, 30, rng)
    assert abs(np.corrcoef(start[:, 0], moved[:, 0])[0, 1]) < 0.3
    assert moved.min() > 0
    assert stats.kstest(moved.ravel(), stats.gamma(1.5).cdf).pvalue > 0.01


def test_particles_that_start_far_off_reach_a_correlated_gaussian():
    covariance = np.array([[100, 0.099], [0.099, 1e-4]])
    precision, rng, mala = np.linalg.inv(covariance), np.random.default_rng(0), MALA()

    def gaussian(rows):
        return -0.5 * (rows @ precision * rows).sum(1), -rows @ precision

    rows = rng.normal([40, 0], [1, 0.01], (5000, 2))
    for _ in range(10):
        rows = mala.move(gaussian, rows, 10, rng)
    np.testing.assert_allclose(np.cov(rows.T), covariance, rtol=0.06)
    assert rows[:, 0].mean() == pytest.approx(0, abs=0.5)
