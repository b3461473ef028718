"""A search for modes that a proposal lacks: climbs from the start, and a Gaussian at each new peak.

Tempering finds a mode by its mass on the way, which for a narrow one may be tiny. A climb finds it
by its basin.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fboost.boosting.ceiling import log_mean_exp
from fboost.core import FAR, HUGE, NEGLIGIBLE, NUMPY, TINY, Array, Rng, Sample
from fboost.densities.density import Density, draw, log_prob
from fboost.densities.gaussian import Gaussian, widening
from fboost.densities.mixture import blend
from fboost.densities.transformed import Constrained, Standardised
from fboost.inference.particles import standard_draws
from fboost.models.evaluator import Evaluator
from fboost.teaching.gaussian import from_gradients
from fboost.transforms.support import SupportTransform

_SCOUTS, _BLIND_SCOUTS = 256, 128  # in a wave, which seldom misses a basin of 2%, or of 4%
_HITS, _PATIENCE = 6, 48  # for each known mode: scouts that reach one, or else scouts in all
_FEWEST_STEPS, _UNFINISHED = 8, 0.1  # that a wave must afford; and its share that may be cut short
_STEPS, _MEMORY = 60, 6  # of L-BFGS
_FLAT = 0.01  # nats that a step may promise, under which a climb has ended
_COVERED = 3.0  # the log-weight under which a proposal has a point
_DEPTH = 8.0  # nats under the typical draw, past which a peak would have to be vast to matter
_SLIGHT, _NOTHING_NEW = 0.002, 0.005  # of the known mass: that is worth a Gaussian, and a wave
_WIDENING = 0.3  # of a peak's Gaussian, in the spread of its squared radius
_MAX_DUDS = 4  # peaks in a row without mass, as down a funnel's neck
_DIFFERENCE, _COARSE_DIFFERENCE = 1e-6, 1e-3  # in standard units: for float64, and for a host's


class Modes(NamedTuple):
    """In the user's coordinates."""

    densities: list[Density]
    log_masses: list[float]

    def mixture(self, power: float = 1.0) -> Density:
        return blend(self.densities, special.softmax(power * np.array(self.log_masses)))

    @property
    def log_mass(self) -> float:
        return float(special.logsumexp(self.log_masses))


class Scouts:
    """`known` begins with the proposal and the mass that it has found, and grows."""

    def __init__(
        self,
        evaluator: Evaluator,
        support: SupportTransform,
        known: Modes,
        draws: Array,
        log_target: Array,
        rng: Rng,
        covered: float = _COVERED,
    ) -> None:
        """`draws` are of the target, in the user's coordinates, with its log-density."""
        self._evaluator, self._support, self.known, self._rng = evaluator, support, known, rng
        self._covered = covered
        heights = log_target - support.forward(NUMPY, draws)[1]
        self._typical = float(np.quantile(heights[np.isfinite(heights)], 0.1))

    def glance(self, start: Density, budget: int) -> None:
        """One small wave."""
        self._last = self._evaluator.count + budget
        self._wave(start, self._usual // 4)

    def search(self, start: Density, budget: int, clusters: int = 1) -> bool:
        """Send waves until enough have found nothing new. False if the budget ends first.

        Of many modes, one may well be missed unless each of the others has been reached often.
        """
        self._last, sent, homes = self._evaluator.count + budget, 0, 0
        while True:
            modes, before = clusters + len(self.known.densities) - 1, self.known.log_mass
            if sent >= self._usual and (homes >= _HITS * modes or sent >= _PATIENCE * modes):
                return True
            if (home := self._wave(start, self._usual)) is None:
                return False
            is_idle = self.known.log_mass - before < _NOTHING_NEW
            sent, homes = is_idle * (sent + self._usual), is_idle * (homes + home)

    def _wave(self, start: Density, count: int) -> int | None:
        """How many scouts reached a known mode, or None if the budget cut them short."""
        if not self._affords(count * self._cost * _FEWEST_STEPS):
            return None
        starts = standard_draws(self._support, start, count, self._rng)
        rows, values, widths, unfinished = self._climb(starts)
        if not self._examine(rows, values, widths) or unfinished > _UNFINISHED * count:
            return None
        return int(self._is_home(rows, values).sum())

    @property
    def _usual(self) -> int:
        return _BLIND_SCOUTS if self._evaluator.no_gradient else _SCOUTS

    @property
    def _cost(self) -> int:
        """Of a gradient."""
        return 1 + self._support.dim * bool(self._evaluator.no_gradient)

    def _is_home(self, rows: Array, values: Array) -> Array:
        if (is_high := values > self._typical - rows.shape[1] / 2).any():
            is_high[is_high] = self._is_covered(rows[is_high], values[is_high])
        return is_high

    @property
    def _left(self) -> int:
        return self._last - self._evaluator.count

    def _affords(self, count: int) -> bool:
        return self._evaluator.whole_batches(count) <= self._left

    def _evaluate(self, rows: Array, heights: Array = -HUGE) -> tuple[Array, Array]:
        """Finite differences stand in for gradients, at the rows that pass these heights."""
        evaluator, dim = self._evaluator, rows.shape[1]
        values, gradients = evaluator.with_gradient(self._support, rows)
        if evaluator.no_gradient:
            step = _DIFFERENCE if evaluator.is_black_box else _COARSE_DIFFERENCE
            gradients = 0 * rows
            if (up := values > heights).any():
                near = (rows[up, None] + step * np.eye(dim)).reshape(-1, dim)
                found = evaluator.with_gradient(self._support, near)[0].reshape(-1, dim)
                with np.errstate(invalid="ignore"):
                    gradients[up] = (found - values[up, None]) / step
        sound = np.isfinite(values) & np.isfinite(gradients).all(1)
        return np.where(sound, values, -HUGE), np.where(sound[:, None], gradients, 0)

    def _is_covered(self, rows: Array, values: Array) -> Array:
        with np.errstate(all="ignore"):
            cover = log_prob(Standardised(self._support, self.known.mixture()), rows)
        return values - cover - self.known.log_mass < self._covered

    def _climb(self, rows: Array) -> tuple[Array, Array, Array, int]:
        """Each scout by L-BFGS, until it peaks or is home.

        It gives their rows, heights and widths, and how many the budget has stopped.
        """
        values, gradients = self._evaluate(rows)
        moves, turns = np.zeros((2, _MEMORY, *rows.shape))
        scales = 0.3 / (np.abs(gradients).max(1) + NEGLIGIBLE)
        lengths, going = np.ones(len(rows)), np.flatnonzero(values > -HUGE)
        spare, unfinished = self._left // 4, 0
        for _ in range(_STEPS):
            if not len(going) or not self._affords(len(going) * self._cost + spare):
                unfinished = len(going)
                break
            step = _direction(gradients[going], moves[:, going], turns[:, going], scales[going])
            promise = (step * gradients[going]).sum(1)
            step *= (lengths[going] / np.maximum(np.abs(step).max(1), 1))[:, None]
            new_values, new_gradients = self._evaluate(rows[going] + step, values[going])
            rose = new_values > values[going]
            up, turn = going[rose], gradients[going][rose] - new_gradients[rose]
            bend = (step[rose] * turn).sum(1)
            curved = up[is_curved := bend > 0]
            moves[:, curved] = np.concatenate([moves[1:, curved], step[rose][None, is_curved]])
            turns[:, curved] = np.concatenate([turns[1:, curved], turn[None, is_curved]])
            scales[up] = np.where(is_curved, bend / ((turn**2).sum(1) + TINY), 3 * scales[up])
            rows[up] += step[rose]
            values[up], gradients[up] = new_values[rose], new_gradients[rose]
            lengths[going] = np.where(rose, np.minimum(3 * lengths[going], 1), lengths[going] / 4)
            is_home = self._is_home(rows[going], values[going])
            has_peaked = (promise < _FLAT) & moves[-1, going].any(1)
            going = going[~is_home & ~has_peaked & (lengths[going] > 1e-4)]
        return rows, values, np.sqrt(scales).clip(NEGLIGIBLE, 1), unfinished

    def _examine(self, rows: Array, values: Array, widths: Array) -> bool:
        """The peaks that are not covered, highest first. False if the budget ends first."""
        count, cost = 3 * rows.shape[1] + 20, self._cost
        count, duds = count if cost > 1 else self._evaluator.whole_batches(count), 0
        left = np.argsort(-values)[: (values > self._typical - _DEPTH).sum()]
        while len(left) and duds < _MAX_DUDS:
            if not len(left := left[~self._is_covered(rows[left], values[left])]):
                break
            if not self._affords(3 * self._evaluator.whole_batches(count * cost)):
                return False
            normal, log_mass = self._laplace(rows[left[0]], widths[left[0]], count)
            duds += 1
            if log_mass > self.known.log_mass + math.log(_SLIGHT):
                wider = normal.widened(widening(_WIDENING, normal.dim))
                self.known.densities.append(Constrained(self._support, wider))
                self.known.log_masses.append(log_mass)
                duds = 0
            distances = (normal.whiten(rows[left[1:]]) ** 2).sum(1)
            left = left[1:][distances > normal.dim + 6 * math.sqrt(normal.dim)]
        return True

    def _laplace(self, peak: Array, width: float, count: int) -> tuple[Gaussian, float]:
        """A Gaussian from gradients around a peak, and the mass there that is not covered."""
        normal = Gaussian.from_parameters(peak, width * np.eye(len(peak)))
        for _ in range(3):
            rows = draw(used := normal, count, self._rng, float)
            values, gradients = self._evaluate(rows)
            if (sound := values > -HUGE).sum() > len(peak) + 2:
                white = Sample.independent(used.whiten(rows[sound]))
                own = from_gradients(white, gradients[sound].clip(-FAR, FAR) @ used.root.T)
                normal = Gaussian.from_parameters(
                    used.mean + own.mean @ used.root, own.root @ used.root
                )
        log_weights = np.where(self._is_covered(rows, values), -HUGE, values - log_prob(used, rows))
        return used, log_mean_exp(log_weights)


def _direction(gradients: Array, moves: Array, turns: Array, scales: Array) -> Array:
    """L-BFGS's two loops (Nocedal 1980), for many climbs at once. Unused memory is zero."""
    bends = np.einsum("mni,mni->mn", moves, turns)[..., None] + TINY
    step, shares = gradients.copy(), []
    for move, turn, bend in zip(moves[::-1], turns[::-1], bends[::-1], strict=True):
        shares.append((move * step).sum(1, keepdims=True) / bend)
        step -= shares[-1] * turn
    step *= scales[:, None]
    for move, turn, bend, share in zip(moves, turns, bends, shares[::-1], strict=True):
        step += (share - (turn * step).sum(1, keepdims=True) / bend) * move
    return step
