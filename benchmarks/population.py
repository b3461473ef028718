"""A population model over 60 events, from a batch of fits, a loop over them, and the exact data.

Usage: python population.py [--hosts numpyro pyro] [--events 60] [--draws 4000]

Each event has a curved posterior of three parameters, with 1,000 to 5,000 draws under an interim
prior. The truth is NUTS on the events' own likelihoods, in NumPyro.
"""

import argparse
import importlib
import time

import numpy as np

INTERIM_SD = 4.0


class Events:
    def __init__(self, count, seed=0):
        rng = np.random.default_rng(seed)
        self.bends, self.noise = rng.uniform(0.3, 1.5, count), rng.uniform(0.2, 0.7, (count, 3))
        self.data = rng.normal(
            self.signal(rng.normal([1, -0.5, 0], [1, 0.8, 1.2], (count, 3))), self.noise
        )
        self.draws = [self._draws(at, rng.integers(1000, 5000), rng) for at in range(count)]

    def signal(self, x, bends=None):
        bends, (a, b, c) = self.bends if bends is None else bends, (x[..., at] for at in range(3))
        return stack([a + bends * b**2, b, c + 0.3 * a * b])

    def _draws(self, at, count, rng):
        """Exact: from the likelihood, by rejection under the interim prior."""
        first, b, last = rng.normal(self.data[at], self.noise[at], (20 * count, 3)).T
        a = first - self.bends[at] * b**2
        rows = np.column_stack([a, b, last - 0.3 * a * b])
        prior = np.exp(-0.5 * (rows**2).sum(1) / INTERIM_SD**2)
        return rows[rng.random(len(rows)) * prior.max() < prior][:count]


def stack(columns):
    return columns[0].__array_namespace__().stack(columns, axis=-1)


def population(ppl, array, count, log_likelihood):
    dist, zeros = ppl.distributions, array(np.zeros(3))

    def model():
        mean = ppl.sample("mean", dist.Normal(zeros, 3.0).to_event(1))
        sd = ppl.sample("sd", dist.LogNormal(zeros, 0.5).to_event(1))
        with ppl.plate("events", count):
            x = ppl.sample("x", dist.Normal(mean, sd).to_event(1))
            ppl.factor("data", log_likelihood(x))

    return model


def models(host, array, events):
    ppl, api = map(importlib.import_module, (host, f"{host}_fboost"))
    start = time.process_time()
    q = api.BoostedDistribution.fit_batch(events.draws)
    print(f"{host}: fit_batch took {time.process_time() - start:.0f} s")
    members, interim = list(q), ppl.distributions.Normal(0.0, INTERIM_SD)
    join = importlib.import_module("torch" if host == "pyro" else "jax.numpy").stack
    ways = {
        "batch": q.log_prob,
        "loop": lambda x: join([one.log_prob(x[at]) for at, one in enumerate(members)]),
    }
    return {
        name: population(
            ppl, array, len(members), lambda x, f=f: f(x) - interim.log_prob(x).sum(-1)
        )
        for name, f in ways.items()
    }


def run_numpyro(model, count, draws):
    """The draws, the seconds to compile a gradient, and those of NUTS with its compilation."""
    import jax
    from numpyro.infer import MCMC, NUTS, util

    shapes = {"mean": (3,), "sd": (3,), "x": (count, 3)}
    start, point = time.process_time(), {name: np.zeros(shape) for name, shape in shapes.items()}
    jax.jit(jax.grad(lambda x: util.potential_energy(model, (), {}, x))).lower(point).compile()
    compiled, mcmc = (
        time.process_time(),
        MCMC(NUTS(model), num_warmup=1000, num_samples=draws, progress_bar=False),
    )
    mcmc.run(jax.random.key(0))
    return jax.device_get(mcmc.get_samples()), compiled - start, time.process_time() - compiled


def run_pyro(model, _, draws):
    import pyro

    pyro.set_rng_seed(0)
    start = time.process_time()
    mcmc = pyro.infer.MCMC(pyro.infer.NUTS(model), draws, 300, disable_progbar=True)
    mcmc.run()
    return (
        {name: x.numpy() for name, x in mcmc.get_samples().items()},
        0.0,
        time.process_time() - start,
    )


def main():
    import jax.numpy as jnp
    import numpyro
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", nargs="+", default=["numpyro", "pyro"])
    parser.add_argument("--ways", nargs="+", default=["batch", "loop"])
    parser.add_argument("--events", type=int, default=60)
    parser.add_argument("--draws", type=int, default=4000)
    options = parser.parse_args()
    events = Events(options.events)

    def log_likelihood(x):
        return (
            numpyro.distributions.Normal(events.signal(x), events.noise)
            .log_prob(events.data)
            .sum(-1)
        )

    exact = population(numpyro, jnp.asarray, options.events, log_likelihood)
    truth = run_numpyro(exact, options.events, 20_000)[0]
    hosts = {
        "numpyro": (jnp.asarray, run_numpyro),
        "pyro": (lambda x: torch.tensor(x).float(), run_pyro),
    }
    for host in options.hosts:
        array, run = hosts[host]
        for way, model in models(host, array, events).items():
            if way in options.ways:
                found, compiling, seconds = run(model, options.events, options.draws)
                errors = [
                    (found[name].mean(0) - truth[name].mean(0)) / truth[name].std(0)
                    for name in ("mean", "sd")
                ]
                print(
                    f"{host} {way}: worst error {np.abs(errors).max():.2f} sd; a gradient compiles "
                    f"in {compiling:.1f} s; NUTS takes {seconds:.0f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
