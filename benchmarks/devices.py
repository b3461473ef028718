"""A million log_probs and a million draws on a device, beside each host's flows.

Usage: python devices.py FOLDER [--device cuda] [--hosts pyro numpyro] [--sets NAME ...]

The flows are those of methods.py, untrained, since their time does not depend on their weights.
"""

import argparse
import functools
import multiprocessing
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import methods
import numpy as np
import sets
import timing


def save_fit(folder, data):
    if not (path := Path(folder, data.name)).exists():
        methods.fboost("pyro", "auto", data, 0).distribution.save(path)


def pyro_calls(path, dim, count, device):
    """By method: its log_prob and its draws, each as a call that waits for the result."""
    import torch
    import zuko

    from pyro_fboost import BoostedDistribution

    q = BoostedDistribution.load(path).to(device)
    rows = q.sample((count,))
    flows = (
        kind(dim, transforms=5, hidden_features=(64, 64)).to(device).requires_grad_(False)()
        for kind in (zuko.flows.MAF, zuko.flows.NSF)
    )

    def waiting(function, argument):
        return lambda: torch.no_grad()(function)(argument)[0].cpu()

    return [(waiting(one.log_prob, rows), waiting(one.sample, (count,))) for one in (q, *flows)]


def numpyro_calls(path, dim, count, device):
    import jax
    import paramax
    from flowjax import bijections, distributions, flows

    from numpyro_fboost import BoostedDistribution

    def compiled(function, argument):
        program = jax.jit(lambda value: function(value)).lower(argument).compile()
        return lambda: program(argument).block_until_ready()

    with jax.default_device(jax.devices(device)[0]):
        key, q = jax.random.key(0), BoostedDistribution.load(path)
        base = distributions.Normal(np.zeros(dim))
        peers = (
            paramax.unwrap(flows.masked_autoregressive_flow(key, base_dist=base, transformer=kind))
            for kind in (None, bijections.RationalQuadraticSpline(knots=8, interval=4))
        )
        every = q, *peers
        draws = [
            compiled(functools.partial(one.sample, sample_shape=(count,)), key) for one in every
        ]
        rows = draws[0]()
        return [(compiled(one.log_prob, rows), own) for one, own in zip(every, draws, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--hosts", nargs="+", default=["pyro", "numpyro"])
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--fits", help="a folder in which to keep the fits for another run")
    options = parser.parse_args()
    chosen = [
        one for one in sets.from_folder(options.folder) if one.name in (options.sets or [one.name])
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.fits or scratch
        with multiprocessing.get_context("spawn").Pool() as pool:
            pool.map(functools.partial(save_fit, folder), chosen, chunksize=1)
        for host in options.hosts:
            make = {"pyro": pyro_calls, "numpyro": numpyro_calls}[host]
            jobs = [
                (Path(folder, one.name), one.train.shape[1], options.count, options.device)
                for one in chosen
            ]
            with ThreadPoolExecutor(8 if host == "numpyro" else 1) as compilers:
                every = list(compilers.map(lambda job, make=make: make(*job), jobs))
            times = []
            for data, calls in zip(chosen, every, strict=True):
                times.append([[timing.seconds(call, 0.05) for call in pair] for pair in calls])
                print(
                    host,
                    data.name,
                    "ms:",
                    np.round(1000 * np.array(times[-1]), 1).tolist(),
                    flush=True,
                )
            leads = np.exp(np.log(np.divide(times, np.array(times)[:, :1])).mean(0))
            for peer, (log_prob, draws) in zip(("MAF", "the spline flow"), leads[1:], strict=True):
                print(f"{host} against {peer}: log_prob {log_prob:.2f}, draws {draws:.2f}")


if __name__ == "__main__":
    main()
