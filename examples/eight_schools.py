"""Carry what eight schools say about schools in general, mu and tau, to three new ones."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

from numpyro_fboost import BoostedDistribution

# Effects and their standard errors: Rubin's (1981) eight, and three that are made up.
OLD = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], float)
NEW = np.array([[20, 2, 11], [6, 5, 7]], float)


def model(effects, errors):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("schools", len(errors)):
        offset = numpyro.sample("offset", dist.Normal(0, 1))
        theta = numpyro.deterministic("theta", mu + tau * offset)
        numpyro.sample("effects", dist.Normal(theta, errors), obs=effects)


def run(model, data):
    kernel = NUTS(model, target_accept_prob=0.9)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=8000, progress_bar=False)
    mcmc.run(jax.random.key(0), *data)
    return mcmc


def main():
    # Each school's own effect stays behind: the new schools are other schools.
    q = BoostedDistribution.fit(run(model, OLD), sites=["mu", "tau"])
    results = {
        "new schools, carried prior": run(q.as_prior(model), NEW).get_samples(),
        "all eleven at once": run(model, np.hstack([OLD, NEW])).get_samples(),
    }
    for title, draws in results.items():
        shown = {"mu": draws["mu"], "tau": draws["tau"], "first new theta": draws["theta"][:, -3]}
        print(
            f"{title:27}",
            *(f"{name} {x.mean():.1f} ± {x.std():.1f}  " for name, x in shown.items()),
        )
    return results


if __name__ == "__main__":
    main()
