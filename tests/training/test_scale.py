"""Many rows, and many columns."""

from dataclasses import replace

import numpy as np
import pytest
import sets
from scipy import stats

from fboost.core import Sample, to_float32
from fboost.densities.student import StudentT
from fboost.io.schema import as_saved
from fboost.training.capacity import Capacity, has_many_rows
from fboost.training.made import MADEFitter, View, start_made
from fboost.training.orders import leaves_last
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


def test_a_wide_hierarchy_is_undone_by_its_top_alone(pyro_host):
    rng = np.random.default_rng(0)
    log_scale, mean, *deviates = white = rng.normal(size=(140, 4000))
    rows = np.vstack([mean + np.exp(0.5 * log_scale) * deviates, mean, log_scale]).T
    log_p = stats.norm.logpdf(white).sum(0) - 138 * 0.5 * log_scale
    q = pyro_host.Boosted.fit(rows[:2000])
    assert q.report.stopped == "the warps leave little to find"
    # A Gaussian with the exact moments is over 30 nats off.
    assert (log_p[2000:] - q.logpdf(rows[2000:])).mean() < 0.6


def test_capacity_grows_with_the_rows_and_no_faster():
    counts = 50_000, 500_000
    few, many = (
        Capacity.large(Sample.independent(np.zeros((count, 16))), np.zeros(16), False)
        for count in counts
    )
    work = [one.steps * one.batch * one.width for one in (few, many)]
    assert many.width > 2 * few.width
    assert work[1] < 10 * work[0]
    one_of_many = np.append(0.1, np.zeros(63))
    assert Capacity.large(
        Sample.independent(np.zeros((50_000, 64))), one_of_many, False
    ).varies_shape
    assert not has_many_rows(Sample.independent(np.zeros((20_000, 16))))


@pytest.mark.parametrize("varies_shape", [True, False])
def test_a_large_network_draws_from_its_own_density_after_saving(host, varies_shape):
    """For any narrower density p, the mean of p / q at draws from q is one."""
    rng, own = np.random.default_rng(0), host.Boosted._host_type.default()
    capacity = Capacity(300, 1, learns_activation=True, varies_shape=varies_shape)
    start, rules = start_made(
        Sample.independent(rng.normal(size=(500, 3))), np.arange(3), rng, 0, capacity
    )
    moved = {
        name: (value := getattr(start, name)) + 0.07 * rule.scale * rng.normal(size=value.shape)
        for name, rule in rules.items()
    }
    network = own.place(as_saved(replace(start, **moved), np.float32))
    with own.seeded(0) as key:
        rows = own.compile(lambda key: network.sample(own.ops, key, 40_000))(key)
    log_q, rows = (
        own.to_numpy(own.compile(lambda x: network.log_prob(own.ops, x))(rows)),
        own.to_numpy(rows),
    )
    narrow = stats.multivariate_normal(np.median(rows, axis=0), 0.3 * np.cov(rows.T))
    assert np.exp(narrow.logpdf(rows) - log_q).mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("gap", "varies_shape"), [(0, False), (3, True)])
def test_mixtures_change_shape_only_where_the_rows_ask(gap, varies_shape):
    rng, ones = np.random.default_rng(0), np.ones(3)
    rows = rng.normal(size=(20_000, 3))
    rows[:, 2] += np.sin(rows[:, 0]) + gap * rng.choice([-1, 1], len(rows)) * (rows[:, 1] > 0)
    sample = Sample.independent((rows / rows.std(0)).astype("f4"))
    floor, view = to_float32(StudentT.floor(ones, ones)), View((), np.arange(3), ones < 0)
    (pilot := MADEFitter((sample[5000:], sample[:5000]), floor, view, rng)).run(0.2)
    assert Capacity.large(sample, pilot.mixing_gains(), False).varies_shape == varies_shape


def test_a_shuffled_hierarchy_is_put_back_in_order():
    rng, parents = np.random.default_rng(0), [0, 0, 1, 1, 1, 2, 2, 2]
    rows = rng.normal(size=(50_000, 9))
    for column, parent in enumerate(parents, 1):
        rows[:, column] *= np.exp(0.3 * rows[:, parent])
    shuffle = rng.permutation(9)
    order = shuffle[leaves_last(Sample.independent((rows / rows.std(0))[:, shuffle]), rng)]
    places = np.argsort(order)
    assert (places[parents] < places[1:]).all()
