"""One face for both front ends, so that each test is written once."""

import contextlib

import numpy as np


class Pyro:
    name = "pyro"

    def __init__(self):
        import pyro
        import pyro.distributions
        import pyro.infer.autoguide
        import pyro.infer.reparam
        import torch

        import pyro_fboost

        self.ppl, self.dist, self.xp, self.api = pyro, pyro.distributions, torch, pyro_fboost
        self.constraints, self.autoguide = pyro.distributions.constraints, pyro.infer.autoguide
        self.Boosted, self.biject_to = (
            pyro_fboost.BoostedDistribution,
            torch.distributions.biject_to,
        )
        self.inits, self.handlers, self.reparam = self.autoguide, pyro.poutine, pyro.infer.reparam

    def scope(self, model, prefix):
        from pyro.contrib.autoname import scope

        return scope(lambda: model(), prefix=prefix)

    def array(self, values):
        return self.xp.tensor(np.asarray(values), dtype=self.xp.get_default_dtype())

    def numpy(self, values):
        return values.detach().numpy().astype(float)

    def draw(self, distribution, shape, seed=0):
        self.xp.manual_seed(seed)
        return distribution.sample(shape)

    def gradient(self, function, values):
        values = self.array(values).requires_grad_()
        return self.numpy(self.xp.autograd.grad(function(values).sum(), values)[0])

    def mcmc(self, model, *args, draws=300, warmup=150, seed=0, **options):
        self.ppl.set_rng_seed(seed)
        kernel = self.ppl.infer.NUTS(model, **options)
        run = self.ppl.infer.MCMC(kernel, draws, warmup, disable_progbar=True)
        run.run(*args)
        return run

    def predictive(self, model, count, *args, posterior=None, parallel=True):
        self.ppl.set_rng_seed(0)
        size = {} if posterior else {"num_samples": count}
        return self.ppl.infer.Predictive(model, posterior, parallel=parallel, **size)(*args)

    def medians(self, model, guide, steps, rate=0.05):
        self.ppl.clear_param_store()
        self.ppl.set_rng_seed(0)
        svi = self.ppl.infer.SVI(
            model, guide, self.ppl.optim.Adam({"lr": rate}), self.ppl.infer.Trace_ELBO()
        )
        for _ in range(steps):
            svi.step()
        return guide.median()

    def log_joint(self, model, values, *args):
        values = {name: self.array(value) for name, value in values.items()}
        conditioned = self.ppl.condition(model, values)
        return float(self.ppl.poutine.trace(conditioned).get_trace(*args).log_prob_sum())

    @contextlib.contextmanager
    def float64(self):
        self.xp.set_default_dtype(self.xp.float64)
        try:
            yield
        finally:
            self.xp.set_default_dtype(self.xp.float32)

    def __reduce__(self):
        return type(self), ()


class NumPyro:
    name = "numpyro"

    def __init__(self):
        import jax
        import numpyro
        import numpyro.distributions
        import numpyro.infer.autoguide
        import numpyro.infer.reparam

        import numpyro_fboost

        self.jax, self.ppl, self.dist, self.xp = jax, numpyro, numpyro.distributions, jax.numpy
        self.constraints, self.autoguide = (
            numpyro.distributions.constraints,
            numpyro.infer.autoguide,
        )
        self.api, self.Boosted = numpyro_fboost, numpyro_fboost.BoostedDistribution
        self.biject_to, self.inits = numpyro.distributions.biject_to, numpyro.infer
        self.handlers, self.reparam = numpyro.handlers, numpyro.infer.reparam

    def scope(self, model, prefix):
        return self.handlers.scope(model, prefix)

    def array(self, values):
        return self.xp.asarray(np.asarray(values, float))

    def numpy(self, values):
        return np.asarray(values, float)

    def draw(self, distribution, shape, seed=0):
        return distribution.sample(self.jax.random.key(seed), shape)

    def gradient(self, function, values):
        return self.numpy(
            self.jax.jit(self.jax.grad(lambda x: function(x).sum()))(self.array(values))
        )

    def mcmc(self, model, *args, draws=2000, warmup=300, seed=0, **options):
        infer = self.ppl.infer
        run = infer.MCMC(
            infer.NUTS(model, **options), num_warmup=warmup, num_samples=draws, progress_bar=False
        )
        run.run(self.jax.random.key(seed), *args)
        return run

    def predictive(self, model, count, *args, posterior=None, parallel=True):
        size = {} if posterior else {"num_samples": count}
        return self.ppl.infer.Predictive(model, posterior, parallel=parallel, **size)(
            self.jax.random.key(0), *args
        )

    def medians(self, model, guide, steps, rate=0.05):
        infer = self.ppl.infer
        svi = infer.SVI(model, guide, self.ppl.optim.Adam(rate), infer.Trace_ELBO())
        return guide.median(svi.run(self.jax.random.key(0), steps, progress_bar=False).params)

    def log_joint(self, model, values, *args):
        values = {name: self.array(value) for name, value in values.items()}
        return float(self.ppl.infer.util.log_density(model, args, {}, values)[0])

    def float64(self):
        return self.jax.enable_x64(True)

    def __reduce__(self):
        return type(self), ()


def log_prob(host, distribution, values):
    return host.numpy(distribution.log_prob(host.array(values)))


def log_evidence(host, model, *args, **options):
    q = host.Boosted.fit_target(model, args, **{"max_evaluations": 40_000} | options)
    return host.api.importance_sample(model, q, 10_000, args).log_evidence


def draws(host, distribution, count, seed=0):
    return host.numpy(host.draw(distribution, (count,), seed))


class Quadratic:
    """A user's learner: the logit between the Gaussians that match each class."""

    bound = 4.0

    def fit(self, positives, negatives, seed):
        assert len(positives) == len(negatives)
        return [positives.mean(0), positives.std(0), negatives.mean(0), negatives.std(0)]

    def logit(self, parameters, rows):
        mean, scale, other_mean, other_scale = parameters
        return 0.5 * (((rows - other_mean) / other_scale) ** 2 - ((rows - mean) / scale) ** 2).sum(
            -1
        )
