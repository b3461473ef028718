"""Tails that follow the draws: heavy only where those allow it, and never far past their range."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from fboost.backend import NUMPY, Array
from fboost.densities.autoregressive import Autoregressive
from fboost.densities.density import Density
from fboost.densities.gaussian import Gaussian, GaussianMixture, LinearGaussian
from fboost.densities.splines import Knees, Spline
from fboost.densities.tails import Contamination
from fboost.densities.warped import Bend, through
from fboost.fitting.extremes import held_in_range
from fboost.fitting.jury import Candidate, Jury
from fboost.fitting.sample import Sample, log_prob, single
from fboost.fitting.splines import calibrated
from fboost.records import find, rewrite
from fboost.space.chart import Chart

_WIDTH = 0.8  # of the Student-t whose bulk is most like a Gaussian's
_SHARES = np.geomspace(1e-5, 1, 21)
_SIGNIFICANT = 8.0  # nats over all rows
_PRIOR_ODDS = 1 / 3  # that the tails are heavy throughout, before any row is seen
_HEAVY_REACH = 18.0  # standard units; that of a Gaussian column is 10
_NEGLIGIBLE = 1e-3
_MAX_ROWS, _MAX_CHECKED = 20_000, 200_000
# Under a logarithm, a Student-t has no moments and is infinite at the bound. Past the knees its
# slope grows e-fold in this length, which leaves a polynomial tail with a variance.
_KNEE_LENGTH, _KNEE_RISE = 0.7, 18.0
_MIN_ROWS = 200  # independent ones, below which their range says too little


def contaminated(
    density: Density, shares: Array, widths: Array, everywhere: bool = False
) -> Density:
    """With these Student-t's around each Gaussian, by default sparing simply Gaussian columns."""

    def add(node: Any) -> Any:
        if isinstance(node, Gaussian | GaussianMixture):
            return replace(node, tails=single(Contamination.of(shares[:, None], widths, node.dim)))
        if isinstance(node, Autoregressive):
            learned = node.head_weight.reshape(-1, node.dim, node.head_weight.shape[1]).any((0, 2))
            learned[0] |= np.ptp(node.head_bias[2 * node.dim :: node.dim]) > 0
            by_column = np.outer(shares, learned | everywhere)
            return replace(node, tails=single(Contamination.of(by_column, widths, 1)))
        if isinstance(node, LinearGaussian) and not everywhere:
            return replace(node, residual=replace(node.residual, tails=None))
        return node

    return rewrite(density, add)


def tail_share(
    jury: Jury, chosen: Sequence[Candidate[Any]], weights: Array, body: Density
) -> float:
    """The share of Student-t's that a blend needs, by rows that it has and has not seen."""

    def heavy(density: Density) -> Density:
        return contaminated(density, np.ones(1), np.array([_WIDTH]))

    def blended(scores: list[Array]) -> Array:
        return NUMPY.logsumexp(np.stack(scores) + np.log(weights)[:, None])

    ratios = blended([jury.scores(list(map(heavy, one.densities))) for one in chosen])
    share = _best_share(jury.judges, ratios - blended([one.scores for one in chosen]))
    if any(map(_extrapolates, find(body, Bend))):
        share = max(share, float(_SHARES[0]))
    if len(jury.folds) > 1:
        return share
    # An outlier is most likely among the training rows, which are seven in eight.
    seen = jury.train.at_most(_MAX_ROWS, np.random.default_rng(0))
    return max(
        share, _best_share(seen, log_prob(heavy(body), seen.rows) - log_prob(body, seen.rows))
    )


def _extrapolates(bend: Bend) -> bool:
    """Whether it regresses on a column so heavy-tailed that new rows will lie far past the old."""
    parents = bend.linear.any(0) | bend.slopes.any(0)
    return bool((np.maximum(bend.highest, -bend.lowest)[parents] > _HEAVY_REACH).any())


def _best_share(sample: Sample, log_ratios: Array) -> float:
    """The likeliest if the rows show heavy tails, and otherwise the chance that they hide them."""
    with np.errstate(divide="ignore"):
        terms = np.logaddexp(np.log1p(-_SHARES)[:, None], np.log(_SHARES)[:, None] + log_ratios)
    gains = terms @ sample.shares * sample.effective_size
    if gains.max() > _SIGNIFICANT:
        return float(_SHARES[gains.argmax()])
    chance = float(expit(gains[-1] + np.log(_PRIOR_ODDS)))
    return chance * (chance > _NEGLIGIBLE)


def within_knees(density: Density, chart: Chart, ends: Array) -> Density:
    """With polynomial tails tamed past these ends (2, d), in the columns that have a bound."""
    lengths = _KNEE_LENGTH / chart.scale
    knees = {
        int(index): (ends[:, index], np.full(2, lengths[index]), np.full(2, _KNEE_RISE))
        for index in np.flatnonzero(~chart.heavy)
    }
    return through((single(Knees.at(knees, density.dim)),) if knees else (), density)


class Tailing:
    """Gives a body its share of heavy tails, and holds its draws near the range of these rows."""

    def __init__(self, chart: Chart, sample: Sample, share: float) -> None:
        self._chart, self._sample, self._share = chart, sample, share
        self._ends = np.stack([sample.rows.min(0), sample.rows.max(0)]).astype(float)

    def added(self, body: Density) -> Density:
        if not self._share:
            return body
        heavy = contaminated(body, np.array([self._share]), np.array([_WIDTH]))
        return within_knees(heavy, self._chart, self._ends)

    def finished(self, body: Density, rng: np.random.Generator) -> Density:
        """A regression of scales, or a wide component under a logarithm, can send draws far out."""
        density, sample = calibrated(self.added(body), rng), self._sample
        if isinstance(density, Gaussian) or sample.effective_size < _MIN_ROWS:
            return density
        flexible = any(find(density, kind) for kind in (GaussianMixture, Autoregressive, Spline))
        trusted = not flexible and self._share <= _SHARES[0]
        return held_in_range(density, self._chart, sample.at_most(_MAX_CHECKED, rng), trusted, rng)
