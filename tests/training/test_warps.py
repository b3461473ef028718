"""Warps: that they are the bijections they claim, and find what they should."""

import numpy as np
import pytest
import torch
from hosts import draws, log_prob
from scipy import stats
from truths import agreement, funnel, mass

from fboost.core.arrays import NUMPY
from fboost.core.records import map_arrays
from fboost.core.sample import Sample
from fboost.core.stepwise import select_terms
from fboost.training.warps import WarpFitter
from pyro_fboost.host import TorchHost


def skewed_curve(count, seed=0):
    rng = np.random.default_rng(seed)
    first = stats.skewnorm.rvs(4, size=count, random_state=rng)
    return np.column_stack([rng.normal(0.5 * first**2, 0.3 * np.exp(0.4 * first)), first])


def banana(count, dim, seed=0):
    """A chain of parabolas, and its log-density."""
    noise = np.random.default_rng(seed).standard_normal((count, dim))
    rows = noise.copy()
    for column in range(1, dim):
        rows[:, column] = 0.4 * rows[:, column - 1] ** 2 - 1 + 0.5 * noise[:, column]
    return rows, stats.norm.logpdf(noise).sum(1) - (dim - 1) * np.log(0.5)


def test_each_warp_has_the_inverse_and_the_jacobian_that_it_states():
    rng, host = np.random.default_rng(0), TorchHost(torch.float64, torch.device("cpu"))
    rows = np.hstack([skewed_curve(3000), funnel(3000, 3, seed=1)[0] / 3])
    sample = Sample.independent(rows)
    warps = WarpFitter(sample, np.zeros(5, bool), np.array([2, 1, 4, 0, 3]), rng)(sample, rng)
    assert [type(warp).__name__ for warp in warps] == ["SparseAutoregressive", "SinhArcsinh"]
    # Some far past the data, where an autoregression's inputs and precisions are clipped.
    rows = rows[:12] * np.repeat([1, 4, 30], 4)[:, None]
    for warp in map_arrays(warps, lambda array: array.astype(float)):
        moved, log_jacobian = warp.forward(NUMPY, rows)
        back, back_log_jacobian = warp.inverse(NUMPY, moved)
        np.testing.assert_allclose(back, rows, rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(back_log_jacobian, -log_jacobian, atol=1e-5)
        twin = host.place(warp)
        jacobian = torch.func.jacrev(lambda x, twin=twin: twin.forward(host.ops, x[None])[0][0])
        expected = [jacobian(point).slogdet()[1] for point in host.to_host(rows)]
        np.testing.assert_allclose(log_jacobian, expected, atol=1e-5)


def test_a_warped_fit_is_normalised_and_draws_from_its_own_density(host):
    q, ranges = host.Boosted.fit(skewed_curve(3000)), [(-3, 15), (-2, 5)]
    assert "warped" in q.report.base
    assert mass(host, q, *ranges) == pytest.approx(1, abs=0.003)
    assert agreement(host, q, draws(host, q, 40_000), *ranges, cells=30) > 1e-3


@pytest.mark.parametrize(("target", "tails"), [(funnel, ""), (banana, ", with heavy tails")])
def test_curves_and_funnels_are_found_in_any_order_of_the_columns(pyro_host, target, tails):
    order = [3, 1, 0, 4, 2]
    q = pyro_host.Boosted.fit(target(4000, 5)[0][:, order])
    rows, log_p = target(10_000, 5, seed=1)
    assert q.report.base == "1 warped Gaussian" + tails
    assert (log_p - log_prob(pyro_host, q, rows[:, order])).mean() < 0.03


@pytest.mark.parametrize("seed", [5, 7])
def test_a_row_far_past_a_warps_range_costs_little(pyro_host, seed):
    rows, log_p = banana(10_000, 5, seed=99)
    q = pyro_host.Boosted.fit(banana(3000, 5, seed)[0], rounds=0)
    assert (log_p - log_prob(pyro_host, q, rows)).mean() < 0.08


@pytest.mark.parametrize("value", [60, 1e6])
def test_a_few_outlying_values_do_not_hide_a_funnel(pyro_host, value):
    rows = funnel(4000, 3)[0]
    rows[[10, 20, 30], [0, 0, 1]] = value, -value, 100 * value
    test, log_p = funnel(10_000, 3, seed=1)
    q = pyro_host.Boosted.fit(rows, rounds=0)
    assert (log_p - log_prob(pyro_host, q, test)).mean() < 0.03


def test_weights_steer_a_warp(pyro_host):
    """Weighted toward a funnel, draws of one that is too wide give the right one."""
    wide = funnel(20_000, 3)[0] * [1, 1.4, 1.4]
    sizes = np.exp(wide[:, :1] / 2)
    log_weights = stats.norm.logpdf(wide[:, 1:], 0, sizes) - stats.norm.logpdf(
        wide[:, 1:], 0, 1.4 * sizes
    )
    q = pyro_host.Boosted.fit(wide, weights=np.exp(log_weights.sum(1)))
    rows, log_p = funnel(10_000, 3, seed=1)
    assert (log_p - log_prob(pyro_host, q, rows)).mean() < 0.01


def test_selection_drops_a_term_that_later_ones_explain():
    rng = np.random.default_rng(0)
    terms = np.vstack([np.ones(500), rng.standard_normal((20, 500))])
    target = 2 + terms[4] + terms[9] + 0.1 * rng.standard_normal(500)
    terms[15] = terms[4] + terms[9] + 0.5 * terms[15]  # the best single term
    chosen = select_terms(terms, target, np.ones(500), np.full(21, 16 / 500), most=10)
    assert sorted(chosen) == [0, 4, 9]
