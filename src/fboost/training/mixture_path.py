"""Gaussian mixtures of one, two, four and more components, on the rows as they are or warped."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from fboost.core import NEGLIGIBLE_KL, Array, Rng, Sample, to_float32
from fboost.densities.density import Density
from fboost.densities.gaussian import Gaussian, LinearGaussian
from fboost.densities.regression import MixtureRegression
from fboost.densities.transformed import through
from fboost.training.covariance import Structure, best_structure, shrunk_moments
from fboost.training.cross_validation import Candidate, CrossValidation
from fboost.training.em import MAX_COMPONENTS, MAX_DIM, Components, join
from fboost.training.modes import ModeFitter, WideFitter
from fboost.training.normality import gaussian_columns, looks_gaussian
from fboost.training.warps import warped
from fboost.transforms.autoregressive import SparseAutoregressive
from fboost.transforms.splines import Spline
from fboost.transforms.transform import Warps

_MAX_ROWS = 60_000  # a hundred for each component of the largest mixture
_MAX_CELLS = 20_000_000  # rows times products of two columns, which EM holds in memory
_MAX_WIDE_COMPONENTS = 4  # past MAX_DIM columns, where each costs a large eigendecomposition
_MANY_WARPS = 256  # columns, whose own warps take seconds to fit again
_MAX_CANDIDATES = 16  # doubling reaches MAX_COMPONENTS in ten, and births may add a few
_BLUR = 0.1  # of the gap between levels, which still tells them apart
_GROWTH = 0.01  # nats a row, which two doublings must gain to repay the time of a third
# Nats a row that each column of each Gaussian, and a warp, must gain for the time that they add.
_COLUMN_PENALTY, _WARP_PENALTY = 1e-5, 0.004


def _blurred(sample: Sample, rng: Rng) -> Sample:
    """So that no component collapses onto one level of a context."""
    if not sample.given:
        return sample
    rows = sample.rows.copy()
    for column in rows.T[: sample.given]:
        if len(levels := np.unique(column)) < len(column) / 2:
            column += _BLUR * np.median(np.diff(levels)) * rng.standard_normal(len(column))
    return replace(sample, rows=rows)


class _Warped:
    """Some rows after their warps, of whose columns a mixture models those in the mask `own`."""

    def __init__(
        self,
        sample: Sample,
        warps: Warps,
        own: Array,
        births: bool,
        structure: Structure | None,
        rng: Rng,
    ) -> None:
        self._warps, self._own, self._births, self._rng = warps, own, births, rng
        whole = warped(sample, warps).without_outliers()
        self.structure = structure or best_structure(whole)
        self._mean, self._covariance = shrunk_moments(whole, self.structure)
        self._sample = _blurred(replace(whole, rows=whole.rows[:, own]), rng)
        moments = self._mean[own], self._covariance[own][:, own]
        self.gaussian = Components.of(self._sample, moments)

    @cached_property
    def fitter(self) -> ModeFitter | WideFitter:
        dim = self._sample.dim
        if dim > MAX_DIM:
            return WideFitter(self._sample.at_most(_MAX_CELLS // dim, self._rng))
        rows = min(_MAX_ROWS, 2 * _MAX_CELLS // (dim + 1) ** 2)
        return ModeFitter(self._sample.at_most(rows, self._rng), self._births)

    def refit(self, components: Components) -> Components:
        return self.gaussian if len(components.counts) == 1 else self.fitter.refit(components)

    def density(self, components: Components) -> Density:
        inner: Density = components.density()
        if given := self._sample.given:
            inner = MixtureRegression.from_parameters(components.density(), given)
        elif len(components.counts) == 1:
            inner = Gaussian.from_moments(components.means[0], components.covariances[0])
        whole = LinearGaussian.around(inner, self._own, self._mean, self._covariance)
        return through(self._warps, to_float32(whole))


class MixturePath:
    """Columns that are simply Gaussian stay out of the mixtures, and so keep a Gaussian's tails."""

    def __init__(
        self,
        validation: CrossValidation,
        rng: Rng,
        fit_warps: Callable[[Sample, Rng], Warps] = lambda *_: (),
    ) -> None:
        self._validation, self._rng, self._fit_warps = validation, rng, fit_warps
        self.warps = fit_warps(validation.train, rng)
        self.is_warped = bool(self.warps)
        rows = (validation.train + validation.held).at_most(_MAX_ROWS, rng)
        everything = warped(rows, self.warps)
        # A spline makes any residual look Gaussian, even with the columns in the wrong order.
        masked = (SparseAutoregressive, Spline) in pairwise(map(type, self.warps))
        self._looks_gaussian = not masked and looks_gaussian(everything)
        self.gaussian_columns = np.zeros(everything.dim, bool)
        if (
            not (self._looks_gaussian or rows.given)
            and not (found := gaussian_columns(everything)).all()
        ):
            self.gaussian_columns = found
        self._structure: Structure | None = None
        self._whole = self._warp(validation.train, self.warps)
        self._structure = self._whole.structure
        self._folds = [self._whole]
        if len(validation.folds) > 1:
            self._folds = [self._warp(train) for train, _ in validation.folds]
        self.candidates: list[Candidate[Components]] = []
        self._add([fold.gaussian for fold in self._folds])

    @property
    def scores(self) -> list[float]:
        return list(map(self._validation.score, self.candidates))

    def grow(self) -> bool:
        """Add a candidate, unless the latest have gained nothing."""
        scores, latest = self.scores, self.candidates[-1].members
        count, dim = latest[0].means.shape
        stalled = len(scores) > 3 and max(scores[-2:]) < max(scores[:-2]) + _GROWTH
        if dim > MAX_DIM:  # where each candidate is slow
            earlier = max(scores[:-1], default=-np.inf)
            stalled = count > _MAX_WIDE_COMPONENTS or scores[-1] < earlier + _GROWTH
        few = self._validation.fewest_rows < self._validation.train.dim + 5
        if stalled or few or count > 0.7 * MAX_COMPONENTS or len(scores) == _MAX_CANDIDATES:
            return False
        pairs = zip(self._folds, latest, strict=True)
        self._add([fold.fitter.grow(member, self._rng) for fold, member in pairs])
        return True

    def is_simply_gaussian(self) -> bool:
        """By its moments, and by a second look for what they miss, such as a ring of modes."""
        if not self._looks_gaussian:
            return False
        while len(self.candidates) < 3 and self._validation.train.dim <= MAX_DIM and self.grow():
            pass
        gaussian, *rivals = self.candidates
        return not any(self._validation.lead(one, gaussian).exceeds(0.003, 1.5) for one in rivals)

    def size(self, shares: dict[Candidate[Components], float]) -> int:
        """The Gaussians in a blend of candidates."""
        members = [member for candidate in shares for member in self._distinct(candidate)]
        return sum(len(member.counts) for member in members)

    def blend(self, shares: dict[Candidate[Components], float], more: Sample) -> Density:
        """Some candidates as one density, which has seen `more` rows as well as its own."""
        whole, crossed, parts = self._whole, len(self._folds) > 1, []
        if len(more):
            # Components are refitted under their own warps, and an autoregression is slow to fit.
            slow = SparseAutoregressive in map(type, self.warps) or more.dim > _MANY_WARPS
            kept = not crossed and (set(shares) != {self.candidates[0]} or slow)
            whole = self._warp(self._validation.train + more, self.warps if kept else None)
        for candidate, share in shares.items():
            # Folds share one warp, since each would cost as much again to evaluate.
            members = self._distinct(candidate)
            members = list(map(whole.refit, members)) if len(more) or crossed else members
            parts += [member.weighing(share / len(members)) for member in members]
        return whole.density(join(*parts))

    def _warp(self, sample: Sample, warps: Warps | None = None) -> _Warped:
        if warps is None:
            warps = self._fit_warps(sample, self._rng) if self.is_warped else ()
        own, births = ~self.gaussian_columns, not self._looks_gaussian
        return _Warped(sample, warps, own, births, self._structure, self._rng)

    def _distinct(self, candidate: Candidate[Components]) -> list[Components]:
        """Folds' mixtures differ enough to be worth averaging; their lone Gaussians do not."""
        return candidate.members[:1] if candidate is self.candidates[0] else candidate.members

    def _add(self, members: list[Components]) -> None:
        densities = [fold.density(one) for fold, one in zip(self._folds, members, strict=True)]
        penalty = NEGLIGIBLE_KL + _COLUMN_PENALTY * members[0].means.size
        penalty += _WARP_PENALTY * self.is_warped
        scores = self._validation.scores(densities)
        self.candidates.append(Candidate(members, densities, scores, penalty))
