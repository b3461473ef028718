"""Borrowing from earlier clinical trials, with a robust meta-analytic prior, on made-up counts.

The prior is that of a new control arm's log-odds of response. Everything is checked by quadrature.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy import special, stats

from numpyro_fboost import BoostedDistribution, mix

PATIENTS = np.array([120, 45, 60, 40, 150, 25, 80, 35])
RESPONSES = np.array([27, 13, 21, 8, 41, 6, 12, 11])
NEW_PATIENTS, NEW_RESPONSES = 30, (8, 14, 20)  # from agreement to conflict
VAGUE_SHARE, VAGUE_SD = 0.2, 2.0
LOG_ODDS = np.linspace(-10, 10, 4001)  # for quadrature


def meta_analysis():
    mu = numpyro.sample("mu", dist.Normal(0.0, 2.0))
    tau = numpyro.sample("tau", dist.HalfNormal(1.0))
    with numpyro.plate("trials", len(PATIENTS)):
        logits = mu + tau * numpyro.sample("z", dist.Normal())
        numpyro.sample("responses", dist.Binomial(PATIENTS, logits=logits), obs=RESPONSES)
    numpyro.deterministic("new", mu + tau * numpyro.sample("z_new", dist.Normal()))


def new_trial(prior, responses):
    logits = numpyro.sample("log_odds", prior)
    numpyro.sample("responses", dist.Binomial(NEW_PATIENTS, logits=logits), obs=responses)


def run(model, *args):
    kernel = NUTS(model, target_accept_prob=0.9)
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=20_000, progress_bar=False)
    mcmc.run(jax.random.key(0), *args)
    return mcmc.get_samples()


def exact_prior():
    """The meta-analytic prior's mass at each of LOG_ODDS."""
    mu, (z, weights) = np.linspace(-4, 2, 601), special.roots_hermitenorm(80)
    masses = np.zeros_like(LOG_ODDS)
    for tau in np.arange(0.01, 3, 0.02):
        rates = special.expit(mu[:, None, None] + tau * z)
        likelihood = (stats.binom.pmf(RESPONSES[:, None], PATIENTS[:, None], rates) @ weights).prod(
            1
        )
        posterior = likelihood * stats.norm.pdf(mu, 0, 2) * stats.norm.pdf(tau)
        masses += stats.norm.pdf(LOG_ODDS[:, None], mu, tau) @ posterior
    return masses / masses.sum()


def main():
    """Pairs of what was found and what is exact."""
    q = BoostedDistribution.fit(run(meta_analysis)["new"])
    vague = dist.Normal(0.0, VAGUE_SD)
    robust = mix([q, vague], [1 - VAGUE_SHARE, VAGUE_SHARE])

    levels, borrowed = np.array([0.025, 0.975]), exact_prior()
    ends = q.icdf(levels), np.interp(levels, borrowed.cumsum(), LOG_ODDS)
    results = {"95% of the prior's response rate": special.expit(ends)}

    wide = stats.norm.pdf(LOG_ODDS, 0, VAGUE_SD)
    parts = np.stack([(1 - VAGUE_SHARE) * borrowed, VAGUE_SHARE * wide / wide.sum()])
    for responses in NEW_RESPONSES:
        x = run(new_trial, robust, responses)["log_odds"]
        # The chance that a draw came from the vague part is that part's share of the prior there.
        weight = VAGUE_SHARE * np.exp(vague.log_prob(x) - robust.log_prob(x)).mean()
        exact = parts * stats.binom.pmf(responses, NEW_PATIENTS, special.expit(LOG_ODDS))
        exact /= exact.sum()
        results[f"{responses} of {NEW_PATIENTS}: rate, vague weight"] = np.array(
            [
                [special.expit(x).mean(), weight],
                [exact.sum(0) @ special.expit(LOG_ODDS), exact[1].sum()],
            ]
        )
    for name, (found, exact) in results.items():
        print(f"{name:32} {found[0]:.3f} {found[1]:.3f}   exactly {exact[0]:.3f} {exact[1]:.3f}")
    return results


if __name__ == "__main__":
    main()
