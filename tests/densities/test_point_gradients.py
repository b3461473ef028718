"""Pyro's quick gradient at one point, against torch's own at the same point in a large batch."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hosts import Quadratic

from fboost import Network
from fboost.densities.classifiers import ACTIVATIONS
from fboost.densities.complex_step import MAX_VALUES

SAVED = Path(__file__).parents[1] / "data"


def at(q, point):
    point = point.clone().requires_grad_()
    value = q.log_prob(point)
    return value, torch.autograd.grad(3 * value.sum(), point)[0]


def assert_agrees_with_autodiff(q, points, quick=True):
    assert points.numel() > MAX_VALUES
    for point, *expected in zip(points, *at(q, points.double()), strict=True):
        found = at(q, point)
        assert ("KnownGradient" in found[0].grad_fn.name()) == quick
        for mine, theirs in zip(found, expected, strict=True):
            assert mine.dtype == point.dtype
            torch.testing.assert_close(mine.double(), theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["modes", "funnel", "branches", "bounded", "narrow"])
def test_near_and_far(pyro_host, fitted_in, name):
    q = fitted_in(pyro_host, name).robustify()
    near = pyro_host.draw(q, (40,))
    far = near.mean(0) + 30 * (near - near.mean(0))
    assert_agrees_with_autodiff(q, torch.cat([near, far[q.support.check(far)]]))


def test_splines(pyro_host):
    rng = np.random.default_rng(0)
    spiked = rng.normal(size=1000) * np.where(rng.random(1000) < 0.3, 0.05, 1)
    q = pyro_host.Boosted.fit(np.column_stack([spiked, rng.standard_cauchy(1000)]))
    assert_agrees_with_autodiff(q, pyro_host.draw(q, (30,)))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(pyro_host, activation):
    rows = np.random.default_rng(0).gamma(2, size=(500, 2))
    learner = Network(widths=(6,), activation=activation, waves=2)
    q = pyro_host.Boosted.fit(rows, base="gaussian", rounds=1, learner=learner)
    assert q.report.rounds
    assert_agrees_with_autodiff(q, pyro_host.draw(q, (30,)))


def test_vectors_and_angles(pyro_host):
    rng, constraints = np.random.default_rng(0), pyro_host.constraints
    data = {
        "angle": rng.vonmises(3, 2, 300),
        "shares": rng.dirichlet([2, 5, 3], 300),
        "cuts": np.cumsum(rng.gamma(3, size=(300, 3)), 1),
    }
    support = {
        "angle": pyro_host.api.periodic(-np.pi, np.pi),
        "shares": constraints.simplex,
        "cuts": constraints.positive_ordered_vector,
    }
    q = pyro_host.Boosted.fit(data, support=support)
    assert_agrees_with_autodiff(q, pyro_host.draw(q, (30,)))


def test_a_users_base_is_left_to_autodiff(pyro_host, fitted_in):
    q = fitted_in(pyro_host, "ring")
    assert_agrees_with_autodiff(q, pyro_host.draw(q, (30,)), quick=False)


@pytest.mark.parametrize(
    "point", [[0, 0.5], [1, 1], [1, 0], [-1, 0.5], [np.nan, 0.5], [1e-35, 0.5]]
)
def test_on_or_past_a_bound_the_gradient_changes_nothing(pyro_host, fitted_in, point):
    q, point = fitted_in(pyro_host, "bounded"), torch.tensor(point, dtype=torch.float32)
    value, gradient = at(q, point)
    assert value == q.log_prob(point)
    assert gradient.isfinite().all()


def test_a_few_points_keep_their_own_gradients(pyro_host, fitted_in):
    q = fitted_in(pyro_host, "funnel")
    points, weights = pyro_host.draw(q, (2, 3)).requires_grad_(), torch.arange(6.0).reshape(2, 3)
    (q.log_prob(points) * weights).sum().backward()
    expected = torch.func.grad(lambda x: (q.log_prob(x) * weights).sum())(points.detach())
    torch.testing.assert_close(points.grad, expected, rtol=1e-3, atol=1e-4)


def test_second_derivatives_are_not_lost(pyro_host, fitted_in):
    q, point = fitted_in(pyro_host, "funnel"), torch.tensor([0.5, 1.0, -1.0])
    expected = torch.func.jacrev(torch.func.jacrev(q.log_prob))(point)
    assert expected.abs().max() > 0.3
    torch.testing.assert_close(torch.autograd.functional.hessian(q.log_prob, point), expected)


@pytest.mark.parametrize("path", sorted(SAVED.glob("format3*.fboost")), ids=lambda path: path.stem)
def test_every_kind_of_record(pyro_host, path):
    """Those files hold them all, which the tests of storage check."""
    base = pyro_host.dist.Normal(torch.zeros(3), 3.0).to_event(1)
    q = pyro_host.Boosted.load(path, base=base, learner=Quadratic())
    q = q.given({"x": 0.5}) if path.stem == "format3_family" else q
    analytic = path.stem.removeprefix("format3_") not in ("matrices", "external", "family", "batch")
    assert_agrees_with_autodiff(q, pyro_host.draw(q, (30,)), quick=analytic)
