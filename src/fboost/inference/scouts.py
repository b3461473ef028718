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
from fboost.densities.gaussian import Gaussian
from fboost.densities.mixture import blend
from fboost.densities.transformed import Constrained, Standardised
from fboost.models.evaluator import Evaluator
from fboost.teaching.gaussian import from_gradients
from fboost.transforms.support import SupportTransform

_SCOUTS, _MOST_SCOUTS = (
    256,
    1024,
)  # in the first wave, which finds a basin of 2%, and in a later one
_FEWEST, _USUAL_STEPS = 32, 12  # scouts that are worth sending, and the steps that each must afford
_STEPS, _MEMORY = 60, 6  # of L-BFGS
_FLAT = 0.01  # nats that a step may promise, under which a climb has ended
_COVERED = 3.0  # the log-weight under which a proposal has a point
_DEPTH = 8.0  # nats under the typical draw, past which a peak would have to be vast to matter
_SLIGHT = 1e-3  # of the known mass, under which a mode is not worth a component
_WIDENING, _MAX_DUDS = 0.3, 4  # of a peak's Gaussian; and peaks in a row that had no mass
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

    def search(self, start: Density, budget: int) -> bool:
        """Send waves until one finds nothing new. False if the budget ends first."""
        self._last, wanted = self._evaluator.count + budget, _SCOUTS
        while True:
            cost = 1 + self._support.dim * bool(self._evaluator.no_gradient)
            count = min(wanted, self._left // (cost * _USUAL_STEPS))
            if count < _FEWEST:
                return False
            with np.errstate(all="ignore"):
                rows = self._support.forward(NUMPY, draw(start, count, self._rng, float))[0]
            before = len(self.known.densities)
            if not self._examine(*self._climb(np.clip(rows, -FAR, FAR), cost), cost):
                return False
            if len(self.known.densities) == before:
                return True
            wanted = min(2 * wanted, _MOST_SCOUTS)

    @property
    def _left(self) -> int:
        return self._last - self._evaluator.count

    def _affords(self, count: int) -> bool:
        return self._evaluator.whole_batches(count) <= self._left

    def _evaluate(self, rows: Array) -> tuple[Array, Array]:
        """By finite differences, where there is no gradient."""
        evaluator, (count, dim) = self._evaluator, rows.shape
        if evaluator.no_gradient:
            step = _DIFFERENCE if evaluator.is_black_box else _COARSE_DIFFERENCE
            near = (rows[:, None] + step * np.eye(dim + 1, dim, -1)).reshape(-1, dim)
            found = evaluator.with_gradient(self._support, near)[0].reshape(count, -1)
            with np.errstate(invalid="ignore"):
                values, gradients = found[:, 0], (found[:, 1:] - found[:, :1]) / step
        else:
            values, gradients = evaluator.with_gradient(self._support, rows)
        sound = np.isfinite(values) & np.isfinite(gradients).all(1)
        return np.where(sound, values, -HUGE), np.where(sound[:, None], gradients, 0)

    def _is_covered(self, rows: Array, values: Array) -> Array:
        with np.errstate(all="ignore"):
            cover = log_prob(Standardised(self._support, self.known.mixture()), rows)
        return values - cover - self.known.log_mass < self._covered

    def _climb(self, rows: Array, cost: int) -> tuple[Array, Array, Array]:
        """Each scout by L-BFGS, until it peaks or is on known ground: rows, heights and widths."""
        values, gradients = self._evaluate(rows)
        moves, turns = np.zeros((2, _MEMORY, *rows.shape))
        scales = 0.3 / (np.abs(gradients).max(1) + NEGLIGIBLE)
        lengths, going = np.ones(len(rows)), np.flatnonzero(values > -HUGE)
        spare = self._left // 4
        for _ in range(_STEPS):
            if not len(going) or not self._affords(len(going) * cost + spare):
                break
            step = _direction(gradients[going], moves[:, going], turns[:, going], scales[going])
            promise = (step * gradients[going]).sum(1)
            step *= (lengths[going] / np.maximum(np.abs(step).max(1), 1))[:, None]
            new_values, new_gradients = self._evaluate(rows[going] + step)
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
            is_home = (values[going] > self._typical - rows.shape[1] / 2) & self._is_covered(
                rows[going], values[going]
            )
            has_peaked = (promise < _FLAT) & moves[-1, going].any(1)
            going = going[~is_home & ~has_peaked & (lengths[going] > 1e-4)]
        return rows, values, np.sqrt(scales).clip(NEGLIGIBLE, 1)

    def _examine(self, rows: Array, values: Array, widths: Array, cost: int) -> bool:
        """The peaks that are not covered, highest first. False if the budget ends first."""
        count = 3 * rows.shape[1] + 20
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
                wider = normal.widened(1 + _WIDENING * math.sqrt(2 / normal.dim))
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
