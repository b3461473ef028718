"""The time of every other public call, first use included. Usage: python calls.py pyro|numpyro"""

import importlib
import sys
import tempfile
import time
from pathlib import Path

import sets
import timing


def timed(label, call):
    start = time.perf_counter()
    result = call()
    print(f"  {label:22} {time.perf_counter() - start:7.3f} s", flush=True)
    return result


def measure(ppl, api, array, dim):
    data = sets.synthetic(sets.curve, dim=dim)
    dist, rows = ppl.distributions, data.train

    def model():
        first = ppl.sample("first", dist.Normal(0.0, 1.0))
        rest = ppl.sample("rest", dist.Normal(array([0.0] * (dim - 1)), 2.0).to_event(1))
        ppl.sample("y", dist.Normal(first + rest[0] ** 2, 1.0), obs=array(1.0))

    print(f"{dim} columns")
    q = timed(
        "fit",
        lambda: api.BoostedDistribution.fit(
            {"first": rows[:, 0], "rest": rows[:, 1:]}, model=model
        ),
    )
    seeded = (lambda f: f) if ppl.__name__ == "pyro" else (lambda f: ppl.handlers.seed(f, 0))
    timed("as_prior, first run", seeded(q.as_prior(model)))
    proposal = timed("fit_target", lambda: api.BoostedDistribution.fit_target(model))
    weighed = timed("importance_sample", lambda: api.importance_sample(model, proposal, 20_000))
    posterior = weighed.resample(4000)
    timed("sample_nuts(2000)", lambda: q.sample_nuts(2000))
    timed("evidence", lambda: api.evidence(model))
    timed("evidence from draws", lambda: api.evidence(model, draws=posterior))
    taught = timed("fit, taught", lambda: api.BoostedDistribution.fit(posterior, model=model))
    timed("update", lambda: q.update(model))
    timed("product", lambda: api.product([taught, taught], model=model))
    timed("mean", lambda: q.mean)
    timed("summary", q.summary)
    timed("diagnose", lambda: q.diagnose(q.unflatten(array(data.test[:4000].tolist()))))
    timed("logpdf of 10,000", lambda: q.logpdf(data.test[:10_000]))
    timed("unit_cube", q.unit_cube)
    timed("plot", q.plot)
    first = timed("marginal", lambda: q.marginal(["first"]))
    timed("cdf and icdf", lambda: first.icdf(first.cdf(array([[0.0], [1.0]]))))
    timed("fit, given a column", lambda: api.BoostedDistribution.fit(rows, given=[0]))
    timed(
        "fit_batch of 8", lambda: api.BoostedDistribution.fit_batch(list(rows.reshape(8, -1, dim)))
    )
    timed("condition", lambda: q.condition({"first": 0.5}))
    tempered = timed("temper", lambda: q.temper(0.5))
    print(f"  its KL from the exact power is {tempered.report.kl:.2g}")
    timed("robustify", lambda: q.robustify(0.1))
    timed("mix", lambda: api.mix([q, proposal]))
    with tempfile.TemporaryDirectory() as folder:
        timed("save", lambda: q.save(Path(folder, "q")))
        timed("load", lambda: api.BoostedDistribution.load(Path(folder, "q")))


def main(host):
    ppl = timed(f"import {host}", lambda: importlib.import_module(host))
    api = timed(f"import {host}_fboost", lambda: importlib.import_module(f"{host}_fboost"))
    array = sys.modules["torch"].tensor if host == "pyro" else sys.modules["jax"].numpy.asarray
    for dim in (2, 12):
        measure(ppl, api, array, dim)
    rows = sets.synthetic(sets.gaussian).train
    native = ppl.distributions.MultivariateNormal(
        array(rows.mean(0).tolist()), array((rows.T @ rows / len(rows)).tolist())
    )
    ours, theirs = (
        timing.seconds(timing.calls(d)["gradient"], 1)
        for d in (api.BoostedDistribution.fit(rows), native)
    )
    print(
        f"Gaussian rows: a gradient takes {ours / theirs:.2f} times as long as MultivariateNormal's"
    )


if __name__ == "__main__":
    main(sys.argv[1])
