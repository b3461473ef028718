"""Updates and products, against conjugate answers and quadrature."""

from functools import partial

import models
import numpy as np
import pytest
from hosts import draws
from scipy import special, stats


def gaussian_fit(host, mean, covariance, names):
    """Exactly that Gaussian, over scalar sites."""
    rows = np.random.default_rng(0).multivariate_normal(mean, covariance, 300)
    law = host.dist.MultivariateNormal(host.array(mean), host.array(covariance))
    return host.Boosted.fit(dict(zip(names, rows.T, strict=True)), log_density=law.log_prob)


@pytest.mark.slow
def test_counts_that_conflict_end_at_the_conjugate_answer(host):
    rates = np.random.default_rng(0).exponential(10, 1000)
    q = host.Boosted.fit(
        {"rate": rates}, model=lambda: host.ppl.sample("rate", host.dist.Exponential(0.1))
    )
    shape, rate = 1, 0.1
    for counts in [0, 0, 1], [9, 12]:
        q = q.update(partial(models.counts, host), (host.array(counts),))
        before = special.gammaln(shape) - shape * np.log(rate)
        shape, rate = shape + sum(counts), rate + len(counts)
        evidence = special.gammaln(shape) - shape * np.log(rate) - before
        evidence -= special.gammaln(np.add(counts, 1)).sum()
        assert q.report.log_evidence == pytest.approx(evidence, abs=0.03)
    assert (
        stats.kstest(draws(host, q, 20_000)[:, 0], stats.gamma(23, scale=1 / 5.1).cdf).pvalue > 1e-3
    )


def test_an_update_fits_new_sites_and_says_when_it_extrapolates(host):
    def model(y):
        mu = host.ppl.sample("mu", host.dist.Normal(0.0, 100.0))
        host.ppl.sample(
            "y", host.dist.Normal(host.ppl.sample("own", host.dist.Normal(mu, 1.0)), 1.0), obs=y
        )

    old = np.random.default_rng(0).normal(size=4000)
    prior = host.Boosted.fit({"mu": (old - old.mean()) / old.std()})
    q = prior.update(model, (host.array(15.0),))
    assert q.names == ["mu", "own"]
    np.testing.assert_allclose(host.numpy(q.mean), [5, 10], atol=0.02)
    assert q.report.log_evidence == pytest.approx(stats.norm.logpdf(15, 0, 3**0.5), abs=0.05)
    assert "past what an earlier fit was fitted on" in q.report.notes[-1]


@pytest.mark.slow
def test_a_mode_of_the_prior_survives_chains_that_miss_it(numpyro_host):
    import teaching

    host, y = numpyro_host, np.random.default_rng(0).normal(2, 1.5, 80)
    model, rng = partial(models.hyperbola, host), np.random.default_rng(1)
    vague = host.Boosted.fit(
        dict(zip("ab", rng.normal(size=(2, 500)), strict=True)), model=model, model_args=(y[:0],)
    )
    later = vague.update(model, (y[:70],)).as_prior(model)
    run = host.mcmc(later, y[70:])
    assert np.ptp(np.sign(run.get_samples()["a"])) == 0
    # The model that is passed lends its sites, and the run's own is the one that teaches.
    assert teaching.grid_kl(host.Boosted.fit(run, model=model), np.multiply, 1.5, y) < 0.002


@pytest.mark.parametrize("given", ["distribution", "dict", "model"])
def test_parts_that_overlap_count_their_prior_once(host, given):
    """The prior is a standard normal for each of a, b and the shared s."""
    first, second = np.array([[3.0, 1.0], [1.0, 4.0]]), np.array([[5.0, -2.0], [-2.0, 3.0]])
    parts = [
        gaussian_fit(host, [1.0, 0.5], np.linalg.inv(first), "as"),
        gaussian_fit(host, [-0.2, 1.0], np.linalg.inv(second), "sb"),
    ]
    precision = np.pad(first, (0, 1)) + np.pad(second, (1, 0)) - np.diag([0, 1, 0])
    pull = np.pad(first @ [1.0, 0.5], (0, 1)) + np.pad(second @ [-0.2, 1.0], (1, 0))
    prior = host.dist.Normal(0.0, 1.0)
    options = {
        "distribution": {"prior": prior},
        "dict": {"prior": {"s": prior}},
        "model": {"model": lambda: host.ppl.sample("s", prior)},
    }
    q = host.api.product(parts, **options[given])
    assert q.names == ["a", "s", "b"]
    np.testing.assert_allclose(host.numpy(q.mean), np.linalg.solve(precision, pull), atol=0.01)
    np.testing.assert_allclose(host.numpy(q.variance), np.diag(np.linalg.inv(precision)), rtol=0.02)


@pytest.mark.slow
def test_a_product_of_skewed_parts(pyro_host):
    host, rng, parts = pyro_host, np.random.default_rng(0), []
    for count in 0, 12:
        data = {"rate": rng.gamma(1 + count, 1 / 1.1, 1000)}
        parts.append(host.Boosted.fit(data, model=partial(models.counts, host, host.array(count))))
    q = host.api.product(parts, host.dist.Exponential(0.1))
    assert (
        stats.kstest(draws(host, q, 20_000)[:, 0], stats.gamma(13, scale=1 / 2.1).cdf).pvalue > 1e-3
    )


def test_a_product_that_is_not_defined_is_refused(pyro_host):
    host, rows = pyro_host, np.random.default_rng(0).normal(size=(300, 3))
    fit, product, normal = host.Boosted.fit, host.api.product, host.dist.Normal(0.0, 3.0)
    one, both = fit({"a": rows[:, 0]}), fit({"a": rows[:, 0], "b": rows[:, 1]})
    for parts, prior, match in [
        ([one, one], None, "shared prior"),
        ([one, fit({"a": rows})], normal, "different shapes"),
        ([one, fit(rows[:, 0])], normal, "names"),
        ([both, both], {"a": normal}, "'b'"),
        ([both, both, one], normal.expand([2]), "not all in the same parts"),
    ]:
        with pytest.raises(ValueError, match=match):
            product(parts, prior)
