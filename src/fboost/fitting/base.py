"""Choosing the base: the cheapest that is enough, from a Gaussian up to a blend with networks."""

import numpy as np

from fboost.densities.density import Density
from fboost.densities.gaussian import Gaussian
from fboost.densities.tails import Tails
from fboost.fitting.contest import Base, Contest, Progress
from fboost.fitting.covariance import shrunk_moments
from fboost.fitting.jury import Jury
from fboost.fitting.ladder import Ladder
from fboost.fitting.network import View
from fboost.fitting.orders import along_a_tree
from fboost.fitting.sample import Sample, single
from fboost.fitting.warping import MAX_WARP_ROWS, WarpFitter, column_warps, trial_rows
from fboost.space.chart import Chart

# Independent rows, below which these are not worth trying.
_MIN_WARP_ROWS, _MIN_NETWORK_ROWS = 40, 300
_PLANE = 2  # columns, in which mixtures do all that a network can
_MANY_COLUMNS = 20  # among which a warp will leave one or two not quite Gaussian
_SLIGHT = 0.02  # nats a row that mixtures find there, after which a classifier would find nothing


def choose_base(
    train: Sample,
    held: Sample,
    chart: Chart,
    rng: np.random.Generator,
    tell: Progress,
    networks: bool,
) -> Base:
    dim, size = train.dim, train.effective_size
    jury = Jury(train, held, single(Tails.floor(chart.heavy, chart.scale)), rng)
    plain = Ladder(jury, rng)
    ladders = [plain]
    contest = Contest(jury, ladders, chart, rng, tell)
    if plain.is_simply_gaussian():
        return contest.blend(plain.rungs[:1])._replace(enough="the rows look simply Gaussian")
    if size <= _MIN_WARP_ROWS or jury.fewest_rows < dim + 5:
        contest.grow_mixtures()
        return contest.winner()
    tell(0, "warps")
    tree = along_a_tree(trial_rows(train, rng), rng)
    bent = Ladder(jury, rng, WarpFitter(train, chart.heavy, tree, rng))
    if bent.is_warped:
        ladders.append(bent)
    if bent.is_warped and bent.scores[0] > plain.scores[0]:
        if bent.is_simply_gaussian():
            enough = "the warps leave nothing more to find"
            return contest.blend(bent.rungs[:1])._replace(enough=enough)
        before, after = ((~ladder.gaussian_columns).sum() for ladder in ladders)
        if dim >= _MANY_COLUMNS and after <= _PLANE < before:
            ladders.remove(plain)
            contest.grow_mixtures()
            slight = max(bent.scores) < bent.scores[0] + _SLIGHT
            return contest.winner()._replace(enough="the warps leave little to find" * slight)
    contest.grow_mixtures()
    if networks and dim > _PLANE and size > max(_MIN_NETWORK_ROWS, 5 * dim):
        # Which order suits a network is hard to foresee, and unlike networks blend well.
        given, gaussian = np.arange(dim), plain.gaussian_columns
        warps = column_warps(train.at_most(MAX_WARP_ROWS, rng), chart.heavy)
        views = ((), given), ((), given[::-1]), (warps, tree)
        contest.train_networks([View(first, order, gaussian) for first, order in views])
    return contest.winner()


def gaussian_base(train: Sample, held: Sample) -> Base:
    return Base(
        _gaussian(train.without_outliers()),
        "Gaussian",
        lambda _: _gaussian((train + held).without_outliers()),
    )


def best_mixture(train: Sample, held: Sample, chart: Chart, rng: np.random.Generator) -> Base:
    """The Gaussian mixture alone."""
    floor = single(Tails.floor(np.ones(train.dim, bool), np.ones(train.dim)))
    jury = Jury(train, held, floor, rng)
    contest = Contest(jury, [Ladder(jury, rng)], chart, rng, lambda *_: None)
    contest.grow_mixtures()
    return contest.winner()


def _gaussian(sample: Sample) -> Density:
    return single(Gaussian.from_moments(*shrunk_moments(sample)))
