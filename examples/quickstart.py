"""Fit a curved posterior, use it as the prior for new data, and draw the result."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from matplotlib import pyplot
from numpyro.infer import MCMC, NUTS

from numpyro_fboost import BoostedDistribution


def model(y):
    a = numpyro.sample("a", dist.Normal(0, 1))
    b = numpyro.sample("b", dist.Normal(0, 1))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(a + b**2, 2), obs=y)


def run(model, y):
    kernel = NUTS(model, target_accept_prob=0.9)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=8000, progress_bar=False)
    mcmc.run(jax.random.key(0), y)
    return mcmc


def main(picture="quickstart.png"):
    yesterday, today = np.random.default_rng(0).normal(1, 2, (2, 50))
    first = run(model, yesterday)
    q = BoostedDistribution.fit(first)
    print(q.report, end="\n\n")

    results = {
        "yesterday's posterior": first.get_samples(),
        "today, with the fit as prior": run(q.as_prior(model), today).get_samples(),
        "both days at once": run(model, np.concatenate([yesterday, today])).get_samples(),
    }
    figure, axes = pyplot.subplots(
        1, 3, figsize=(10, 3.4), sharex=True, sharey=True, layout="constrained"
    )
    for axis, (title, draws) in zip(axes, results.items(), strict=True):
        level = draws["a"] + draws["b"] ** 2
        print(f"{title:29} a + b^2 = {level.mean():.3f} ± {level.std():.3f}")
        axis.plot(draws["b"], draws["a"], ".", markersize=1)
        axis.set(title=title, xlabel="b")
    axes[0].set_ylabel("a")
    figure.savefig(picture, dpi=110)
    print(f"\nSaved {picture}")
    return results


if __name__ == "__main__":
    main()
