"""Time, memory and accuracy as rows and columns grow. Each size runs in a process of its own."""

import multiprocessing
import resource
import time

import numpy as np
import sets

SIZES = [
    (1000, 10),
    (10_000, 10),
    (100_000, 10),
    (1_000_000, 10),
    (10_000, 1),
    (10_000, 50),
    (10_000, 200),
    (4000, 300, sets.hierarchy),
    (4000, 1000, sets.hierarchy),
]


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def fit(rows, columns, target=sets.curve):
    from pyro_fboost import BoostedDistribution

    data = sets.synthetic(target, rows, dim=columns)
    start = time.perf_counter()
    q = BoostedDistribution.fit(data.train, progress=False)
    seconds, peak = time.perf_counter() - start, peak_gigabytes()
    kl = data.true_loglik - float(q.log_prob(data.test).mean())
    print(
        f"{rows:9,} x {columns:3}: {seconds:5.1f} s, peak {peak:.2f} GB, KL {kl:.3f}; "
        f"{q.report.base}",
        flush=True,
    )


def draw(host):
    api = __import__(f"{host}_fboost")
    q = api.BoostedDistribution.fit(sets.synthetic(sets.modes, dim=10).train, progress=False)
    key = [__import__("jax").random.key(0)] if host == "numpyro" else []
    before, start = peak_gigabytes(), time.perf_counter()
    drawn = np.asarray(q.sample(*key, (10_000_000,)))
    print(
        f"{host}: 10,000,000 draws of {drawn.nbytes / 2**30:.2f} GB in "
        f"{time.perf_counter() - start:.1f} s;",
        f"the peak rose by {peak_gigabytes() - before:.2f} GB",
        flush=True,
    )


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.starmap(fit, SIZES, chunksize=1)
        pool.map(draw, ["pyro", "numpyro"], chunksize=1)
