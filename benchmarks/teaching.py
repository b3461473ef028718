"""Fits that a model has taught, against truths that owe nothing to the fitter.

NumPyro's NUTS makes the draws and the truths for both hosts, but in the case `nuts_updates`.
"""

import argparse
import itertools
import tempfile
import time
import timeit
from functools import partial

import jax
import models
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS
from numpyro.infer.reparam import LocScaleReparam
from scipy import optimize, special, stats

JAX = models.host_named("numpyro")
POSTERIORS = (
    "poisson", "logistic10", "logistic25", "groups", "regression", "eight_schools", "banana",
    "bounded",
)  # fmt: skip


def nuts(model, seed, draws=4000, **options):
    """Two chains, from one compilation."""

    @jax.jit
    def chain(key):
        run = MCMC(
            NUTS(model, **options), num_warmup=600, num_samples=draws // 2, progress_bar=False
        )
        run.run(key)
        return run.get_samples()

    first, second = map(chain, jax.random.split(jax.random.key(seed)))
    return {name: np.concatenate([first[name], second[name]], dtype=float) for name in first}


def own_draws(q, count, seed):
    if type(q).__module__.startswith("pyro"):
        models.host_named("pyro").ppl.set_rng_seed(seed)
        return np.asarray(q.sample((count,)), float)
    return np.asarray(q.sample(jax.random.key(seed), (count,)), float)


def rows_of(q, named):
    return np.hstack([named[name].reshape(len(named[name]), -1) for name in q.names])


def log_ratios(model, q, rows):
    """Of the model's density to the fit's."""
    joint = jax.vmap(lambda one: numpyro.infer.util.log_density(model, (), {}, one)[0])
    named = {name: np.asarray(values) for name, values in q.unflatten(rows).items()}
    return np.asarray(jax.jit(joint)(named), float) - q.logpdf(rows)


def kl(model, q, exact):
    """With the ratio of the two masses by Bennett's bridge, between exact draws and the fit's."""
    at_exact = log_ratios(model, q, rows_of(q, exact))
    at_own = np.nan_to_num(log_ratios(model, q, own_draws(q, len(at_exact), 0)), nan=-np.inf)

    def imbalance(log_z):
        return special.expit(at_own - log_z).mean() - special.expit(log_z - at_exact).mean()

    return at_exact.mean() - optimize.brentq(imbalance, at_exact.min() - 50, at_exact.max() + 50)


def measured(model, names, column, value, sd):
    def updated():
        sites = numpyro.handlers.trace(model).get_trace()
        flat = JAX.xp.concatenate([sites[name]["value"].ravel() for name in names])
        numpyro.sample("new", JAX.dist.Normal(flat[column], sd), obs=value)

    return updated


def shift(model, q, exact):
    """Of the worst mean, in sd. The exact posterior's draws are weighted to that under the fit."""
    rows = rows_of(q, exact)
    moved = special.softmax(-log_ratios(model, q, rows)) @ rows - rows.mean(0)
    return np.abs(moved / rows.std(0)).max()


def gradient_time(host, q):
    """In microseconds, as one call from Python."""
    point = host.array(own_draws(q, 1, 0)[0])
    if host is JAX:
        compiled = jax.jit(jax.grad(q.log_prob))

        def call():
            compiled(point).block_until_ready()
    else:
        point.requires_grad_()

        def call():
            host.xp.autograd.grad(q.log_prob(point), point)

    return 1e6 * min(timeit.repeat(call, number=100, repeat=5)) / 100


def posteriors(host, seed, names=POSTERIORS):
    print("| posterior | columns | KL | shift | seconds | gradient, µs |; from draws, then taught")
    for name in names:
        model, own = (
            getattr(models, name)(one, np.random.default_rng(seed)) for one in (JAX, host)
        )
        draws, fits, seconds = nuts(model, seed), [], []
        for log_density in None, "auto":
            start = time.perf_counter()
            fits.append(host.api.BoostedDistribution.fit(draws, model=own, log_density=log_density))
            seconds.append(time.perf_counter() - start)
        # NUTS cannot enter the funnel's neck unless it is reparameterised.
        straighten = {"theta": LocScaleReparam(0)} if name == "eight_schools" else {}
        exact = nuts(numpyro.handlers.reparam(model, straighten), seed + 1, 20_000)
        rows, shifts = rows_of(fits[0], draws), []
        for column in 0, 1:
            mean, sd = rows[:, column].mean(), rows[:, column].std()
            later = nuts(measured(model, fits[0].names, column, mean + 8 * sd, sd), seed, 8000)
            shifts.append([shift(model, q, later) for q in fits])
        cells = (
            [kl(model, q, exact) for q in fits],
            np.max(shifts, axis=0),
            seconds,
            [gradient_time(host, q) for q in fits],
        )
        texts = (", ".join(f"{value:.3g}" for value in cell) for cell in cells)
        print(
            f"| {name} | {rows.shape[1]} |",
            " | ".join(texts),
            "|",
            *fits[1].report.notes,
            flush=True,
        )


def grid_kl(q, mean_of, sd, y):
    """By quadrature over (a, b)."""
    a, b = np.meshgrid(*[np.linspace(-7, 7, 1500)] * 2)
    log_p = -0.5 * (a**2 + b**2 + len(y) * (mean_of(a, b) - y.mean()) ** 2 / sd**2).ravel()
    log_q = q.logpdf({"a": a.ravel(), "b": b.ravel()})
    log_p, log_q = special.log_softmax(log_p), special.log_softmax(log_q)
    return np.exp(log_p) @ (log_p - log_q)


def host_nuts(host, model, y, seed):
    """Two chains with the host's defaults, as `fit` takes them."""
    if host is JAX:
        run = MCMC(
            NUTS(model),
            num_warmup=500,
            num_samples=2000,
            num_chains=2,
            chain_method="vectorized",
            progress_bar=False,
        )
        run.run(jax.random.key(seed), y)
        return {"data": run}
    chains = []
    for chain in range(2):
        host.ppl.set_rng_seed(2 * seed + chain)
        run = host.ppl.infer.MCMC(host.ppl.infer.NUTS(model), 500, 200, disable_progbar=True)
        run.run(y)
        chains.append(run.get_samples())
    draws = {name: host.xp.cat([one[name] for one in chains]) for name in chains[0]}
    return {"data": draws, "model": model, "model_args": (y,)}


def nuts_updates(host, seed):
    y = np.random.default_rng(seed).normal(2, 1.5, (8, 10))
    prior = model = partial(models.hyperbola, host)
    for step, batch in enumerate(y):
        q = host.api.BoostedDistribution.fit(
            **host_nuts(host, prior, host.array(batch), 8 * seed + step)
        )
        prior = q.as_prior(model)
    print(f"eight NUTS-and-fit updates: KL {grid_kl(q, np.multiply, 1.5, y.ravel()):.2g}")


def updates(host, seed):
    y, start = np.random.default_rng(seed).normal(1, 2, (51, 10)), time.perf_counter()
    model = partial(models.parabola, host)
    first = nuts(partial(models.parabola, JAX, y[0]), seed)
    q = host.api.BoostedDistribution.fit(first, model=model, model_args=(host.array(y[0]),))
    for batch in y[1:]:
        q = q.update(model, (host.array(batch),))
    found = grid_kl(q, lambda a, b: a + b**2, 2.0, y.ravel())
    print(f"fifty updates: KL {found:.2g}, in {time.perf_counter() - start:.0f} s")


def poisson_counts(host, seed):
    draws = {"rate": np.random.default_rng(seed).exponential(10, 4000)}
    prior = host.api.BoostedDistribution.fit(draws, support=host.dist.constraints.positive)
    exact = stats.gamma(23, scale=1 / 5.1)
    for order in (0, 0, 1, 9, 12), (12, 9, 1, 0, 0), (0, 12, 0, 9, 1):
        q = prior
        for count in order:
            q = q.update(partial(models.counts, host), (host.array(count),))
        print(
            f"counts {order}: {float(q.mean[0]):.3f} ± {float(q.variance[0]) ** 0.5:.3f}, "
            f"against {exact.mean():.3f} ± {exact.std():.3f}"
        )


def _compared(rows, exact):
    errors = np.abs(rows.mean(0) - exact.mean(0)) / exact.std(0)
    ratios = np.abs(rows.std(0) / exact.std(0) - 1)
    return f"means within {errors.max():.2f} sd, sds within {ratios.max():.0%}"


def horseshoe(host, seed):
    """The fit is the host's, and the runs are NumPyro's, whose NUTS takes only minutes."""

    def coefficients(draws):
        return draws["tau"][:, None] * draws["local"] * draws["z"]

    x, y = models.horseshoe_data(np.random.default_rng(seed))
    run = partial(nuts, seed=seed, target_accept_prob=0.95)
    exact = coefficients(run(models.horseshoe_model(JAX, x, y), draws=20_000))
    first = run(models.horseshoe_model(JAX, x[:100], y[:100]))
    for log_density in None, "auto":
        model, start = models.horseshoe_model(host, x[:100], y[:100]), time.perf_counter()
        q = host.api.BoostedDistribution.fit(first, model=model, log_density=log_density)
        seconds = time.perf_counter() - start
        with tempfile.TemporaryDirectory() as folder:
            q.save(f"{folder}/q")
            q = JAX.api.BoostedDistribution.load(f"{folder}/q")
        second = run(q.as_prior(models.horseshoe_model(JAX, x[100:], y[100:])), draws=8000)
        print(
            f"horseshoe, log_density={log_density}, {seconds:.0f} s:",
            _compared(coefficients(second), exact),
        )


def shards(host, seed):
    x, y = models.logistic_data(np.random.default_rng(seed), 800, 10)
    parts = []
    for rows in np.split(np.arange(800), 8):
        draws = nuts(models.logistic_model(JAX, x[rows], y[rows]), seed)
        model = models.logistic_model(host, x[rows], y[rows])
        parts.append(host.api.BoostedDistribution.fit(draws, model=model))
    q = host.api.product(parts, model=model)
    exact = nuts(models.logistic_model(JAX, x, y), seed, 80_000)["beta"]
    print("product of 8 shards:", _compared(own_draws(q, 80_000, seed), exact))


def temper(host, seed):
    """Six parabolas. Their square root is the same map of normals with twice the variance."""

    def curved(z):
        return np.hstack([z[:, :6], z[:, :6] ** 2 + 0.3 * z[:, 6:]])

    first, second = np.random.default_rng(seed).normal(size=(2, 4000, 12))
    q, start = host.api.BoostedDistribution.fit(curved(first)), time.perf_counter()
    half, seconds = q.temper(0.5), time.perf_counter() - start
    log_p = stats.norm.logpdf(second).sum(1) - 6 * np.log(2 * 0.3)
    found = (log_p - half.logpdf(curved(2**0.5 * second))).mean()
    print(f"temper: {seconds:.1f} s, KL {found:.2g} from the truth's own power")


CASES = posteriors, nuts_updates, updates, poisson_counts, horseshoe, shards, temper


def main():
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--hosts", nargs="+", default=["numpyro", "pyro"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    for name, seed, case in itertools.product(options.hosts, options.seeds, options.cases):
        print(f"{name}, seed {seed}:", flush=True)
        cases[case](JAX if name == "numpyro" else models.host_named(name), seed)


if __name__ == "__main__":
    main()
