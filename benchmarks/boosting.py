"""Boosting alone, from a Gaussian or from a zuko MAF, with Z checked independently."""

import argparse

import numpy as np
import sets
from methods import METHODS, zuko_flow
from scipy import special, stats
from sklearn.mixture import GaussianMixture

from pyro_fboost import BoostedDistribution


def log_mass(log_prob, rows, count=300_000):
    """By importance sampling, from Student-t bumps that scikit-learn places, and one wide one."""
    mixture, rng = GaussianMixture(40, random_state=0).fit(rows), np.random.default_rng(0)
    moments = [
        *zip(mixture.means_, mixture.covariances_, strict=True),
        (rows.mean(0), np.cov(rows.T)),
    ]
    bumps = [stats.multivariate_t(mean, 1.2 * covariance, df=5) for mean, covariance in moments]
    counts = np.ceil(count * np.append(0.8 * mixture.weights_, 0.2)).astype(int)
    draws = np.vstack([bump.rvs(size, rng) for bump, size in zip(bumps, counts, strict=True)])
    terms = [bump.logpdf(draws) + np.log(size) for bump, size in zip(bumps, counts, strict=True)]
    return special.logsumexp(np.asarray(log_prob(draws), float) - special.logsumexp(terms, axis=0))


def from_maf(data):
    """Scores in standardised units, since only the gain matters."""
    train, test = (
        (rows - data.train.mean(0)) / data.train.std(0) for rows in (data.train, data.test)
    )
    base = zuko_flow("MAF", train, 0).distribution
    return BoostedDistribution.fit(train, base=base, progress=False), train, test


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--base", choices=["gaussian", "maf"], default="gaussian")
    options = parser.parse_args()
    for data in sets.from_folder(options.folder) if options.folder else sets.built_in():
        if data.name not in (options.sets or [data.name]):
            continue
        if options.base == "maf":
            (q, train, test), truth = from_maf(data), None
        else:
            q, train, test = (
                METHODS["fboost_from_gaussian"](data, 0).distribution,
                data.train,
                data.test,
            )
            truth = data.true_loglik
        base, boosted = (float(density.log_prob(test).mean()) for density in (q.base, q))
        print(
            f"{data.name:18} base {base:8.3f}  boosted {boosted:8.3f}  gain {boosted - base:6.3f}",
            f"rounds {len(q.report.rounds)}  accepts {q.report.acceptance_rate:.2f}  log mass "
            f"{log_mass(q.log_prob, train):7.4f}",
            "" if truth is None else f" KL {truth - boosted:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
