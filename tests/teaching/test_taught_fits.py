"""Fits that learn from a model or a log-density, against exact answers."""

import functools
import gc
import itertools
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from hosts import draws, log_prob
from scipy import special, stats

NOT_TAUGHT = "follows the draws alone"
RATE, NOISE = stats.gamma(3), 0.5


def skewed_model(host):
    """A rate, and a column that curves around it."""

    def model():
        rate = host.ppl.sample("rate", host.dist.Gamma(3.0, 1.0))
        host.ppl.sample("x", host.dist.Normal(rate**0.5, NOISE))

    return model


def skewed_draws(count=2000, seed=0):
    rng = np.random.default_rng(seed)
    return {"rate": (rate := RATE.rvs(count, rng)), "x": rng.normal(rate**0.5, NOISE)}


def log_skewed(rate, x):
    return RATE.logpdf(rate) + stats.norm.logpdf(x, rate**0.5, NOISE)


@functools.cache
def skewed_fit(host):
    return host.Boosted.fit(skewed_draws(), model=skewed_model(host))


def grid():
    """Rows that cover the skewed target to far past 20 nats, and the volume of each."""
    log_rate, deviate = np.meshgrid(np.linspace(-14, 4.2, 500), np.linspace(-12, 12, 200))
    rate = np.exp(log_rate.ravel())
    cell = 18.2 / 499 * 24 / 199 * NOISE
    return np.column_stack([rate, rate**0.5 + NOISE * deviate.ravel()]), rate * cell


def test_a_taught_fit_is_normalised_and_right_for_twenty_nats(host):
    q, (rows, volumes) = skewed_fit(host), grid()
    exact, found = log_skewed(*rows.T), log_prob(host, q, rows)
    assert np.exp(found) @ volumes == pytest.approx(1, abs=4 * q.report.log_z_se)
    errors = found - exact - np.log(np.exp(found) @ volumes)
    kl = -(np.exp(exact) * volumes) @ errors
    assert kl < 1e-4
    assert q.report.kl == q.report.rounds[0].kl == pytest.approx(kl, abs=1e-4)
    heights = exact + np.log(rows[:, 0])
    depths = heights.max() - heights
    # At the bound the square root has a cusp, which a smooth network can follow only on average.
    assert np.abs(errors[(depths < 20) & (rows[:, 0] > 0.05)]).max() < 0.3
    assert np.abs(errors[(depths < 20) & (rows[:, 0] <= 0.05)]).mean() < 0.05
    assert (errors - depths)[depths > 30].max() < -25  # no plateau, and no stray mode
    assert 0 < q.report.model_evaluations <= 25 * 2000


def test_its_draws_follow_it_and_its_terms_add_up(host):
    q = skewed_fit(host)
    rate, x = (rows := draws(host, q, 20_000)).T
    assert stats.kstest(rate, RATE.cdf).pvalue > 1e-3
    assert stats.kstest((x - rate**0.5) / NOISE, "norm").pvalue > 1e-3
    some = host.array(rows[:100])
    terms = q.base.log_prob(some) + q.log_factors(some) @ q.alphas - q.log_z
    np.testing.assert_allclose(host.numpy(terms), log_prob(host, q, rows[:100]), atol=1e-4)
    slopes = host.gradient(q.log_prob, rows[:3])[:, 1]
    np.testing.assert_allclose(slopes, (rate**0.5 - x)[:3] / NOISE**2, atol=0.05)


def test_little_mass_lies_above_the_samplers_ceiling(pyro_host):
    from fboost.core import NUMPY
    from fboost.densities import density

    q, (rows, volumes) = skewed_fit(pyro_host), grid()
    fit = q._in_float64
    taught, standard = fit.boosted, fit.density.support.forward(NUMPY, rows)[0]
    over = density.log_prob(taught, standard) - density.log_prob(taught.envelope, standard)
    missed = -np.expm1(np.minimum(taught.ceiling - taught.log_z - over, 0))
    assert not taught.is_capped
    assert (np.exp(q.logpdf(rows)) * volumes) @ missed < 1e-4


def test_the_power_at_a_bound_is_exact(pyro_host):
    q, rates = skewed_fit(pyro_host), np.array([1e-6, 1e-12])
    near, nearer = q.logpdf({"rate": rates, "x": 0.0}) - log_skewed(rates, 0.0)
    assert nearer == pytest.approx(near, abs=0.3)


def test_it_saves_and_holds_no_reference_to_the_model(pyro_host, numpyro_host, tmp_path):
    model = skewed_model(pyro_host)
    q = pyro_host.Boosted.fit(skewed_draws(100), model=model)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
    assert q.report.model_evaluations <= 2500
    assert q.report.kl < 0.002
    q.save(tmp_path / "q")
    there, rows = numpyro_host.Boosted.load(tmp_path / "q"), draws(pyro_host, q, 50)
    np.testing.assert_allclose(log_prob(numpyro_host, there, rows), q.logpdf(rows), atol=1e-3)
    assert there.report == q.report


def test_a_gaussian_target_needs_no_network(host):
    root = np.array([[2.0, 1.9], [0.0, 0.1]])
    rows, precision = np.random.default_rng(0).normal(size=(200, 2)) @ root, np.linalg.inv(root)
    stages = host.Boosted.fit_rounds(
        rows + 5, log_density=lambda x: -0.5 * (((x - 5) @ host.array(precision)) ** 2).sum()
    )
    (q,) = stages
    np.testing.assert_allclose(host.numpy(q.mean), 5, atol=1e-3)
    np.testing.assert_allclose(host.numpy(q.variance), (root**2).sum(0), rtol=1e-3)


@pytest.mark.slow
def test_a_float64_model_teaches_within_a_small_budget(pyro_host):
    host, matrix = pyro_host, pyro_host.xp.eye(2, dtype=pyro_host.xp.float64)

    def model():
        law = host.dist.Gumbel(matrix[0], 1.0).to_event(1)
        host.ppl.factor("flat", 0 * (matrix @ host.ppl.sample("x", law)).sum())

    data = {"x": np.random.default_rng(0).gumbel([1, 0], size=(3000, 2))}
    report = host.Boosted.fit(data, model=model, max_evaluations=1000).report
    assert report.kl < 0.002
    assert report.model_evaluations <= 1000


@pytest.mark.slow
def test_what_is_made_from_a_taught_fit(pyro_host):
    q, rates = skewed_fit(pyro_host), np.array([0.05, 1.0, 3.0, 8.0, 16.0])
    np.testing.assert_allclose(
        q.marginal(["rate"]).logpdf({"rate": rates}), RATE.logpdf(rates), atol=0.3
    )
    given = q.condition({"rate": 12.0})
    assert (float(given.mean[0]), float(given.variance[0])) == pytest.approx(
        (12**0.5, 0.25), abs=0.02
    )
    rows, volumes = grid()
    robust = q.robustify(0.1)
    assert 0.95 < np.exp(robust.logpdf(rows)) @ volumes < 1.01
    assert robust.logpdf([3.0, 7.0]) > q.logpdf([3.0, 7.0]) + 10
    assert q.summary()["rate"]["mean"] == pytest.approx(3, abs=0.02)


def test_the_model_corrects_the_weights_of_modes(pyro_host):
    host, rng = pyro_host, np.random.default_rng(0)
    rows = rng.normal(size=(2000, 2)) * 0.3 + np.repeat([[-4, 0], [4, 1]], [1800, 200], axis=0)

    def log_density(x):
        squares = ((x - host.array([[-4, 0], [4, 1]])) ** 2).sum(1) / 0.18
        return host.xp.logsumexp(host.array([0.3, 0.7]).log() - squares, 0)

    q = host.Boosted.fit(rows, log_density=log_density)
    assert (draws(host, q, 40_000)[:, 0] > 0).mean() == pytest.approx(0.7, abs=0.01)
    assert "wrong weight" in str(q.report)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rate, x: (rate, x + 0.15),
        lambda rate, x: (rate, rate**0.5 + 0.8 * (x - rate**0.5)),
        lambda rate, x: (rate, x[::-1]),
        lambda rate, x: (rate[x > 1.2], x[x > 1.2]),
        lambda rate, x: (np.exp(3 * x[:60]), 10 * rate[:60]),
    ],
    ids=["shifted", "narrow", "independent", "filtered", "few and wild"],
)
def test_a_model_that_only_lends_its_sites_is_not_followed(pyro_host, spoil):
    data = dict(zip(("rate", "x"), spoil(*skewed_draws().values()), strict=True))
    fit = functools.partial(pyro_host.Boosted.fit, data, model=skewed_model(pyro_host))
    q, plain = fit(), fit(log_density=None)
    assert q.report.notes == (
        f"the fit {NOT_TAUGHT}, and not the model: the draws do not follow it",
    )
    np.testing.assert_array_equal(q.logpdf(data), plain.logpdf(data))


@pytest.mark.parametrize("correlation", [0.0, -0.7, 0.9])
def test_sound_chains_pass_the_test_of_agreement(correlation):
    from scipy.signal import lfilter

    from fboost.data.chains import in_blocks
    from fboost.teaching.agreement import disagreement

    for seed in range(8):
        noise = np.random.default_rng(seed).normal(size=(3000, 5 + 10 * seed))
        z = lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], noise, axis=0)[100:]
        rows = np.log(stats.gamma(0.5 + seed).ppf(stats.norm.cdf(z)))
        assert disagreement(in_blocks(rows, np.ones(len(rows))), 0.5 + seed - np.exp(rows)) < 1


def test_each_fallback_says_why(host):
    ppl, dist, y = host.ppl, host.dist, host.array(np.zeros(100))

    def discrete():
        ppl.sample("x", dist.Normal(ppl.sample("k", dist.Bernoulli(0.5)), 1.0))

    def subsampled():
        x = ppl.sample("x", dist.Normal(0.0, 1.0))
        with ppl.plate("rows", 100, subsample_size=10) as rows:
            ppl.sample("y", dist.Normal(x, 100.0), obs=y[rows])

    def opaque():
        x = ppl.sample("x", dist.Normal(0.0, 1.0))
        ppl.factor("solver", host.array(np.sin(np.asarray(x))))

    def partly_drawn():
        ppl.sample("x", dist.Normal(ppl.sample("mu", dist.Normal(0.0, 1.0)), 1.0))

    data = {"x": np.random.default_rng(0).normal(size=500)}
    for model, options, reason in [
        (discrete, {}, "discrete sites"),
        (subsampled, {}, "subsamples"),
        (opaque, {}, "cannot be differentiated"),
        (partly_drawn, {}, "have no draws"),
        (opaque, {"max_evaluations": 10}, "too few"),
        (opaque, {"base": "gaussian", "rounds": 1}, "was chosen"),
    ]:
        (note,) = host.Boosted.fit(data, model=model, **options).report.notes
        assert NOT_TAUGHT in note
        assert reason in note


def test_a_slow_model_is_given_fewer_evaluations_or_none(pyro_host, monkeypatch):
    from fboost.teaching import teacher

    fit = functools.partial(
        pyro_host.Boosted.fit, {"x": np.random.default_rng(0).normal(size=4000)}
    )

    def model():
        pyro_host.ppl.sample("x", pyro_host.dist.Normal(0.0, 1.0))

    def with_batches_of(seconds, **options):
        clock = SimpleNamespace(perf_counter=itertools.count(0, seconds).__next__)
        monkeypatch.setattr(teacher, "time", clock)
        return fit(model=model, **options).report

    assert 0 < with_batches_of(0.5).model_evaluations <= 4096 < with_batches_of(0).model_evaluations
    assert "large or slow" in with_batches_of(5).notes[0]
    assert not with_batches_of(5, max_evaluations=5000).notes


def test_what_cannot_be_meant_is_refused_or_warned_of(pyro_host):
    fit, rows = pyro_host.Boosted.fit, np.random.default_rng(0).normal(size=500)
    for options, match in [
        ({"log_density": "lp__"}, "the column itself"),
        ({"log_density": np.zeros(499)}, "500 rows"),
        ({"log_density": np.full(500, np.nan)}, "no finite value"),
        ({"log_density": np.zeros(500), "base": "gaussian"}, "draws alone"),
        ({"max_evaluations": -1}, "from 0 up"),
    ]:
        with pytest.raises(ValueError, match=match):
            fit(rows, **options)
    with pytest.warns(RuntimeWarning, match="do not follow"):
        fit(rows, log_density=lambda x: -((x - 1) ** 2))


@pytest.mark.slow
def test_a_subset_of_sites_keeps_the_tails_of_its_marginal(pyro_host):
    """The mean of a few rows with unknown noise, which is a Student-t."""
    host, rng = pyro_host, np.random.default_rng(0)

    def model():
        precision = host.ppl.sample("precision", host.dist.Gamma(6.0, 6.0))
        host.ppl.sample("mu", host.dist.Normal(0.0, precision**-0.5))

    precision = rng.gamma(6, 1 / 6, 2000)
    data = {"precision": precision, "mu": rng.normal(0, precision**-0.5)}
    q = host.Boosted.fit(data, model=model, sites=["mu"])
    mu = np.linspace(-20, 20, 2001)
    exact, found = stats.t(12).logpdf(mu), q.logpdf({"mu": mu})
    assert np.exp(exact) @ (exact - found) * 0.02 < 0.005
    for value in -9, 9:
        both = special.softmax(np.stack([exact, found]) + stats.norm.logpdf(value, mu, 1.1), axis=1)
        assert abs((both[0] - both[1]) @ mu) < 0.15


@pytest.mark.slow
def test_a_funnel_is_learned_down_a_neck_that_the_draws_lack(host):
    def model():
        scale = host.ppl.sample("scale", host.dist.HalfNormal(1.0))
        host.ppl.sample("x", host.dist.Normal(0.0, scale).expand([5]).to_event(1))

    rng = np.random.default_rng(0)
    scale, z = np.abs(rng.normal(size=8000)), rng.normal(size=(8000, 5))
    rows = np.column_stack([scale, scale[:, None] * z])
    exact = stats.halfnorm.logpdf(scale) + stats.norm.logpdf(z).sum(1) - 5 * np.log(scale)
    reached = rows[:4000][scale[:4000] > 0.03]
    q = host.Boosted.fit({"scale": reached[:, 0], "x": reached[:, 1:]}, model=model)
    errors = (q.logpdf(rows) - exact)[4000:]
    assert np.abs(errors[scale[4000:] > 0.005]).mean() < 0.1
    assert (draws(host, q, 20_000)[:, 0] < 0.03).mean() == pytest.approx(0.024, abs=0.006)


def _stored_case():
    rng, scales = np.random.default_rng(0), np.array([1.0, 1.0, 1.0, 0.3, 0.3, 0.3])
    z = rng.normal(size=(6000, 6))
    rows = z * scales + np.hstack([0 * z[:, :3], np.sin(z[:, :3] + np.roll(z[:, :3], 1, 1))])
    return rows, stats.norm.logpdf(z).sum(1) - np.log(scales).sum()


def test_stored_values_halve_the_error_in_any_order(pyro_host):
    import pandas as pd

    rows, exact = _stored_case()
    table = pd.DataFrame(rows[:1500], columns=list("abcdef"))
    values = pd.Series(exact[:1500] + 1e4).sample(frac=1, random_state=0)
    plain, taught = (pyro_host.Boosted.fit(table, log_density=one) for one in (None, values))
    before, after = ((exact - q.logpdf(rows))[1500:].mean() for q in (plain, taught))
    assert after < before / 2


@pytest.mark.slow
def test_wrong_stored_values_change_nothing(pyro_host):
    rows, exact = (array[:400] for array in _stored_case())
    plain, q = (pyro_host.Boosted.fit(rows, log_density=one) for one in (None, -exact))
    np.testing.assert_array_equal(q.logpdf(rows), plain.logpdf(rows))
    assert "not minus it" in q.report.notes[0]


def test_stored_values_do_not_wall_in_the_tails(pyro_host):
    truth, rng = stats.skewnorm(4), np.random.default_rng(0)
    rows, fresh = truth.rvs((500, 4), rng), truth.rvs((50_000, 4), rng)
    q = pyro_host.Boosted.fit(rows, log_density=truth.logpdf(rows).sum(1))
    assert q.report.rounds
    assert (truth.logpdf(fresh).sum(1) - q.logpdf(fresh)).mean() < 0.005
