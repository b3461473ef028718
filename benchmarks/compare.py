"""fboost beside its peers: held-out log-density, and the time to fit, evaluate and draw."""

import argparse
import json
import time
import warnings

import numpy as np
import sets
import timing
from methods import METHODS

RIVALS = {
    "fboost_pyro": ("zuko_maf", "zuko_nsf", "sklearn_gmm"),
    "fboost_numpyro": ("flowjax_maf", "flowjax_spline", "sklearn_gmm"),
}
TIMES = ("fit", "gradient", "looped_gradients", "batch", "draws", "one_draw", "per_effective_draw")


def measure(method, data, seed, timed, with_nuts):
    start = time.perf_counter()
    fitted = METHODS[method](data, seed)
    row = {"set": data.name, "method": method, "fit": time.perf_counter() - start}
    row["loglik"] = float(np.mean(np.asarray(fitted.log_prob(data.test), float)))
    if fitted.base_log_prob:
        row |= {
            "base_loglik": float(np.mean(np.asarray(fitted.base_log_prob(data.test), float))),
            "note": fitted.note,
        }
    if data.true_loglik is not None:
        row["kl"] = data.true_loglik - row["loglik"]
    if fitted.distribution is not None and timed:
        row |= {
            name: timing.seconds(call) for name, call in timing.calls(fitted.distribution).items()
        }
    if fitted.distribution is not None and with_nuts and not method.endswith("maf"):
        row["per_effective_draw"] = 1 / timing.effective_draws_a_second(fitted.distribution)
    return row


def summarise(rows):
    found = {(row["set"], row["method"]): row for row in rows}
    print("\nHow many times faster fboost is (geometric mean over the sets)")
    for ours, rivals in RIVALS.items():
        for rival in rivals:
            pairs = [
                (row, found[name, rival])
                for (name, method), row in found.items()
                if method == ours and (name, rival) in found
            ]
            ratios = {
                key: [theirs[key] / mine[key] for mine, theirs in pairs if key in theirs]
                for key in TIMES
            }
            if pairs:
                print(
                    f"{ours} against {rival}:",
                    *(f"{key} {np.exp(np.log(r).mean()):.2f}" for key, r in ratios.items() if r),
                )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="of .npz sets; by default the built-in ones")
    parser.add_argument("--sets", nargs="+", help="only these")
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=[m for m in METHODS if m != "fboost_from_gaussian"],
    )
    parser.add_argument("--nuts", nargs="*", default=[], help="sets on which to time NUTS too")
    parser.add_argument("--untimed", action="store_true", help="skip the timing of calls")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    # No fit should pay for an import.
    for library in ("pyro_fboost", "numpyro_fboost", "zuko", "flowjax.flows", "sklearn.mixture"):
        __import__(library)
    rows = []
    for data in sets.from_folder(options.folder) if options.folder else sets.built_in():
        for method in options.methods if data.name in (options.sets or [data.name]) else ():
            with warnings.catch_warnings(action="ignore"):
                rows.append(
                    measure(
                        method, data, options.seed, not options.untimed, data.name in options.nuts
                    )
                )
            print(
                json.dumps(
                    {
                        key: float(f"{v:.6g}") if isinstance(v, float) else v
                        for key, v in rows[-1].items()
                    }
                ),
                flush=True,
            )
    summarise(rows)
    return rows


if __name__ == "__main__":
    main()
