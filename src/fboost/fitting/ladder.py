"""Gaussian mixtures of one, two, four and more components, on the rows as they are or warped."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from fboost.backend import Array
from fboost.densities.density import Density
from fboost.densities.gaussian import Gaussian, LinearGaussian
from fboost.densities.splines import Spline
from fboost.densities.warped import Bend, Warps, through
from fboost.fitting.covariance import shrunk_moments
from fboost.fitting.jury import Candidate, Jury
from fboost.fitting.mixtures import MAX_COMPONENTS, MAX_DIM, Components, join
from fboost.fitting.modes import ModeFitter, WideFitter
from fboost.fitting.normality import gaussian_columns, looks_gaussian
from fboost.fitting.sample import Sample, single
from fboost.fitting.warping import warped

_MAX_ROWS = 60_000
_MAX_CELLS = 20_000_000  # rows times products of two columns, which EM holds in memory
_MAX_WIDE_COMPONENTS, _MAX_RUNGS = 4, 16
_GROWTH = 0.01  # nats a row, which two doublings must gain for a ladder to grow on
# What any rung must gain to be kept, and what each column of each Gaussian, or a warp, adds.
_PRICE, _PRICE_OF_A_COLUMN, _PRICE_OF_A_WARP = 0.002, 1e-5, 0.004


class _Warped:
    """Some rows after their warps, of whose columns a mixture models those in the mask `own`."""

    def __init__(
        self, sample: Sample, warps: Warps, own: Array, births: bool, rng: np.random.Generator
    ) -> None:
        self._warps, self._own, self._births, self._rng = warps, own, births, rng
        whole = warped(sample, warps).without_outliers()
        self._mean, self._covariance = shrunk_moments(whole)
        self._sample = replace(whole, rows=whole.rows[:, own])
        self.gaussian = Components.of(
            self._sample, (self._mean[own], self._covariance[own][:, own])
        )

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
        if len(components.counts) == 1:
            inner = Gaussian.from_moments(components.means[0], components.covariances[0])
        whole = LinearGaussian.around(inner, self._own, self._mean, self._covariance)
        return through(self._warps, single(whole))


class Ladder:
    """Columns that are simply Gaussian stay out of the mixtures, and so keep a Gaussian's tails."""

    def __init__(
        self,
        jury: Jury,
        rng: np.random.Generator,
        fit_warps: Callable[[Sample, np.random.Generator], Warps] = lambda *_: (),
    ) -> None:
        self._jury, self._rng, self._fit_warps = jury, rng, fit_warps
        self._warps = fit_warps(jury.train, rng)
        self.is_warped = bool(self._warps)
        everything = warped((jury.train + jury.held).at_most(_MAX_ROWS, rng), self._warps)
        # A spline makes any residual look Gaussian, even that of a bend in the wrong order.
        masked = (Bend, Spline) in pairwise(map(type, self._warps))
        self._looks_gaussian = not masked and looks_gaussian(everything)
        self.gaussian_columns = np.zeros(everything.dim, bool)
        if not self._looks_gaussian and not (found := gaussian_columns(everything)).all():
            self.gaussian_columns = found
        self._whole = self._warp(jury.train, self._warps)
        self._folds = [self._whole]
        if len(jury.folds) > 1:
            self._folds = [self._warp(train) for train, _ in jury.folds]
        self.rungs: list[Candidate[Components]] = []
        self._add([fold.gaussian for fold in self._folds])

    @property
    def scores(self) -> list[float]:
        return list(map(self._jury.score, self.rungs))

    def grow(self) -> bool:
        """Add a rung, unless the latest have gained nothing."""
        scores, latest = self.scores, self.rungs[-1].members
        count, dim = latest[0].means.shape
        stalled = len(scores) > 3 and max(scores[-2:]) < max(scores[:-2]) + _GROWTH
        if dim > MAX_DIM:  # where each rung is slow
            stalled = (
                count > _MAX_WIDE_COMPONENTS
                or scores[-1] < max(scores[:-1], default=-np.inf) + _GROWTH
            )
        few = self._jury.fewest_rows < self._jury.train.dim + 5
        if stalled or few or count > 0.7 * MAX_COMPONENTS or len(scores) == _MAX_RUNGS:
            return False
        pairs = zip(self._folds, latest, strict=True)
        self._add([fold.fitter.grow(member, self._rng) for fold, member in pairs])
        return True

    def is_simply_gaussian(self) -> bool:
        """By its moments, and by a second look for what they miss, such as a ring of modes."""
        if not self._looks_gaussian:
            return False
        while len(self.rungs) < 3 and self._jury.train.dim <= MAX_DIM and self.grow():
            pass
        gaussian, *rivals = self.rungs
        return not any(self._jury.lead(rival, gaussian).exceeds(0.003, 1.5) for rival in rivals)

    def size(self, shares: dict[Candidate[Components], float]) -> int:
        """The Gaussians in a blend of rungs."""
        members = [member for rung in shares for member in self._distinct(rung)]
        return sum(len(member.counts) for member in members)

    def blend(self, shares: dict[Candidate[Components], float], more: Sample) -> Density:
        """Some rungs as one density, which has seen `more` rows as well as its own."""
        whole, crossed, parts = self._whole, len(self._folds) > 1, []
        if len(more):
            # Components are refitted under their own warps, and a bend is slow to fit again.
            kept = not crossed and (
                set(shares) != {self.rungs[0]} or Bend in map(type, self._warps)
            )
            whole = self._warp(self._jury.train + more, self._warps if kept else None)
        for rung, share in shares.items():
            # Folds share one warp, since each would cost as much again to evaluate.
            members = self._distinct(rung)
            members = list(map(whole.refit, members)) if len(more) or crossed else members
            parts += [member.weighing(share / len(members)) for member in members]
        return whole.density(join(*parts))

    def _warp(self, sample: Sample, warps: Warps | None = None) -> _Warped:
        if warps is None:
            warps = self._fit_warps(sample, self._rng) if self.is_warped else ()
        return _Warped(sample, warps, ~self.gaussian_columns, not self._looks_gaussian, self._rng)

    def _distinct(self, rung: Candidate[Components]) -> list[Components]:
        """Folds' mixtures differ enough to be worth averaging; their lone Gaussians do not."""
        return rung.members[:1] if rung is self.rungs[0] else rung.members

    def _add(self, members: list[Components]) -> None:
        densities = [fold.density(one) for fold, one in zip(self._folds, members, strict=True)]
        price = (
            _PRICE + _PRICE_OF_A_COLUMN * members[0].means.size + _PRICE_OF_A_WARP * self.is_warped
        )
        self.rungs.append(Candidate(members, densities, self._jury.scores(densities), price))
