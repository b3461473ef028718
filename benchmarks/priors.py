"""A fit judged as a prior: the next posterior, by default NUTS, against the exact one.

One column gets a measurement as precise as the posterior, 0 to 4 sigma away from its mean.
"""

import argparse
import json
import warnings
from collections import defaultdict
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import posteriors
from methods import sklearn_model, zuko_flow
from numpyro.infer import MCMC, NUTS

from numpyro_fboost import BoostedDistribution

SIGMAS = 0, 2, 3, 4
OURS = "taught", "fboost"
PEERS = "gaussian", "sklearn_gmm", "zuko_maf"
MIN_EFFECTIVE = 200


def supports(posterior):
    def support(low, high):
        if np.isfinite([low, high]).all():
            return dist.constraints.interval(low, high)
        return dist.constraints.greater_than(low) if np.isfinite(low) else dist.constraints.real

    return list(map(support, posterior.low.tolist(), posterior.high.tolist(), strict=True))


def fboost_prior(name, posterior, seed):
    q = BoostedDistribution.fit(
        posterior.rows,
        weights=posterior.weights,
        support=supports(posterior),
        log_density=posterior.log_density if name == "taught" else None,
        seed=seed,
    )
    return lambda: numpyro.sample("x", q)


def peer_prior(name, posterior, seed):
    """Fitted, and sampled, where the columns are unbounded and standardised."""
    maps = [dist.biject_to(support) for support in supports(posterior)]
    free = np.column_stack(
        [m.inv(column) for m, column in zip(maps, posterior.rows.T, strict=True)]
    )
    if posterior.weights is not None:
        free = np.repeat(free, posterior.weights.astype(int), axis=0)
    mean, sd = free.mean(0), free.std(0)
    log_prob = LOG_PROBS[name]((free - mean) / sd, seed)

    def prior():
        z = numpyro.sample("z", dist.ImproperUniform(dist.constraints.real_vector, (), mean.shape))
        numpyro.factor("prior", log_prob(z))
        free = z * sd + mean
        return numpyro.deterministic("x", jnp.stack([m(free[i]) for i, m in enumerate(maps)]))

    return prior


def gaussian(rows, seed):
    return dist.MultivariateNormal(rows.mean(0), np.cov(rows.T)).log_prob


def sklearn_gmm(rows, seed):
    model = sklearn_model(rows, seed)
    parts = dist.MultivariateNormal(model.means_, model.covariances_)
    return dist.MixtureSameFamily(dist.Categorical(model.weights_), parts).log_prob


def zuko_maf(rows, seed):
    """zuko's trained weights, evaluated in jax so that every prior meets the same sampler."""
    flow = zuko_flow("MAF", rows, seed)
    steps = [
        [(layer.weight * layer.mask, layer.bias) for layer in list(step.hyper)[::2]]
        for step in flow.module.transform.transforms
    ]
    steps = jax.tree.map(lambda tensor: tensor.numpy(), steps)

    def log_prob(x):
        log_jacobian = 0
        for layers in steps:
            hidden = x
            for weight, bias in layers[:-1]:
                hidden = jax.nn.relu(weight @ hidden + bias)
            shift, raw = (layers[-1][0] @ hidden + layers[-1][1]).reshape(-1, 2).T
            log_scale = raw / (1 + jnp.abs(raw / np.log(1e-3)))
            x, log_jacobian = x * jnp.exp(log_scale) + shift, log_jacobian + log_scale.sum()
        return dist.Normal().log_prob(x).sum() + log_jacobian

    np.testing.assert_allclose(jax.vmap(log_prob)(rows[:50]), flow.log_prob(rows[:50]), atol=0.01)
    return log_prob


LOG_PROBS = {"gaussian": gaussian, "sklearn_gmm": sklearn_gmm, "zuko_maf": zuko_maf}


def sampler(prior, draws):
    """NUTS with its default settings and start, compiled once for every measurement."""

    def model(picker, value, sd):
        numpyro.sample("y", dist.Normal(picker @ prior(), sd), obs=value)

    def chain(key, *measurement):
        run = MCMC(NUTS(model), num_warmup=500, num_samples=draws // 4, progress_bar=False)
        run.run(key, *measurement)
        return run.get_samples()["x"]

    compiled = jax.jit(chain)
    return lambda key, *data: np.vstack([compiled(own, *data) for own in jax.random.split(key, 4)])


def measure(posterior, methods, seed, draws):
    """One record for each method and measurement that has an exact answer."""
    dim, cases = posterior.rows.shape[1], []
    for column in posterior.measured:
        mean, sd = posterior.moments(column)
        for sigma in SIGMAS:
            for side in (1, -1) if sigma else (1,):
                # The tension counts both uncertainties, which are equal.
                value = mean + side * sigma * np.sqrt(2) * sd
                exact = posterior.updated(column, value, sd)
                if exact.effective >= MIN_EFFECTIVE:
                    cases.append((column, side * sigma, (np.eye(dim)[column], value, sd), exact))
    for method in methods:
        if method == "taught" and posterior.log_density is None:
            continue
        prior = (fboost_prior if method in OURS else peer_prior)(method, posterior, seed)
        run = sampler(prior, draws)
        for column, sigma, measurement, exact in cases:
            drawn = run(jax.random.key(seed), *measurement).astype(float)
            ratios = drawn.std(0) / exact.sd
            yield {
                "posterior": posterior.name,
                "method": method,
                "seed": seed,
                "column": column,
                "sigma": sigma,
                "error": float((abs(drawn.mean(0) - exact.mean) / exact.sd).max()),
                "ratio": float(ratios[abs(np.log(ratios)).argmax()]),
            }


def summarise(records, methods):
    """Each cell has the mean of the worst column's error, and the typical worst ratio of sds."""
    cells = defaultdict(lambda: defaultdict(list))
    for record in records:
        cells[record["posterior"], abs(record["sigma"])][record["method"]].append(record)
    print("| posterior | sigma |", " | ".join(methods), "|")
    for (name, sigma), found in cells.items():
        texts = []
        for method in methods:
            if not found[method]:
                texts.append("")
                continue
            error = np.mean([record["error"] for record in found[method]])
            ratio = np.exp(np.mean([abs(np.log(record["ratio"])) for record in found[method]]))
            texts.append(f"{error:.2f}, {ratio:.2f}")
        print(f"| {name} | {sigma} |", " | ".join(texts), "|")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chains", nargs="*", type=Path, help=".npz files of real chains")
    parser.add_argument("--columns", type=int, nargs="+", default=[0], help="to measure in those")
    parser.add_argument("--only", nargs="+", help="these posteriors")
    parser.add_argument("--methods", nargs="+", choices=[*OURS, *PEERS], default=[*OURS, *PEERS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--draws", type=int, default=8000, help="of each new posterior")
    options, records = parser.parse_args(arguments), []
    chains = [posteriors.from_file(path, options.columns) for path in options.chains]
    for seed in options.seeds:
        for posterior in (*posteriors.built_in(seed), *chains):
            if posterior.name in (options.only or [posterior.name]):
                with warnings.catch_warnings(action="ignore"):
                    for record in measure(posterior, options.methods, seed, options.draws):
                        records.append(record)
                        print(json.dumps(record), flush=True)
    summarise(records, options.methods)
    return records


if __name__ == "__main__":
    main()
