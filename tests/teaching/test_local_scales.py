"""Models with many local scales, against draws and densities that are exact."""

import numpy as np
import pytest
from scipy import stats

from fboost.core import NUMPY, REAL, Interval, Sample
from fboost.teaching.local_scales import local_scales
from fboost.teaching.teacher import Evaluations
from fboost.transforms.support import SupportTransform

Y, NOISE = np.array([2, -1.5, 1, 0, 0.2, -0.3, 0.1, 0.5]), 0.3


def exact_draws(count, seed):
    """Of y ~ N(z scale, NOISE), with z ~ N(0, 2) and a log-normal scale; and their log-density."""
    rng, grid = np.random.default_rng(seed), np.linspace(-9, 9, 6001)
    spreads = np.hypot(2 * np.exp(grid), NOISE)
    masses = stats.norm.pdf(grid, -1, 1.5) * stats.norm.pdf(Y[:, None], 0, spreads)
    logs = np.column_stack([rng.choice(grid, count, p=one / one.sum()) for one in masses])
    scale = np.exp(logs + rng.uniform(-0.0015, 0.0015, logs.shape))
    precision = 0.25 + (scale / NOISE) ** 2
    z = rng.normal(scale * Y / NOISE**2 / precision, precision**-0.5)
    joint = stats.lognorm.logpdf(scale, 1.5, 0, np.exp(-1)) + stats.norm.logpdf(z, 0, 2)
    joint += stats.norm.logpdf(Y, z * scale, NOISE) - np.log(masses.sum(1) * 0.003)
    return {"scale": scale, "z": z}, joint.sum(1)


def test_the_scales_and_their_priors_are_read_from_gradients():
    scale, z = exact_draws(2000, 0)[0].values()
    rows = Sample.independent(np.hstack([scale, z]))
    support = SupportTransform.fitted([Interval(0, np.inf)] * 8 + [REAL] * 8, rows)
    pulls = (Y - z * scale) / NOISE**2 * scale
    by_free = np.hstack([pulls * z - (np.log(scale) + 1) / 1.5**2, pulls - z / 4])
    standard = support.standardise(rows).rows
    found = local_scales(
        support, Evaluations(standard, np.zeros(2000), by_free * support.links.slope)
    )
    features, log_prior = found.features(NUMPY, standard)
    np.testing.assert_allclose(
        features / features[0], z * scale / (z * scale)[0], rtol=0.01, atol=0.01
    )
    exact = (stats.norm.logpdf(np.log(scale), -1, 1.5) + stats.norm.logpdf(z, 0, 2)).sum(1)
    assert np.std(log_prior - exact) < 0.01
    shuffled = np.random.default_rng(0).permuted(by_free, axis=0)
    assert local_scales(support, Evaluations(standard, np.zeros(2000), shuffled)) is None


@pytest.mark.slow
def test_many_funnels_are_learned(host):
    def model():
        with host.ppl.plate("effects", 8):
            scale = host.ppl.sample("scale", host.dist.LogNormal(-1.0, 1.5))
            z = host.ppl.sample("z", host.dist.Normal(0.0, 2.0))
            host.ppl.sample("y", host.dist.Normal(z * scale, NOISE), obs=host.array(Y))

    q, (fresh, exact) = (
        host.Boosted.fit(exact_draws(3000, 0)[0], model=model),
        exact_draws(20_000, 1),
    )
    kl, before = ((exact - one.logpdf(fresh)).mean() for one in (q, q.base))
    assert kl < min(0.05, before / 5)
    assert q.report.kl == pytest.approx(kl, abs=0.02)
    found = host.numpy(host.draw(q, (4000,), 0))
    assert (
        stats.ks_2samp(found[:, 0] * found[:, 8], (fresh["scale"] * fresh["z"])[:, 0]).pvalue > 1e-3
    )
