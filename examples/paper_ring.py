"""The ring experiment of Cranko and Nock (2019): their set-up, our defaults, and a KDE.

Usage: python paper_ring.py [seeds]. It also draws the density growing, round by round.
"""

import sys

import numpy as np
import numpyro.distributions as dist
from matplotlib import pyplot
from scipy import special, stats

from numpyro_fboost import BoostedDistribution, Network

ANGLES = np.arange(8) * np.pi / 4
CENTRES = 4 * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
AXIS = np.linspace(-10, 10, 301)
GRID = np.stack(np.meshgrid(AXIS, AXIS), -1).reshape(-1, 2)
CELL = (AXIS[1] - AXIS[0]) ** 2
LOG_TRUTH = special.logsumexp(-((GRID[:, None] - CENTRES) ** 2).sum(-1), axis=1) - np.log(8 * np.pi)
BASE = dist.Normal(np.zeros(2), 1).to_event(1)

# KL after each round, read from the plots in the authors' repository.
AUTHORS = {
    "relu": [2.675, 1.306, 0.766, 0.293, 0.243, 0.192],
    "selu": [2.280, 1.026, 0.692, 0.559, 0.501, 0.435],
    "tanh": [3.653, 2.268, 1.571, 1.291, 1.120, 1.001],
}


def draw_ring(seed, count=500):
    rng = np.random.default_rng(seed)
    return CENTRES[rng.integers(8, size=count)] + rng.normal(0, 0.5**0.5, (count, 2))


def judge(log_q):
    """By quadrature: KL, the log of the mass, and the truth's mass in the fit's 95% region."""
    truth, masses = np.exp(LOG_TRUTH) * CELL, np.exp(log_q) * CELL
    order = np.argsort(-log_q)
    covered = truth[order][masses[order].cumsum() < 0.95].sum()
    return truth @ (LOG_TRUTH - log_q), np.log(masses.sum()), covered


def boost(seed, **options):
    """The log-density on the grid of Q_0, Q_1, ..., for as long as rounds are kept."""
    steps = BoostedDistribution.fit_rounds(
        draw_ring(seed), base=BASE, rounds=6, seed=seed, **options
    )
    return [np.asarray(q.log_prob(GRID), float) for q in steps]


def authors_setup(activation):
    return {
        "step": 0.5,
        "learner": Network(widths=(5, 5), activation=activation, waves=0, hints=False),
    }


def summarise(label, runs):
    scores = np.array([[judge(run[min(t, len(run) - 1)]) for t in range(1, 7)] for run in runs])
    kls, last = np.median(scores[..., 0], axis=0), scores[:, -1]
    print(
        f"{label:15}",
        *(f"{kl:6.3f}" for kl in kls),
        f"{abs(last[:, 1]).max():11.4f} {np.median(last[:, 2]):8.3f}",
    )


def draw_growth(steps, picture):
    figure, axes = pyplot.subplots(
        1, len(steps), figsize=(2.1 * len(steps), 2.4), layout="constrained"
    )
    for number, (axis, log_q) in enumerate(zip(axes, steps, strict=True)):
        axis.imshow(
            np.exp(log_q).reshape(len(AXIS), -1),
            extent=(-10, 10, -10, 10),
            origin="lower",
            cmap="Blues",
        )
        axis.plot(*draw_ring(0).T, ".", color="0.25", markersize=0.8)
        axis.set(
            xlim=(-7, 7),
            ylim=(-7, 7),
            xticks=[],
            yticks=[],
            title=f"$Q_{number}$: KL {judge(log_q)[0]:.2f}",
        )
    figure.savefig(picture, dpi=90)


def main(seeds=3, picture="paper_ring.png"):
    print(f"{'median KL, round':15}", *(f"{t:6}" for t in range(1, 7)), "|log mass| covered")
    for activation, theirs in AUTHORS.items():
        print(f"{'authors, ' + activation:15}", *(f"{kl:6.3f}" for kl in theirs))
        summarise(
            f"rerun, {activation}",
            [boost(seed, **authors_setup(activation)) for seed in range(seeds)],
        )
    summarise("defaults", [boost(seed) for seed in range(seeds)])
    summarise(
        "KDE", [[stats.gaussian_kde(draw_ring(seed).T).logpdf(GRID.T)] for seed in range(seeds)]
    )
    draw_growth(boost(0, step=0.5)[:5], picture)
    print(f"Saved {picture}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
