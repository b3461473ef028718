"""What each host expects of a distribution."""

import copy
import multiprocessing
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
from hosts import draws, log_prob
from scipy import stats
from truths import TwoModes, funnel


@pytest.mark.parametrize(("name", "event"), [("modes", ()), ("funnel", (3,))])
@pytest.mark.parametrize(("sample", "batch"), [((), ()), ((0,), ()), ([2, 3], ()), ((2,), (4, 1))])
def test_shapes(host, fitted, name, event, sample, batch):
    q = fitted(name).expand(batch)
    x = host.draw(q, sample)
    assert (q.batch_shape, q.event_shape) == (batch, event)
    assert x.shape == (*sample, *batch, *event)
    assert q.log_prob(x).shape == q.support.check(x).shape == (*sample, *batch)
    assert q.log_factors(x).shape == (*sample, *batch, len(q.alphas))
    assert q.mean.shape == q.variance.shape == (*batch, *event)
    assert fitted(name).batch_shape == ()


def test_expand_to_event_and_mask(host, fitted):
    q = fitted("bounded")
    wide = q.expand([3])
    x = host.draw(wide, ())
    each = host.numpy(q.log_prob(x))
    assert len(set(each)) == 3
    assert wide.log_prob(x[0]).shape == (3,)
    assert float(wide.to_event(1).log_prob(x)) == pytest.approx(each.sum(), abs=1e-5)
    masked = wide.mask(host.array([1, 0, 1]) > 0)
    np.testing.assert_allclose(host.numpy(masked.log_prob(x)), each * [1, 0, 1], atol=1e-5)
    assert not q.has_rsample
    with pytest.raises(ValueError, match="broadcast"):
        wide.expand([1])
    with pytest.raises(ValueError, match=r"ends in \(2,\)"):
        q.log_prob(host.array([1, 2, 3]))


@pytest.mark.parametrize("parallel", [False, True])
def test_plates_and_predictive(host, fitted, parallel):
    q = fitted("bounded")

    def model():
        with host.ppl.plate("groups", 3):
            host.ppl.sample("theta", q)

    theta = host.numpy(host.predictive(model, 300, parallel=parallel)["theta"])
    assert theta.shape == (300, 3, 2)
    np.testing.assert_allclose(theta.mean((0, 1)), [2, 2 / 3], rtol=0.06)


def test_a_narrow_prior_far_from_zero_gives_the_conjugate_posterior(host, fitted):
    q, noise = fitted("narrow"), np.array([1, 1e-5])

    def model():
        theta = host.ppl.sample("theta", q)
        host.ppl.sample(
            "y",
            host.dist.Normal(theta, host.array(noise)).to_event(1),
            obs=host.array([1002, 1.02e-3]),
        )

    theta = host.numpy(host.mcmc(model).get_samples()["theta"])
    assert (abs(theta.mean(0) - [1001, 1.01e-3]) < 0.15 * noise).all()
    np.testing.assert_allclose(theta.std(0), noise / 2**0.5, rtol=0.15)


@pytest.mark.slow
def test_a_learned_gamma_prior_gives_the_conjugate_posterior(host):
    rows = np.random.default_rng(0).gamma(3, 0.5, 6000)
    q = host.Boosted.fit(rows, support=host.constraints.positive, base="gaussian")
    assert q.report.rounds

    def model():
        rate = host.ppl.sample("rate", q)
        with host.ppl.plate("counts", 3):
            host.ppl.sample("y", host.dist.Poisson(rate), obs=host.array([1, 0, 2]))

    rate = host.numpy(host.mcmc(model, draws=800).get_samples()["rate"])
    assert stats.kstest(rate, stats.gamma(6, scale=1 / 5).cdf).statistic < 0.08


@pytest.mark.parametrize("strategy", ["feasible", "mean", "median", "sample", "uniform"])
def test_every_init_strategy_starts_within_the_prior(host, fitted, strategy):
    q = fitted("narrow")

    def model():
        host.ppl.sample("theta", q)

    guide = host.autoguide.AutoDelta(model, init_loc_fn=getattr(host.inits, f"init_to_{strategy}"))
    start = host.numpy(host.medians(model, guide, 1, rate=1e-9)["theta"])
    assert (abs(start - [1000, 1e-3]) < [4, 4e-5]).all()


@pytest.mark.parametrize(
    "kind",
    ["AutoNormal", "AutoDiagonalNormal", "AutoMultivariateNormal", "AutoLowRankMultivariateNormal"],
)
def test_autoguides(host, fitted, kind):
    q = fitted("narrow")

    def model():
        with host.ppl.plate("groups", 2):
            host.ppl.sample("theta", q)

    median = host.numpy(
        host.medians(model, getattr(host.autoguide, kind)(model), 100, 0.02)["theta"]
    )
    assert (abs(median - [1000, 1e-3]) < [0.7, 0.7e-5]).all()


def test_auto_delta_finds_the_mode_of_bounded_columns(host, fitted):
    q = fitted("bounded")

    def model():
        host.ppl.sample("theta", q)

    mode = host.numpy(host.medians(model, host.autoguide.AutoDelta(model), 200)["theta"])
    np.testing.assert_allclose(mode, [1.5, 5 / 7], rtol=0.12)


@pytest.mark.parametrize("name", ["ring", "funnel"])
def test_pickling_and_copying(host, fitted, name):
    q = fitted(name)
    x = draws(host, q, 50)
    for twin in (pickle.loads(pickle.dumps(q)), copy.deepcopy(q)):
        np.testing.assert_array_equal(log_prob(host, twin, x), log_prob(host, q, x))
        assert host.biject_to(twin.support)(host.array(0 * x)).shape == x.shape
        assert twin.report == q.report


@pytest.mark.slow
def test_pickling_under_spawn(host, fitted):
    q = fitted("modes")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        there = pool.apply(log_prob, (host, q, [0.0, 2.0]))
    np.testing.assert_allclose(there, log_prob(host, q, [0.0, 2.0]), atol=1e-6)


def test_float_type_follows_the_host(host):
    rows = TwoModes.draw(300)
    single = host.Boosted.fit(rows)
    assert host.draw(single, (2,)).dtype == host.xp.float32
    with host.float64():
        double = host.Boosted.fit(rows.astype(np.float32))
        x = host.draw(double, (5,))
        assert x.dtype == double.log_prob(x).dtype == single.log_prob(x).dtype == host.xp.float64
        np.testing.assert_allclose(
            host.numpy(double.log_prob(x)), host.numpy(single.log_prob(x)), atol=1e-3
        )


def test_the_seed_decides_the_fit_and_global_state_is_left_alone(host):
    import torch

    def state():
        return pickle.dumps(
            (random.getstate(), np.random.get_state(), torch.get_rng_state().numpy(), np.geterr())
        )

    rows, before = TwoModes.draw(600), state()
    original = rows.copy()
    fits = [
        host.Boosted.fit(rows, base=host.dist.Normal(0.0, 3.0), rounds=1, seed=seed)
        for seed in (1, 1, 2)
    ]
    assert state() == before
    np.testing.assert_array_equal(rows, original)
    first, again, other = (log_prob(host, q, rows) for q in fits)
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


@pytest.mark.parametrize("name", ["modes", "funnel", "bounded"])
def test_both_hosts_give_the_same_fit(pyro_host, numpyro_host, fitted_in, name):
    x = draws(pyro_host, fitted_in(pyro_host, name), 200)
    in_pyro, in_numpyro = (
        log_prob(host, fitted_in(host, name), x) for host in (pyro_host, numpyro_host)
    )
    np.testing.assert_allclose(in_pyro, in_numpyro, atol=1e-3)


def test_rows_may_be_the_hosts_arrays(host):
    rows = funnel(200, 2)[0].astype(np.float32)
    from_host, from_numpy = host.Boosted.fit(host.array(rows)), host.Boosted.fit(rows)
    np.testing.assert_array_equal(log_prob(host, from_host, rows), log_prob(host, from_numpy, rows))


def test_progress_is_shown_only_when_wanted(host, capsys):
    host.Boosted.fit(TwoModes.draw(200))
    assert capsys.readouterr() == ("", "")
    host.Boosted.fit(TwoModes.draw(200), progress=True)
    assert "fboost" in capsys.readouterr().err


def test_the_core_imports_no_framework():
    check = "import sys, fboost; sys.exit(any(name in sys.modules for name in ('torch', 'jax')))"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.slow
def test_nuts_mixes_under_a_funnel_with_density_at_its_bound(numpyro_host):
    from numpyro.diagnostics import effective_sample_size

    host, rng = numpyro_host, np.random.default_rng(0)
    scale = abs(rng.normal(size=(4000, 1)))
    rows = np.hstack([scale, scale * rng.normal(size=(4000, 5))])
    q = host.Boosted.fit(rows, support=[host.constraints.positive] + [host.constraints.real] * 5)
    run = host.mcmc(lambda: host.ppl.sample("x", q))
    found = host.numpy(run.get_samples()["x"])[:, 0]
    assert not run.get_extra_fields()["diverging"].any()
    assert effective_sample_size(np.log(found)[None]) > 800
    assert (found < 0.05).mean() == pytest.approx(0.04, abs=0.015)
