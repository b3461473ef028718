import functools
import os

# Before any library starts: the workers share the cores, and sharding needs several devices.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# Most of the time goes on compiling code that runs once.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_force_host_platform_device_count=2 --xla_backend_optimization_level=1"
)
os.environ.setdefault("MPLBACKEND", "Agg")

import numpy as np  # noqa: E402
import pytest  # noqa: E402
from hosts import NumPyro, Pyro  # noqa: E402
from hypothesis import settings  # noqa: E402
from truths import Branches, Ring, TwoModes, funnel  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=10)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def pyro_host():
    return Pyro()


@pytest.fixture(scope="session")
def numpyro_host():
    return NumPyro()


@pytest.fixture(scope="session", params=["pyro", "numpyro"])
def host(request):
    return request.getfixturevalue(f"{request.param}_host")


@functools.cache
def _fitted(host, name):
    rng, fit, constraints = np.random.default_rng(0), host.Boosted.fit, host.constraints
    if name == "ring":  # several factors, and an envelope
        base = host.dist.Normal(host.array([0, 0]), host.array([1, 1])).to_event(1)
        learner = host.api.Network(bound=2.5)
        return fit(Ring.draw(2000), base=base, rounds=4, learner=learner)
    if name == "modes":  # several factors, on the base as envelope
        return fit(TwoModes.draw(4000), base="gaussian", rounds=3, step=0.5)
    if name == "funnel":  # an autoregression
        return fit(funnel(3000, 3)[0])
    if name == "branches":  # a network
        return fit(Branches.draw(2000), rounds=0)
    if name == "bounded":
        rows = np.column_stack([rng.gamma(4, 0.5, 4000), rng.beta(6, 3, 4000)])
        return fit(rows, support=[constraints.positive, constraints.unit_interval])
    assert name == "narrow"
    return fit(rng.normal([1000, 1e-3], [1, 1e-5], (4000, 2)))


@pytest.fixture(scope="session")
def fitted(host):
    """Fits that many tests share, by name."""
    return functools.partial(_fitted, host)


@pytest.fixture(scope="session")
def fitted_in():
    return _fitted
