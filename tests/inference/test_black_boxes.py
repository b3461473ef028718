"""Log-densities in NumPy: alone, over pools, and through interruptions."""

import functools
import math
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest
from scipy import stats

TRUTH = math.log(2 * math.pi * 0.25 * 2)


def two_modes(x, apart=6.0):
    return np.logaddexp(-2 * ((x - apart / 2) ** 2).sum(-1), -2 * ((x + apart / 2) ** 2).sum(-1))


def fatal(x, fuse):
    """It kills its worker at the first point beside the mode, once."""
    if np.abs(x - 3).max() < 0.05 and fuse.exists():
        fuse.unlink()
        os._exit(1)
    return two_modes(x)


def run(host, function, *args, vectorized=False, pool=None, **options):
    box, base = (
        host.api.black_box(function, vectorized, pool),
        host.dist.Normal(host.array([0, 0]), 8.0),
    )
    return host.api.evidence(box, args, base=base.to_event(1), tolerance=0.03, **options)


@functools.cache
def alone(host):
    return run(host, two_modes, 6.0, vectorized=True)


def test_a_black_box_has_its_evidence_and_every_call_is_counted(host):
    seen = []
    result = run(host, lambda x: seen.append(x.dtype) or two_modes(x))
    assert result.reliable
    assert result.log_evidence == pytest.approx(TRUTH, abs=4 * result.log_evidence_se)
    assert seen == [np.float64] * result.evaluations
    assert result.log_evidence == alone(host).log_evidence


def test_it_serves_wherever_a_log_density_does(pyro_host):
    host, truth = pyro_host, stats.gamma(3)
    box = host.api.black_box(truth.logpdf, vectorized=True)
    q = host.Boosted.fit_target(box, base=host.dist.Exponential(0.1))
    assert host.api.importance_sample(box, q, 5000).log_evidence == pytest.approx(0, abs=0.02)
    box, rows = host.api.black_box(truth.logpdf), truth.rvs(500, np.random.default_rng(0))
    evaluated, stored = (
        host.Boosted.fit(rows, log_density=one) for one in (box, truth.logpdf(rows))
    )
    assert evaluated.report.model_evaluations == 500
    np.testing.assert_allclose(evaluated.logpdf(rows), stored.logpdf(rows), atol=1e-4)


def test_a_numpy_function_is_pointed_to_black_box(host):
    def log_density(x):
        return stats.norm.logpdf(x)

    with pytest.raises(TypeError, match=r"black_box\(function\)"):
        host.api.evidence(log_density, base=host.dist.Normal(0.0, 3.0))
    with pytest.raises(TypeError, match="one number for each point"):
        run(host, lambda x: -(x**2))
    with pytest.raises(TypeError, match="map"):
        host.api.black_box(log_density, pool=4)


def test_a_model_without_a_gradient_is_run_without_one(numpyro_host):
    host = numpyro_host

    def model():
        x = host.ppl.sample("x", host.dist.Normal(host.array([0, 0]), 8.0).to_event(1))
        like = host.jax.ShapeDtypeStruct((), x.dtype)
        host.ppl.factor("y", host.jax.pure_callback(two_modes, like, x, vmap_method="expand_dims"))

    truth = TRUTH + stats.norm.logpdf(3, 0, 64.25**0.5) * 2
    assert host.api.evidence(model, tolerance=0.03).log_evidence == pytest.approx(truth, abs=0.05)


def test_a_gradient_that_leaves_out_the_likelihood_is_not_used(pyro_host):
    host = pyro_host

    def model():
        x = host.ppl.sample("x", host.dist.Normal(host.array([0, 0]), 8.0).to_event(1))
        host.ppl.factor(
            "y", host.xp.logaddexp(*(-200 * (x.detach() - m).square().sum() for m in (3, -3)))
        )

    rows = {"x": np.random.default_rng(0).normal(3, 0.05, (500, 2))}
    truth = math.log(2 * math.pi / 200) + 2 * stats.norm.logpdf(3, 0, 8)
    result = host.api.evidence(model, draws=rows, tolerance=0.03)
    assert result.log_evidence == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, OSError])
def test_a_run_resumes_from_its_checkpoint(pyro_host, tmp_path, stop):
    seen, path, whole = [], tmp_path / "run.sqlite", alone(pyro_host)

    def function(x, most):
        if len(seen) > most:
            raise stop
        seen.extend(x)
        return two_modes(x)

    with pytest.raises(stop):
        run(pyro_host, function, whole.evaluations // 2, vectorized=True, checkpoint=path)
    again = run(pyro_host, function, math.inf, vectorized=True, checkpoint=path)
    assert (again.log_evidence, again.evaluations) == (whole.log_evidence, whole.evaluations)
    assert len(seen) <= whole.evaluations + 4  # a few are evaluated again, as a check
    with pytest.raises(ValueError, match="has changed"):
        run(pyro_host, lambda x: two_modes(x) + 1e-3, checkpoint=path)


def test_a_checkpoint_keeps_gradients_and_spares_other_files(host, tmp_path):
    def model(y):
        mu = host.ppl.sample("mu", host.dist.Normal(0.0, 100.0))
        host.ppl.sample("y", host.dist.Normal(mu, 1.0), obs=host.array(y))

    call = functools.partial(host.api.evidence, model, tolerance=0.05, checkpoint=tmp_path / "run")
    first, size = call((2.0,)), (tmp_path / "run").stat().st_size
    assert call((2.0,)).log_evidence == first.log_evidence
    assert (tmp_path / "run").stat().st_size == size
    with pytest.raises(ValueError, match="has changed"):
        call((20.0,))
    (tmp_path / "table").write_text("a,b\n" * 100)
    with pytest.raises(ValueError, match="cannot be a checkpoint"):
        call((2.0,), checkpoint=tmp_path / "table")
    assert (tmp_path / "table").read_text() == "a,b\n" * 100


def test_progress_counts_the_evaluations(pyro_host, capsys):
    run(pyro_host, two_modes, progress=True)
    assert " evaluations" in capsys.readouterr().err


@pytest.mark.slow
def test_a_killed_worker_loses_little(pyro_host, tmp_path):
    (fuse := tmp_path / "fuse").touch()
    call = functools.partial(run, pyro_host, fatal, fuse, checkpoint=tmp_path / "run")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, spawn) as pool, pytest.raises(BrokenProcessPool):
        call(pool=pool)
    with spawn.Pool(2) as pool:
        assert call(pool=pool).log_evidence == alone(pyro_host).log_evidence


@pytest.mark.slow
def test_a_dask_cluster_is_a_pool(pyro_host):
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        result = run(pyro_host, two_modes, pool=client)
    assert result.log_evidence == alone(pyro_host).log_evidence
