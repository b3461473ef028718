"""Choosing the warps under which the rows are most nearly Gaussian."""

from dataclasses import replace

import numpy as np

from fboost.core import JITTER, NEGLIGIBLE, NUMPY, TINY, Array, Rng, Sample, to_float32
from fboost.densities.density import log_prob
from fboost.densities.gaussian import Gaussian
from fboost.densities.transformed import through
from fboost.training.autoregression import AutoregressionFitter
from fboost.training.orders import likely_orders
from fboost.training.sinh_arcsinh import SinhArcsinhFit, fit_sinh_arcsinh, joint_sinh_arcsinh
from fboost.training.splines import gaussianising, is_sharp, sharp_columns
from fboost.training.univariate import SCAN_LIMIT, Column, Univariate, fit_univariate
from fboost.transforms.transform import Transform, Warps, forward_all

_TRIAL_ROWS = 1500  # enough to rank orders of the columns, each of which costs a fit
MAX_WARP_ROWS = 20_000  # past which a warp's few parameters gain nothing
_MAX_CELLS = 1_500_000  # rows times columns, of which a fit holds 25 copies
_HEAVY_POWER = 0.8  # of a sinh-arcsinh, below which the tails may be polynomial
_DOUBT = 0.1  # nats a row, within which the trial rows cannot say which warp should go first
_SPLINE_GAIN = 0.005  # nats a row over a sinh-arcsinh, which extrapolates better and is cheaper


def warped(sample: Sample, warps: Warps) -> Sample:
    if not warps or not len(sample):
        return sample
    rows = NUMPY.map_rows(lambda chunk: forward_all(NUMPY, warps, chunk)[0], sample.rows)
    return replace(sample, rows=np.ascontiguousarray(rows))


def trial_rows(sample: Sample, rng: Rng) -> Sample:
    """Enough to choose an order of the columns."""
    return sample.without_outliers().at_most(_TRIAL_ROWS, rng)


class WarpFitter:
    """Splines on sharp columns, an autoregression, then each column's own warp: each if it gains.

    `heavy` marks the columns that can bear polynomial tails.
    """

    def __init__(self, sample: Sample, heavy: Array, tree: Array, rng: Rng) -> None:
        """The columns take the best of several orders, of which `tree` is one."""
        self._heavy = heavy
        self._regresses: bool | None = None
        orders = likely_orders(some := trial_rows(sample, rng), tree)
        fitter = AutoregressionFitter(some, sweeps=2)
        trials = [as_warps(fitter.fit(order)) for order in orders]
        scores = [some.shares @ trial_scores(some, autoregression) for autoregression in trials]
        best = int(np.argmax(scores))
        self._order, self._splined = orders[best], []
        inliers = sample.without_outliers().at_most(MAX_WARP_ROWS, rng)
        if not (sharp := sharp_columns(inliers)):
            return
        # An autoregression would smear a spike, but a spline would put a kink in a smooth curve.
        splines = as_warps(gaussianising(sharp, sample.dim))
        fitter = AutoregressionFitter(warped(some, splines), sweeps=2)
        autoregression = as_warps(fitter.fit(self._order))
        lead = some.shares @ trial_scores(some, splines + autoregression) - scores[best]
        if lead > -_DOUBT:
            heavy = self._heavy_after(bool(trials[best]))
            lead += scores[best] - some.shares @ trial_scores(some, trials[best], heavy)
        if lead > _DOUBT:
            self._splined = list(sharp)
        elif lead > -_DOUBT:
            # Only where the autoregression does not explain the sharpness, as it does a funnel's.
            left = np.flatnonzero(is_sharp(warped(inliers, trials[best])))
            left = self._order[left] if trials[best] else left
            self._splined = [at for at in sharp if at in left]

    def __call__(self, sample: Sample, rng: Rng) -> Warps:
        """The first call decides on an autoregression, so that all order the columns alike."""
        some = sample.at_most(min(MAX_WARP_ROWS, _MAX_CELLS // sample.dim), rng)
        inliers = sample.without_outliers().at_most(MAX_WARP_ROWS, rng)
        columns = {at: Column(inliers, inliers.rows[:, at]) for at in self._splined}
        mixtures = {at: fit_univariate(one, self._heavy[at]).mixture for at, one in columns.items()}
        warps = as_warps(gaussianising(mixtures, sample.dim) if mixtures else None)
        if self._regresses is not False:
            fitter = AutoregressionFitter(warped(some, warps), sweeps=3)
            found = as_warps(fitter.fit(self._order, always=bool(self._regresses)))
            warps, self._regresses = warps + found, bool(found)
        rest = warped(sample.at_most(MAX_WARP_ROWS, rng), warps)
        return warps + column_warps(rest, self._heavy_after(bool(self._regresses)))

    def _heavy_after(self, autoregression: bool) -> Array:
        return self._heavy[self._order] if autoregression else self._heavy


def _less_chance(covariance: Array, size: float) -> Array:
    """With correlations shrunk by as much as chance explains (James and Stein)."""
    dim, variances = len(covariance), np.diag(covariance) + JITTER
    observed = (covariance**2 / variances / variances[:, None]).sum() - dim
    kept = max(0.0, 1 - dim * (dim - 1) / size / max(observed, TINY))
    return kept * covariance + (1 - kept + NEGLIGIBLE) * np.diag(variances)


def trial_scores(sample: Sample, warps: Warps, heavy: Array | None = None) -> Array:
    """The likelihood of each row, under these warps, then each column's own, then a Gaussian."""
    warps += column_warps(warped(sample, warps), heavy)
    mean, covariance = warped(sample, warps).without_outliers().moments()
    normal = Gaussian.from_moments(mean, _less_chance(covariance, sample.effective_size))
    return log_prob(through(warps, normal), sample.rows).clip(-100 * sample.dim)


def column_warps(sample: Sample, heavy: Array | None) -> Warps:
    """A sinh-arcsinh for each column or, given which may be `heavy`, perhaps a spline."""
    sample, smooth, mixtures = sample.without_outliers(), [SinhArcsinhFit()] * sample.given, {}
    for index in range(sample.given, sample.dim):
        column = Column(sample, sample.rows[:, index])
        smooth.append(fit_sinh_arcsinh(column))
        if heavy is not None and (mixture := _better_than(smooth[-1], column, heavy[index])):
            smooth[-1], mixtures[index] = SinhArcsinhFit(), mixture
    spline = gaussianising(mixtures, sample.dim) if mixtures else None
    return as_warps(spline) + as_warps(joint_sinh_arcsinh(smooth))


def _better_than(smooth: SinhArcsinhFit, column: Column, heavy: bool) -> Univariate | None:
    if not (heavy and smooth.power < _HEAVY_POWER) and column.scan(smooth.cdf)[0] < SCAN_LIMIT / 2:
        return None
    mixture, log_likelihood, net_gain = fit_univariate(column, heavy)
    simple = len(mixture.weights) == 1
    needed = 0 if simple else _SPLINE_GAIN
    gains = log_likelihood > smooth.log_likelihood + needed
    pays = net_gain + 5 * (smooth.gain > 0) > smooth.log_likelihood * column.size
    return mixture if gains and pays and not mixture.is_gaussian else None


def as_warps(warp: Transform | None) -> Warps:
    return (to_float32(warp),) if warp else ()
