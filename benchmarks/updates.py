"""Ten updates of a conjugate regression, against the exact posterior, in NumPyro."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

from numpyro_fboost import BoostedDistribution


def model(x, y):
    beta = numpyro.sample("beta", dist.Normal(0, 1).expand([3]).to_event(1))
    numpyro.sample("y", dist.Normal(x @ beta, 1), obs=y)


def main():
    rng = np.random.default_rng(0)
    x = rng.normal(0.5, 1, (100, 3))
    y = rng.normal(x @ [1, -2, 0.5])
    prior = model
    for seed, rows in enumerate(np.split(np.arange(100), 10)):
        mcmc = MCMC(NUTS(prior), num_warmup=500, num_samples=4000, progress_bar=False)
        mcmc.run(jax.random.key(seed), x[rows], y[rows])
        q = BoostedDistribution.fit(mcmc, model=model)
        prior = q.as_prior(model)
    covariance = np.linalg.inv(x.T @ x + np.eye(3))
    deviation = np.sqrt(np.diag(covariance))
    print("error of the mean, in standard deviations:", (q.mean - covariance @ x.T @ y) / deviation)
    print("ratio of standard deviations:", np.sqrt(q.variance) / deviation)


if __name__ == "__main__":
    main()
