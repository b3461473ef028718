"""What a front end must supply, and what it gets for it."""

import numpy as np
import pytest

from fboost.core.arrays import NUMPY, ArrayOps, NumPyOps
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


@pytest.mark.parametrize("count", [5, 20_000])
def test_torchs_quicker_operations_on_many_numbers_are_numpys(pyro_host, count):
    rng, own = np.random.default_rng(0), pyro_host.Boosted._host_type.default()
    arrays = rng.normal(0, 5, (2, count)), rng.normal(size=(8, 2)), rng.normal(size=(8, 1))
    arrays[0][:, 0] = 0

    def results(ops, x, weight, bias):
        edges = ops.xp.abs(bias[:2])
        chosen = ops.search_rows(edges, x)
        return [
            ops.asinh(x),
            ops.logsumexp(30 * x),
            ops.affine(weight, x, bias),
            ops.clip(x, -edges, edges),
            ops.all_in_row(x.T > 0),
            ops.take_along(weight.reshape(4, 2, 2), chosen[None], 2),
        ]

    pairs = zip(results(own.ops, *own.place(arrays)), results(NUMPY, *arrays), strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(own.to_numpy(found), expected, rtol=1e-5, atol=1e-5)
