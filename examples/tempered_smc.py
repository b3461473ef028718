"""BlackJAX's tempered SMC for a NumPyro model, with a fit as its start and its proposal.

The fit comes from a fifth of the data. SMC takes log q as the prior and log joint - log q as the
likelihood, so it ends at the whole posterior, and its increments sum to the log evidence.
"""

import blackjax
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from blackjax.smc import resampling
from numpyro.infer.util import log_density
from scipy import special, stats

from numpyro_fboost import BoostedDistribution


def model(y):
    a = numpyro.sample("a", dist.Normal(0, 1))
    b = numpyro.sample("b", dist.Normal(0, 1))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(a + b**2, 2), obs=y)


def by_quadrature(y):
    a, b = np.meshgrid(*[np.linspace(-6, 6, 601)] * 2)
    log_joint = (
        stats.norm.logpdf(a)
        + stats.norm.logpdf(b)
        + sum(stats.norm.logpdf(v, a + b**2, 2) for v in y)
    )
    return special.logsumexp(log_joint) + 2 * np.log(0.02)


def main():
    y = np.random.default_rng(0).normal(1, 2, 100)
    q = BoostedDistribution.fit_target(model, model_args=(y[:20],))

    def log_ratio(row):
        return log_density(model, (y,), {}, q.unflatten(row))[0] - q.log_prob(row)

    def independent_step(key, state, logdensity_fn):
        return blackjax.irmh.build_kernel()(
            key, state, logdensity_fn, q.sample, lambda start, end: q.log_prob(end.position)
        )

    smc = blackjax.adaptive_tempered_smc(
        q.log_prob,
        log_ratio,
        independent_step,
        blackjax.irmh.init,
        {},
        resampling.systematic,
        target_ess=0.8,
        num_mcmc_steps=3,
    )
    key, start_key = jax.random.split(jax.random.key(0))
    state, step, log_evidence = smc.init(q.sample(start_key, (10_000,))), jax.jit(smc.step), 0.0
    while state.tempering_param < 1:
        key, step_key = jax.random.split(key)
        state, info = step(step_key, state)
        log_evidence += float(info.log_likelihood_increment)

    spread = float(np.sqrt(state.weights @ q.unflatten(state.particles)["b"] ** 2))
    print(
        f"log evidence {log_evidence:.3f}; by quadrature {by_quadrature(y):.3f}; sd of b "
        f"{spread:.3f}"
    )
    return log_evidence, by_quadrature(y)


if __name__ == "__main__":
    main()
