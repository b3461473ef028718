"""cdf, icdf, summary, logpdf and unit_cube, against quadrature and closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hosts import draws, log_prob
from scipy import optimize, stats
from truths import TwoModes, grid


def one_column(host, fitted, name):
    rng, fit = np.random.default_rng(0), host.Boosted.fit
    if name == "boosted":
        return fitted("modes"), (-14, 14)
    if name == "mixed":
        return host.api.mix([fit(rng.normal(size=500)), host.dist.Uniform(3.0, 4.0)]), (-10, 10)
    if name == "bounded":
        return fit(rng.beta(1, 3, 2000), support=host.constraints.unit_interval), (0, 1)
    return fit(rng.vonmises(3, 2, 2000), support=host.api.periodic(-np.pi, np.pi)), (-np.pi, np.pi)


@pytest.mark.parametrize("name", ["boosted", "mixed", "bounded", "angle"])
def test_cdf_is_the_integral_of_the_density_and_icdf_its_inverse(host, fitted, name):
    q, (low, high) = one_column(host, fitted, name)
    x, width = grid((low, high), points=20_000)
    masses = np.exp(log_prob(host, q, x)) * width
    np.testing.assert_allclose(
        q.cdf(host.array(x + width / 2)), masses.cumsum() / masses.sum(), atol=3e-5
    )
    levels = np.array([[1e-5, 0.01, 0.2], [0.6, 0.9, 0.9999]])
    quantiles = host.numpy(q.icdf(host.array(levels)))
    np.testing.assert_allclose(q.cdf(host.array(quantiles)), levels, atol=1e-6)
    density = np.exp(log_prob(host, q, quantiles)) / masses.sum()
    np.testing.assert_allclose(host.gradient(q.cdf, quantiles), density, rtol=0.005)
    np.testing.assert_allclose(host.gradient(q.icdf, levels), 1 / density, rtol=0.005)


def test_far_tails_ends_and_shapes(host):
    q = host.Boosted.fit({"x": np.random.default_rng(0).normal(100, 2, 2000)})
    law = stats.norm(float(q.mean[0]), float(q.variance[0]) ** 0.5)
    np.testing.assert_allclose(q.cdf(host.array([80, 90])), law.cdf([80, 90]), rtol=0.01)
    np.testing.assert_array_equal(q.cdf(host.array([-np.inf, np.inf, np.nan])), [0, 1, np.nan])
    np.testing.assert_array_equal(q.icdf(host.array([0, 1, 1.1])), [-np.inf, np.inf, np.nan])
    assert tuple(q.expand((3,)).icdf(0.5).shape) == (3, 1)


def test_with_several_columns_the_error_points_to_marginal(host, fitted):
    for method in (fitted("narrow").cdf, fitted("narrow").icdf):
        with pytest.raises(ValueError, match=r"marginal\(\[0\]\)"):
            method(host.array(0.5))


def test_numpyros_censored_distributions_under_jit(numpyro_host):
    host, dist = numpyro_host, numpyro_host.dist
    if not hasattr(dist, "RightCensoredDistribution"):
        pytest.skip("This NumPyro has none.")
    rows = np.random.default_rng(0).exponential(size=4000)
    q = host.Boosted.fit(rows, support=host.constraints.positive)
    x, censored = host.array([0.5, 1, 2]), host.array([0, 1, 1])
    for kind in (dist.LeftCensoredDistribution, dist.RightCensoredDistribution):
        found = host.jax.jit(lambda x, kind=kind: kind(q, censored).log_prob(x))(x)
        np.testing.assert_allclose(
            found, kind(dist.Exponential(1.0), censored).log_prob(x), atol=0.06
        )
    assert host.jax.jit(lambda q: q.icdf(0.5))(q) == pytest.approx(np.log(2), abs=0.03)


def test_summary(host):
    rng = np.random.default_rng(0)
    named = {"<b>": rng.gamma(3, size=8000), "w": rng.normal([1000, 0], [0.1, 5], (8000, 2))}
    summary = host.Boosted.fit(named, support={"<b>": host.constraints.positive}).summary()
    for row, law in zip(
        summary.values(), (stats.gamma(3), stats.norm(1000, 0.1), stats.norm(0, 5)), strict=True
    ):
        expected = [law.mean(), law.std(), *law.ppf([0.05, 0.5, 0.95])]
        np.testing.assert_allclose(list(row.values()), expected, atol=0.08 * law.std())
    header, *lines = map(str.split, str(summary).splitlines())
    assert (header, [line[0] for line in lines]) == (
        ["mean", "sd", "5%", "50%", "95%"],
        ["<b>", "w[0]", "w[1]"],
    )
    assert float(lines[1][3]) == pytest.approx(summary["w[0]"]["5%"], abs=0.001)
    assert "<b>" not in summary._repr_html_()
    with pytest.raises(ValueError, match="between 0 and 1"):
        host.Boosted.fit(named["w"]).summary([5, 95])


def test_a_summary_without_moments_still_has_its_quantiles(pyro_host):
    q = pyro_host.Boosted.fit(TwoModes.draw(100), base=pyro_host.dist.Cauchy(0.0, 2.0), rounds=0)
    assert list(q.summary([0.75])["column 0"].values()) == pytest.approx(
        [np.nan, np.nan, 2], abs=0.05, nan_ok=True
    )
    assert "nan" in str(q.summary())


@pytest.mark.parametrize("name", ["modes", "funnel", "bounded"])
def test_logpdf_is_log_prob_in_float64(host, fitted, name):
    q = fitted(name)
    x = draws(host, q, 20)
    found = pickle.loads(pickle.dumps(q.logpdf))(x)
    assert (type(found), found.dtype) == (np.ndarray, np.float64)
    np.testing.assert_allclose(found, log_prob(host, q, x), atol=1e-4)
    assert isinstance(q.logpdf(x[0].tolist()), float)


def test_scipy_finds_the_mode(host):
    rng = np.random.default_rng(0)
    q = host.Boosted.fit(rng.multivariate_normal([300, 0.01], [[4, 1.2], [1.2, 1]], 4000))
    best = optimize.minimize(lambda x: -q.logpdf(x), [302, -1])
    assert best.success
    np.testing.assert_allclose(best.x, host.numpy(q.mean), atol=1e-3)


def test_values_by_name(host):
    table = pd.DataFrame(np.random.default_rng(0).normal([0, 9], size=(300, 2)), columns=["a", "b"])
    q = host.Boosted.fit(table)
    for named in (table[["b", "a"]], {"c": None, **table.to_dict("list")}):
        np.testing.assert_array_equal(q.logpdf(named), q.logpdf(table.to_numpy()))
    with pytest.raises(ValueError, match=r"missing for \['b'\]"):
        q.logpdf({"a": 0})
    with pytest.raises(TypeError, match="flatten"):
        q.log_prob({"a": 0, "b": 0})


@pytest.mark.parametrize("name", ["narrow", "modes", "ring", "bounded"])
@pytest.mark.slow
def test_the_unit_cube_with_its_correction_is_the_fit(host, fitted, name):
    q = fitted(name)
    transform, log_correction = pickle.loads(pickle.dumps(q.unit_cube()))
    dim = int(np.prod(q.event_shape))
    cube = stats.qmc.Sobol(dim, seed=0).random(2**14)
    x = transform(cube)
    weights = np.exp(log_correction(x))
    assert weights.mean() == pytest.approx(1, abs=0.012)
    assert (weights**2).mean() < 1.25
    drawn = draws(host, q, 50_000).reshape(-1, dim)
    errors = np.average(x, axis=0, weights=weights) - drawn.mean(0)
    assert (abs(errors) < 0.02 * drawn.std(0)).all()
    # Point by point: the map's own density is one over its Jacobian.
    for point in cube[:5]:
        steps = 1e-6 * np.eye(dim)
        slopes = (transform(point + steps) - transform(point - steps)) / 2e-6
        value = transform(point)
        own = q.logpdf(value.reshape(q.event_shape)) - log_correction(value)
        assert own == pytest.approx(-np.linalg.slogdet(slopes)[1], abs=1e-3)
    assert np.isfinite(log_correction(transform(np.repeat([[0.0], [1.0]], dim, 1)))).all()


def test_the_unit_cube_of_a_simplex(pyro_host):
    rows = np.random.default_rng(0).dirichlet([1, 2, 5], 2000)
    transform, _ = pyro_host.Boosted.fit(rows, support=pyro_host.constraints.simplex).unit_cube()
    x = transform(np.random.default_rng(1).random((5000, 3)))
    np.testing.assert_allclose(x.sum(1), 1)
    np.testing.assert_allclose(x.mean(0), [1 / 8, 2 / 8, 5 / 8], atol=0.015)
    with pytest.raises(ValueError, match="unit cube"):
        transform([0.5, 1.5, 0.5])


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("rsample", "sample"),
        ("entropy", "log_prob"),
        ("perplexity", "log_prob"),
        ("mode", "minimize"),
        ("enumerate_support", "sample"),
        ("infer_shapes", "event_shape"),
        ("conjugate_update", "as_prior"),
    ],
)
def test_a_method_that_a_fit_lacks_says_what_to_use(host, fitted, name, remedy):
    if not hasattr(host.dist.Normal, name):
        pytest.skip("The host lacks it too.")
    with pytest.raises(NotImplementedError, match=remedy):
        getattr(fitted("narrow"), name)()
