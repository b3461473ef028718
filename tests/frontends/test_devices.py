"""Accelerators. The same code runs on the CPU, so that it is tested where there is no GPU."""

import numpy as np
import pytest
from scipy import stats
from truths import Branches

from fboost.core import Sample, to_float32
from fboost.densities.density import draw, log_prob
from fboost.densities.student import StudentT
from fboost.training.capacity import Capacity
from fboost.training.made import MADEFitter, View

SAVED = "spike", "boosted", "network", "taught"


def _gpu(host):
    if host.name == "pyro":
        return "cuda" if host.xp.cuda.is_available() else pytest.skip("no GPU")
    found = host.jax.devices()[0]
    return found if found.platform != "cpu" else pytest.skip("no GPU")


def _moved(host, thing, device):
    return thing.to(device) if host.name == "pyro" else host.jax.device_put(thing, device)


@pytest.fixture(params=["cpu", "gpu"])
def device(request, host, monkeypatch):
    if request.param == "gpu":
        return _gpu(host)
    own = host.Boosted._host_type
    ops = type(own.default().ops)(is_accelerated=True)
    monkeypatch.setattr(own, "ops", ops)
    return "cpu" if host.name == "pyro" else host.jax.devices("cpu")[0]


def _saved(host, request, name):
    return host.Boosted.load(request.config.rootpath / f"tests/data/format3_{name}.fboost")


@pytest.mark.parametrize(
    "name", [SAVED[0], *(pytest.param(one, marks=pytest.mark.slow) for one in SAVED[1:])]
)
def test_densities_and_draws_are_numpys(host, device, name, request):
    q, own = _moved(host, _saved(host, request, name), device), host.Boosted._host_type.default()
    drawn = host.draw(q, (20_000,))
    rows, in_numpy = own.to_numpy(drawn), q._placed.to_numpy().density
    found = own.to_numpy(q.log_prob(drawn))
    np.testing.assert_allclose(found, log_prob(in_numpy, rows), rtol=1e-3, atol=2e-3)
    others = draw(in_numpy, 20_000, np.random.default_rng(0))
    assert stats.ks_2samp(rows, others).pvalue.min() > 1e-4


def test_a_network_learns_by_autodiff_as_it_does_by_hand(host, device):
    own = host.Boosted._host_type.default(_moved(host, host.array([0.0]), device))
    rows = Branches.draw(4000).astype("f4")
    sample = Sample.independent((rows - rows.mean(0)) / rows.std(0))
    ones, held = np.ones(sample.dim), sample[:1000]
    floor, view = to_float32(StudentT.floor(ones, ones)), View((), np.arange(sample.dim), ones < 0)
    scores, capacity = [], Capacity(400, 100, learns_activation=True, varies_shape=False)
    for where in (None, own):
        rng = np.random.default_rng(0)
        fitter = MADEFitter((sample[1000:], held), floor, view, rng, capacity, where)
        scores.append([log_prob(fitter.run(share), held.rows).mean() for share in (0, 1)])
    assert scores[1] == pytest.approx(scores[0], abs=0.05)
    assert scores[1][1] > scores[1][0] + 0.5


@pytest.mark.slow
def test_a_fit_to_many_rows_trains_and_stays_on_their_device(host, device, monkeypatch):
    rows = _moved(host, host.array(Branches.draw(60_000)), device)
    kind, asked = host.Boosted._host_type, []
    original = kind.with_gradient
    monkeypatch.setattr(
        kind, "with_gradient", lambda *both: asked.append(both[0]) or original(*both)
    )
    q = host.Boosted.fit(rows, rounds=0)
    assert [one.ops.is_accelerated for one in asked[:1]] == [True]
    assert "network" in q.report.base
    assert q.report.told_apart < 0.54
    assert host.draw(q, (5,)).device == rows.device


@pytest.mark.parametrize("name", SAVED)
def test_pyros_log_prob_never_waits_for_the_gpu(pyro_host, name, request):
    torch, device = pyro_host.xp, _gpu(pyro_host)
    q = _saved(pyro_host, request, name).to(device)
    rows = q.sample((1000,)).requires_grad_()
    torch.cuda.set_sync_debug_mode("error")
    try:
        q.log_prob(rows).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert rows.grad.isfinite().all()
