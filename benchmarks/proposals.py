"""fit_target beside the host's autoguides, as proposals for importance sampling.

Usage: python proposals.py [--hosts pyro numpyro] [--seeds 5] [--guide-seeds 5]
"""

import argparse
import importlib
import json
import time
import warnings
from types import SimpleNamespace

import numpy as np
from arviz_stats.base import array_stats
from scipy import integrate, optimize, special, stats

DRAWS, STEPS, PARTICLES = 20_000, 10_000, 8
RNG = np.random.default_rng(0)
EFFECTS, ERRORS = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], float)
CURVED = RNG.normal(1, 2, 100)
CENTRES, MASSES, WIDTH = RNG.normal(0, 3, (4, 5)), np.array([0.1, 0.2, 0.3, 0.4]), 0.5
FEATURES = RNG.standard_normal((500, 25))
LABELS = (RNG.random(500) < special.expit(FEATURES @ RNG.normal(0, 0.5, 25))).astype(float)


def models(ppl, array):
    dist, sample = ppl.distributions, ppl.sample
    effects, errors, curved, centres, masses, features, labels = map(
        array, (EFFECTS, ERRORS, CURVED, CENTRES, MASSES, FEATURES, LABELS)
    )

    def normal(size, scale=1.0):
        return dist.Normal(array(np.zeros(size)), scale).to_event(1)

    def eight_schools():
        mu, tau = sample("mu", dist.Normal(0.0, 5.0)), sample("tau", dist.HalfCauchy(5.0))
        with ppl.plate("schools", 8):
            sample("y", dist.Normal(sample("theta", dist.Normal(mu, tau)), errors), obs=effects)

    def parabola():
        theta = sample("theta", normal(2))
        with ppl.plate("rows", 100):
            sample("y", dist.Normal(theta[..., 0] + theta[..., 1] ** 2, 2.0), obs=curved)

    def four_modes():
        x = sample("x", normal(5, 5.0))
        modes = dist.MixtureSameFamily(
            dist.Categorical(masses), dist.Normal(centres, WIDTH).to_event(1)
        )
        ppl.factor("modes", modes.log_prob(x) - normal(5, 5.0).log_prob(x))

    def logistic():
        beta = sample("beta", normal(25))
        logits = (beta @ features.T).reshape(*beta.shape[:-2], 500)
        with ppl.plate("rows", 500):
            sample("y", dist.Bernoulli(logits=logits), obs=labels)

    return {model.__name__: model for model in (eight_schools, parabola, four_modes, logistic)}


def true_log_evidences():
    """By quadrature, by construction, and from a million draws of a Student-t at the mode."""

    def schools(tau):
        return stats.multivariate_normal(cov=25 + np.diag(ERRORS**2 + tau**2)).pdf(
            EFFECTS
        ) * stats.halfcauchy.pdf(tau, scale=5)

    a, b = np.meshgrid(*[np.linspace(-6, 6, 601)] * 2)
    parabola = (
        stats.norm.logpdf(a)
        + stats.norm.logpdf(b)
        + sum(stats.norm.logpdf(y, a + b**2, 2) for y in CURVED)
    )

    def log_joint(beta):
        return special.log_expit((beta @ FEATURES.T) * (2 * LABELS - 1)).sum(
            -1
        ) + stats.norm.logpdf(beta).sum(-1)

    mode = optimize.minimize(lambda beta: -log_joint(beta), np.zeros(25)).x
    chance = special.expit(FEATURES @ mode)
    laplace = stats.multivariate_t(
        mode,
        np.linalg.inv(FEATURES.T * chance * (1 - chance) @ FEATURES + np.eye(25)),
        df=30,
        seed=0,
    )
    log_weights = np.concatenate(
        [
            log_joint(beta) - laplace.logpdf(beta)
            for beta in (laplace.rvs(10_000) for _ in range(100))
        ]
    )
    return {
        "eight_schools": np.log(integrate.quad(schools, 0, np.inf, epsabs=0)[0]),
        "parabola": special.logsumexp(parabola) + 2 * np.log(0.02),
        "four_modes": 0.0,
        "logistic": special.logsumexp(log_weights) - np.log(len(log_weights)),
    }


def pyro_host():
    import pyro
    import torch
    from pyro.infer.importance import vectorized_importance_weights

    def guide_weights(model, kind, seed):
        pyro.clear_param_store()
        pyro.set_rng_seed(seed)
        start, guide = time.perf_counter(), getattr(pyro.infer.autoguide, kind)(model)
        elbo = pyro.infer.Trace_ELBO(PARTICLES, vectorize_particles=True)
        svi = pyro.infer.SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.003}), elbo)
        for _ in range(STEPS):
            svi.step()
        seconds = time.perf_counter() - start
        with torch.no_grad():
            return seconds, vectorized_importance_weights(
                model, guide, num_samples=DRAWS, max_plate_nesting=elbo.max_plate_nesting - 1
            )[0]

    return SimpleNamespace(
        ppl=pyro, array=lambda x: torch.tensor(x, dtype=torch.float32), guide_weights=guide_weights
    )


def numpyro_host():
    import jax
    import numpyro
    from numpyro.infer import SVI, Trace_ELBO, autoguide

    def guide_weights(model, kind, seed):
        start, guide = time.perf_counter(), getattr(autoguide, kind)(model)
        svi = SVI(model, guide, numpyro.optim.ClippedAdam(0.003), Trace_ELBO(PARTICLES))
        parameters = jax.block_until_ready(
            svi.run(jax.random.key(seed), STEPS, progress_bar=False).params
        )
        seconds = time.perf_counter() - start
        keys = jax.random.split(jax.random.key(seed + 1000), DRAWS)
        return seconds, jax.jit(
            jax.vmap(lambda key: -Trace_ELBO().loss(key, parameters, model, guide))
        )(keys)

    return SimpleNamespace(ppl=numpyro, array=jax.numpy.asarray, guide_weights=guide_weights)


def by_guide(host, model, kind, seed):
    seconds, log_weights = host.guide_weights(model, kind, seed)
    log_weights = np.nan_to_num(np.asarray(log_weights, float), nan=-np.inf)
    weights = np.exp(log_weights - log_weights.max())
    return {
        "seconds": seconds,
        "ess_share": weights.mean() ** 2 / (weights**2).mean(),
        "pareto_k": float(array_stats.pareto_khat(weights[None], r_eff=1.0, tail="right")),
        "log_evidence": log_weights.max() + np.log(weights.mean()),
    }


def by_fboost(api, model, seed):
    start = time.perf_counter()
    q = api.BoostedDistribution.fit_target(model, seed=seed, progress=False)
    seconds = time.perf_counter() - start
    result = api.importance_sample(model, q, DRAWS, seed=seed)
    row = {
        "seconds": seconds,
        "ess_share": result.ess / DRAWS,
        "pareto_k": result.pareto_k,
        "log_evidence": result.log_evidence,
        "se": result.log_evidence_se,
        "evaluations": q.report.model_evaluations,
    }
    if model.__name__ == "four_modes":
        nearest = (
            ((np.asarray(result.resample(DRAWS)["x"])[:, None] - CENTRES) ** 2).sum(-1).argmin(1)
        )
        row["mass_error"] = abs(np.bincount(nearest, minlength=4) / DRAWS - MASSES).max()
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", nargs="+", default=["numpyro", "pyro"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--guide-seeds", type=int, default=5)
    options = parser.parse_args()
    truths = true_log_evidences()
    warnings.simplefilter("ignore")
    for host_name in options.hosts:
        host = {"pyro": pyro_host, "numpyro": numpyro_host}[host_name]()
        api = importlib.import_module(f"{host_name}_fboost")
        for name, model in models(host.ppl, host.array).items():
            runs = {"fit_target": [by_fboost(api, model, seed) for seed in range(options.seeds)]}
            for kind in ("AutoMultivariateNormal", "AutoIAFNormal") if options.guide_seeds else ():
                runs[kind] = [
                    by_guide(host, model, kind, seed) for seed in range(options.guide_seeds)
                ]
            for method, rows in runs.items():
                for row in rows:
                    row["error"] = abs(row.pop("log_evidence") - truths[name])
                columns = {key: [row[key] for row in rows] for key in rows[0]}
                summary = {
                    key: np.quantile(values, [0, 0.5, 1]).round(3).tolist()
                    for key, values in columns.items()
                }
                print(
                    host_name,
                    name,
                    method,
                    "[least, median, most]",
                    json.dumps(summary),
                    flush=True,
                )


if __name__ == "__main__":
    main()
