"""Many rows, and many columns."""

import numpy as np
import pytest
import sets

from fboost.core import Sample
from fboost.training.capacity import Capacity, has_many_rows
from fboost.training.structured import factor_whitener, sparse_whitener

CHAIN = 0.7 ** abs(np.subtract.outer(np.arange(40), np.arange(40)))


def _kl(whitener, covariance):
    white = whitener @ covariance @ whitener.T
    return (np.trace(white) - len(white) - np.linalg.slogdet(white)[1]) / 2


def test_a_sparse_estimate_finds_exactly_a_chains_neighbours():
    whitener = sparse_whitener(CHAIN, 1000)
    np.testing.assert_allclose(whitener.T @ whitener, np.linalg.inv(CHAIN), atol=1e-6)
    assert np.count_nonzero(whitener) == 79


def test_factors_are_found_only_where_there_are_some():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(40, 2))
    rows = rng.multivariate_normal(np.zeros(40), truth := CHAIN + loadings @ loadings.T, 1000)
    raw = np.linalg.inv(np.linalg.cholesky(covariance := np.cov(rows.T)))
    assert _kl(factor_whitener(covariance, 1000), truth) < _kl(raw, truth) / 2
    assert factor_whitener(np.cov(rng.normal(size=(40, 1000))), 1000) is None


def test_a_wide_posterior_is_far_closer_than_its_raw_covariance_could_be(pyro_host):
    data = sets.synthetic(sets.hierarchy, 2000, dim=150)
    kl = data.true_loglik - float(pyro_host.Boosted.fit(data.train).log_prob(data.test).mean())
    assert kl < 150**2 / (4 * 2000) / 4


@pytest.mark.slow
def test_a_wide_posterior_keeps_its_curves(pyro_host):
    data = sets.synthetic(sets.curve, 4000, dim=130)
    q, gaussian = (
        pyro_host.Boosted.fit(data.train, base=one, rounds=0) for one in ("auto", "gaussian")
    )
    ours, plain = (
        data.true_loglik - float(one.log_prob(data.test).mean()) for one in (q, gaussian)
    )
    assert ours < plain / 10


def test_capacity_grows_with_the_rows_and_no_faster():
    counts = 50_000, 500_000
    few, many = (
        Capacity.large(Sample.independent(np.zeros((count, 16))), 0, False) for count in counts
    )
    work = [one.steps * one.batch * one.width for one in (few, many)]
    assert many.width > 2 * few.width
    assert work[1] < 10 * work[0]
    assert not has_many_rows(Sample.independent(np.zeros((20_000, 16))))
