"""Supports against the hosts' own densities, and properties that hold for any layout."""

import numpy as np
import pytest
from hosts import draws, log_prob
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from truths import grid, kl, mass

from fboost.core import constraints as kinds
from fboost.core.arrays import NUMPY
from fboost.transforms.support import SupportTransform


@pytest.mark.parametrize("kind", ["dirichlet", "lkj"])
def test_densities_use_the_hosts_measure(host, kind):
    rng = np.random.default_rng(0)
    if kind == "dirichlet":
        truth = host.dist.Dirichlet(host.array([2, 5, 3, 1]))
        rows, fresh = rng.dirichlet([2, 5, 3, 1], (2, 5000))
    else:
        # torch's own LKJ sampler disagrees with its log_prob; a Wishart's correlations are exact.
        truth, normals = (
            host.dist.LKJCholesky(3, host.array(2.0)),
            rng.standard_normal((2, 5000, 3, 6)),
        )
        roots = np.linalg.cholesky(normals @ normals.mT)
        rows, fresh = roots / np.linalg.norm(roots, axis=-1, keepdims=True)
    q = host.Boosted.fit({"x": rows}, support={"x": truth.support}, rounds=0)
    gap = log_prob(host, truth, fresh) - host.numpy(q.log_prob(q.flatten({"x": fresh})))
    assert -0.01 < gap.mean() < 0.04
    drawn = q.unflatten(host.draw(q, (5000,)))["x"]
    assert bool(truth.support.check(drawn).all())
    np.testing.assert_allclose(host.numpy(drawn).std(0), fresh.std(0), atol=0.015)


def _matrices(kind, count):
    """Draws, and their log-density on the lower triangle."""
    covariances = stats.wishart(7, np.eye(3) + 1).rvs(count, 0)
    log_density = stats.wishart(7, np.eye(3) + 1).logpdf(covariances.T)
    if kind == "positive_definite":
        return covariances, log_density
    roots = np.linalg.cholesky(covariances)
    return roots, log_density + np.log(8) + np.log(np.einsum("nii->ni", roots)) @ [3, 2, 1]


@pytest.mark.parametrize("kind", ["positive_definite", "lower_cholesky"])
def test_covariance_matrices_and_their_factors(host, kind):
    rows, log_density = _matrices(kind, 6000)
    support = getattr(host.constraints, kind)
    q = host.Boosted.fit(rows[:3000], support=support, rounds=0)
    assert -0.02 < (log_density - log_prob(host, q, rows))[3000:].mean() < 0.06
    drawn = host.draw(q, (20_000,))
    assert bool(support.check(drawn).all())
    np.testing.assert_allclose(host.numpy(drawn).mean(0), rows[:3000].mean(0), rtol=0.05)
    assert log_prob(host, q, [[1, 2, 0], [2, 1, 0], [0, 0, 1]]) == -np.inf


@pytest.mark.slow
def test_a_correlation_matrix_as_a_prior_under_nuts(host):
    """Each correlation of LKJ(3, 2) is a Beta(2.5, 2.5) on [-1, 1]."""
    covariances = stats.wishart(6, np.eye(3)).rvs(3000, 0)
    deviations = np.sqrt(np.einsum("nii->ni", covariances))

    def model():
        host.ppl.sample("r", host.dist.LKJ(3, host.array(9)))

    draws = {"r": covariances / deviations[:, None] / deviations[..., None]}
    prior = host.Boosted.fit(draws, model=model, rounds=0).as_prior(model)
    exact = log_prob(host, host.dist.LKJ(3, host.array(2)), np.eye(3))
    assert host.log_joint(prior, {"r": np.eye(3)}) == pytest.approx(exact, abs=0.15)
    found = host.numpy(host.mcmc(prior, warmup=80).get_samples()["r"])[:, *np.tril_indices(3, -1)]
    assert found.std() == pytest.approx(1 / np.sqrt(6), rel=0.12)


def test_zero_sums_have_the_density_within_their_plane(numpyro_host, pyro_host, tmp_path):
    host, rows = numpyro_host, np.random.default_rng(0).normal(size=(5000, 2, 3, 4))
    rows -= rows.mean(-1, keepdims=True)
    rows -= rows.mean(-2, keepdims=True)
    q = host.Boosted.fit({"x": rows}, support={"x": host.constraints.zero_sum(2)})
    q.save(tmp_path / "fit")
    exact = -0.5 * (rows**2).sum((1, 2, 3)) - 6 * np.log(2 * np.pi)
    for one, fit in ((host, q), (pyro_host, pyro_host.Boosted.load(tmp_path / "fit"))):
        assert abs((exact - log_prob(one, fit, rows.reshape(-1, 24))).mean()) < 0.02
        assert log_prob(one, fit, rows[0].ravel() + 0.01) == -np.inf
    drawn = host.predictive(q.sample_sites, 50)["x"]
    assert bool(host.constraints.zero_sum(2).check(drawn).all())


@pytest.mark.parametrize("positive", [False, True])
def test_ordered_vectors(host, positive):
    law = stats.expon if positive else stats.norm
    support = (
        host.constraints.positive_ordered_vector if positive else host.constraints.ordered_vector
    )
    rows, fresh = np.sort(law.rvs(size=(2, 4000, 3), random_state=0))
    q = host.Boosted.fit(rows, support=support, rounds=0)
    assert -0.01 < (np.log(6) + law.logpdf(fresh).sum(1) - log_prob(host, q, fresh)).mean() < 0.05
    assert log_prob(host, q, [3, 2, 1]) == -np.inf
    assert (np.diff(draws(host, q, 4000)) > 0).all()


def test_a_periodic_density_is_continuous_and_nuts_crosses_the_seam(host):
    rows = np.random.default_rng(0).vonmises(0, 4, 4000) % (2 * np.pi)
    q = host.Boosted.fit(rows, support=host.api.periodic(0, 2 * np.pi))
    start, end = log_prob(host, q, [0, 2 * np.pi])
    assert start == pytest.approx(end, abs=1e-4)
    assert mass(host, q, (0, 2 * np.pi)) == pytest.approx(1, abs=0.01)
    assert kl(host, lambda x: stats.vonmises.logpdf(x, 4), q, (0, 2 * np.pi)) < 0.01

    def model():
        host.ppl.sample("angle", q)

    below = host.numpy(host.mcmc(model).get_samples()["angle"]) < np.pi
    assert below.mean() == pytest.approx(0.5, abs=0.12)
    assert (below[1:] != below[:-1]).mean() > 0.15


def _of_shape(kinds, shapes):
    return st.builds(
        lambda kind, shape: kind(shape), st.sampled_from(kinds), st.sampled_from(shapes)
    )


constraints = st.one_of(
    st.sampled_from([kinds.REAL, kinds.Interval(low=2.0), kinds.Interval(high=-1.0)]),
    st.builds(
        lambda kind, low, width: kind(low, low + width),
        st.sampled_from([kinds.Interval, kinds.Circle]),
        st.floats(-9, 9),
        st.floats(0.1, 9),
    ),
    _of_shape([kinds.Simplex, kinds.Ordered, kinds.PositiveOrdered], [(2,), (3,), (4,)]),
    _of_shape(kinds.Matrix.__subclasses__(), [(2, 2), (3, 3), (4, 4)]),
)


@settings(max_examples=150)
@given(st.lists(constraints, min_size=1, max_size=4), st.integers(0, 99))
def test_a_support_transform_is_a_bijection_with_the_stated_jacobian(layout, seed):
    support = SupportTransform.unscaled(layout)
    free = np.random.default_rng(seed).standard_normal((1, support.dim))
    values, log_jacobian = support.inverse(NUMPY, free)
    back, back_log_jacobian = support.forward(NUMPY, values)
    np.testing.assert_allclose(back, free, atol=1e-8)
    np.testing.assert_allclose(back_log_jacobian, -log_jacobian, atol=1e-8)

    def measured(constraint):
        if constraint.is_matrix:
            diagonal = -constraint.name.startswith("corr")
            return np.tri(constraint.shape[0], k=diagonal, dtype=bool).ravel()
        return np.arange(constraint.size) < constraint.dim

    slopes = (support.inverse(NUMPY, free + 1e-7 * np.eye(support.dim))[0] - values) / 1e-7
    numeric = np.linalg.slogdet(slopes[:, np.concatenate(list(map(measured, layout)))])[1]
    np.testing.assert_allclose(log_jacobian, numeric, atol=1e-4)


shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)


@settings(max_examples=6)
@given(
    st.lists(
        st.tuples(shapes, st.sampled_from(["real", "positive", "unit_interval", "simplex"])),
        min_size=1,
        max_size=3,
    ),
    shapes,
)
def test_any_named_layout_samples_flattens_and_saves(host, tmp_path_factory, sites, batch):
    rng = np.random.default_rng(0)
    makers = {
        "real": lambda shape: rng.normal(size=shape),
        "positive": lambda shape: rng.lognormal(size=shape),
        "unit_interval": lambda shape: rng.beta(5, 5, shape),
        "simplex": lambda shape: rng.dirichlet([6, 6, 6], shape),
    }
    data = {f"s{index}": makers[kind]((150, *shape)) for index, (shape, kind) in enumerate(sites)}
    q = host.Boosted.fit(
        data,
        support={
            name: getattr(host.constraints, kind)
            for name, (_, kind) in zip(data, sites, strict=True)
        },
    )
    x = host.draw(q, batch)
    named = q.unflatten(x)
    assert {name: tuple(value.shape) for name, value in named.items()} == {
        name: batch + value.shape[1:] for name, value in data.items()
    }
    np.testing.assert_array_equal(q.flatten(named), x)
    transform = host.biject_to(q.support)
    free = transform.inv(x)
    assert tuple(free.shape) == tuple(transform.inverse_shape(x.shape))
    np.testing.assert_allclose(transform(free), x, rtol=1e-3, atol=1e-5)
    path = tmp_path_factory.mktemp("fits") / "q.fboost"
    q.save(path)
    assert np.isfinite(host.numpy(q.log_prob(x))).all()
    np.testing.assert_array_equal(host.Boosted.load(path).log_prob(x), q.log_prob(x))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_density_that_is_infinite_at_its_bound_does_not_spill_past_the_other_end(host, sign):
    rows = sign * np.random.default_rng(0).gamma(0.2, size=4000)
    support = host.constraints.positive if sign > 0 else host.constraints.less_than(0.0)
    q = host.Boosted.fit(rows, support=support, rounds=0)
    assert float(q.mean) == pytest.approx(rows.mean(), rel=0.05)
    assert float(q.variance) == pytest.approx(rows.var(), rel=0.15)
    logs, width = grid((-60, 8))
    masses = np.exp(log_prob(host, q, sign * np.exp(logs)) + logs) * width
    assert masses.sum() == pytest.approx(1, abs=0.005)
    far = np.exp(logs) > abs(rows).max()
    assert (abs(draws(host, q, 400_000)) > abs(rows).max()).mean() == pytest.approx(
        masses[far].sum(), rel=0.25
    )
