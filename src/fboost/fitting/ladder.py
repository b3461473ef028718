"""Gaussian mixtures of one, two, four and more components, on the rows as they are or warped."""

from collections.abc import Callable

import numpy as np

from fboost.densities.density import Density
from fboost.densities.gaussian import Gaussian
from fboost.densities.warped import Warps, through
from fboost.fitting.jury import Candidate, Jury
from fboost.fitting.mixtures import MAX_DIM, Components, MixtureFitter, join
from fboost.fitting.normality import looks_gaussian
from fboost.fitting.sample import Sample, single
from fboost.fitting.warping import warped

_MAX_ROWS = 60_000
_MAX_CELLS = 20_000_000  # rows times products of two columns, which EM holds in memory
_MAX_COMPONENTS, _MAX_RUNGS = 256, 14
_GROWTH = 0.01  # nats a row, which two doublings must gain for a ladder to grow on
# What any rung must gain to be kept, and what each column of each Gaussian, or a warp, adds.
_PRICE, _PRICE_OF_A_COLUMN, _PRICE_OF_A_WARP = 0.002, 1e-5, 0.004


class Ladder:
    def __init__(
        self,
        jury: Jury,
        rng: np.random.Generator,
        fit_warps: Callable[[Sample, np.random.Generator], Warps] = lambda *_: (),
    ) -> None:
        self._jury, self._rng, self._fit_warps = jury, rng, fit_warps
        self._warps = [fit_warps(train, rng) for train, _ in jury.folds]
        self._samples = [
            warped(train, warps) for (train, _), warps in zip(jury.folds, self._warps, strict=True)
        ]
        self._fitters: list[MixtureFitter] = []
        self.is_warped = any(self._warps)
        self.rungs: list[Candidate[Components]] = []
        self._add(list(map(self._gaussian, self._samples)))

    @property
    def scores(self) -> list[float]:
        return list(map(self._jury.score, self.rungs))

    def grow(self) -> bool:
        """Add a rung, unless the latest have gained nothing."""
        scores, latest = self.scores, self.rungs[-1].members
        stalled = len(scores) > 3 and max(scores[-2:]) < max(scores[:-2]) + _GROWTH
        full = len(latest[0].counts) > _MAX_COMPONENTS or len(scores) == _MAX_RUNGS
        if stalled or full or self._jury.train.dim > MAX_DIM:
            return False
        self._fitters = self._fitters or [_fitter(sample, self._rng) for sample in self._samples]
        pairs = zip(self._fitters, latest, strict=True)
        self._add([fitter.grow(member, self._rng) for fitter, member in pairs])
        return True

    def is_simply_gaussian(self) -> bool:
        """By its moments, and by a second look for what they miss, such as a ring of modes."""
        everything = warped(self._jury.train + self._jury.held, self._warps[0])
        if not looks_gaussian(everything.at_most(_MAX_ROWS, self._rng)):
            return False
        while len(self.rungs) < 3 and self.grow():
            pass
        gaussian, *rivals = self.rungs
        return not any(self._jury.lead(rival, gaussian).exceeds(0.003, 1.5) for rival in rivals)

    def size(self, shares: dict[Candidate[Components], float]) -> int:
        """The Gaussians in a blend of rungs."""
        members = [member for rung in shares for member in self._distinct(rung)]
        return sum(len(member.counts) for member in members)

    def blend(
        self, shares: dict[Candidate[Components], float], more: Sample, rng: np.random.Generator
    ) -> Density:
        """Some rungs as one density, which has seen `more` rows as well as its own."""
        jury, warps = self._jury, self._warps[0]
        everything = jury.train + more
        if len(jury.folds) > 1:
            # One warp for all the folds, since each would cost as much again to evaluate.
            warps = self._fit_warps(everything, rng)
        straight, parts = warped(everything, warps), []
        for rung, share in shares.items():
            members = self._distinct(rung)
            if len(more) or len(jury.folds) > 1:
                members = [self._refit(member, straight, rng) for member in members]
            parts += [member.weighing(share / len(members)) for member in members]
        return through(warps, _density(join(*parts)))

    def _distinct(self, rung: Candidate[Components]) -> list[Components]:
        """Folds' mixtures differ enough to be worth averaging; their lone Gaussians do not."""
        return rung.members[:1] if rung is self.rungs[0] else rung.members

    def _add(self, members: list[Components]) -> None:
        pairs = zip(self._warps, members, strict=True)
        scores = self._jury.scores([through(warps, _density(member)) for warps, member in pairs])
        price = _PRICE + _PRICE_OF_A_COLUMN * members[0].means.size
        self.rungs.append(Candidate(members, scores, price + _PRICE_OF_A_WARP * self.is_warped))

    def _gaussian(self, sample: Sample) -> Components:
        fit = Components.nearly_independent if self.is_warped else Components.of
        return fit(sample.without_outliers())

    def _refit(self, member: Components, sample: Sample, rng: np.random.Generator) -> Components:
        if len(member.counts) == 1:
            return self._gaussian(sample)
        return _fitter(sample, rng).refine(member, 8)


def _fitter(sample: Sample, rng: np.random.Generator) -> MixtureFitter:
    rows = min(_MAX_ROWS, 2 * _MAX_CELLS // (sample.dim + 1) ** 2)
    return MixtureFitter(sample.without_outliers().at_most(rows, rng))


def _density(components: Components) -> Density:
    if len(components.counts) == 1:
        return single(Gaussian.from_moments(components.means[0], components.covariances[0]))
    return single(components.density())
