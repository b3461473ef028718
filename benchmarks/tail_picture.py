"""The README's picture: a Poisson regression's posterior, followed into one tail."""

import argparse

import jax
import matplotlib.pyplot as plt
import models
import numpy as np
import numpyro
from methods import zuko_flow
from scipy import stats
from teaching import JAX, nuts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="of the picture")
    model = models.poisson(JAX, np.random.default_rng(0))
    rows = (draws := nuts(model, 0))["beta"]
    mean, covariance = rows.mean(0), np.cov(rows.T)
    sd, distances = np.sqrt(np.diag(covariance)), np.linspace(-9, 6, 300)
    line = mean + distances[:, None] * covariance[0] / sd[0]

    def log_joint(beta):
        return numpyro.infer.util.log_density(model, (), {}, {"beta": beta})[0]

    flow = zuko_flow("NSF", (rows - mean) / sd, 0)
    curves = [
        ("exact", jax.vmap(log_joint)(line), {"color": "0.8", "linewidth": 7}),
        (
            "fboost",
            JAX.api.BoostedDistribution.fit(draws, model=model).logpdf(line),
            {"color": "C0"},
        ),
        (
            "a Gaussian",
            stats.multivariate_normal(mean, covariance).logpdf(line),
            {"color": "C1", "linestyle": "--"},
        ),
        (
            "a spline flow",
            np.asarray(flow.log_prob((line - mean) / sd)),
            {"color": "C2", "linestyle": ":"},
        ),
    ]
    figure, axis = plt.subplots(figsize=(7, 3.4), layout="constrained")
    axis.plot(
        (rows[:, 0] - mean[0]) / sd[0], np.full(len(rows), -29.3), "|", color="0.4", alpha=0.3
    )
    axis.annotate("the 4,000 draws", (0, -27.5), ha="center", color="0.3")
    for label, values, style in curves:
        axis.plot(distances, np.asarray(values) - np.max(values), label=label, **style)
    axis.set(
        xlim=(-9, 6),
        ylim=(-30, 1.5),
        xlabel="intercept, in standard deviations",
        ylabel="log-density",
    )
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False, loc="upper left")
    figure.savefig(parser.parse_args().path, dpi=130)


if __name__ == "__main__":
    main()
