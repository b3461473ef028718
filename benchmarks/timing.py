"""Timing a fitted distribution of either host, as its users call it."""

import time

import numpy as np

BATCH, LOOP = 10_000, 200


def seconds(call, budget=0.15):
    """The median time of a call, after one that warms it up."""
    call()
    times = []
    while sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def is_torch(distribution):
    import torch

    return isinstance(distribution, torch.distributions.Distribution)


def calls(distribution):
    return (_torch_calls if is_torch(distribution) else _jax_calls)(distribution)


def _torch_calls(distribution):
    import torch

    rows = distribution.sample((BATCH,))
    point = rows[0].clone().requires_grad_()
    return {
        "gradient": lambda: torch.autograd.grad(distribution.log_prob(point), point),
        "batch": lambda: distribution.log_prob(rows),
        "draws": lambda: distribution.sample((BATCH,)),
        "one_draw": distribution.sample,
    }


def _jax_calls(distribution):
    import jax

    def compiled(function, argument):
        jitted = jax.jit(lambda value: function(value))
        return lambda: jax.block_until_ready(jitted(argument))

    key = jax.random.key(0)
    draws = compiled(lambda key: distribution.sample(key, (BATCH,)), key)
    rows = draws()

    def leapfrog(point, _):
        value, gradient = jax.value_and_grad(distribution.log_prob)(point)
        return point + 1e-9 * gradient, value

    return {
        "gradient": compiled(jax.value_and_grad(distribution.log_prob), rows[0]),
        # NUTS takes its gradients inside one compiled loop, and so pays for no call from Python.
        "looped_gradients": compiled(lambda x: jax.lax.scan(leapfrog, x, length=LOOP), rows[0]),
        "batch": compiled(distribution.log_prob, rows),
        "draws": draws,
        "one_draw": compiled(distribution.sample, key),
    }


def effective_draws_a_second(distribution):
    """Of the worst column, by NUTS under this prior alone, warm-up and compilation included."""
    from numpyro.diagnostics import effective_sample_size

    start = time.perf_counter()
    draws = (_pyro_nuts if is_torch(distribution) else _numpyro_nuts)(distribution)
    return float(effective_sample_size(np.asarray(draws)[None]).min()) / (
        time.perf_counter() - start
    )


def _pyro_nuts(distribution):
    import pyro
    from pyro.contrib.zuko import ZukoToPyro

    class Flow(ZukoToPyro):
        support = pyro.distributions.constraints.real_vector

        def sample(self, sample_shape=()):
            return self.dist.sample(sample_shape)

    if not isinstance(distribution, pyro.distributions.TorchDistribution):
        distribution = Flow(distribution)
    pyro.set_rng_seed(0)
    mcmc = pyro.infer.MCMC(
        pyro.infer.NUTS(lambda: pyro.sample("x", distribution), max_tree_depth=6),
        150,
        100,
        disable_progbar=True,
    )
    mcmc.run()
    return mcmc.get_samples()["x"]


def _numpyro_nuts(distribution):
    import jax
    import numpyro
    from flowjax.experimental.numpyro import distribution_to_numpyro

    if not isinstance(distribution, numpyro.distributions.Distribution):
        distribution = distribution_to_numpyro(distribution)
    kernel = numpyro.infer.NUTS(lambda: numpyro.sample("x", distribution))
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    return mcmc.get_samples()["x"]
