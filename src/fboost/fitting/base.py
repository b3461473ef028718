"""Choosing the base: the cheapest that is enough, from a Gaussian up to a blend with networks."""

import numpy as np

from fboost.densities.density import Density
from fboost.densities.gaussian import Gaussian
from fboost.densities.mixture import blend
from fboost.densities.tails import Tails
from fboost.fitting.contest import Base, Contest, Progress
from fboost.fitting.jury import Jury
from fboost.fitting.ladder import Ladder
from fboost.fitting.network import View
from fboost.fitting.normality import looks_gaussian
from fboost.fitting.orders import along_a_tree
from fboost.fitting.sample import Sample, single
from fboost.fitting.warping import best_order, fit_warps, skewed, trial_rows
from fboost.space.chart import Chart

# Independent rows, below which these are not worth trying.
_MIN_WARP_ROWS, _MIN_NETWORK_ROWS = 40, 300


def choose_base(
    train: Sample,
    held: Sample,
    chart: Chart,
    rng: np.random.Generator,
    tell: Progress,
    networks: bool,
) -> Base:
    everything, dim = train + held, train.dim
    jury = Jury(train, held, single(Tails.floor(chart.heavy, chart.scale)), rng)
    if jury.fewest_rows < dim + 5:
        plain = looks_gaussian(everything)
        gaussian = _gaussian(everything if plain else everything.without_outliers())
        density = single(blend([gaussian, jury.floor], [1, 0 if plain else jury.floor_weight]))
        return Base(density, "Gaussian", lambda _: density, is_enough=plain)
    ladders = [Ladder(jury, rng)]
    if ladders[0].is_simply_gaussian():
        density = _gaussian(everything)
        return Base(density, "Gaussian", lambda _: density, is_enough=True)
    contest = Contest(jury, ladders, rng, tell)
    if train.effective_size > _MIN_WARP_ROWS:
        tell(0, "warps")
        order = best_order(train, rng)
        bent = Ladder(jury, rng, lambda sample, rng: fit_warps(sample, order, rng))
        if bent.is_warped:
            ladders.append(bent)
            if bent.scores[0] > ladders[0].scores[0] and bent.is_simply_gaussian():
                return contest.blend(bent.rungs[:1])._replace(is_enough=True)
    contest.grow_mixtures()
    if networks and dim > 1 and train.effective_size > max(_MIN_NETWORK_ROWS, 5 * dim):
        contest.train_networks(_views(train, rng))
    return contest.winner()


def _views(train: Sample, rng: np.random.Generator) -> list[View]:
    """Which order suits a network is hard to foresee, and unlike networks blend well."""
    given = np.arange(train.dim)
    views = [View((), given), View((), given[::-1])]
    if train.dim > 2:
        views.append(View(skewed(train, rng), along_a_tree(trial_rows(train, rng), rng)))
    return views


def gaussian_base(train: Sample, held: Sample) -> Base:
    return Base(
        _gaussian(train.without_outliers()),
        "Gaussian",
        lambda _: _gaussian((train + held).without_outliers()),
    )


def best_mixture(train: Sample, held: Sample, rng: np.random.Generator) -> Base:
    """The Gaussian mixture alone, with heavy tails in every column."""
    floor = single(Tails.floor(np.ones(train.dim, bool), np.ones(train.dim)))
    jury = Jury(train, held, floor, rng)
    contest = Contest(jury, [Ladder(jury, rng)], rng, lambda *_: None)
    contest.grow_mixtures()
    return contest.winner()


def _gaussian(sample: Sample) -> Density:
    return single(Gaussian.from_moments(*sample.moments()))
