"""Combining two experiments that disagree, each from its own MCMC run. The numbers are made up.

One measures a curved combination of two parameters, and the other each of them. Their product
lies where neither run has draws. It is checked by quadrature on both likelihoods at once.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy import stats

from numpyro_fboost import BoostedDistribution, product

PRIOR = {"density": dist.Uniform(0.1, 0.6), "amplitude": dist.Uniform(0.4, 1.3)}
CURVE, CURVE_SD, CALIBRATION_SD = 0.66, 0.015, 0.02
DIRECT, DIRECT_SD = np.array([0.32, 0.83]), np.array([0.02, 0.02])


def shared():
    return [numpyro.sample(name, prior) for name, prior in PRIOR.items()]


def curve():
    density, amplitude = shared()
    bias = numpyro.sample("calibration", dist.Normal(0.0, CALIBRATION_SD))
    numpyro.sample("y", dist.Normal(amplitude * (density / 0.3) ** 0.5 + bias, CURVE_SD), obs=CURVE)


def direct():
    both = jax.numpy.stack(shared())
    numpyro.sample("y", dist.Normal(both, DIRECT_SD).to_event(1), obs=DIRECT)


def fit(model):
    kernel = NUTS(model, target_accept_prob=0.9)
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    return BoostedDistribution.fit(mcmc)


def exact():
    """The mean and the sd of each shared parameter."""
    grid = np.stack(np.mgrid[0.1:0.6:500j, 0.4:1.3:500j], axis=-1).reshape(-1, 2)
    noise = np.hypot(CURVE_SD, CALIBRATION_SD)
    weights = stats.norm.pdf(CURVE, grid[:, 1] * (grid[:, 0] / 0.3) ** 0.5, noise)
    weights *= stats.norm.pdf(DIRECT, grid, DIRECT_SD).prod(1)
    mean = np.average(grid, 0, weights)
    return np.column_stack([mean, np.average((grid - mean) ** 2, 0, weights) ** 0.5])


def main():
    """What was found, and what is exact."""
    combined = product([fit(curve), fit(direct)], PRIOR)
    drawn = combined.unflatten(combined.sample(jax.random.key(1), (20_000,)))
    found, truth = np.array([[drawn[name].mean(), drawn[name].std()] for name in PRIOR]), exact()
    for name, (mean, sd), (true_mean, true_sd) in zip(PRIOR, found, truth, strict=True):
        print(f"{name:9} {mean:.4f} ± {sd:.4f}   exactly {true_mean:.4f} ± {true_sd:.4f}")
    return found, truth


if __name__ == "__main__":
    main()
