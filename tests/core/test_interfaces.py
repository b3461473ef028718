"""What a front end must supply, and what it gets for it."""

import numpy as np
import pytest

from fboost.core.arrays import ArrayOps, NumPyOps
from fboost.training.soap import SOAP, Schedule, StepRule


def test_a_missed_operation_is_an_error_and_never_numpys():
    supplied = {name: getattr(NumPyOps, name) for name in ArrayOps.__abstractmethods__ - {"clip"}}
    with pytest.raises(TypeError, match="clip"):
        type("Forgetful", (ArrayOps,), supplied)()


def test_a_loss_that_is_written_once_trains_through_either_hosts_autodiff(host):
    rng, own = np.random.default_rng(0), host.Boosted._host_type.default()
    inputs = rng.normal(size=(3, 200))
    outputs = np.logaddexp(0, [[1.0, -2.0, 0.5]] @ inputs + 0.7)

    def loss(parameters, inputs, outputs):
        found = own.ops.softplus(own.ops.affine(parameters["weight"], inputs, parameters["bias"]))
        return ((found - outputs) ** 2).mean()

    both = own.with_gradient(loss)
    best = SOAP(
        {"weight": np.zeros((1, 3)), "bias": np.zeros((1, 1))},
        {"weight": StepRule(), "bias": StepRule()},
        lambda parameters, _: own.on_numpy(both, parameters, inputs, outputs)[1],
        lambda parameters: -own.on_numpy(both, parameters, inputs, outputs)[0],
        Schedule(300, rate=0.1, check_every=50, patience=9),
    ).run()
    np.testing.assert_allclose(np.append(*best.values()), [1, -2, 0.5, 0.7], atol=0.02)
