"""Ten batches of data, each analysed under the fit to the posterior before it.

Usage: python sequential_updates.py [numpyro|pyro]
"""

import importlib
import sys

import numpy as np
from matplotlib import pyplot
from scipy import special, stats

AXIS = np.linspace(-5, 5, 401)
GRID = np.stack(np.meshgrid(AXIS, AXIS, indexing="ij"), -1).reshape(-1, 2)
CELL = (AXIS[1] - AXIS[0]) ** 2


def in_numpyro():
    import jax
    import numpyro

    def posterior(model, y, seed):
        kernel = numpyro.infer.NUTS(model, target_accept_prob=0.9)
        mcmc = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=20_000, progress_bar=False)
        mcmc.run(jax.random.key(seed), y)
        return mcmc

    return numpyro, jax.numpy.asarray, posterior


def in_pyro():
    import pyro
    import torch

    from pyro_fboost import BoostedDistribution, importance_sample

    def posterior(model, y, seed):
        """Pyro's NUTS works too, but this many effective draws would take it minutes a batch."""
        proposal = BoostedDistribution.fit_target(model, (y,), seed=seed)
        return importance_sample(model, proposal, 40_000, (y,), seed=seed).resample(10_000)

    return pyro, lambda values: torch.tensor(values, dtype=torch.float32), posterior


def log_posterior(y, log_prior):
    level = GRID[:, 0] + GRID[:, 1] ** 2
    log_density = log_prior - len(y) * (level - y.mean()) ** 2 / 8
    return log_density - special.logsumexp(log_density) - np.log(CELL)


def passing_a_gaussian(batches):
    """The usual shortcut, at its best: exact moments, with no Monte Carlo error."""
    prior = stats.multivariate_normal(np.zeros(2))
    for y in batches:
        masses = np.exp(log_posterior(y, prior.logpdf(GRID))) * CELL
        prior = stats.multivariate_normal(masses @ GRID, np.cov(GRID.T, aweights=masses, ddof=0))
    return prior.logpdf(GRID)


def main(host="numpyro", picture="sequential_updates.png"):
    ppl, array, posterior = {"numpyro": in_numpyro, "pyro": in_pyro}[host]()
    fit = importlib.import_module(f"{host}_fboost").BoostedDistribution.fit

    def model(y):
        theta = ppl.sample("theta", ppl.distributions.Normal(array([0.0, 0.0]), 1).to_event(1))
        with ppl.plate("rows", len(y)):
            ppl.sample("y", ppl.distributions.Normal(theta[0] + theta[1] ** 2, 2), obs=y)

    batches = np.random.default_rng(0).normal(1, 2, (10, 10))
    q = None
    for number, y in enumerate(map(array, batches)):
        # The fit learns from the model that the draws came from, so it is given that one.
        current = model if q is None else q.as_prior(model)
        q = fit(posterior(current, y, number), model=current, model_args=(y,))

    truth = log_posterior(batches.ravel(), stats.norm.logpdf(GRID).sum(1))
    results = {
        "all at once": truth,
        "ten fits": np.asarray(q.log_prob(GRID)),
        "ten Gaussians": passing_a_gaussian(batches),
    }
    kls = {title: np.exp(truth) @ (truth - log_q) * CELL for title, log_q in results.items()}
    figure, axes = pyplot.subplots(1, 3, figsize=(10, 3.4), sharey=True, layout="constrained")
    for axis, (title, log_q) in zip(axes, results.items(), strict=True):
        print(f"{title:14} KL {kls[title]:.2g}")
        axis.contourf(AXIS, AXIS, np.exp(log_q).reshape(len(AXIS), -1), 12, cmap="Blues")
        axis.set(
            title=f"{title}: KL {kls[title]:.2f}", xlabel="θ₂", xlim=(-2.5, 2.5), ylim=(-3, 2.5)
        )
    axes[0].set_ylabel("θ₁")
    figure.savefig(picture, dpi=90)
    return kls


if __name__ == "__main__":
    main(*sys.argv[1:])
