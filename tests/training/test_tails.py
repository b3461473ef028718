"""A fit's tails decide a posterior that lands in them. Each answer here is conjugate or exact."""

import numpy as np
import pytest
from hosts import draws, log_prob
from scipy import stats
from truths import agreement, funnel, grid, mass

ROWS = 4000


def marginal_posterior(host, q, others, value, sd):
    """The mean and sd of the first column after a measurement, summed over draws of the others."""
    x = np.linspace(-4, 12, 161)
    points = np.concatenate(
        [np.tile(x[:, None, None], (1, len(others), 1)), others[None].repeat(161, 0)], -1
    )
    joint = np.exp(log_prob(host, q, points))
    weights = (joint / joint.sum(0)).mean(1) * stats.norm.pdf(value, x, sd)
    mean = np.average(x, weights=weights)
    return mean, np.average((x - mean) ** 2, weights=weights) ** 0.5


NEIGHBOURS = {
    "skewed": lambda rng: rng.gamma(20, size=ROWS),
    "cauchy": lambda rng: rng.standard_cauchy(ROWS),
    "outliers": lambda rng: rng.normal(size=ROWS) * np.where(np.arange(ROWS) < 2, 1e3, 1),
    "ring": lambda rng: (
        np.exp(2j * np.pi * rng.random(ROWS)).view(float).reshape(-1, 2)
        + rng.normal(0, 0.05, (ROWS, 2))
    ),
}


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_a_gaussian_column_keeps_its_tail_whatever_is_beside_it(pyro_host, neighbour):
    rng = np.random.default_rng(1)
    rows = np.column_stack([rng.normal(size=ROWS), NEIGHBOURS[neighbour](rng)])
    q = pyro_host.Boosted.fit(rows, rounds=0)
    # 4.9 sigma away, and half as precise: the posterior takes a fifth of the way.
    mean, sd = marginal_posterior(pyro_host, q, rows[100:400, 1:], 11.0, 2.0)
    assert mean == pytest.approx(11 / 5, abs=0.2)
    assert sd == pytest.approx(0.8**0.5, abs=0.05)


@pytest.mark.slow
def test_condition_five_sd_out(pyro_host):
    rng = np.random.default_rng(0)
    a, b = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], ROWS).T
    q = pyro_host.Boosted.fit({"a": a, "b": b, "c": rng.gumbel(size=ROWS)})
    a = draws(pyro_host, q.condition({"b": -5.0}), 20_000)[:, 0]
    assert (a.mean(), a.std()) == pytest.approx((-4, 0.6), abs=0.15)


@pytest.mark.parametrize("robust", [False, True])
def test_default_nuts_finds_a_thin_ridge(numpyro_host, robust):
    host, rng = numpyro_host, np.random.default_rng(0)
    b = rng.normal(0, 0.8, (ROWS, 5))
    q = host.Boosted.fit({"a": 1 - b**2 + rng.normal(0, 0.1, b.shape), "b": b})

    def model():
        with host.ppl.plate("groups", 5):
            host.ppl.sample("a", host.dist.Normal(0.0, 3.0))
            b = host.ppl.sample("b", host.dist.Normal(0.0, 1.0))
            host.ppl.sample("z", host.dist.Normal(b, 0.6), obs=host.array([0.7] * 5))

    after = host.mcmc((q.robustify() if robust else q).as_prior(model)).get_samples()
    across = host.numpy(after["a"] + after["b"] ** 2 - 1)
    assert np.median(abs(across)) == pytest.approx(0.1 * stats.norm.ppf(0.75), rel=0.15)
    assert host.numpy(after["b"]).mean() == pytest.approx(0.7 * 0.64, abs=0.05)


def test_the_supports_bijection_straightens_a_thin_curve(host):
    first, noise = np.random.default_rng(0).normal(size=(2, ROWS))
    q = host.Boosted.fit(np.column_stack([first, first**2 + 0.05 * noise]))
    bijection, free = host.biject_to(q.support), np.array([[-2.0, 1], [0, 0], [1.5, -2]])

    def log_density(z):
        x = bijection(z)
        return q.log_prob(x) + bijection.log_abs_det_jacobian(z, x)

    np.testing.assert_allclose(
        host.numpy(log_density(host.array(free))), stats.norm.logpdf(free).sum(1), atol=0.2
    )
    np.testing.assert_allclose(host.gradient(log_density, free), -free, atol=0.2)
    np.testing.assert_allclose(
        host.numpy(bijection.inv(bijection(host.array(free)))), free, atol=1e-3
    )


def test_pyros_nuts_follows_a_thin_curve(pyro_host):
    host, (first, noise) = pyro_host, np.random.default_rng(0).normal(size=(2, ROWS))
    q = host.Boosted.fit(np.column_stack([first, first**2 + 0.05 * noise]))

    def model():
        host.ppl.sample("y", host.dist.Normal(host.ppl.sample("x", q)[0], 1.0), obs=host.array(2.0))

    x = host.numpy(host.mcmc(model, draws=200, warmup=60).get_samples()["x"])
    np.testing.assert_allclose(x.mean(0), [1, 1.5], rtol=0.2)


def test_real_outliers_get_heavy_tails_that_are_still_a_density(host):
    rng = np.random.default_rng(0)
    rows = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 1000)
    rows[:2] = [[40, -60], [-90, 30]]
    q, ranges = host.Boosted.fit(rows, rounds=0), [(-15, 15)] * 2
    assert "heavy tails" in q.report.base
    assert log_prob(host, q, [70, 70]) > log_prob(host, q, [70, -70]) > -50
    assert mass(host, q, *ranges) == pytest.approx(1, abs=0.002)
    assert agreement(host, q, draws(host, q, 40_000), *ranges, cells=30) > 1e-3


@pytest.mark.parametrize("name", ["bounded", "branches"])
def test_a_vague_part_draws_from_its_own_density(host, fitted, name):
    """E[q / vague] is one only if its draws follow its log_prob, and that is normalised."""
    q = fitted(name)
    vague = q.robustify(1.0)
    rows = draws(host, vague, 100_000)
    ratios = np.exp(log_prob(host, q, rows) - log_prob(host, vague, rows))
    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / len(rows) ** 0.5)
    assert ratios.std() / len(rows) ** 0.5 < 0.1


def test_robustify_lets_data_win_off_a_ridge_and_on_a_positive_column(pyro_host):
    rng = np.random.default_rng(0)
    first = rng.lognormal(0, 0.1, ROWS)
    rows = np.column_stack([first, first + rng.normal(0, 0.01, ROWS)])
    q = pyro_host.Boosted.fit(rows, support=pyro_host.constraints.positive).robustify()
    points, _ = grid((0.5, 5), (0.5, 5))
    log_posterior = log_prob(pyro_host, q, points) + stats.norm.logpdf([4, 1], points, 0.1).sum(1)
    mean = np.average(points, axis=0, weights=np.exp(log_posterior - log_posterior.max()))
    np.testing.assert_allclose(mean, [4, 1], atol=0.1)


@pytest.mark.parametrize("degrees", [1, 3])
def test_a_power_law_is_followed(pyro_host, degrees):
    law = stats.t(degrees)
    q = pyro_host.Boosted.fit(law.rvs(ROWS, random_state=0))
    fresh = law.rvs(50_000, random_state=1)
    assert (law.logpdf(fresh) - log_prob(pyro_host, q, fresh)).mean() < 0.01
    assert 0.5 < np.quantile(abs(draws(pyro_host, q, 200_000)), 0.999) / law.isf(0.0005) < 2


def test_half_cauchy_scales_send_no_draws_far_past_the_rows(pyro_host):
    rng = np.random.default_rng(0)
    scales = abs(rng.standard_cauchy((2000, 5)))
    rows = rng.normal(size=(2000, 4)) * scales[:, :1] * scales[:, 1:]
    many = abs(rng.standard_cauchy((2, 10**6)).prod(0) * rng.normal(size=10**6))
    drawn = draws(pyro_host, pyro_host.Boosted.fit(rows, rounds=0), 100_000)
    ratios = np.quantile(abs(drawn), 0.99, axis=0) / np.quantile(many, 0.99)
    assert ((ratios > 0.5) & (ratios < 2)).all()


@pytest.mark.parametrize(
    ("law", "count", "seed"), [(stats.gamma(4), 4000, 0), (stats.lognorm(0.7), 500, 4)]
)
def test_a_positive_column_has_no_wall_past_its_last_row(pyro_host, law, count, seed):
    rng, constraints = np.random.default_rng(seed), pyro_host.constraints
    rows = np.column_stack([law.rvs(count, random_state=rng), rng.beta(6, 3, count)])
    q = pyro_host.Boosted.fit(rows, support=[constraints.positive, constraints.unit_interval])
    far = law.isf(0.04 / count)
    exact = law.logpdf(far) + stats.beta.logpdf(0.67, 6, 3)
    assert log_prob(pyro_host, q, [far, 0.67]) == pytest.approx(exact, abs=5)


def test_a_hierarchy_with_no_bounds_declared_keeps_its_sds(pyro_host):
    rng = np.random.default_rng(0)
    scale = rng.gamma(1.5, size=(2000, 1))
    rows = np.hstack([scale, scale * rng.standard_t(8, (2000, 3))])
    drawn = draws(pyro_host, pyro_host.Boosted.fit(rows, rounds=0), 200_000)
    np.testing.assert_allclose(drawn.std(0), rows.std(0), rtol=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_a_funnel_stays_right_past_its_farthest_rows(pyro_host, seed):
    q = pyro_host.Boosted.fit(funnel(ROWS, 6, seed)[0])
    rows, log_density = funnel(10_000, 6, seed=9)
    assert (log_density - log_prob(pyro_host, q, rows)).mean() < 0.02


def chain_kl(host, rows, dim, correlation, seed):
    lags = abs(np.subtract.outer(np.arange(dim), np.arange(dim)))
    truth, rng = stats.multivariate_normal(cov=correlation**lags), np.random.default_rng(seed)
    q, fresh = host.Boosted.fit(truth.rvs(rows, rng)), truth.rvs(2000, rng)
    return (truth.logpdf(fresh) - log_prob(host, q, fresh)).mean()


@pytest.mark.parametrize(("rows", "correlation", "limit"), [(17, 0, 3), (20, 0, 2), (20, 0.8, 4)])
def test_few_rows_are_shrunk_and_widened(pyro_host, rows, correlation, limit):
    assert np.mean([chain_kl(pyro_host, rows, 15, correlation, seed) for seed in range(4)]) < limit


@pytest.mark.parametrize("dim", [60, 70, 150])
def test_accuracy_does_not_jump_with_the_columns(pyro_host, dim):
    """A Gaussian with 3 d true parameters costs 3 d / 2 n; one with them all, d^2 / 4 n."""
    assert chain_kl(pyro_host, 1500, dim, 0.8, 0) < 2.5 * 3 * dim / (2 * 1500)


def test_shrinkage_leaves_a_thin_direction_thin(pyro_host):
    rows = np.random.default_rng(0).normal(size=(40, 6))
    rows[:, -1] = rows[:, :-1].sum(1) + 1e-3 * rows[:, -1]
    drawn = draws(pyro_host, pyro_host.Boosted.fit(rows), 4000)
    assert 0.5e-3 < np.median(abs(drawn[:, -1] - drawn[:, :-1].sum(1))) < 1.5e-3


def test_few_rows_cannot_rule_out_heavy_tails(pyro_host):
    rng = np.random.default_rng(0)
    fresh = rng.standard_cauchy(5000)
    fits = [pyro_host.Boosted.fit(rng.standard_cauchy(20)) for _ in range(10)]
    assert (
        max((stats.cauchy.logpdf(fresh) - log_prob(pyro_host, q, fresh)).mean() for q in fits) < 1.5
    )
