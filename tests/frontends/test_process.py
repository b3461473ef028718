"""A fit neither suffers from the settings of the process around it, nor changes them."""

import gc
import weakref

import numpy as np
import pytest

RIDGE = np.random.default_rng(0).normal(size=(2000, 2)) @ [[1, 1], [0, 0.003]]


def readings(host, q):
    rows, bijection = host.array(RIDGE), host.biject_to(q.support)
    return q.log_prob(rows), bijection.inv(rows), bijection(rows), host.draw(q, (50,))


def test_autocast_does_not_reach_a_density_or_its_bijection(pyro_host):
    q = pyro_host.Boosted.fit(RIDGE)
    with pyro_host.xp.autocast("cpu"):
        blurred = readings(pyro_host, q)
    for found, exact in zip(blurred, readings(pyro_host, q), strict=True):
        np.testing.assert_array_equal(found, exact)


def test_coarse_matrix_products_are_never_taken_in_float32(pyro_host):
    """A CPU may ignore the setting, so this watches the products themselves."""
    torch, q, seen = pyro_host.xp, pyro_host.Boosted.fit(RIDGE), set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _, args=(), kwargs=None):
            if function.__name__ in ("matmul", "__matmul__", "addmm"):
                seen.add(args[0].dtype)
            return function(*args, **(kwargs or {}))

    exact = readings(pyro_host, q)
    torch.set_float32_matmul_precision("medium")
    try:
        with Watch():
            found = readings(pyro_host, q)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == {torch.float64}
    assert {one.dtype for one in found} == {torch.float32}
    np.testing.assert_allclose(found[0], exact[0], atol=0.01)


def test_jax_asks_for_full_precision_in_every_product(numpyro_host):
    jax, q = numpyro_host.jax, numpyro_host.Boosted.fit(RIDGE)
    with jax.default_matmul_precision("bfloat16"):
        program = jax.jit(lambda: readings(numpyro_host, q)).lower().as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert len(products) >= 4
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("flag", [False, True])
def test_torchs_flags_and_generators_are_left_alone(pyro_host, monkeypatch, flag):
    host, torch, reseeded = pyro_host, pyro_host.xp, []
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", flag)
    for device, call in (
        (torch.mps, "manual_seed"),
        (torch.xpu, "manual_seed_all"),
        (torch.cuda, "manual_seed_all"),
    ):
        monkeypatch.setattr(device, call, reseeded.append)

    def model():
        host.ppl.sample("b", host.dist.Normal(host.ppl.sample("a", host.dist.Normal(0.0, 1.0)), 1))

    state = torch.get_rng_state()
    q = host.Boosted.fit({"a": RIDGE[:, 0]}, model=model)
    host.log_joint(q.as_prior(model), {"a": 0, "b": 0})
    q.sample_nuts(10)
    host.api.importance_sample(model, host.Boosted.fit_target(model, max_evaluations=5000), 500)
    assert torch.distributions.Distribution._validate_args is flag
    assert torch.equal(state, torch.get_rng_state())
    assert not reseeded or torch.cuda.is_initialized()


def test_discarded_numpyro_fits_free_their_compiled_code(numpyro_host):
    from numpyro_fboost import programs

    host, rows = numpyro_host, np.random.default_rng(0).normal(size=(80, 40))

    def compiled():
        gc.collect()
        live = host.jax.devices()[0].client.live_executables()
        return sum(one.hlo_modules()[0].name == "jit_call" for one in live)

    def used(columns):
        q = host.Boosted.fit(rows[:, :columns], base="gaussian", rounds=0)
        q.log_prob(rows[:7, :columns].astype("f4"))
        return q, weakref.ref(programs.program(q._fit.density, None))

    (kept, kept_program), dropped_program = used(17), used(18)[1]
    for columns in range(19, 31):
        used(columns)
    gc.collect()
    assert (dropped_program(), kept_program()) == (None, programs.program(kept._fit.density, None))
    before = compiled()
    for columns in range(31, 36):
        used(columns)
    assert compiled() == before > 0
