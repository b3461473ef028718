"""The density against independent truths: quadrature, finite differences and known targets."""

import numpy as np
import pytest
from hosts import draws, log_prob
from scipy import special, stats
from truths import Branches, Ring, TwoModes, agreement, funnel, grid, kl, mass

RANGES = {"ring": [(-9, 9), (-9, 9)], "modes": [(-12, 12)], "bounded": [(0, 14), (0, 1)]}
EVERY = ["ring", "modes", "funnel", "branches", "bounded", "narrow"]


@pytest.mark.parametrize("name", ["ring", "modes"])
def test_the_boosted_fixtures_have_several_active_factors(host, fitted, name):
    alphas = host.numpy(fitted(name).alphas)
    assert len(alphas) >= 3
    assert (alphas > 0.1).all()
    assert alphas[-1] == 1
    assert fitted(name).report.log_z_se < 0.005


@pytest.mark.parametrize("name", RANGES)
def test_mass_is_one(host, fitted, name):
    assert mass(host, fitted(name), *RANGES[name]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", RANGES)
def test_draws_agree_with_the_density(host, fitted, name):
    q = fitted(name)
    assert agreement(host, q, draws(host, q, 40_000), *RANGES[name]) > 1e-3


def test_the_agreement_check_can_fail(host, fitted):
    q = fitted("modes")
    assert agreement(host, q, 1.03 * draws(host, q, 40_000), *RANGES["modes"]) < 1e-6


def test_a_network_draws_from_its_own_density(host, fitted):
    """E_q[p / q] is one only if the draws follow log_prob and it is normalised."""
    q = fitted("branches")
    assert "network" in q.report.base
    rows = draws(host, q, 40_000)
    ratios = np.exp(Branches.log_prob(rows) - log_prob(host, q, rows))
    assert ratios.mean() == pytest.approx(1, abs=0.015)


def test_draws_made_one_at_a_time_agree_with_the_density(host):
    parts = [host.dist.Normal(-4.0, 0.5), host.Boosted.fit(TwoModes.draw(300))]
    q = host.api.mix(parts, [0.2, 0.8])
    drawn = np.array([host.numpy(host.draw(q, (), seed)) for seed in range(2000)])
    assert agreement(host, q, drawn, (-8, 8), cells=3) > 1e-3


def test_single_draws_by_rejection_agree_with_the_density(host):
    rows = np.random.default_rng(0).exponential(size=2000)
    q = host.Boosted.fit(rows, support=host.constraints.positive)
    assert "margins" in q.report.base
    drawn = np.array([host.numpy(host.draw(q, (), seed)) for seed in range(1000)])
    assert stats.kstest(drawn, lambda x: host.numpy(q.cdf(x))).pvalue > 1e-3


def test_draws_are_independent(host, fitted):
    drawn = draws(host, fitted("modes"), 40_000)
    assert len(np.unique(drawn)) > 39_500
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 0.02


@pytest.mark.parametrize("name", EVERY)
def test_log_prob_is_the_formula(host, fitted, name):
    q = fitted(name)
    x = host.draw(q, (50,))
    formula = q.base.log_prob(x) + q.log_factors(x) @ q.alphas - q.log_z
    np.testing.assert_allclose(host.numpy(q.log_prob(x)), host.numpy(formula), atol=1e-4)


@pytest.mark.parametrize("name", ["ring", "funnel", "branches", "bounded"])
def test_gradients_agree_with_finite_differences(host, fitted, name):
    q = fitted(name)
    x = draws(host, q, 50)
    with host.float64():
        steps = 1e-6 * np.eye(x.shape[1])
        numeric = [
            (log_prob(host, q, x + step) - log_prob(host, q, x - step)) / 2e-6 for step in steps
        ]
        np.testing.assert_allclose(
            host.gradient(q.log_prob, x), np.transpose(numeric), rtol=1e-3, atol=1e-3
        )


@pytest.mark.parametrize("name", ["ring", "modes", "funnel", "branches", "narrow"])
def test_far_out_it_is_finite_with_a_finite_gradient(host, fitted, name):
    q = fitted(name)
    near = draws(host, q, 50)
    signs = np.random.default_rng(0).choice([-1, 0, 1], near.shape)
    far = near.mean(0) + signs * near.std(0) * np.resize([50, 1e4], near.shape[::-1]).T
    assert np.isfinite(log_prob(host, q, far)).all()
    assert np.isfinite(host.gradient(q.log_prob, far)).all()


def test_outside_the_support_it_is_minus_infinity(host, fitted):
    q = fitted("bounded")
    outside = [[-1, 0.5], [1, 1.5], [1, -1e-9], [np.nan, 0.5], [np.inf, 0.5]]
    edges = [[0, 0.5], [1e-30, 0.5], [1, 1], [1, 0], [1e30, 0.5]]
    assert (log_prob(host, q, outside) == -np.inf).all()
    assert np.isfinite(log_prob(host, q, edges)).all()
    assert np.isfinite(host.gradient(q.log_prob, outside + edges)).all()
    assert (log_prob(host, fitted("ring"), [[np.nan, 0], [0, -np.inf]]) == -np.inf).all()


def test_a_million_bounded_draws_have_a_finite_log_prob(host):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.beta(0.5, 0.5, 1200), 5 + rng.exponential(1, 1200) ** 2])
    q = host.Boosted.fit(
        rows, support=[host.constraints.unit_interval, host.constraints.greater_than(5.0)], rounds=0
    )
    drawn = host.draw(q, (1_000_000,))
    assert np.isfinite(host.numpy(q.log_prob(drawn))).all()
    assert (host.numpy(drawn).min(0) > [0, 5]).all()
    assert host.numpy(drawn)[:, 0].max() < 1


def test_fits_are_close_to_known_targets(host, fitted):
    assert kl(host, TwoModes.log_prob, host.Boosted.fit(TwoModes.draw(4000)), (-12, 12)) < 0.005
    assert kl(host, Ring.log_prob, host.Boosted.fit(Ring.draw(4000)), *RANGES["ring"]) < 0.02
    rows, log_p = funnel(5000, 3, seed=1)
    assert (log_p - log_prob(host, fitted("funnel"), rows)).mean() < 0.02


def test_moments_agree_with_quadrature(host, fitted):
    q = fitted("bounded")
    points, volume = grid(*RANGES["bounded"])
    masses = np.exp(log_prob(host, q, points)) * volume
    mean = masses @ points
    np.testing.assert_allclose(host.numpy(q.mean), mean, rtol=0.01)
    np.testing.assert_allclose(host.numpy(q.variance), masses @ (points - mean) ** 2, rtol=0.03)
    np.testing.assert_allclose(host.numpy(fitted("narrow").variance), [1, 1e-10], rtol=0.06)


@pytest.mark.parametrize("seed", range(4))
def test_few_rows_do_not_give_a_scale_absurd_draws(pyro_host, seed):
    rng = np.random.default_rng(seed)
    scale = 5 * abs(rng.normal(size=100))
    rows = np.column_stack([scale, rng.normal(size=(100, 4)) * scale[:, None]])
    support = [pyro_host.constraints.positive] + [pyro_host.constraints.real] * 4
    q = pyro_host.Boosted.fit(rows, support=support)
    assert float(q.mean[0]) == pytest.approx(scale.mean(), rel=0.25)
    assert float(q.variance[0]) ** 0.5 < 3 * scale.std()


def test_moments_that_may_not_exist_are_not_invented(host):
    q = host.Boosted.fit(TwoModes.draw(500), base=host.dist.Cauchy(0.0, 2.0), rounds=0)
    with pytest.raises(NotImplementedError):
        _ = q.mean


@pytest.mark.slow
def test_a_classifier_cannot_hide_mass_where_no_negative_lands(host):
    """From one Gaussian, far modes in 6-D once scored well only because Z was underestimated."""
    rng = np.random.default_rng(1)
    centres = rng.normal(0, 4, (5, 6))

    def truth(rows):
        return special.logsumexp(
            stats.norm.logpdf(rows[:, None], centres, 0.5).sum(-1), axis=1
        ) - np.log(5)

    def draw(count):
        return centres[rng.integers(5, size=count)] + rng.normal(0, 0.5, (count, 6))

    q = host.Boosted.fit(draw(4000), base="gaussian", rounds=3)
    # Z by importance sampling from the truth and a wide Gaussian, neither of which the fit knows.
    wide = stats.multivariate_normal(centres.mean(0), 1.5 * np.cov(draw(4000).T))
    rows = np.vstack([draw(60_000), wide.rvs(60_000, rng)])
    log_proposal = np.logaddexp(truth(rows), wide.logpdf(rows)) - np.log(2)
    log_mass = special.logsumexp(log_prob(host, q, rows) - log_proposal) - np.log(len(rows))
    assert abs(log_mass) < 0.02
    fresh = draw(5000)
    assert (truth(fresh) - log_prob(host, q, fresh)).mean() + log_mass < 0.25
    assert q.report.acceptance_rate >= 0.02


@pytest.mark.slow
def test_nuts_draws_keep_the_weights_of_separate_modes(host, fitted):
    q = fitted("modes")
    by_nuts, exact = host.numpy(q.sample_nuts(3000, seed=1)), draws(host, q, 40_000)
    assert by_nuts.shape == (3000,)
    assert (by_nuts < -1).mean() == pytest.approx((exact < -1).mean(), abs=0.03)
    assert stats.ks_2samp(by_nuts, exact).statistic < 0.04


def test_nuts_moves_its_chains_and_respects_bounds(host, fitted):
    q = fitted("bounded")
    rows = host.numpy(q.sample_nuts(4096))
    first, second = rows.reshape(2, -1, 2)
    assert abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.8
    assert agreement(host, q, second, *RANGES["bounded"]) > 1e-3
