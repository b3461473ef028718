"""The hand-derived gradients against torch's automatic ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime
from truths import funnel

from fboost import Network
from fboost.backend import NUMPY
from fboost.densities.classifiers import ACTIVATIONS
from fboost.fitting import learners, network, skews
from fboost.fitting.divergences import DIVERGENCES
from fboost.fitting.sample import Sample
from fboost.records import map_arrays
from pyro_fboost.host import TorchHost

HOST = TorchHost(torch.float64, torch.device("cpu"))


def differentiable(record):
    return map_arrays(record, lambda array: HOST.to_host(array).requires_grad_())


@pytest.mark.parametrize("noise", [0.05, 0.6])  # the larger reaches every limit
def test_the_autoregressive_gradient(noise):
    rng = np.random.default_rng(0)
    rows, weights = funnel(64, 4)[0] / 3, rng.random(64)
    start, freedom = network.start_network(Sample.independent(rows), np.array([2, 0, 3, 1]), rng)
    moved = {
        name: getattr(start, name) + noise * mask * rng.standard_normal(mask.shape)
        for name, mask in freedom.items()
    }
    model = map_arrays(replace(start, **moved), lambda array: array.astype(float))
    twin = differentiable(model)
    (twin.log_prob(HOST, HOST.to_host(rows)) @ HOST.to_host(weights)).backward()
    for name, found in network.gradient(model, model.forward(NUMPY, rows), weights).items():
        expected = getattr(twin, name).grad.numpy()
        np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("widths", [(6,), (5, 4, 3)])
def test_the_classifier_gradient(activation, widths):
    rng = np.random.default_rng(0)
    clues, slopes = rng.standard_normal((5, 40)), rng.standard_normal(40)
    start = learners.start_classifier(
        Network(widths=widths, activation=activation, waves=3), 2, 5, 10, rng
    )
    model = map_arrays(start, lambda array: array + 0.3 * rng.standard_normal(array.shape))
    twin = differentiable(model)
    (twin.forward(HOST, HOST.to_host(clues)).logits @ HOST.to_host(slopes)).backward()
    found = learners.gradient(model, clues, model.forward(NUMPY, clues), slopes)
    for name, parameter in learners.parameters_of(twin).items():
        np.testing.assert_allclose(found[name], parameter.grad.numpy(), atol=1e-8)


def test_the_skew_gradient():
    rng = np.random.default_rng(0)
    at, data = np.array([0.3, -0.2, 0.8, 0.4]), (rng.gamma(2, size=50), rng.dirichlet([1] * 50))
    expected = approx_fprime(at, lambda parameters: skews.loss(parameters, *data)[0])
    np.testing.assert_allclose(skews.loss(at, *data)[1], expected, atol=1e-5)


@pytest.mark.parametrize("name", DIVERGENCES)
def test_each_divergence_is_least_at_the_log_ratio(name):
    on_data, on_model = DIVERGENCES[name]
    logits = np.linspace(-3, 3, 6001)
    loss = 0.8 * on_data.loss(logits) + 0.2 * on_model.loss(logits)
    assert logits[loss.argmin()] == pytest.approx(np.log(4), abs=2e-3)
    slope = 0.8 * on_data.slope(logits) + 0.2 * on_model.slope(logits)
    np.testing.assert_allclose(slope[1:-1], np.gradient(loss, logits)[1:-1], atol=1e-3)
