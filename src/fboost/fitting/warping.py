"""Choosing the warps under which the rows are most nearly Gaussian."""

from dataclasses import replace

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.densities.gaussian import Gaussian
from fboost.densities.warped import Warp, Warps, straighten, through
from fboost.fitting.bends import BendFitter
from fboost.fitting.orders import scales_first
from fboost.fitting.sample import Sample, log_prob, single
from fboost.fitting.skews import ColumnSkew, fit_skew, join_skews
from fboost.fitting.splines import gaussianising, is_sharp, sharp_columns
from fboost.fitting.univariate import SCAN_LIMIT, Column, Univariate, fit_univariate

_TRIAL_ROWS = 1500
MAX_WARP_ROWS = 20_000
_MAX_CELLS = 1_500_000  # rows times columns, of which a fit holds 25 copies
_HEAVY_POWER = 0.8  # a skew below which hints at polynomial tails
_DOUBT = 0.1  # nats a row, within which the trial rows cannot judge splines before a bend
_SPLINE_GAIN = 0.005  # nats a row over a skew, which extrapolates better and is cheaper


def warped(sample: Sample, warps: Warps) -> Sample:
    if not warps or not len(sample):
        return sample
    rows = NUMPY.map_rows(lambda chunk: straighten(NUMPY, warps, chunk)[0], sample.rows)
    return replace(sample, rows=np.ascontiguousarray(rows))


def trial_rows(sample: Sample, rng: np.random.Generator) -> Sample:
    """Enough to choose an order of the columns."""
    return sample.without_outliers().at_most(_TRIAL_ROWS, rng)


class WarpFitter:
    """Fits splines on sharp columns, a bend, and then each column's own warp, each if it gains.

    `heavy` marks the columns that can bear polynomial tails.
    """

    def __init__(self, sample: Sample, heavy: Array, tree: Array, rng: np.random.Generator) -> None:
        """The bend takes the best of the given order, its reverse, `tree` and one more guess."""
        self._heavy = heavy
        self._bends: bool | None = None
        some, given = trial_rows(sample, rng), np.arange(sample.dim)
        orders = np.unique([given, given[::-1], tree, scales_first(some)], axis=0)
        fitter = BendFitter(some, sweeps=2)
        bends = [_as_warps(fitter.fit(order)) for order in orders]
        scores = [self._score(some, bend, None) for bend in bends]
        best = int(np.argmax(scores))
        self._order, self._splined = orders[best], []
        tame = sample.without_outliers().at_most(MAX_WARP_ROWS, rng)
        if not (sharp := sharp_columns(tame)):
            return
        # A bend would smear a spike, but a spline would put a kink in a smooth curve.
        splines = _as_warps(gaussianising(sharp, sample.dim))
        bend = _as_warps(BendFitter(warped(some, splines), sweeps=2).fit(self._order))
        lead = self._score(some, splines + bend, None) - scores[best]
        if lead > -_DOUBT:
            lead += scores[best] - self._score(
                some, bends[best], self._heavy_after(bool(bends[best]))
            )
        if lead > _DOUBT:
            self._splined = list(sharp)
        elif lead > -_DOUBT:
            # Then only where the bend does not explain the sharpness, as it does a funnel's.
            left = np.flatnonzero(is_sharp(warped(tame, bends[best])))
            left = self._order[left] if bends[best] else left
            self._splined = [at for at in sharp if at in left]

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Warps:
        """The first call decides whether to bend, so that all leave the columns in one order."""
        some = sample.at_most(min(MAX_WARP_ROWS, _MAX_CELLS // sample.dim), rng)
        tame = sample.without_outliers().at_most(MAX_WARP_ROWS, rng)
        columns = {at: Column(tame, tame.rows[:, at]) for at in self._splined}
        mixtures = {at: fit_univariate(one, self._heavy[at]).mixture for at, one in columns.items()}
        warps = _as_warps(gaussianising(mixtures, sample.dim) if mixtures else None)
        if self._bends is not False:
            fitter = BendFitter(warped(some, warps), sweeps=3)
            warps += (bend := _as_warps(fitter.fit(self._order, always=bool(self._bends))))
            self._bends = bool(bend)
        rest = warped(sample.at_most(MAX_WARP_ROWS, rng), warps)
        return warps + column_warps(rest, self._heavy_after(bool(self._bends)))

    def _heavy_after(self, bend: bool) -> Array:
        return self._heavy[self._order] if bend else self._heavy

    @staticmethod
    def _score(sample: Sample, warps: Warps, heavy: Array | None) -> float:
        warps += column_warps(warped(sample, warps), heavy)
        mean, covariance = warped(sample, warps).without_outliers().moments()
        normal = Gaussian.from_moments(mean, _less_chance(covariance, sample.effective_size))
        return sample.shares @ log_prob(through(warps, normal), sample.rows).clip(-100 * sample.dim)


def _less_chance(covariance: Array, size: float) -> Array:
    """With correlations shrunk by as much as chance explains (James and Stein)."""
    dim, variances = len(covariance), np.diag(covariance) + 1e-13
    observed = (covariance**2 / variances / variances[:, None]).sum() - dim
    kept = max(0.0, 1 - dim * (dim - 1) / size / max(observed, 1e-300))
    return kept * covariance + (1 - kept + 1e-12) * np.diag(variances)


def column_warps(sample: Sample, heavy: Array | None) -> Warps:
    """A skew for each column or, given which may be `heavy`, a spline where a skew will not do."""
    sample, skews, mixtures = sample.without_outliers(), [], {}
    for index, values in enumerate(sample.rows.T):
        column = Column(sample, values)
        skews.append(fit_skew(column))
        if heavy is not None and (mixture := _better_than(skews[-1], column, heavy[index])):
            skews[-1], mixtures[index] = ColumnSkew(), mixture
    spline = gaussianising(mixtures, sample.dim) if mixtures else None
    return _as_warps(spline) + _as_warps(join_skews(skews))


def _better_than(skew: ColumnSkew, column: Column, heavy: bool) -> Univariate | None:
    if not (heavy and skew.power < _HEAVY_POWER) and column.scan(skew.cdf)[0] < SCAN_LIMIT / 2:
        return None
    mixture, log_likelihood, profit = fit_univariate(column, heavy)
    simple = len(mixture.weights) == 1
    needed = 0 if simple else _SPLINE_GAIN
    gains = log_likelihood > skew.log_likelihood + needed
    pays = profit + 5 * (skew.gain > 0) > skew.log_likelihood * column.size
    return mixture if gains and pays and not mixture.is_gaussian else None


def _as_warps(warp: Warp | None) -> Warps:
    return (single(warp),) if warp else ()
