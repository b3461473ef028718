"""Conditional fits beside zuko's conditional flows: held-out log-density, and the time to fit.

Usage: python families.py [FOLDER] [--sets NAME ...] [--methods fboost zuko_nsf zuko_maf]

Two moons and SLCP are simulated as in sbibm (Lueckmann et al. 2021), and their parameters are
fitted given the data. Of each .npz set named in a folder, two columns are fitted given the rest.
"""

import argparse
import functools
import time
from pathlib import Path

import methods
import numpy as np
import sets

ROWS = 10_000


def two_moons(rng, count):
    theta = rng.uniform(-1, 1, (count, 2))
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, count), rng.normal(0.1, 0.01, count)
    along, across = np.abs(theta.sum(1)) / 2**0.5, (theta[:, 1] - theta[:, 0]) / 2**0.5
    x = radius * np.cos(angle) + 0.25 - along, radius * np.sin(angle) + across
    return np.column_stack([*x, theta])


def slcp(rng, count):
    theta = rng.uniform(-3, 3, (count, 5))
    first, second = rng.standard_normal((2, count, 4))
    a, b, c, d, e = theta.T[..., None]
    x = a + c**2 * first, b + d**2 * (np.tanh(e) * first + second / np.cosh(e))
    return np.column_stack([np.stack(x, axis=2).reshape(count, 8), theta])


def problems(folder, names):
    """Each set with its context first, and the number of those columns."""
    for simulate, given, free, bound in ((two_moons, 2, 2, 1.0), (slcp, 8, 5, 3.0)):
        train, test = simulate(np.random.default_rng(0), 2 * ROWS).reshape(2, ROWS, -1)
        high = np.repeat([np.inf, bound], [given, free])
        yield sets.Set(simulate.__name__, train, test, -high, high, None), given
    for data in sets.from_folder(Path(folder)) if folder else ():
        if data.name in names:
            yield data._replace(name=f"{data.name}, last two"), data.train.shape[1] - 2
            turned = (np.roll(array, -2, axis=-1) for array in data[1:5])
            yield sets.Set(f"{data.name}, first two", *turned, None), data.train.shape[1] - 2


def fboost(data, given, seed):
    from pyro_fboost import BoostedDistribution

    support = methods.supports("pyro", data)
    family = BoostedDistribution.fit(data.train, given=range(given), support=support, seed=seed)
    return lambda rows: family.given(rows[:, :given]).log_prob(rows[:, given:]), family.report.base


def flow(kind, data, given, seed):
    """With unbounded sites, and every column standardised."""
    mean, sd = data.train[:, :given].mean(0), data.train[:, :given].std(0)
    own = data._replace(train=data.train[:, given:], low=data.low[given:], high=data.high[given:])
    fit = functools.partial(methods.zuko_flow, kind, contexts=(data.train[:, :given] - mean) / sd)
    log_prob = methods.helped(fit, whiten=False)(own, seed).log_prob
    return lambda rows: log_prob(rows[:, given:], (rows[:, :given] - mean) / sd), ""


METHODS = {
    "fboost": fboost,
    "zuko_nsf": functools.partial(flow, "NSF"),
    "zuko_maf": functools.partial(flow, "MAF"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--sets", nargs="+", default=["two_moons", "slcp", "california", "magic"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for library in ("pyro_fboost", "zuko"):  # no fit should pay for an import
        __import__(library)
    for data, given in problems(options.folder, options.sets):
        for method in options.methods if data.name.split(",")[0] in options.sets else ():
            start = time.process_time()
            log_prob, note = METHODS[method](data, given, options.seed)
            seconds, score = (
                time.process_time() - start,
                np.asarray(log_prob(data.test), float).mean(),
            )
            print(f"{data.name} {method} {score:.3f} in {seconds:.1f} s {note}", flush=True)


if __name__ == "__main__":
    main()
