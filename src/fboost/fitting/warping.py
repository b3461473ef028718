"""Choosing the warps under which the rows are most nearly Gaussian."""

from dataclasses import replace

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.densities.warped import Warps, straighten, through
from fboost.fitting.bends import BendFitter
from fboost.fitting.mixtures import Components
from fboost.fitting.orders import along_a_tree, scales_first
from fboost.fitting.sample import Sample, log_prob, single
from fboost.fitting.skews import fit_skew

_TRIAL_ROWS = 1500
_MAX_ROWS = 20_000
_MAX_CELLS = 1_500_000  # rows times columns, of which a fit holds 25 copies


def warped(sample: Sample, warps: Warps) -> Sample:
    if not warps or not len(sample):
        return sample
    rows = NUMPY.map_rows(lambda chunk: straighten(NUMPY, warps, chunk)[0], sample.rows)
    return replace(sample, rows=np.ascontiguousarray(rows))


def trial_rows(sample: Sample, rng: np.random.Generator) -> Sample:
    """Enough to choose an order of the columns."""
    return sample.without_outliers().at_most(_TRIAL_ROWS, rng)


def best_order(sample: Sample, rng: np.random.Generator) -> Array:
    """Of the given order, its reverse and two guesses, the one that a bend suits best."""
    some, given = trial_rows(sample, rng), np.arange(sample.dim)
    orders = np.unique([given, given[::-1], along_a_tree(some, rng), scales_first(some)], axis=0)
    fitter = BendFitter(some, sweeps=2)

    def score(order: Array) -> float:
        warps = _fit(some, fitter, order)
        normal = Components.nearly_independent(warped(some, warps).without_outliers()).density()
        return some.shares @ log_prob(through(warps, normal), some.rows).clip(-100 * sample.dim)

    return max(orders, key=score)


def fit_warps(sample: Sample, order: Array, rng: np.random.Generator) -> Warps:
    """A bend and then a skew, each only if it gains."""
    some = sample.at_most(min(_MAX_ROWS, _MAX_CELLS // sample.dim), rng)
    return _fit(some, BendFitter(some, sweeps=3), order)


def skewed(sample: Sample, rng: np.random.Generator) -> Warps:
    skew = fit_skew(sample.without_outliers().at_most(_MAX_ROWS, rng))
    return (single(skew),) if skew else ()


def _fit(sample: Sample, fitter: BendFitter, order: Array) -> Warps:
    bend = fitter.fit(order)
    bends: Warps = (single(bend),) if bend else ()
    skew = fit_skew(warped(sample, bends).without_outliers())
    return (*bends, single(skew)) if skew else bends
