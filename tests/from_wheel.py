"""The main jobs of one front end, for an environment that has the wheel and only that host."""

import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np
from hosts import NumPyro, Pyro, log_prob
from truths import TwoModes, funnel, mass

import fboost

host, other = {"pyro": (Pyro, "jax"), "numpyro": (NumPyro, "torch")}[sys.argv[1]]
assert importlib.util.find_spec(other) is None
assert "site-packages" in fboost.__file__
assert Path(fboost.__file__).with_name("py.typed").exists()
host = host()

boosted = host.Boosted.fit(TwoModes.draw(2000), base="gaussian", rounds=2, step=0.5)
assert abs(mass(host, boosted, (-12, 12)) - 1) < 0.01
assert abs((host.numpy(boosted.sample_nuts(1000)) < -1).mean() - 0.3) < 0.1


def model():
    level = host.ppl.sample("level", host.dist.Normal(0.0, 3.0))
    host.ppl.sample("x", host.dist.Normal(0.0, host.xp.exp(level / 2)))


rows = funnel(3000, 2)[0]
q = host.Boosted.fit({"level": rows[:, 0], "x": rows[:, 1]}, model=model)
assert abs(host.api.importance_sample(model, q, 10_000).log_evidence) < 0.02
assert set(host.mcmc(q.as_prior(model), draws=20, warmup=20).get_samples()) == {"level", "x"}
top = host.Boosted.fit({"level": rows[:, 0]}).as_prior(model)  # which needs each site's parents
assert set(host.predictive(top, 5)) == {"level", "x"}
with tempfile.TemporaryDirectory() as folder:
    q.save(Path(folder, "q.fboost"))
    loaded = host.Boosted.load(Path(folder, "q.fboost"))
np.testing.assert_array_equal(log_prob(host, loaded, rows), log_prob(host, q, rows))
print(
    f"{host.name} {host.ppl.__version__} works from the wheel, on Python {sys.version.split()[0]}"
)
