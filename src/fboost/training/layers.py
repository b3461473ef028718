"""Fitting across the layers that margins leave unused, and cutting the fit back to their box."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special
from scipy.special import ndtr, ndtri

from fboost.core import HUGE, MAX_DRAWS, NEGLIGIBLE, Array, Rng, Sample, to_float32
from fboost.densities.density import Density, draw
from fboost.densities.transformed import Boxed, in_box
from fboost.training.normality import looks_gaussian
from fboost.transforms.splines import Spline
from fboost.transforms.support import SupportTransform

BOX_DEPTH = 700.0  # the fall of a margin's log-slope to its bound, past any gap that float64 holds

_UNREACHED = 8.0  # a normal score that no draw passes
_NEAREST = 0.2  # of the rows, which show how the other columns move along a bound's column
_SIGNIFICANT = 3.0  # standard errors of such a trend, or chance ones would blur every layer
_EXPLAINED = 0.05  # of a column's variance there; a slighter shift would only break thin ridges
_ROUGH_DRAWS = 8192  # for a mass that only shifts a classifier's feature
# The error of the log-mass: at the most, as for log Z, and where these cells of draws allow.
_LOG_MASS_SE, _BEST_SE, _CHEAP_CELLS = 0.002, 0.0003, 500_000


def box_of(support: SupportTransform) -> Array | None:
    """The range (2, d) of its standardised rows, unless that is everything."""
    if not support.warps:
        return None
    margins: Any = support.warps[-1]
    box = np.array([[-HUGE], [HUGE]]).repeat(support.dim, 1)
    ends = margins.images[:, [0, -1]].T
    closed = closed_ends(margins) & (np.abs(ends) < _UNREACHED)
    box[:, margins.columns] = np.where(closed, ends, box[:, margins.columns])
    return box if closed.any() else None


def closed_ends(margins: Spline) -> Array:
    """Which of each margin's ends (2, c) take a bound to a finite score."""
    return margins.log_slopes[:, [0, -1]].T < -BOX_DEPTH / 2


def across_layers(train: Sample, held: Sample, box: Array) -> tuple[Sample, Sample]:
    """With the rows near each bound reflected past it, so that no fit sees a cliff there.

    The other columns go on along their tangent at the bound, so none sees a kink either.
    """
    real = train + held
    if (spread := _if_independent(real, box)) is not None:
        return spread[: len(train)], spread[len(train) :]
    rows, origins = real.rows, np.arange(len(real))
    for index, at in np.argwhere(np.abs(box) < HUGE):
        side = 1 - 2 * index
        layer, masses = ndtr(side * box[index, at]), ndtr(side * rows[:, at].astype(float))
        near = (masses >= layer * (1 - 1e-5)) & (masses < 2 * layer)
        moved = side * ndtri(np.maximum(2 * layer - masses[near], layer / len(real)))
        old, new = rows[near, at, None] - box[index, at], moved[:, None] - box[index, at]
        nearest = real[masses[: len(real)] < layer + _NEAREST]
        slopes, curvatures = _trend(nearest, int(at), box[index, at])
        reflected = rows[near] + slopes * (new - old) - curvatures * old**2
        rows = np.vstack([rows, reflected], dtype=rows.dtype)
        origins = np.append(origins, origins[near])
    redundancy = real.redundancy * len(rows) / len(real)
    both = replace(real[origins], rows=rows, redundancy=redundancy)
    return both[origins < len(train)], both[origins >= len(train)]


def _if_independent(sample: Sample, box: Array) -> Sample | None:
    """The rows spread over the whole of each normal, if that can change nothing but the margins."""
    closed, rows = (np.abs(box) < HUGE).any(0), sample.rows.copy()
    low, high = ndtr(box[:, closed])
    masses = (ndtr(rows[:, closed].astype(float)) - low) / (high - low)
    rows[:, closed] = ndtri(masses.clip(0.1 / len(rows), 1 - NEGLIGIBLE))
    spread = replace(sample, rows=rows)
    return spread if not are_correlated(spread, closed) and looks_gaussian(spread) else None


def are_correlated(sample: Sample, columns: Array) -> bool:
    """Whether any of these columns is with any other, past what chance gives once in a hundred."""
    covariance = sample.moments()[1]
    variances = np.diag(covariance)
    squares = (covariance**2 / variances / variances[:, None] - np.eye(sample.dim))[columns]
    return bool(squares.max() * sample.effective_size > special.chdtri(1, 0.01 / squares.size))


def _trend(near: Sample, at: int, bound: float) -> Array:
    """Each column's slope and curvature (2, d) along this one at its bound, if they are clear."""
    trend = np.outer([1.0, 0.0], np.arange(near.dim) == at)
    if len(near) <= 10:
        return trend
    variances = near.shares @ (near.rows - near.shares @ near.rows) ** 2
    for degree in (1, 2):
        terms = (near.rows[:, at].astype(float) - bound) ** np.arange(degree + 1)[:, None]
        inverse = np.linalg.pinv((terms * near.shares) @ terms.T)
        found = inverse @ (terms * near.shares) @ near.rows
        noise = near.shares @ (near.rows - terms.T @ found) ** 2 / near.effective_size
        clear = found[-1] ** 2 > _SIGNIFICANT**2 * noise * inverse[-1, -1]
        clear &= noise * near.effective_size < (1 - _EXPLAINED) * variances
        trend[:degree, clear] = found[1:, clear]
    return trend


def boxed(density: Density, box: Array | None, rng: Rng, count: int = _ROUGH_DRAWS) -> Density:
    """Normalised by this many draws."""
    if box is None:
        return density
    sizes = np.diff([*range(0, count, MAX_DRAWS), count])
    inside = sum(in_box(box, draw(density, size, rng)).sum() for size in sizes.tolist())
    return to_float32(Boxed.from_parameters(density, box, np.asarray(math.log(inside / count))))


def draws_for_mass(rough: Any) -> tuple[int, float]:
    """How many it takes to normalise a boxed density like this one, and the error that is left."""
    variance = max(math.expm1(-rough.log_mass), 1 / _ROUGH_DRAWS)
    cheap = min(variance / _BEST_SE**2, _CHEAP_CELLS / rough.dim)
    count = math.ceil(max(variance / _LOG_MASS_SE**2, cheap, _ROUGH_DRAWS))
    return count, math.sqrt(variance / count)
