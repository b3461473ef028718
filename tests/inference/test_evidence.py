"""`evidence`, and the second opinions of `importance_sample`, against evidence in closed form."""

import math

import numpy as np
import pytest
from scipy import special, stats


def modes(host, widths, dim, weights=(0.4, 0.3, 0.2, 0.1)):
    """A model with far modes well inside a box, their centres, and its log evidence."""
    centres = np.random.default_rng(dim).uniform(-5, 5, (len(widths), dim))
    parts = host.dist.Normal(host.array(centres), host.array(widths)[:, None]).to_event(1)
    mixture = host.dist.MixtureSameFamily(host.dist.Categorical(host.array(weights)), parts)

    def model():
        x = host.ppl.sample("x", host.dist.Uniform(-10.0, 10.0).expand([dim]).to_event(1))
        host.ppl.factor("modes", mixture.log_prob(x))

    return model, centres, -dim * math.log(20)


def regression(host, size, rows=200):
    """With unknown noise, which scales the prior too; and its log evidence."""
    rng = np.random.default_rng(size)
    x = rng.normal(size=(rows, size)) + 0.5 * rng.normal(size=(rows, 1))
    y = rng.normal(x @ rng.normal(size=size))

    def model():
        sd = host.ppl.sample("precision", host.dist.Gamma(3.0, 3.0)) ** -0.5
        beta = host.ppl.sample("beta", host.dist.Normal(host.array(np.zeros(size)), sd).to_event(1))
        host.ppl.sample(
            "y", host.dist.Normal(host.array(x) @ beta, sd).to_event(1), obs=host.array(y)
        )

    return model, stats.multivariate_t(np.zeros(rows), np.eye(rows) + x @ x.T, df=6).logpdf(y)


def assert_right(result, truth, tolerance=0.01):
    assert result.reliable
    assert result.log_evidence_se <= tolerance
    assert result.log_evidence == pytest.approx(truth, abs=4 * result.log_evidence_se)


def test_a_narrow_mode_that_is_light_on_the_way_is_kept(host):
    model, centres, truth = modes(host, (0.5, 0.6, 0.7, 0.8), 10)
    result = host.api.evidence(model, max_evaluations=50_000)
    assert_right(result, truth)
    assert result.evaluations <= 50_000
    nearest = ((host.numpy(result.resample(4000)["x"])[:, None] - centres) ** 2).sum(-1).argmin(1)
    np.testing.assert_allclose(np.bincount(nearest) / 4000, [0.4, 0.3, 0.2, 0.1], atol=0.03)


def test_draws_of_one_mode_lead_to_the_others_or_to_a_warning(pyro_host):
    model, centres, truth = modes(host := pyro_host, (0.3,) * 4, 6)
    draws = {"x": np.random.default_rng(0).normal(centres[1], 0.3, (1000, 6))}
    assert_right(host.api.evidence(model, draws=draws, tolerance=0.02), truth, 0.02)
    with pytest.warns(RuntimeWarning, match="modes that q lacks"):
        result = host.api.importance_sample(model, host.Boosted.fit(draws), 2000)
    assert result.log_evidence == pytest.approx(truth + math.log(0.3), abs=0.05)


def test_a_search_for_modes_that_is_cut_short_is_not_reliable(pyro_host, monkeypatch):
    model, centres, _ = modes(host := pyro_host, (0.3,) * 4, 6)
    q = host.Boosted.fit({"x": np.random.default_rng(0).normal(centres[1], 0.3, (1000, 6))})
    monkeypatch.setattr("fboost.inference.importance._SCOUTING", 500)
    with pytest.warns(RuntimeWarning, match="could not rule out other modes"):
        assert not host.api.importance_sample(model, q, 2000).reliable


def test_a_prior_without_a_sampler_needs_only_defensive_zero(pyro_host):
    host = pyro_host

    class Undrawn(host.dist.Normal):
        def sample(self, sample_shape=()):
            raise NotImplementedError

    def model():
        host.ppl.sample(
            "y", host.dist.Normal(host.ppl.sample("x", Undrawn(0.0, 1.0)), 1.0), obs=host.array(0)
        )

    q = host.Boosted.fit({"x": np.random.default_rng(0).normal(0, 0.8, 1000)})
    with pytest.raises(ValueError, match="defensive=0"):
        host.api.importance_sample(model, q, 5000)
    result = host.api.importance_sample(model, q, 5000, defensive=0)
    assert_right(result, stats.norm.logpdf(0, 0, 2**0.5))


def test_chains_find_a_tail_that_even_weights_hide(pyro_host):
    """A proposal that stops short at a wall has weights that are all the same."""
    host, rng = pyro_host, np.random.default_rng(0)
    wall = host.dist.constraints.greater_than(-1.0)
    q = host.Boosted.fit(stats.truncnorm(-1, 9).rvs(4000, rng), support=wall)
    wide = host.api.mix([q, host.dist.Normal(0.0, 1.0)], [1, 1e-7])
    with pytest.warns(RuntimeWarning, match="chains found"):
        result = host.api.importance_sample(lambda x: -0.5 * x**2, wide, 10_000)
    assert abs(result.log_evidence - 0.5 * math.log(2 * math.pi)) < 2 * result.log_evidence_se


@pytest.mark.parametrize("budget", [5000, 12_000])
def test_a_small_budget_is_kept_and_is_not_called_reliable_if_wrong(pyro_host, budget):
    model, _, truth = modes(pyro_host, (0.5,) * 4, 20)
    with pytest.warns(RuntimeWarning, match="Raise max_evaluations"):
        result = pyro_host.api.evidence(model, max_evaluations=budget)
    assert budget / 2 < result.evaluations <= budget
    assert result.log_evidence < truth + 4 * result.log_evidence_se


def test_padding_is_counted(numpyro_host):
    host, seen = numpyro_host, []

    def log_density(x):
        host.jax.debug.callback(seen.append, x)
        return -2 * ((x - 3) ** 2).sum()

    base = host.dist.Normal(host.array([0, 0]), 5.0).to_event(1)
    result = host.api.evidence(log_density, base=base, tolerance=0.03)
    assert_right(result, math.log(math.pi / 2), 0.03)
    assert len(seen) == result.evaluations


@pytest.mark.slow
def test_a_target_that_is_flat_on_a_sliver_of_the_prior(pyro_host):
    host = pyro_host

    def model():
        x = host.ppl.sample("x", host.dist.Normal(0.0, 1.0).expand([6]).to_event(1))
        host.ppl.factor("sorted", host.xp.where((x.diff() > 0).all(), 0.0, -math.inf))

    assert_right(host.api.evidence(model, tolerance=0.03), -math.log(720), 0.03)


def test_a_stuck_chain_is_not_fitted_as_a_spike():
    from fboost.core import REAL, Layout, Site
    from fboost.inference.draws import WeightedDraws, joined

    rows = (rng := np.random.default_rng(0)).normal(size=(3000, 2))
    rows[:300] = rows[0]
    layout = Layout((Site("", (2,), (REAL, REAL)),))
    sample = joined(layout, [WeightedDraws(rows, np.full(3000, 0.4))], rng)
    assert sample.shares @ (sample.rows == rows[0]).all(1) < 0.005


def test_a_finer_tolerance_is_met(pyro_host):
    host = pyro_host

    def model():
        rate = host.ppl.sample("rate", host.dist.Exponential(1.0))
        host.ppl.sample("y", host.dist.Poisson(3 * rate), obs=host.array(0.0))

    assert_right(host.api.evidence(model, tolerance=0.001), math.log(0.25), 0.001)


def test_draws_alone_place_a_log_density(pyro_host):
    host, rows = pyro_host, np.random.default_rng(0).gamma(3, size=(1000, 2))
    result = host.api.evidence(
        lambda x: (2 * x.log() - x).sum(), draws=rows, support=host.dist.constraints.positive
    )
    assert_right(result, 2 * math.log(2))


def test_what_evidence_refuses(pyro_host):
    host, (model, _) = pyro_host, regression(pyro_host, 2)
    for options, match in [
        ({"tolerance": 0}, "tolerance"),
        ({"max_evaluations": 100}, "at least 5,000"),
        ({"draws": {"beta": np.zeros((100, 2))}}, r"\['precision'\] have no draws"),
        ({"draws": {"beta": np.zeros((100, 2)), "precision": np.ones(100)}}, "1 different draws"),
    ]:
        with pytest.raises(ValueError, match=match):
            host.api.evidence(model, **options)


@pytest.mark.slow
def test_many_columns(host):
    model, truth = regression(host, 60)
    assert_right(host.api.evidence(model), truth)


@pytest.mark.slow
def test_every_labelling_of_a_mixture_is_counted(numpyro_host):
    host, sizes = numpyro_host, np.array([15, 20, 25, 30])
    groups = [np.random.default_rng(n).normal(3 * n - 70, 1, n) for n in sizes]

    def model():
        weights = host.ppl.sample("weights", host.dist.Dirichlet(host.array(np.ones(4))))
        means = host.ppl.sample("means", host.dist.Normal(0.0, 30.0).expand([4]).to_event(1))
        mixture = host.dist.MixtureSameFamily(
            host.dist.Categorical(weights), host.dist.Normal(means)
        )
        host.ppl.sample("y", mixture, obs=np.concatenate(groups))

    truth = math.log(24 * 6) + special.gammaln(sizes + 1).sum() - special.gammaln(4 + sizes.sum())
    truth += sum(stats.multivariate_normal(cov=np.eye(len(y)) + 900).logpdf(y) for y in groups)
    assert_right(host.api.evidence(model), truth)


@pytest.mark.slow
def test_the_necks_of_a_horseshoe_are_counted(numpyro_host):
    host, y = numpyro_host, np.array([3.0, -1.5, 0.1, 0.0, -0.1, 0.2, 0.05, 0.0])

    def model():
        scale = host.ppl.sample("scale", host.dist.HalfCauchy(0.2).expand([8]))
        z = host.ppl.sample("z", host.dist.Normal(0.0, 1.0).expand([8]))
        host.ppl.sample("y", host.dist.Normal(z * scale, 0.1), obs=y)

    scales = np.exp(logs := np.linspace(-20, 20, 4001))
    masses = stats.norm.pdf(y[:, None], 0, np.hypot(scales, 0.1)) * stats.halfcauchy.pdf(
        scales, 0, 0.2
    )
    assert_right(host.api.evidence(model), np.log(masses @ scales * (logs[1] - logs[0])).sum())
