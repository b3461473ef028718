"""What only Pyro, or only NumPyro, expects."""

import numpy as np
import pytest
from hosts import draws, log_prob
from truths import TwoModes


def test_torch_gradients_flow_to_the_value_alone(pyro_host, fitted_in):
    q = fitted_in(pyro_host, "funnel")
    x = q.sample((4,))
    assert not x.requires_grad
    assert not q.log_prob(x).requires_grad
    assert q.log_prob(x.requires_grad_()).requires_grad


def test_a_torch_tracer_does_not_freeze_a_branch(pyro_host, fitted_in):
    from torch.fx.experimental.proxy_tensor import make_fx

    torch, q = pyro_host.xp, fitted_in(pyro_host, "bounded")
    traced = make_fx(lambda x: q.log_prob(x))(torch.tensor([1.0, 0.5]))
    for x in torch.tensor([[4.0, 0.9], [-1.0, 0.5]]):
        torch.testing.assert_close(traced(x), q.log_prob(x))


def test_torch_to_moves_every_parameter(pyro_host, fitted_in):
    torch, q = pyro_host.xp, fitted_in(pyro_host, "funnel")
    assert q.to(torch.float64).sample((2,)).dtype == torch.float64
    # A meta tensor has no values, so a hidden copy to the processor would raise.
    assert q.to("meta").log_prob(torch.zeros(5, 3, device="meta")).device.type == "meta"
    assert q.sample().device.type == "cpu"


def test_pyro_hierarchical_guide_uses_the_mean(pyro_host, fitted_in):
    host, q = pyro_host, fitted_in(pyro_host, "narrow")

    def model():
        host.ppl.sample("theta", q)

    median = host.medians(model, host.autoguide.AutoHierarchicalNormalMessenger(model), 20, 0.01)
    assert (abs(host.numpy(median["theta"]) - [1000, 1e-3]) < [1, 1e-5]).all()


def test_jax_draws_under_jit_and_vmap(numpyro_host, fitted_in):
    jax, q = numpyro_host.jax, fitted_in(numpyro_host, "modes")
    drawn = jax.jit(jax.vmap(q.sample))(jax.random.split(jax.random.key(0), 4000))
    assert float((drawn < -1).mean()) == pytest.approx(
        (draws(numpyro_host, q, 40_000) < -1).mean(), abs=0.025
    )
    slope = jax.grad(lambda scale: scale * q.sample(jax.random.key(1)))(2.0)
    assert slope == q.sample(jax.random.key(1))


@pytest.mark.slow
def test_jax_fits_are_pytrees_that_share_a_jit(numpyro_host, fitted_in):
    jax, x = numpyro_host.jax, numpyro_host.array([1.0, 0.5])
    compiled = jax.jit(lambda q, x: q.log_prob(x))
    for name in ("ring", "bounded", "narrow"):
        q = fitted_in(numpyro_host, name)
        before = jax.tree.structure(q)
        np.testing.assert_allclose(compiled(q, x), q.log_prob(x), rtol=1e-5)
        assert jax.tree.map(lambda leaf: leaf, q).report == q.report
        _ = q.mean
        assert jax.tree.structure(q) == before


def test_jax_fits_with_different_reports_have_one_structure(numpyro_host, tmp_path):
    jax, rng = numpyro_host.jax, np.random.default_rng(0)
    fits = [numpyro_host.Boosted.fit(rng.normal(size=1000), rounds=rounds) for rounds in (0, 1)]
    assert fits[0].report != fits[1].report
    traces = []
    passed_on = jax.jit(lambda q: traces.append(q.log_prob(0.0)) or q)
    for q in fits:
        assert passed_on(q).report == jax.device_put(q).report == q.report
        passed_on(q).save(tmp_path / "q")
        assert numpyro_host.Boosted.load(tmp_path / "q").report == q.report
    assert len(traces) == 1


def test_jax_reuses_compiled_code_for_a_second_fit(numpyro_host, caplog):
    rng = np.random.default_rng(0)
    first, second = (numpyro_host.Boosted.fit(rng.normal(mean, 1, (500, 7))) for mean in (0, 5))
    x = numpyro_host.array(np.zeros(7))
    with numpyro_host.jax.log_compiles():
        first.log_prob(x)
        assert "Compiling" in caplog.text
        caplog.clear()
        second.log_prob(x)
        assert "Compiling" not in caplog.text


@pytest.mark.slow
def test_numpyro_scan_with_a_plate(numpyro_host, fitted_in):
    from numpyro.contrib.control_flow import scan

    host, q = numpyro_host, fitted_in(numpyro_host, "bounded")

    def model():
        def step(total, _):
            with host.ppl.plate("groups", 3):
                theta = host.ppl.sample("theta", q)
            return total + theta.sum(), None

        scan(step, 0.0, None, length=4)

    theta = host.numpy(host.mcmc(model, draws=200, warmup=100).get_samples()["theta"])
    assert theta.shape == (200, 4, 3, 2)
    np.testing.assert_allclose(theta.mean((0, 1, 2)), [2, 2 / 3], rtol=0.06)
    assert host.log_joint(model, {"theta": theta[0]}) == pytest.approx(
        log_prob(host, q, theta[0]).sum(), abs=1e-3
    )


def test_numpyro_vmap_over_and_mixtures(numpyro_host, fitted_in):
    from numpyro.distributions.batch_util import vmap_over

    host, q = numpyro_host, fitted_in(numpyro_host, "modes")
    x = host.array([0.0, 1.0])
    mapped = host.jax.vmap(lambda q, x: q.log_prob(x), in_axes=(vmap_over(q), 0))(q, x)
    np.testing.assert_allclose(mapped, q.log_prob(x), atol=1e-5)
    parts = [q, host.dist.Normal(0.0, 1.0)]
    mixture = host.dist.MixtureGeneral(
        host.dist.Categorical(host.array([0.5, 0.5])), parts, support=host.constraints.real
    )
    expected = np.logaddexp(*(part.log_prob(x) for part in parts)) - np.log(2)
    np.testing.assert_allclose(mixture.log_prob(x), expected, atol=1e-5)


def test_jax_sharded_arrays(numpyro_host, fitted_in):
    host, jax = numpyro_host, numpyro_host.jax
    q = fitted_in(host, "modes")
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
    by_row = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
    assert mesh.size > 1
    x = host.array(TwoModes.draw(8192))
    result = q.log_prob(jax.device_put(x, by_row))
    assert not result.sharding.is_fully_replicated
    np.testing.assert_allclose(result, q.log_prob(x), atol=1e-5)
    drawn = jax.jit(lambda key: q.sample(key, (4000,)), out_shardings=by_row)(jax.random.key(0))
    assert float((drawn < -1).mean()) == pytest.approx(0.3, abs=0.04)

    def model(y):
        host.ppl.sample(
            "y", host.dist.Normal(host.ppl.sample("x", host.dist.Normal(0, 3)), 20), obs=y
        )

    plain, sharded = (
        host.api.importance_sample(model, q, 2000, (y,))
        for y in (x[:64], jax.device_put(x[:64], by_row))
    )
    assert sharded.log_evidence == pytest.approx(plain.log_evidence, abs=1e-3)


def test_jax_fit_follows_the_device_of_its_rows(numpyro_host):
    device = numpyro_host.jax.devices()[-1]
    q = numpyro_host.Boosted.fit(numpyro_host.jax.device_put(TwoModes.draw(100), device))
    assert q.log_prob(0.0).devices() == {device}
