"""A fit as the prior of data that push to its bound: no events in many trials, by quadrature.

The rows are the bounded posterior of `priors.py`, and the same with density at its bounds.
"""

import argparse

import numpy as np
import posteriors
from numpyro.distributions import constraints
from scipy import special, stats

from numpyro_fboost import BoostedDistribution

FIRST_COLUMNS = {
    "Beta(3, 12)": stats.beta(3, 12),
    "Beta(1, 12)": stats.beta(1, 12),
    "Beta(0.5, 12)": stats.beta(0.5, 12),
}
SUPPORTS = [constraints.unit_interval, constraints.unit_interval, constraints.positive]
POINTS = 2**16


def errors(law, trials, seed):
    """Of the posterior mean of each column, as a ratio, and of the log evidence."""
    rng = np.random.default_rng(seed)
    q = BoostedDistribution.fit(
        posteriors.bounded(rng.standard_normal((posteriors.ROWS, 3)), law),
        support=SUPPORTS,
        seed=seed,
    )
    for count in trials:
        # Points that cover the exact posterior, whose first column is a Beta again.
        first = stats.beta(law.args[0], law.args[1] + count)
        score = stats.norm.ppf(law.cdf(first.median()))
        normals = 1.6 * stats.norm.ppf(stats.qmc.Sobol(3, seed=seed).random(POINTS))
        z = normals + np.array([score, 0, 0])
        x = posteriors.bounded(z, law)
        log_likelihood = count * np.log1p(-x[:, 0])
        log_exact = (
            stats.norm.logpdf(z).sum(1) - stats.norm.logpdf(normals, 0, 1.6).sum(1) + log_likelihood
        )
        log_fitted = log_exact + q.logpdf(x) - posteriors.log_bounded(z, law)
        means = [special.softmax(logs) @ x for logs in (log_fitted, log_exact)]
        yield [
            *(means[0] / means[1] - 1),
            special.logsumexp(log_fitted) - special.logsumexp(log_exact),
        ]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[30, 100, 1000, 10**6])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options, worst = parser.parse_args(arguments), {}
    print("| first column | trials | its mean | the other means | log evidence |")
    for name, law in FIRST_COLUMNS.items():
        found = np.abs([list(errors(law, options.trials, seed)) for seed in options.seeds]).max(0)
        for count, row in zip(options.trials, found, strict=True):
            print(f"| {name} | {count:,} | {row[0]:.0%} | {row[1:3].max():.0%} | {row[3]:.2f} |")
            worst[name, count] = row
    return worst


if __name__ == "__main__":
    main()
