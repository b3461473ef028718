"""Tails that follow the draws: heavy only where those allow it, and never far past their range."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from fboost.core import NUMPY, Array, Rng, Sample, find, fixed_stream, rewrite, to_float32
from fboost.densities.density import Density, log_prob
from fboost.densities.gaussian import Gaussian, GaussianMixture
from fboost.densities.made import MADE
from fboost.densities.transformed import through
from fboost.training.cross_validation import Candidate, CrossValidation
from fboost.training.knees import held_in_range
from fboost.training.splines import calibrated
from fboost.transforms.autoregressive import SparseAutoregressive
from fboost.transforms.splines import Knees, Spline
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import Warps

_WIDTH = 0.8  # of the Student-t whose bulk is most like a Gaussian's
_SHARES = np.geomspace(1e-5, 1, 21)  # down to one outlier in the most rows that are looked at
_SIGNIFICANT = 8.0  # nats over all rows, which light tails all but never give
_PRIOR_ODDS = 1 / 3  # that the tails are heavy throughout, before any row is seen
_HEAVY_REACH = 18.0  # standard units; that of a Gaussian column is 10
_LEAST_CHANCE = 1e-3  # of heavy tails, below which they are not worth evaluating
_MAX_ROWS, _MAX_CHECKED = 20_000, 200_000  # for the share, and for the range, which rests on few
# Under a logarithm, a Student-t has no moments and is infinite at the bound. Past the knees its
# slope grows e-fold in this length, which leaves a polynomial tail with a variance.
_KNEE_LENGTH, _KNEE_RISE = 0.7, 18.0
_MIN_ROWS = 200  # independent ones, below which their range says too little


def contaminated(
    density: Density, shares: Array, widths: Array, everywhere: bool = False
) -> Density:
    """With these Student-t's around each Gaussian, by default sparing simply Gaussian columns."""

    return rewrite(density, lambda node: node.with_tails(shares, widths, everywhere), Density)


def tail_share(
    validation: CrossValidation,
    chosen: Sequence[Candidate[Any]],
    weights: Array,
    body: Density,
    before: Warps,
) -> float:
    """The share of Student-t's that a blend needs, by rows that it has and has not seen."""

    def heavy(density: Density) -> Density:
        return contaminated(density, np.ones(1), np.array([_WIDTH]))

    def blended(scores: list[Array]) -> Array:
        return NUMPY.logsumexp(np.stack(scores) + np.log(weights)[:, None])

    ratios = blended([validation.scores(list(map(heavy, one.densities))) for one in chosen])
    share = _best_share(validation.unseen, ratios - blended([one.scores for one in chosen]))
    if any(map(_extrapolates, find((*before, body), SparseAutoregressive))):
        share = max(share, float(_SHARES[0]))
    if len(validation.folds) > 1:
        return share
    # An outlier is most likely among the training rows, which are seven in eight.
    seen = validation.train.at_most(_MAX_ROWS, fixed_stream())
    ratios = log_prob(heavy(body), seen.rows) - log_prob(body, seen.rows)
    return max(share, _best_share(seen, ratios))


def _extrapolates(autoregression: SparseAutoregressive) -> bool:
    """Whether it regresses on a column so heavy-tailed that new rows will lie far past the old."""
    parents = autoregression.linear.any(0) | autoregression.slopes.any(0)
    reach = np.maximum(autoregression.highest, -autoregression.lowest)
    return bool((reach[parents] > _HEAVY_REACH).any())


def _best_share(sample: Sample, log_ratios: Array) -> float:
    """The likeliest if the rows show heavy tails, and otherwise the chance that they hide them."""
    with np.errstate(divide="ignore"):
        terms = np.logaddexp(np.log1p(-_SHARES)[:, None], np.log(_SHARES)[:, None] + log_ratios)
    gains = terms @ sample.shares * sample.effective_size
    if gains.max() > _SIGNIFICANT:
        return float(_SHARES[gains.argmax()])
    chance = float(expit(gains[-1] + np.log(_PRIOR_ODDS)))
    return chance * (chance > _LEAST_CHANCE)


def within_knees(density: Density, support: SupportTransform, ends: Array) -> Density:
    """With polynomial tails drawn in past these ends (2, d), in the columns that have a bound."""
    lengths = _KNEE_LENGTH / support.scale
    knees = {
        int(index): (ends[:, index], np.full(2, lengths[index]), np.full(2, _KNEE_RISE))
        for index in np.flatnonzero(~support.heavy)
    }
    return through((to_float32(Knees.at(knees, density.dim)),) if knees else (), density)


class TailFitter:
    """Gives a body its share of heavy tails, and holds its draws near the range of these rows."""

    def __init__(self, support: SupportTransform, sample: Sample, share: float) -> None:
        # Tails are judged column by column, so without any autoregression before the margins.
        self._support = replace(support, warps=support.warps[-1:])
        self._sample, self._share = sample, share
        self._ends = np.stack([sample.rows.min(0), sample.rows.max(0)]).astype(float)

    def added(self, body: Density) -> Density:
        if not self._share:
            return body
        heavy = contaminated(body, np.array([self._share]), np.array([_WIDTH]))
        return within_knees(heavy, self._support, self._ends)

    def finished(self, body: Density, rng: Rng) -> Density:
        """A regression of scales, or a wide component under a logarithm, can send draws far out."""
        density, sample = self.added(body), self._sample
        density = density if sample.given else calibrated(density, rng)
        if type(density) is Gaussian or sample.effective_size < _MIN_ROWS:
            return density
        flexible = find(density, GaussianMixture | MADE | Spline)
        trusted = not flexible and self._share <= float(_SHARES[0])
        checked = sample.at_most(_MAX_CHECKED, rng)
        return held_in_range(density, self._support, checked, trusted, rng)
