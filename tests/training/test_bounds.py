"""The density at a bound, and on a circle, against the laws that made the rows."""

import numpy as np
import pytest
from hosts import draws, log_prob
from scipy import stats
from truths import agreement, grid, mass

ROWS = 4000
FINITE = {
    "uniform": stats.uniform(),
    "beta(1, 3)": stats.beta(1, 3),
    "exponential": stats.expon(),
    "half-normal": stats.halfnorm(),
    "half-Cauchy": stats.halfcauchy(),
    "truncated normal": stats.truncnorm(-1, np.inf, 1),
}


def fit(host, law, count=ROWS, **options):
    bounded = law.support()[1] == 1
    support = host.constraints.unit_interval if bounded else host.constraints.positive
    return host.Boosted.fit(law.rvs(count, random_state=0), support=support, **options)


def mass_by_logarithms(host, q, high):
    logs, width = grid((-70, np.log(high)), points=40_000)
    return np.exp(log_prob(host, q, np.exp(logs)) + logs).sum() * width


@pytest.mark.parametrize("name", FINITE)
def test_a_finite_density_at_the_bound_and_the_posterior_after_no_events(host, name):
    q, x = fit(host, law := FINITE[name]), np.array([0, 1e-20, 1e-9, 1e-4])
    np.testing.assert_allclose(log_prob(host, q, x), law.logpdf(x), atol=0.15)
    assert np.isfinite(host.gradient(q.log_prob, x)).all()
    assert mass_by_logarithms(host, q, min(law.support()[1], 1e5)) == pytest.approx(1, abs=0.003)
    rates = np.geomspace(1e-14, 1e-4, 2000)
    weights = rates * np.exp(log_prob(host, q, rates) - 1e6 * rates)
    assert np.average(rates, weights=weights) == pytest.approx(1e-6, rel=0.01)


@pytest.mark.parametrize(
    ("law", "power"), [(stats.gamma(4), 4), (stats.beta(0.5, 0.5), 0.5), (stats.gamma(0.2), 0.2)]
)
def test_a_density_that_vanishes_or_diverges_has_its_own_power(host, law, power):
    q = fit(host, law)
    at_zero, nearest, near = log_prob(host, q, [0, 1e-8, 1e-4])
    assert 1 + (near - nearest) / np.log(1e4) == pytest.approx(power, rel=0.08)
    assert at_zero < -50 if power > 1 else at_zero > 5


def test_an_upper_bound_away_from_zero_and_weights(pyro_host):
    host, gaps = pyro_host, np.random.default_rng(0).exponential(2, 3 * ROWS)
    support = host.constraints.less_than(5.0)
    q = host.Boosted.fit(5 - gaps, support=support, weights=np.exp(-gaps / 2))
    np.testing.assert_allclose(log_prob(host, q, [5, 4.999, 3]), [0, 0, -2], atol=0.1)


def test_a_second_mode_does_not_hide_the_density_at_the_bound(host):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random(ROWS) < 0.5, rng.random(ROWS), rng.beta(60, 40, ROWS))
    q = host.Boosted.fit(rows, support=host.constraints.unit_interval)
    np.testing.assert_allclose(log_prob(host, q, [1e-9, 1 - 1e-6]), np.log(0.5), atol=0.2)
    assert mass(host, q, (0, 1)) == pytest.approx(1, abs=0.005)
    assert agreement(host, q, draws(host, q, 40_000), (0, 1), cells=25) > 1e-3


def test_a_tail_of_outliers_is_no_sign_of_density_at_the_bound(pyro_host):
    rows = 0.5 + 0.03 * np.random.default_rng(0).standard_t(3, ROWS)
    q = pyro_host.Boosted.fit(
        rows[abs(rows - 0.5) < 0.45], support=pyro_host.constraints.unit_interval
    )
    assert log_prob(pyro_host, q, [1e-9, 1e-3]).max() < np.log(0.02)


def test_one_outlier_buys_no_power_law(pyro_host):
    rows = np.append(np.random.default_rng(0).exponential(size=60), 1e6)
    q = pyro_host.Boosted.fit(rows, support=pyro_host.constraints.positive)
    assert draws(pyro_host, q, 20_000).max() < 1e7
    at_bound, at_one = np.exp(log_prob(pyro_host, q, [1e-9, 1]))
    assert 0.5 < at_bound < 2  # as near as sixty rows can tell
    assert at_one == pytest.approx(np.exp(-1), rel=0.25)


def test_a_correlated_column(host):
    rng, constraints = np.random.default_rng(0), host.constraints
    scale = abs(rng.normal(size=2 * ROWS))
    rows = np.column_stack([scale, rng.normal(2 * scale, 0.5)])
    q = host.Boosted.fit(rows, support=[constraints.positive, constraints.real])
    y, width = grid((-3, 3))
    at_bound = np.exp(log_prob(host, q, np.column_stack([0 * y + 1e-9, y]))) * width
    assert at_bound.sum() == pytest.approx(stats.halfnorm.pdf(0), rel=0.12)
    assert np.average(y, weights=at_bound) == pytest.approx(0, abs=0.1)
    assert np.average(y**2, weights=at_bound) ** 0.5 == pytest.approx(0.5, rel=0.1)
    assert mass(host, q, (0, 5), (-3, 12)) == pytest.approx(1, abs=0.004)
    assert agreement(host, q, draws(host, q, 40_000), (0, 3), (-2, 7), cells=20) > 1e-3


def test_a_funnels_neck_and_the_density_of_its_scale(host):
    rng, real = np.random.default_rng(0), host.constraints.real
    scale, mean = abs(rng.normal(size=(ROWS, 1))), rng.normal(size=(ROWS, 1))
    rows = np.hstack([mean + scale * rng.normal(size=(ROWS, 3)), mean, scale])
    q = host.Boosted.fit(rows, support=[real] * 4 + [host.constraints.positive])
    for small in (0.1, 0.003):
        truth = (
            stats.halfnorm.logpdf(small)
            + stats.norm.logpdf([1, -1, 0, 0]).sum()
            - 3 * np.log(small)
        )
        assert log_prob(host, q, [small, -small, 0, 0, small]) == pytest.approx(truth, abs=0.4)
    assert (draws(host, q, 100_000)[:, -1] < 0.005).mean() == pytest.approx(0.004, rel=0.2)


def test_fifty_half_normals(pyro_host):
    host, (rows, fresh) = pyro_host, abs(np.random.default_rng(0).normal(size=(2, ROWS, 50)))
    q, law = host.Boosted.fit(rows, support=host.constraints.positive), stats.halfnorm()
    assert (law.logpdf(fresh).sum(1) - log_prob(host, q, fresh)).mean() < 0.03
    faces = np.where(np.eye(50), 1e-9, 0.7)
    np.testing.assert_allclose(log_prob(host, q, faces), law.logpdf(faces).sum(1), atol=0.4)
    assert (draws(host, q, 20_000) < 0.01).mean() == pytest.approx(law.cdf(0.01), rel=0.05)


def test_the_faces_of_a_simplex(host):
    law = stats.dirichlet([1, 3, 1, 1])
    q = host.Boosted.fit(law.rvs(ROWS, random_state=0), support=host.constraints.simplex)
    faces = np.where(np.eye(4), 1e-7, (1 - 1e-7) / 3)
    found = log_prob(host, q, faces)
    np.testing.assert_allclose(found[[0, 2, 3]], law.logpdf(faces.T)[[0, 2, 3]], atol=0.2)
    assert found[1] < -20


@pytest.mark.parametrize("concentration", [1e-9, 1, 4])
def test_a_circle_has_no_notch(host, concentration):
    rows = np.random.default_rng(0).vonmises(1, concentration, ROWS)
    q = host.Boosted.fit(rows, support=host.api.periodic(-np.pi, np.pi))
    x = np.linspace(-3.1415, 3.1415, 100_001)
    np.testing.assert_allclose(
        log_prob(host, q, x), stats.vonmises.logpdf(x, concentration, 1), atol=0.15
    )


def test_autodelta_finds_a_mode_on_the_bound(host):
    q = fit(host, stats.expon())

    def model():
        host.ppl.sample("rate", q)

    assert float(host.medians(model, host.autoguide.AutoDelta(model), 500, 0.1)["rate"]) < 0.01


@pytest.mark.slow
def test_both_kinds_of_nuts_reach_the_bound(host):
    q = fit(host, stats.halfnorm())

    def model():
        host.ppl.sample(
            "events", host.dist.Poisson(1e6 * host.ppl.sample("rate", q)), obs=host.array(0)
        )

    found = host.numpy(host.mcmc(model, draws=600).get_samples()["rate"])
    assert found.mean() == pytest.approx(1e-6, rel=0.2)
    assert stats.kstest(host.numpy(q.sample_nuts(2000)), stats.halfnorm.cdf).statistic < 0.04
