"""Where to ask the teacher next: chains on the surrogate, each drawn out along one direction.

They cost no evaluations. They go wherever the surrogate is high, and so find where it is too high.
"""

import math

import numpy as np

from fboost.core import FAR, NUMPY, Array, Rng, Sample, to_float32
from fboost.densities.gaussian import Gaussian
from fboost.densities.surrogate import Surrogate
from fboost.teaching.derivatives import value_and_gradient

CHAINS, _LEAPS, _MOVES = 1024, 4, 10  # which carry a chain to its spring's end in one or two runs
# A spring pulls on a direction's asinh. At its longest, it holds a Gaussian, an exponential or a
# Student-t tail alike some 25 to 35 nats under the typical draw.
_UNIT, _STIFFNESS, _LONGEST = 3.0, 2.0, 16.0
_HEATED, _DEPTH, _HOTTEST = 0.3, 25.0, 9.0  # the share of chains without a spring, and their reach
_RESTARTED = 0.6  # the share of chains in each run; the others may get further
_JITTERED = 0.2  # the share of rows that are thrown off the chains, to show the sides of a ridge
_OTHER_STARTS = 0.15  # against the draws
_PUSH = 8.0  # standard deviations, at which a Gaussian is 32 nats down


class Explorer:
    """Hamiltonian chains, each with its own step size, in coordinates that whiten the draws."""

    def __init__(self, sample: Sample, rng: Rng) -> None:
        mean, covariance = sample.without_outliers().moments()
        normal = Gaussian.from_moments(mean, covariance + 1e-10 * np.eye(sample.dim))
        self._sample, self._normal, self._rng = sample, to_float32(normal), rng
        self._white, self._directions = np.zeros((2, CHAINS, sample.dim), np.float32)
        self._lengths, self._springs, self._betas, self._steps = np.zeros((4, CHAINS), np.float32)
        self._restart(np.ones(CHAINS, bool))

    def pushed(self, count: int) -> Array:
        """Draws that are moved straight out, as far as a Gaussian's chains would go."""
        moves = _PUSH * self._rng.random((count, 1)) ** 2 * self._some_directions(count)
        return self._jittered(self._starts(count) + moves, 1.0)

    def add_starts(self, rows: Array) -> None:
        """From which a few of the chains will start."""
        if len(rows):
            weights = np.full(len(rows), _OTHER_STARTS * self._sample.weights.sum() / len(rows))
            self._sample += Sample.independent(rows, weights)

    def explore(self, network: Surrogate, count: int) -> Array:
        """At most this many rows, from the chains' next moves."""
        self._restart(self._rng.random(CHAINS) < _RESTARTED)
        return self._jittered(self._rng.permutation(self._run(network))[:count], _JITTERED)

    def settled(self, network: Surrogate) -> Array:
        """Where the chains end once they are let go: in the bulk, or in any other mode."""
        self._springs[:], self._betas[:] = 0, 1
        self._run(network)
        return self._rows(self._white)

    def _rows(self, white: Array) -> Array:
        return (white @ self._normal.root + self._normal.mean).astype(np.float32)

    def _starts(self, count: int) -> Array:
        return self._normal.whiten(self._sample.rows[self._sample.draw(count, self._rng)])

    def _jittered(self, white: Array, share: float) -> Array:
        rng, (count, dim) = self._rng, white.shape
        sizes = (rng.random(count) < share) * np.exp(rng.uniform(-2, 1.5, count)) / math.sqrt(dim)
        return self._rows(white + sizes[:, None] * rng.standard_normal(white.shape))

    def _some_directions(self, count: int) -> Array:
        """Half along which one column moves with its regression, and half at random."""
        rng, dim = self._rng, self._sample.dim
        own = self._normal.root.T[rng.integers(dim, size=count)] * rng.choice([-1, 1], (count, 1))
        return _unit(np.where(rng.random((count, 1)) < 0.5, own, rng.standard_normal((count, dim))))

    def _restart(self, which: Array) -> None:
        rng, count, dim = self._rng, int(which.sum()), self._sample.dim
        heated, reach = rng.random(count) < _HEATED, rng.random(count)
        self._white[which], self._directions[which] = (
            self._starts(count),
            self._some_directions(count),
        )
        self._springs[which], self._lengths[which] = _STIFFNESS * ~heated, _LONGEST * reach
        self._betas[which] = 1 / (1 + heated * reach**2 * min(2 * _DEPTH / dim, _HOTTEST - 1))
        self._steps[which] = 0.4 * dim**-0.25

    def _target(self, network: Surrogate, white: Array) -> tuple[Array, Array]:
        """Each chain's own log-density and its gradient."""
        distances = np.einsum("ij,ij->i", white, self._directions) / _UNIT
        values, gradients = value_and_gradient(network, self._rows(white))
        slack = self._lengths - _UNIT * NUMPY.asinh(distances)
        force = self._springs * slack / np.sqrt(1 + distances**2)
        slopes = self._betas[:, None] * (gradients @ self._normal.root.T)
        own = self._betas * values - 0.5 * self._springs * slack**2
        return own, slopes + force[:, None] * self._directions

    def _run(self, network: Surrogate) -> Array:
        """The white rows that the chains visit."""
        visited = []
        for _ in range(_MOVES):
            gains, moved = self._move(network)
            self._steps *= np.where(moved, 1.2, np.where(gains > -3, 0.7, 0.35))
            visited.append(self._white[moved])
        return np.concatenate(visited)

    def _move(self, network: Surrogate) -> tuple[Array, Array]:
        """Each chain's log-odds of moving, and whether it did."""
        rng, white = self._rng, self._white
        step = self._steps[:, None] * (0.5 + 0.7 * rng.random((CHAINS, 1), "f4"))
        momentum = start = rng.standard_normal(white.shape, np.float32)
        with np.errstate(all="ignore"):  # a leap that diverges is rejected
            value, slope = self._target(network, white)
            for _ in range(_LEAPS):
                momentum = momentum + 0.5 * step * slope
                white = white + step * momentum
                new_value, slope = self._target(network, white)
                momentum = momentum + 0.5 * step * slope
            gains = new_value - value + 0.5 * (start**2 - momentum**2).sum(1)
        moved = (gains > -rng.standard_exponential(CHAINS)) & (np.abs(white) < FAR).all(1)
        self._white = np.where(moved[:, None], white, self._white)
        return gains, moved


class MarginalExplorer(Explorer):
    """Its springs pull only on some columns, so the others keep their distribution given those."""

    def __init__(self, sample: Sample, columns: Array, rng: Rng) -> None:
        self._columns = columns
        super().__init__(sample, rng)

    def draws(self, network: Surrogate, moves: int) -> Array:
        """From fresh chains, once they have found their places and their step sizes."""
        self._restart(np.ones(CHAINS, bool))
        self._springs[:], self._betas[:] = _STIFFNESS * (self._betas == 1), 1
        for _ in range(2):
            self._run(network)
        self._steps *= 0.8
        visited = []
        for _ in range(moves):
            self._move(network)
            visited.append(self._rows(self._white))
        return np.concatenate(visited)

    def _some_directions(self, count: int) -> Array:
        rng, own = self._rng, self._normal.root[:, self._columns]
        axes = own.T[rng.integers(own.shape[1], size=count)] * rng.choice([-1, 1], (count, 1))
        slanted = rng.standard_normal((count, own.shape[1])) @ np.linalg.qr(own)[0].T
        return _unit(np.where(rng.random((count, 1)) < 0.5, axes, slanted))


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
