"""The hand-derived gradients against torch's automatic ones."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime
from truths import funnel

from fboost import Network
from fboost.boosting import perceptron
from fboost.boosting.divergences import DIVERGENCES
from fboost.core.arrays import NUMPY
from fboost.core.records import map_arrays
from fboost.core.sample import Sample
from fboost.densities.classifiers import ACTIVATIONS
from fboost.training import made, made_gradient, sinh_arcsinh
from fboost.training.capacity import Capacity
from pyro_fboost.host import TorchHost

HOST = TorchHost(torch.float64, torch.device("cpu"))


def differentiable(record):
    return map_arrays(record, lambda array: HOST.to_host(array).requires_grad_())


@pytest.mark.parametrize("noise", [0.05, 0.6])  # the larger reaches every limit
@pytest.mark.parametrize("width", [64, 250, 300])
def test_the_autoregressive_gradient(noise, width, monkeypatch):
    monkeypatch.setattr(made_gradient, "_LOG_LEAST_SHARE", -700)  # which departs from it on purpose
    rng = np.random.default_rng(0)
    rows, weights = funnel(64, 4)[0] / 3, rng.random(64)
    capacity, order = (
        Capacity(width, 1, learns_activation=width > 64, varies_shape=width < 300),
        np.array([2, 0, 3, 1]),
    )
    start, rules = made.start_made(Sample.independent(rows), order, rng, capacity=capacity)
    moved = {
        name: getattr(start, name) + noise * rule.scale * rng.standard_normal(np.shape(rule.scale))
        for name, rule in rules.items()
        if np.ndim(rule.scale)
    }
    model = map_arrays(replace(start, **moved), lambda array: array.astype(float))
    twin = differentiable(model)
    (twin.log_prob(HOST.ops, HOST.to_host(rows)) @ HOST.to_host(weights)).backward()
    gradients = made_gradient.gradient(model, model.forward(NUMPY, rows), weights)
    assert gradients.keys() == rules.keys()
    for name, found in gradients.items():
        expected = getattr(twin, name).grad.numpy()
        np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("widths", [(6,), (5, 4, 3)])
def test_the_classifier_gradient(activation, widths):
    rng = np.random.default_rng(0)
    features, slopes = rng.standard_normal((5, 40)), rng.standard_normal(40)
    start = perceptron.start_classifier(
        Network(widths=widths, activation=activation, waves=3), 2, 5, 10, rng
    )
    model = map_arrays(start, lambda array: array + 0.3 * rng.standard_normal(array.shape))
    twin = differentiable(model)
    (twin.forward(HOST.ops, HOST.to_host(features)).logits @ HOST.to_host(slopes)).backward()
    found = perceptron.gradient(model, features, model.forward(NUMPY, features), slopes)
    for name, parameter in perceptron.parameters_of(twin).items():
        np.testing.assert_allclose(found[name], parameter.grad.numpy(), atol=1e-8)


def test_the_sinh_arcsinh_gradient():
    rng = np.random.default_rng(0)
    at, data = np.array([0.3, -0.2, 0.8, 0.4]), (rng.gamma(2, size=50), rng.dirichlet([1] * 50))
    expected = approx_fprime(at, lambda parameters: sinh_arcsinh.loss(parameters, *data)[0])
    np.testing.assert_allclose(sinh_arcsinh.loss(at, *data)[1], expected, atol=1e-5)


@pytest.mark.parametrize("name", DIVERGENCES)
def test_each_divergence_is_least_at_the_log_ratio(name):
    on_data, on_model = DIVERGENCES[name]
    logits = np.linspace(-3, 3, 6001)
    loss = 0.8 * on_data.value(logits) + 0.2 * on_model.value(logits)
    assert logits[loss.argmin()] == pytest.approx(np.log(4), abs=2e-3)
    slope = 0.8 * on_data.slope(logits) + 0.2 * on_model.slope(logits)
    np.testing.assert_allclose(slope[1:-1], np.gradient(loss, logits)[1:-1], atol=1e-3)
