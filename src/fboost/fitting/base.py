"""Choosing the base: a Gaussian, or a blend of Gaussian mixtures and autoregressive networks."""

import numpy as np

from fboost.densities.density import Density
from fboost.densities.gaussian import Gaussian
from fboost.densities.mixture import blend
from fboost.densities.tails import Tails
from fboost.fitting.contest import MAX_ROWS, Base, Contest, Progress
from fboost.fitting.normality import looks_gaussian
from fboost.fitting.sample import Sample, single
from fboost.space.chart import Chart

_MIN_NETWORK_ROWS = 300


def choose_base(
    train: Sample,
    held: Sample,
    chart: Chart,
    rng: np.random.Generator,
    tell: Progress,
    networks: bool,
) -> Base:
    everything = train + held
    floor = single(Tails.floor(chart.heavy, chart.scale))
    contest = Contest(train, held, floor, rng, tell)
    plain = looks_gaussian(everything.at_most(MAX_ROWS, rng))
    if contest.too_few_rows or (plain and not contest.mixtures_gain_early()):
        gaussian = _gaussian(everything if plain else everything.without_outliers())
        density = single(blend([gaussian, floor], [1, 0 if plain else contest.floor_weight]))
        return Base(density, "Gaussian", lambda _: density, is_enough=plain)
    contest.grow_mixtures()
    if networks and train.dim > 1 and train.effective_size > max(_MIN_NETWORK_ROWS, 5 * train.dim):
        contest.train_networks()
    return contest.winner()


def gaussian_base(train: Sample, held: Sample) -> Base:
    return Base(
        _gaussian(train.without_outliers()),
        "Gaussian",
        lambda _: _gaussian((train + held).without_outliers()),
    )


def best_mixture(train: Sample, held: Sample, rng: np.random.Generator) -> Base:
    """The Gaussian mixture alone, with heavy tails in every column."""
    floor = single(Tails.floor(np.ones(train.dim, bool), np.ones(train.dim)))
    contest = Contest(train, held, floor, rng, lambda *_: None)
    contest.grow_mixtures()
    return contest.winner()


def _gaussian(sample: Sample) -> Density:
    return single(Gaussian.from_moments(*sample.moments()))
