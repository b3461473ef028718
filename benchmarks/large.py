"""Fits to very many rows beside zuko's MAF: the KL, the time and the peak memory.

Usage: python large.py FILE [--methods pyro numpyro zuko_maf] [--device cuda] [--shuffle]

FILE defines `tangled(dim)`: a function from a count to rows and their mean true log-density.
"""

import argparse
import importlib
import multiprocessing
import runpy
import time

import numpy as np
from scale import peak_gigabytes


def placed(method, rows, device):
    if method == "numpyro":
        import jax

        return jax.device_put(rows, jax.devices(device)[0])
    import torch

    return torch.as_tensor(rows, device=device)


def zuko_maf(rows):
    """Five transforms of 256 by 256, and one cycle of Adam over 3,000 steps of 4,096 rows."""
    import torch
    import zuko

    torch.manual_seed(0)
    mean, sd = rows.mean(0), rows.std(0)
    flow = zuko.flows.MAF(rows.shape[1], transforms=5, hidden_features=(256, 256)).to(rows.device)
    adam = torch.optim.Adam(flow.parameters())
    cycle = torch.optim.lr_scheduler.OneCycleLR(adam, 3e-3, total_steps=3000)
    for index in torch.randint(len(rows), (3000, 4096), device=rows.device):
        adam.zero_grad()
        flow().log_prob((rows[index] - mean) / sd).mean().neg().backward()
        adam.step()
        cycle.step()
    flow.requires_grad_(False)
    return lambda x: flow().log_prob((x - mean) / sd) - sd.log().sum()


def measure(options, method, count, dim):
    np.random.seed(0)
    sample = runpy.run_path(options.file)["tangled"](dim)
    order = np.random.default_rng(0).permutation(dim) if options.shuffle else slice(None)
    (train, _), (test, truth) = sample(count), sample(50_000)
    train, test = (placed(method, rows[:, order], options.device) for rows in (train, test))
    library = importlib.import_module("zuko" if method == "zuko_maf" else f"{method}_fboost")
    start, note = time.perf_counter(), ""
    if method == "zuko_maf":
        float((log_prob := zuko_maf(train))(test[:1])[0])  # which waits for the device
    else:
        q = library.BoostedDistribution.fit(train, progress=False)
        log_prob, note = q.log_prob, f"{q.report.base}; {len(q.report.rounds)} rounds"
    seconds, peak = time.perf_counter() - start, peak_gigabytes()
    kl = truth - float(log_prob(test).mean())
    print(
        f"{count:,} x {dim} {method}: KL {kl:.3f}, {seconds:.0f} s, {peak:.1f} GB; {note}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument(
        "--methods", nargs="+", default=["pyro"], choices=["pyro", "numpyro", "zuko_maf"]
    )
    parser.add_argument("--sizes", nargs="+", default=["1000000x16", "300000x64"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--shuffle", action="store_true", help="the columns")
    options = parser.parse_args()
    runs = [
        (options, method, *map(int, size.split("x")))
        for size in options.sizes
        for method in options.methods
    ]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.starmap(measure, runs, chunksize=1)


if __name__ == "__main__":
    main()
