"""Batches of fits."""

import functools
import pickle
from pathlib import Path

import numpy as np
import pytest
from hosts import draws, log_prob
from scipy import stats

from fboost.core import NUMPY
from fboost.densities.density import draw
from fboost.densities.density import log_prob as numpy_log_prob
from fboost.fits.stack import Stack
from fboost.io import files

DATA = Path(__file__).parents[1] / "data"


def _sets():
    """A Gaussian, a curve, two modes and heavy tails, of unequal lengths."""
    rng = np.random.default_rng(0)
    normal, curve, modes = (rng.normal(size=(count, 2)) for count in (300, 2000, 1600))
    curve[:, 1] = 0.3 * curve[:, 1] + curve[:, 0] ** 2
    return [normal + 5, curve, modes + rng.choice([-3, 3], (1600, 1)), rng.standard_t(3, (1700, 2))]


@functools.cache
def _batch(host):
    return host.Boosted.fit_batch(_sets())


@pytest.fixture
def batch(host):
    return _batch(host)


def test_each_member_is_its_own_fit(host, batch):
    assert (tuple(batch.batch_shape), tuple(batch.event_shape)) == ((4,), (2,))
    rows = 4 * np.random.default_rng(1).normal(size=(30, 4, 2))
    own = [log_prob(host, one, rows[:, at]) for at, one in enumerate(batch)]
    np.testing.assert_allclose(log_prob(host, batch, rows).T, own, rtol=1e-4, atol=1e-4)
    alone = log_prob(host, host.Boosted.fit(_sets()[1]), rows[:, 1])
    np.testing.assert_allclose(own[1], alone, rtol=1e-5)


def test_draws_and_gradients_are_the_members_own(pyro_host):
    host, batch = pyro_host, _batch(pyro_host)
    together, point = draws(host, batch, 4000), np.arange(8.0).reshape(4, 2) / 4
    gradients = host.gradient(batch.log_prob, point)
    for at, one in enumerate(batch):
        assert stats.ks_2samp(together[:, at], draws(host, one, 4000, 1)).pvalue.min() > 1e-3
        np.testing.assert_allclose(gradients[at], host.gradient(one.log_prob, point[at]), atol=1e-3)
    assert abs(stats.spearmanr(together[:, 0, 0], together[:, 1, 0]).statistic) < 0.06


def test_pyros_recorded_gradient_is_autodiffs(pyro_host, monkeypatch):
    monkeypatch.setattr("pyro_fboost.point._BEFORE_RECORDING", 0)
    torch, batch = pyro_host.xp, _batch(pyro_host)
    weights = torch.tensor([1.0, -2.0, 0.5, 3.0])
    for seed, q in enumerate(
        [batch, batch, *(batch[torch.tensor(at)] for at in ([3, 3, 0, 1], [1, 2, 2, 0]))]
    ):
        point = (3 * pyro_host.draw(q, (), seed)).requires_grad_()
        found = q.log_prob(point)
        assert "KnownGradient" in found.grad_fn.name()
        expected = torch.func.grad_and_value(lambda x, q=q: q.log_prob(x) @ weights)(point)
        torch.testing.assert_close(
            (*torch.autograd.grad(found @ weights, point), found @ weights), expected
        )


def test_padding_changes_no_kind_of_density():
    names = "boosted", "margins", "network", "outliers", "proposal", "spike", "taught"
    fits = [files.load(DATA / f"format3_{name}.fboost", None) for name in names]
    members = [fit.density for fit in fits if fit.layout.size == 3]
    assert len(members) > 3
    rng = np.random.default_rng(0)
    rows = np.stack([draw(one, 200, rng) for one in members], axis=1) * rng.uniform(
        1, 3, (200, 1, 1)
    )
    own = [numpy_log_prob(one, rows[:, at]) for at, one in enumerate(members)]
    found = Stack.of(members).log_prob((None, rows), NUMPY, None)
    np.testing.assert_allclose(found.T, own, rtol=1e-4, atol=1e-3)


def test_it_is_indexed_like_an_array(host, batch):
    every = log_prob(host, batch, [1.0, 1.0])
    for index in (slice(1, 3), [3, 0], np.array([[2, 2], [0, 1]])):
        np.testing.assert_allclose(log_prob(host, batch[index], [1, 1]), every[index], rtol=1e-4)
    with pytest.raises(IndexError):
        batch[np.array([4])]


def test_a_traced_index_picks_members(numpyro_host):
    host, batch = numpyro_host, _batch(numpyro_host)
    found = host.jax.jit(lambda at: batch[at].log_prob(host.array([1, 1])))(np.array([3, 1]))
    np.testing.assert_allclose(found, log_prob(host, batch, [1, 1])[[3, 1]], rtol=1e-4)


def test_as_priors_in_a_plate_they_give_the_conjugate_posteriors(host):
    means, sds = np.array([0.0, 1000.0, -5.0]), np.array([1.0, 0.1, 10.0])
    sets = [
        stats.norm.ppf((np.arange(500) + 0.5) / 500, *pair) for pair in zip(means, sds, strict=True)
    ]
    q = host.Boosted.fit_batch([np.random.default_rng(0).permutation(one) for one in sets])

    def model():
        with host.ppl.plate("studies", 3):
            x = host.ppl.sample("x", q)
            host.ppl.sample(
                "y", host.dist.Normal(x, host.array(sds)), obs=host.array(means + 2 * sds)
            )

    x = (host.numpy(host.mcmc(model).get_samples()["x"]) - means) / sds
    np.testing.assert_allclose(x.mean(0), 1, atol=0.15)
    np.testing.assert_allclose(x.std(0), 0.5**0.5, rtol=0.15)


def test_it_saves_as_one_file_and_pickles(pyro_host, numpyro_host, tmp_path):
    batch = _batch(pyro_host)
    expected = log_prob(pyro_host, batch, [1, 1])
    batch.save(tmp_path / "batch")
    there = numpyro_host.Boosted.load(tmp_path / "batch")
    assert [one.report for one in there] == [one.report for one in batch]
    for host, q in ((pyro_host, batch), (numpyro_host, there)):
        found = log_prob(host, pickle.loads(pickle.dumps(q)), [1, 1])
        np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("spoilt", "cause"),
    [
        ({"a": np.full(100, np.nan)}, "Set 1: .*nothing to fit"),
        ({"a": np.append(np.arange(99) ** 0.5, np.nan)}, "Set 1: .*NaN"),
        ({"b": np.arange(100) ** 0.5}, "Set 1: .*'a'"),
        ({"a": np.random.default_rng(0).normal(size=(100, 2))}, "Set 1: .*first set"),
    ],
)
def test_an_error_names_its_set(pyro_host, spoilt, cause):
    with pytest.raises(ValueError, match=cause):
        pyro_host.Boosted.fit_batch([{"a": np.random.default_rng(0).normal(size=100)}, spoilt])
