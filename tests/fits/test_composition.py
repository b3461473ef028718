"""Marginals, conditionals, powers and mixtures, against answers in closed form."""

import functools

import numpy as np
import pytest
from hosts import draws, log_prob
from scipy import stats
from truths import TwoModes, agreement, grid, kl, mass


@functools.cache
def curved(host):
    """a ~ N(0, 1) and b ~ N(a^2, 0.5^2)"""
    a, noise = np.random.default_rng(0).standard_normal((2, 5000))
    return host.Boosted.fit({"a": a, "b": a**2 + 0.5 * noise}, rounds=0)


def along(host, q, low, high):
    x, width = grid((low, high))
    return x, np.exp(log_prob(host, q, x[:, None])) * width


def distance(masses, log_density):
    truth = np.exp(log_density - log_density.max())
    return 0.5 * abs(masses - truth / truth.sum()).sum()


def test_marginal(host):
    q = curved(host).marginal(["a"])
    x, masses = along(host, q, -8, 8)
    assert q.names == ["a"]
    assert distance(masses, stats.norm.logpdf(x)) < 0.025


def test_condition_finds_both_branches(host):
    x, masses = along(host, curved(host).condition({"b": 2.0}), -5, 5)
    assert masses.sum() == pytest.approx(1, abs=0.01)
    assert distance(masses, log_prob(host, curved(host), np.column_stack([x, 0 * x + 2]))) < 0.03
    assert distance(masses, stats.norm.logpdf(x) + stats.norm.logpdf(2, x**2, 0.5)) < 0.08


def test_unnamed_columns_go_by_number(pyro_host, fitted_in):
    q = fitted_in(pyro_host, "bounded")
    assert kl(pyro_host, lambda x: stats.beta.logpdf(x, 6, 3), q.marginal(1), (0, 1)) < 0.005
    with pytest.raises(ValueError, match="inside the support"):
        q.condition({1: 2.0})
    with pytest.raises(ValueError, match="column numbers"):
        q.marginal(["a"])


def test_the_power_prior(host):
    q = host.Boosted.fit({"x": np.random.default_rng(0).normal(2, 0.5, 20_000)})

    def model():
        host.ppl.sample("x", host.dist.Normal(0.0, 2.0))

    precision = 0.8 / 4 + 0.2 * 4
    for tempered in (q.temper(0.2, host.dist.Normal(0.0, 2.0)), q.temper(0.2, model=model)):
        x, masses = along(host, tempered, -10, 12)
        assert (
            distance(masses, stats.norm.logpdf(x, 0.2 * 4 * 2 / precision, precision**-0.5)) < 0.02
        )


def test_a_bare_power_acts_in_unconstrained_space(host):
    rows = np.random.default_rng(0).lognormal(1, 0.3, 20_000)
    logs = np.log(
        draws(host, host.Boosted.fit(rows, support=host.constraints.positive).temper(0.25), 20_000)
    )
    assert (logs.mean(), logs.std()) == pytest.approx((1, 0.6), abs=0.03)


def test_a_small_power_of_heavy_tails_is_still_a_distribution(pyro_host):
    q = pyro_host.Boosted.fit(
        TwoModes.draw(2000), base=pyro_host.dist.Cauchy(0.0, 2.0), rounds=0
    ).temper(0.1)
    assert mass(pyro_host, q, (-1e5, 1e5)) == pytest.approx(1, abs=0.02)


def test_robustify_lets_conflicting_data_win(host):
    q = host.Boosted.fit(np.random.default_rng(0).normal(0, 1, 2000))
    robust = q.robustify(0.1)
    x, _ = grid((-10, 40))

    def posterior_mean(prior):
        log_posterior = log_prob(host, prior, x) + stats.norm.logpdf(25, x)
        return np.average(x, weights=np.exp(log_posterior - log_posterior.max()))

    assert posterior_mean(q) < 14
    assert posterior_mean(robust) == pytest.approx(25, abs=0.3)
    assert mass(host, robust, (-300, 300)) == pytest.approx(1, abs=0.005)
    assert agreement(host, robust, draws(host, robust, 8000), (-60, 60)) > 1e-3


def test_mix_is_exact_and_serves_as_a_prior(host, fitted):
    parts = [
        fitted("modes"),
        host.Boosted.fit(np.random.default_rng(0).normal(6, 1, 500)),
        host.dist.Normal(0.0, 3.0),
    ]
    q, x = host.api.mix(parts, [2, 1, 1]), np.linspace(-8, 10, 50)
    expected = np.log(
        np.array([0.5, 0.25, 0.25]) @ np.exp([log_prob(host, part, x) for part in parts])
    )
    np.testing.assert_allclose(log_prob(host, q, x), expected, atol=1e-4)
    assert agreement(host, q, draws(host, q, 8000), (-12, 12)) > 1e-3

    def model():
        host.ppl.sample("y", host.dist.Normal(host.ppl.sample("x", q), 0.1), obs=host.array(6.0))

    assert float(host.medians(model, host.autoguide.AutoDelta(model), 150)["x"]) == pytest.approx(
        6, abs=0.05
    )


def test_a_mixture_lives_on_the_union_of_its_supports(host):
    rng, constraints = np.random.default_rng(0), host.constraints
    positive = host.Boosted.fit(rng.gamma(3, size=500), support=constraints.positive)
    negative = host.Boosted.fit(-1 - rng.gamma(3, size=500), support=constraints.less_than(-1.0))
    for other, below in ((host.dist.Normal(-2.0, 1.0), stats.norm.cdf(2) / 2), (negative, 0.5)):
        q, x = host.api.mix([positive, other]), np.array([-3.0, 2.0])
        expected = np.logaddexp(log_prob(host, positive, x), log_prob(host, other, x)) - np.log(2)
        np.testing.assert_allclose(log_prob(host, q, x), expected, atol=1e-4)
        assert (draws(host, q, 20_000) < 0).mean() == pytest.approx(below, abs=0.012)
        assert np.isfinite(host.gradient(q.log_prob, x)).all()
        assert host.numpy(q.support.check(host.array(x))).all()


def test_an_angle_mixes_with_a_von_mises(host):
    angles = np.random.default_rng(0).vonmises(2, 4, 500)
    q = host.Boosted.fit(angles, support=host.api.periodic(-np.pi, np.pi))
    mixed = host.api.mix([q, host.dist.VonMises(host.array(0.0), host.array(1.0))])
    assert mass(host, mixed, (-10, 10)) == pytest.approx(1, abs=0.01)


def test_supports_of_different_dimension_are_not_mixed(pyro_host):
    rows = np.random.default_rng(0).dirichlet([2, 3, 4], 200)
    q = pyro_host.Boosted.fit(rows, support=pyro_host.constraints.simplex)
    with pytest.raises(ValueError, match=r"supports differ.*simplex.*Normal"):
        pyro_host.api.mix([q, pyro_host.dist.Normal(pyro_host.array([0] * 3), 1.0)])


def test_what_cannot_be_mixed(pyro_host, fitted_in):
    mix, q = pyro_host.api.mix, curved(pyro_host)
    renamed = pyro_host.Boosted.fit(
        dict(zip("ba", np.random.default_rng(0).normal(size=(2, 50)), strict=True))
    )
    for parts, weights, message in [
        ([q, q], [1, -1], "weights"),
        ([q, renamed], None, "different sites"),
        ([q, fitted_in(pyro_host, "modes")], None, "columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            mix(parts, weights)


def test_the_report_and_the_terms_agree_after_robustify(host, fitted):
    q, x = fitted("modes").robustify(), host.array([-3.0, 0.5, 30.0])
    assert (len(q.report.rounds), len(q.alphas), q.report.log_z, float(q.log_z)) == (0, 0, 0, 0)
    assert "boosted for 3 rounds" in q.report.base
    assert q.report.log_z_se == fitted("modes").report.log_z_se
    np.testing.assert_array_equal(q.base.log_prob(x) + q.log_factors(x) @ q.alphas, q.log_prob(x))
