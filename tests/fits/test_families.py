"""Conditional fits."""

import functools

import numpy as np
import pandas as pd
import pytest
from hosts import log_prob
from scipy import stats


def _forked(count, seed=0):
    """Given x, y is one of two modes that part as x grows, and z is a Gamma whose scale follows."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, count)
    y = rng.choice([-1, 1], count) * x + np.sin(2 * x) + 0.3 * rng.normal(size=count)
    return {"x": x, "y": y, "z": rng.gamma(4, np.exp(0.5 * np.tanh(y)))}


def _log_forked(x, y, z):
    modes = [stats.norm.pdf(y, sign * x + np.sin(2 * x), 0.3) for sign in (-1, 1)]
    return np.log(sum(modes) / 2) + stats.gamma.logpdf(z, 4, scale=np.exp(0.5 * np.tanh(y)))


def _linear(count, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, count))
    return {"x": x, "y": 2 * x + 0.5 * noise}


@functools.cache
def _family(host, name):
    if name == "linear":
        return host.Boosted.fit(_linear(4000), given=["x"])
    return host.Boosted.fit(_forked(4000), given="x", support={"z": host.constraints.positive})


@pytest.fixture
def forked(host):
    return _family(host, "forked")


@pytest.fixture
def linear(host):
    return _family(host, "linear")


def test_it_is_close_to_the_true_conditional(host, forked):
    new = _forked(5000, seed=1)
    found = host.numpy(forked.given(new).log_prob(forked.flatten(new)))
    assert (_log_forked(**new) - found).mean() < 0.06
    assert forked.report.score == pytest.approx(found.mean(), abs=4 * forked.report.score_se)
    assert "context" in forked.report.stopped


def test_every_context_has_unit_mass_and_draws_that_follow_it(host, forked):
    contexts = np.array([-1.5, 0.0, 1.9, 3.0])
    y, log_z = np.linspace(-15, 15, 601), np.linspace(-5, 6, 111)
    grid = np.stack(np.meshgrid(y, np.exp(log_z), indexing="ij"), -1)
    q = forked.given({"x": contexts})
    cells = np.exp(log_prob(host, q, grid[:, :, None]) + log_z[:, None]) * 0.05 * 0.1
    np.testing.assert_allclose(cells.sum((0, 1)), 1, atol=0.01)
    drawn = host.numpy(host.draw(q, (50_000,)))
    for axis, edges, values in (
        (1, y + 0.025, drawn[..., 0]),
        (0, log_z + 0.05, np.log(drawn[..., 1].clip(1e-9))),
    ):
        below = (values[:, None] < edges[:, None]).mean(0)
        assert np.abs(below - cells.sum(axis).cumsum(0)).max() < 0.015


def test_the_gradient_in_the_context_is_the_true_one(host, linear):
    gradient = host.gradient(lambda x: linear.given({"x": x}).log_prob(host.array([1.0])), [0, 1])
    np.testing.assert_allclose(gradient, [8, -8], rtol=0.06)


def test_far_contexts_stay_finite_and_a_line_goes_on(host, forked, linear):
    far = np.array([-1e30, -1e6, -50, 50, 1e6, 1e30])
    q = forked.given({"x": far})
    drawn = host.draw(q, (50,))
    assert np.isfinite(host.numpy(q.log_prob(drawn))).all()
    slopes = host.gradient(lambda x: forked.given({"x": x}).log_prob(host.array([0, 4])), far)
    assert np.isfinite(slopes).all()
    assert host.numpy(host.draw(linear.given({"x": 50.0}), (500,))).mean() == pytest.approx(
        100, 0.02
    )


def test_a_missing_context_does_not_pass_for_a_typical_one(host, linear):
    q = linear.given({"x": [0.0, np.nan]})
    assert np.isnan(log_prob(host, q, [0.0])).tolist() == [False, True]
    assert np.isnan(host.numpy(host.draw(q, ()))).ravel().tolist() == [False, True]


def test_contexts_may_be_constant_whole_or_boolean(host):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"one": 1.0, "dose": rng.integers(3, size=3000), "male": rng.random(3000) < 0.5}
    )
    table["y"] = rng.normal(table.dose**2, 0.5 + table.male)
    family = host.Boosted.fit(table, given=["one", "dose", "male"])
    q = family.given({"one": 1.0, "dose": np.arange(3)[:, None], "male": np.array([False, True])})
    drawn = host.numpy(host.draw(q, (4000,)))[..., 0]
    np.testing.assert_allclose(drawn.mean(0), [[0, 0], [1, 1], [4, 4]], atol=0.2)
    np.testing.assert_allclose(drawn.std(0), [[0.5, 1.5]] * 3, rtol=0.12)
    assert "'one'" in family.report.notes[0]


def test_weights_and_column_numbers(pyro_host):
    rng = np.random.default_rng(0)
    y, x = 3 * rng.normal(size=6000), rng.normal(size=6000)
    weights = stats.norm.pdf(y, x, 1) / stats.norm.pdf(y, 0, 3)
    family = pyro_host.Boosted.fit(np.column_stack([y, x]), given=[-1], weights=weights)
    drawn = pyro_host.numpy(pyro_host.draw(family.given([1.5]), (4000,)))
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [1.5, 1], atol=0.1)


def test_a_latent_context_in_a_plate_gets_the_conjugate_posterior(host, linear):
    ppl, y = host.ppl, host.array([[1.0], [2.0], [1.5]])

    def model():
        x = ppl.sample("x", host.dist.Normal(0.0, 1.0))
        with ppl.plate("three", 3):
            ppl.sample("y", linear.given({"x": x}), obs=y)

    x = host.numpy(host.mcmc(model).get_samples()["x"])
    assert x.mean() == pytest.approx(36 / 49, abs=0.04)
    assert x.std() == pytest.approx(1 / 7, rel=0.15)


def test_it_runs_under_jit_vmap_and_scan(numpyro_host):
    from numpyro.contrib.control_flow import scan

    host, family = numpyro_host, _family(numpyro_host, "linear")
    x = host.array([0.0, 1.0, 2.0])
    expected = log_prob(host, family.given({"x": x}), [1.0])
    one = host.jax.jit(lambda family, x: family.given({"x": x}).log_prob(host.array([1.0])))
    np.testing.assert_allclose(host.jax.vmap(one, (None, 0))(family, x), expected, atol=1e-4)

    def model():
        def step(last, _):
            return (host.ppl.sample("y", family.given({"x": last[0] / 2})),) * 2

        scan(step, host.array([0.0]), None, length=3)

    path = [[0.5], [1.0], [0.0]]
    exact = stats.norm.logpdf([0.5, 0.5, -1], 0, 0.5).sum()
    assert host.log_joint(model, {"y": path}) == pytest.approx(exact, abs=0.15)


def test_in_pyro_it_is_a_conditional_distribution(pyro_host):
    host, family = pyro_host, _family(pyro_host, "linear")
    assert isinstance(family, host.dist.ConditionalDistribution)
    q = family.to(host.xp.float64).condition(host.array([[0.0], [1.0]]))
    assert (q.batch_shape, q.sample().dtype) == ((2,), host.xp.float64)


def test_it_crosses_hosts_in_a_file(pyro_host, numpyro_host, tmp_path):
    family, new = _family(pyro_host, "forked").robustify(), _forked(50, seed=1)
    family.save(tmp_path / "family")
    there = numpyro_host.Boosted.load(tmp_path / "family")
    here, found = (one.given(new).log_prob(one.flatten(new)) for one in (family, there))
    np.testing.assert_allclose(found, here, atol=1e-4)
    assert there.report == family.report


def test_robustify_widens_the_tails_and_keeps_the_mass(host, linear):
    y = np.sinh(np.linspace(-9, 9, 4001))
    plain, wide = (
        log_prob(host, one.given({"x": 1.0}), y[:, None]) for one in (linear, linear.robustify(0.2))
    )
    assert np.trapezoid(np.exp(wide), y) == pytest.approx(1, abs=0.002)
    assert (wide > plain + np.log(0.8) - 1e-3).all()
    assert wide[np.abs(y - 2) < 10].min() > -12


@pytest.mark.parametrize(
    ("given", "cause"),
    [(["x", "y"], "none is left"), (["w"], "'w'"), ([], "one or more")],
)
def test_a_wrong_list_of_contexts_is_refused(pyro_host, given, cause):
    with pytest.raises(ValueError, match=cause):
        pyro_host.Boosted.fit(_linear(100), given=given)


def test_a_missing_or_misshapen_context_is_refused(host, linear):
    with pytest.raises(ValueError, match="x"):
        linear.given({"y": 1.0})
    with pytest.raises(ValueError, match="must end in an axis of 1"):
        linear.given([0.0, 1.0])
