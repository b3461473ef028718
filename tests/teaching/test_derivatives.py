"""The surrogate's written derivatives, against autodiff."""

from dataclasses import replace

import numpy as np
import torch

from fboost.core import map_arrays
from fboost.densities.surrogate import PowerTails, Surrogate
from fboost.teaching.derivatives import Derivatives, value_and_gradient
from pyro_fboost.ops import TorchOps

DIM, WIDTH, SQUARES, ROWS = 3, 5, 4, 40


def _network(rng):
    def some(*shape):
        return 0.5 * rng.normal(size=shape)

    slopes = np.array([[-2.0, 0, 0], [0, 0, 0.5]])
    tails = PowerTails(slopes, some(2, 1), -slopes.T / [4, 0.25], np.array([1.0, 2.5]))
    layers = [(DIM, DIM), (WIDTH, DIM), (WIDTH, WIDTH), (2 * SQUARES + 1, WIDTH)]
    dense = [array for shape in layers for array in (some(*shape), some(shape[0], 1))]
    ends = np.array([-1.0, 1.0])[:, None, None]
    limits, box = ends * np.ones((2 * SQUARES + 1, 1)), ends * np.ones((DIM, 1))
    return Surrogate(tails, *dense, some(SQUARES, DIM), limits, box, 1 + some(DIM, 1) ** 2)


def test_the_gradient_by_the_row():
    network, rows = _network(rng := np.random.default_rng(0)), rng.normal(size=(ROWS, DIM))
    points = torch.tensor(rows, requires_grad=True)
    values = map_arrays(network, torch.tensor).log_density(TorchOps(), points)
    expected = values.detach(), torch.autograd.grad(values.sum(), points)[0]
    for found, wanted in zip(value_and_gradient(network, rows), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_the_gradient_by_the_parameters():
    network = _network(rng := np.random.default_rng(1))
    white, along, pulls = *rng.normal(size=(2, DIM, ROWS)), rng.normal(size=ROWS)
    found = Derivatives(network, white).by_parameters(pulls, along)
    own = {name: torch.tensor(getattr(network, name), requires_grad=True) for name in found}
    points = torch.tensor(white, requires_grad=True)
    values = replace(map_arrays(network, torch.tensor), **own).forward(TorchOps(), points).value
    (slopes,) = torch.autograd.grad(values.sum(), points, create_graph=True)
    (values @ torch.tensor(pulls) + (slopes * torch.tensor(along)).sum()).backward()
    for name, gradient in found.items():
        np.testing.assert_allclose(gradient, own[name].grad, atol=1e-8)
