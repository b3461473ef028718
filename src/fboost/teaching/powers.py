"""The power of the gap that a target follows at each bound, read from its gradient there."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from fboost.core import NUMPY, Array, Rng, Sample, to_float32
from fboost.densities.surrogate import PowerTails
from fboost.teaching.teacher import Teacher
from fboost.training.margins import shown_powers
from fboost.transforms.support import SupportTransform

_PROBES = 5  # draws that are moved toward each bound, of which most must agree
_FOLDS = 7.0, 9.0  # e-folds under the draws, where one ratio of gaps is still a hundred roundings
_DEEPER = 10.0  # further e-folds, where the float type allows, as it does at a bound of zero
_WHOLE = 0.005  # within which a power is a whole number, so that a finite density stays finite
_AGREEMENT = 0.05  # between a power's readings; a log-normal's differ by a fifth or more
_MAX_POWER = 8.0  # past which no posterior comes near enough to its bound for the power to show
_KNEE_LEVEL = 0.7  # the share of the draws that lie nearer to a bound than its knee
_NEAREST = 7.0  # e-folds under a knee, past which a gap is nothing to the network


class _Sides(NamedTuple):
    """The m bounds of the columns, each with its link as the logarithm of the gap near it."""

    places: Array  # (m, 2): whether it is an upper one, and its column
    slopes: Array  # (m, d), from standardised rows
    offsets: Array
    log_gaps: Sample

    @classmethod
    def of(cls, support: SupportTransform, sample: Sample) -> Self:
        links = support.links
        places = np.argwhere(np.stack([links.lower, links.upper]).astype(bool))
        signs, columns = 1 - 2 * places[:, 0], places[:, 1]
        slopes = (signs * links.slope[columns])[:, None] * np.eye(sample.dim)[columns]
        offsets = signs * links.offset[columns]
        return cls(places, slopes, offsets, replace(sample, rows=sample.rows @ slopes.T + offsets))

    @property
    def steps(self) -> Array:
        """(m, d): that each widen one gap e-fold."""
        return self.slopes / (self.slopes**2).sum(1, keepdims=True)

    @property
    def knees(self) -> Array:
        knees, columns = self.log_gaps.quantiles([_KNEE_LEVEL])[0], self.places[:, 1]
        # The two knees of an interval must not meet, or its coordinate would vanish.
        return np.where(np.bincount(columns)[columns] > 1, np.minimum(knees, -0.5), knees)

    def tails(self, powers: Array) -> PowerTails | None:
        """For those whose power is not NaN."""
        if not (kept := (powers > 0) & (powers < _MAX_POWER)).any():
            return None
        offsets = (self.knees - self.offsets)[kept, None]
        return to_float32(PowerTails(-self.slopes[kept], offsets, self.steps[kept].T, powers[kept]))


def power_tails(teacher: Teacher, sample: Sample, rng: Rng) -> PowerTails | None:
    sides = _Sides.of(teacher.support, sample)
    if not 0 < 2 * _PROBES * len(sides.places) <= teacher.budget // 8:
        return None
    starts, low = (
        sample.draw(_PROBES, rng),
        np.minimum(sides.log_gaps.quantiles([0.1])[0], sides.knees),
    )
    moves = low - sides.log_gaps.rows[starts] - np.reshape(_FOLDS, (2, 1, 1))
    probes = sample.rows[starts, None] + moves[..., None] * sides.steps
    deeper = probes - _DEEPER * sides.steps
    probes = np.where(teacher.resolves(deeper[1, 0])[:, None], deeper, probes)
    gradients = teacher(probes.reshape(-1, sample.dim)).gradients.reshape(probes.shape)
    near, nearer = readings = np.nan_to_num((gradients * sides.steps).sum(-1), nan=-1.0)
    # What is not the power is in proportion to the gap, so two readings remove it.
    powers = np.median(nearer + (nearer - near) / math.expm1(_FOLDS[1] - _FOLDS[0]), axis=0)
    steady = np.median(np.abs(readings - powers), axis=1).max(0) < _AGREEMENT * powers
    powers = np.where(np.abs(powers - powers.round()) < _WHOLE, powers.round(), powers)
    return sides.tails(np.where(steady, powers, np.nan))


def shown_tails(
    support: SupportTransform, sample: Sample, known: Array | None = None
) -> PowerTails | None:
    """Without a teacher: the powers that the rows show, unless they are `known` (2, d)."""
    sides, powers = _Sides.of(support, sample), shown_powers(support, sample)
    if known is not None:
        powers = np.where(np.isnan(known), powers, known)
    return sides.tails(powers[*sides.places.T]) if len(sides.places) else None


def powers_of(tails: PowerTails | None, dim: int) -> Array:
    """(2, d): at each column's lower bound and at its upper, or NaN."""
    powers = np.full((2, dim), np.nan)
    if tails is not None:
        powers[(tails.slopes.sum(1) > 0).astype(int), np.abs(tails.slopes).argmax(1)] = tails.powers
    return powers


def within_reach(tails: PowerTails | None, rows: Array) -> Array:
    """Rows that lie no nearer to a bound than a network could tell, or the host resolve."""
    if tails is None:
        return rows
    excess = np.maximum(NUMPY.affine(tails.slopes, rows.T, tails.offsets) - _NEAREST, 0)
    return rows + (tails.shifts @ excess).T
