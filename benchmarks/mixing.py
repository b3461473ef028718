"""How well NumPyro's default NUTS mixes on `sample("x", q)`: effective draws for each gradient."""

import argparse
from pathlib import Path

import jax
import numpy as np
import numpyro
import sets
from numpyro.diagnostics import effective_sample_size
from numpyro.distributions import constraints
from numpyro.infer import MCMC, NUTS
from scipy import stats

from numpyro_fboost import BoostedDistribution


def mixing(q, seed):
    """The worst column's, by its ranks and by their distance from the middle; and divergences."""
    run = MCMC(
        NUTS(lambda: numpyro.sample("x", q)), num_warmup=1000, num_samples=8000, progress_bar=False
    )
    run.run(jax.random.key(seed), extra_fields=("num_steps",))
    ranks, extra = stats.rankdata(run.get_samples()["x"], axis=0), run.get_extra_fields()
    both = np.hstack([ranks, abs(ranks - ranks.mean())])
    worst = effective_sample_size(both[None]).min()
    return worst / float(extra["num_steps"].sum()), int(extra["diverging"].sum())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .npz files, as for compare.py")
    parser.add_argument("names", nargs="+", help="of sets whose columns have at most a lower bound")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args(arguments)
    for data in sets.from_folder(options.folder):
        for seed in options.seeds * (data.name in options.names):
            support = [
                constraints.greater_than(low) if np.isfinite(low) else constraints.real
                for low in data.low.tolist()
            ]
            rate, divergences = mixing(
                BoostedDistribution.fit(data.train, support=support, seed=seed), seed
            )
            print(
                f"{data.name} {seed}: {rate:.4f} a gradient, {divergences} divergences", flush=True
            )


if __name__ == "__main__":
    main()
