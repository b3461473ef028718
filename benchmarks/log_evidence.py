"""`evidence` on targets with known answers, and beside nautilus and pocoMC. One line a run.

Usage: python log_evidence.py FILE [--targets NAME ...] [--methods numpyro black_box nautilus ...]

FILE defines TARGETS: by name, a function that makes an object with a NumPyro `model` and its
`log_z`. The other methods also need its `dim`, a uniform prior's `box`, and `log_like(x, xp)`.
"""

import argparse
import math
import runpy
import time
import warnings

from scipy import stats

EFFECTIVE_SIZE = 10_000


class Counted:
    """It stops a peer that has had its time."""

    seconds = math.inf

    def __init__(self, function):
        self.function, self.calls, self._start = function, 0, time.process_time()

    def __call__(self, rows):
        if time.process_time() - self._start > self.seconds:
            raise TimeoutError(self.calls)
        self.calls += len(rows)
        return self.function(rows)


def _ours(result):
    return {
        "log_z": result.log_evidence,
        "se": result.log_evidence_se,
        "calls": result.evaluations,
        "ess": round(result.ess),
        "k": result.pareto_k,
        "warning": result.warning[:90],
    }


def numpyro(target, seed, **options):
    from numpyro_fboost import evidence

    return _ours(evidence(target.model, seed=seed, **options))


def pyro(target, seed, **options):
    """For a `log_like` that keeps to operations which torch shares with NumPy."""
    import pyro
    import torch

    from pyro_fboost import evidence

    def model():
        box = pyro.distributions.Uniform(*target.box).expand([target.dim]).to_event(1)
        pyro.factor("like", target.log_like(pyro.sample("x", box), _Torch(torch)))

    return _ours(evidence(model, seed=seed, **options))


class _Torch:
    """torch under NumPy's names."""

    def __init__(self, torch):
        self._torch = torch

    def __getattr__(self, name):
        return lambda *arrays: getattr(self._torch, name)(*map(self._torch.as_tensor, arrays))


def from_draws(target, seed, **options):
    """The time is that of `evidence` alone."""
    import jax
    from numpyro.infer import MCMC, NUTS

    from numpyro_fboost import evidence

    mcmc = MCMC(NUTS(target.model), num_warmup=1000, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(seed))
    jax.block_until_ready(mcmc.get_samples())
    start = time.process_time()
    result = evidence(target.model, draws=mcmc, tolerance=0.02, seed=seed, **options)
    return _ours(result) | {"cpu": time.process_time() - start}


def black_box(target, seed, **options):
    from numpyro.distributions import Uniform

    import numpyro_fboost

    log_prior = -target.dim * math.log(target.box[1] - target.box[0])
    function = numpyro_fboost.black_box(lambda x: target.log_like(x) + log_prior, vectorized=True)
    base = Uniform(*target.box).expand([target.dim]).to_event(1)
    return _ours(numpyro_fboost.evidence(function, base=base, seed=seed, **options))


def nautilus(target, seed):
    from nautilus import Sampler

    (low, high), counted = target.box, Counted(target.log_like)
    sampler = Sampler(
        lambda cube: low + (high - low) * cube, counted, target.dim, vectorized=True, seed=seed
    )
    sampler.run(n_eff=EFFECTIVE_SIZE)
    return {"log_z": sampler.log_z, "calls": counted.calls, "ess": round(sampler.n_eff)}


def pocomc(target, seed):
    from pocomc import Prior, Sampler

    (low, high), counted = target.box, Counted(target.log_like)
    prior = Prior([stats.uniform(low, high - low)] * target.dim)
    sampler = Sampler(prior, counted, vectorize=True, random_state=seed)
    sampler.run(n_total=EFFECTIVE_SIZE, progress=False)
    log_z, se = sampler.evidence()
    return {"log_z": log_z, "se": se, "calls": counted.calls}


def main():
    methods = {
        one.__name__: one for one in (numpyro, pyro, from_draws, black_box, nautilus, pocomc)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--targets", nargs="+")
    parser.add_argument("--methods", nargs="+", default=["numpyro"], choices=methods)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--budget", type=int)
    parser.add_argument("--peer-seconds", type=float, default=math.inf)
    given = parser.parse_args()
    Counted.seconds = given.peer_seconds
    targets = runpy.run_path(given.file)["TARGETS"]
    options = {"max_evaluations": given.budget} if given.budget else {}
    warnings.simplefilter("ignore")
    for name in given.targets or targets:
        target = targets[name]()
        for method in given.methods:
            for seed in given.seeds:
                start = time.process_time()
                try:
                    row = methods[method](target, seed, **options)
                except TimeoutError as stopped:
                    row = {"log_z": math.nan, "unfinished after": stopped.args[0]}
                row = {"error": row.pop("log_z") - target.log_z, **row}
                row.setdefault("cpu", time.process_time() - start)
                cells = (
                    f"{k}={v:.3f}" if isinstance(v, float) else f"{k}={v}" for k, v in row.items()
                )
                print(name, method, f"seed={seed}", *cells, flush=True)


if __name__ == "__main__":
    main()
