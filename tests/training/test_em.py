"""EM against scikit-learn's, and against the mixtures that made the rows."""

import numpy as np
import pytest
from sklearn import mixture
from truths import Ring

from fboost.core.arrays import NUMPY
from fboost.core.sample import Sample
from fboost.training.em import Components, MixtureFitter

MEANS = np.array([[-1.0, 0.0], [1.5, 1.0]])
COVARIANCES = np.array([[[1.0, 0.6], [0.6, 1.0]], [[0.3, -0.1], [-0.1, 0.8]]])
START = Components(np.ones(2), np.array([[-2.0, 1.0], [2.0, 0.0]]), np.stack([np.eye(2)] * 2))


def overlapping(counts):
    rng = np.random.default_rng(0)
    return np.vstack(list(map(rng.multivariate_normal, MEANS, COVARIANCES, counts, strict=True)))


def test_em_reaches_the_maximum_that_scikit_learn_finds():
    rows = overlapping([6000, 14_000])
    fitter = MixtureFitter(Sample.independent(rows))
    peer = mixture.GaussianMixture(
        2, tol=1e-8, max_iter=500, means_init=START.means, random_state=0
    ).fit(rows)
    found = fitter.refine(START, 150)
    np.testing.assert_allclose(found.counts / len(rows), peer.weights_, atol=0.002)
    np.testing.assert_allclose(found.means, peer.means_, atol=0.005)
    np.testing.assert_allclose(found.covariances, peer.covariances_, atol=0.005)
    assert fitter.log_likelihood(found) / len(rows) == pytest.approx(peer.score(rows), abs=1e-4)


def test_each_step_gains_and_weights_count_as_rows():
    weights = np.repeat([0.3, 0.7], 10_000)
    fitter, steps = MixtureFitter(Sample.independent(overlapping([10_000] * 2), weights)), [START]
    for _ in range(12):
        steps.append(fitter.refine(steps[-1], 1))
    assert (np.diff(list(map(fitter.log_likelihood, steps))) > 0).all()
    found = fitter.refine(steps[-1], 100)
    np.testing.assert_allclose(found.counts / found.counts.sum(), [0.3, 0.7], atol=0.01)
    np.testing.assert_allclose(found.means, MEANS, atol=0.05)


def test_splits_and_merges_find_a_ring_of_eight():
    sample, rng = Sample.independent(Ring.draw(8000)), np.random.default_rng(0)
    fitter, found = MixtureFitter(sample), Components.of(sample)
    for _ in range(6):
        found = fitter.grow(found, rng)
    fresh = Ring.draw(20_000, seed=1)
    assert 8 <= len(found.counts) <= 16
    assert (Ring.log_prob(fresh) - found.density().log_prob(NUMPY, fresh)).mean() < 0.015
