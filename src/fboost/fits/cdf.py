"""The distribution function of one column, by adaptive quadrature.

Between knots the log-density of the standardised column is taken as linear. Its integral is then a
spline, with a closed inverse and a derivative that is the density.
"""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from fboost.core import TINY, Array, ArrayOps, Interval, Record, fixed_stream
from fboost.densities.density import Density, log_prob
from fboost.densities.transformed import Standardised
from fboost.fits.fit import Fit, sample_of
from fboost.transforms.splines import Spline, rises
from fboost.transforms.support import SupportTransform

_DRAWS, _FIRST_KNOTS = 2**16, 1024  # so that any mode with a thousandth of the mass has a knot
_TOLERANCE = 2e-5  # of the log-density, times the fourth root of a piece's mass
_MAX_FALL = 2.0  # of the log-density over one piece, so that a far tail keeps its digits
_LEAST_MASS = 1e-35  # of a piece that is worth halving: about the least that float32 holds
_KNOTS = 4096  # a multiple of which every table has, so that fits share compiled code
_HALVINGS = 30  # which take the piece around a jump down to the steps of float32


class DistributionFunction(Record):
    """Its maps take their arguments as `Host.run` passes them."""

    support: SupportTransform  # whose one warp leads to the probability
    ends: Array  # (2,)

    @classmethod
    def of(cls, fit: Fit) -> Self:
        if fit.layout.size > 1:
            first = repr(fit.layout.names[0]) if fit.layout.named else 0
            raise ValueError(
                f"cdf and icdf need a fit of one column, and this has {fit.layout.size}. Take one "
                f"with q.marginal([{first}]), or see each column's quantiles in q.summary()."
            )
        # A circle counts from its seam, wherever the fit has cut it.
        line = Interval(fit.layout.constraints[0].low, fit.layout.constraints[0].high)
        sample = sample_of(fit.layout, fit.density, _DRAWS, fixed_stream())
        support = SupportTransform.fitted([line], sample)
        levels = np.linspace(0, 1, _FIRST_KNOTS)[1:-1]
        knots = np.append(
            support.standardise(sample).quantiles(list(levels)), np.sinh(np.arange(-20, 20.1, 0.25))
        )
        spline = _integrated(Standardised(support, fit.density), knots)
        return cls(replace(support, warps=(spline,)), np.array([line.low, line.high]))

    def cdf(self, value: Array, ops: ArrayOps, _: None = None) -> Array:
        where, (low, high) = ops.xp.where, self.ends
        mass = ops.clip(self.support.forward(ops, value.reshape(-1, 1))[0], 0.0, 1.0)
        mass = where(value <= low, 0.0, where(value >= high, 1.0, mass.reshape(value.shape)))
        return where(value == value, mass, math.nan)

    def icdf(self, mass: Array, ops: ArrayOps, _: None = None) -> Array:
        where, (low, high), inside = ops.xp.where, self.ends, (mass > 0) & (mass < 1)
        value = self.support.inverse_rows(ops, where(inside, mass, 0.5).reshape(-1, 1))
        at_ends = where(mass == 0, low, where(mass == 1, high, math.nan))
        return where(inside, value.reshape(mass.shape), at_ends)


def _integrated(density: Density, knots: Array) -> Spline:
    def heights(points: Array) -> Array:
        return np.fmax(log_prob(density, points[:, None]), math.log(TINY))

    knots = np.unique(knots.astype(np.float32)).astype(float)
    logs = heights(knots)
    for _ in range(_HALVINGS):
        middles = ((knots[1:] + knots[:-1]) / 2).astype(np.float32).astype(float)
        between = heights(middles)
        errors = np.abs(between - (logs[1:] + logs[:-1]) / 2)
        masses = np.diff(knots) * np.exp(np.max([logs[1:], between, logs[:-1]], axis=0))
        coarse = (errors * masses**0.25 > _TOLERANCE) | (np.abs(np.diff(logs)) > _MAX_FALL)
        # Some fifty steps of float32, below which its own rounding would pass for detail.
        coarse &= (masses > _LEAST_MASS) & (np.diff(knots) > 3e-6 * (1e-3 + np.abs(middles)))
        if not coarse.any():
            break
        places = np.flatnonzero(coarse) + 1
        knots, logs = (
            np.insert(knots, places, middles[coarse]),
            np.insert(logs, places, between[coarse]),
        )
    below = np.append(0, rises(knots, logs).cumsum())
    table = np.stack([knots, below / below[-1], logs - np.log(below[-1])])
    return Spline.through({0: np.pad(table, ((0, 0), (0, -len(knots) % _KNOTS)), "edge")}, 1)
