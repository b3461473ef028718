"""Is a rate zero? A Bayes factor at a bound, and the same fit as the prior of a nested sampler.

It needs dynesty. The rate has an Exponential(1) prior, and events also come from a background.
"""

import dynesty
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy import special

from numpyro_fboost import BoostedDistribution

BACKGROUND = 2.0
YESTERDAY, TODAY = np.array([3, 1, 4, 2]), np.random.default_rng(0).poisson(BACKGROUND, 200)
STEP = 1e-4
RATES = np.arange(STEP / 2, 20, STEP)  # for quadrature


def model(counts):
    rate = numpyro.sample("rate", dist.Exponential(1.0))
    numpyro.sample("counts", dist.Poisson(BACKGROUND + rate), obs=counts)


def log_likelihood(rate, counts):
    mean = BACKGROUND + rate
    return counts.sum() * np.log(mean) - len(counts) * mean - special.gammaln(counts + 1).sum()


def exact_log_evidence(counts):
    return special.logsumexp(log_likelihood(RATES, counts) - RATES) + np.log(STEP)


def main():
    run = MCMC(NUTS(model), num_warmup=500, num_samples=20_000, progress_bar=False)
    run.run(jax.random.key(0), YESTERDAY)
    q = BoostedDistribution.fit(run)
    print(q.summary())

    # Savage and Dickey: the posterior's density at zero, over the prior's, which is one.
    factor = np.exp(q.logpdf({"rate": 0.0}))
    exact_factor = np.exp(log_likelihood(0, YESTERDAY) - exact_log_evidence(YESTERDAY))
    print(f"Bayes factor for no signal: {factor:.2f}; exactly {exact_factor:.2f}")

    transform, log_correction = q.unit_cube()
    sampler = dynesty.NestedSampler(
        lambda x: log_likelihood(x[0], TODAY) + log_correction(x),
        transform,
        ndim=1,
        rstate=np.random.default_rng(0),
    )
    sampler.run_nested(dlogz=0.1, print_progress=False)
    found, error = sampler.results.logz[-1], sampler.results.logzerr[-1]
    exact = exact_log_evidence(np.append(YESTERDAY, TODAY)) - exact_log_evidence(YESTERDAY)
    print(f"log evidence of today's counts: {found:.3f} ± {error:.3f}; exactly {exact:.3f}")
    return factor, exact_factor, found, error, exact


if __name__ == "__main__":
    main()
