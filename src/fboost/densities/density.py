"""What every density offers, and the ways of drawing that they share."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from fboost.core import (
    NUMPY,
    Array,
    ArrayOps,
    Key,
    Record,
    Rng,
    Sample,
    Shape,
    even_part,
)

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Density(Record):
    """A normalised density over rows of shape (n, d), or over their last columns given the first.

    The methods that give a density change this node alone; `rewrite` takes them through a tree.
    """

    @property
    @abstractmethod
    def dim(self) -> int: ...

    @abstractmethod
    def log_prob(self, ops: ArrayOps, rows: Array) -> Array: ...

    @abstractmethod
    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        """Independent draws from exactly the density that `log_prob` states."""

    def complete(self, ops: ArrayOps, key: Key, rows: Array) -> Array:
        """These rows, with a draw in the place of the columns that are not given."""
        return self.sample(ops, key, rows.shape[0])

    def with_features(self, ops: ArrayOps, rows: Array) -> tuple[Array, list[Array]]:
        """The log-density, and blocks (k, n) of by-products that help a classifier."""
        return self.log_prob(ops, rows), []

    @property
    def is_defensive(self) -> bool:
        """Whether it is a wide part that only guards the others in a mixture."""
        return False

    def with_tails(self, shares: Array, widths: Array, everywhere: bool) -> Density:
        """With Student-t's around its Gaussians, sparing Gaussian columns unless `everywhere`."""
        return self

    def without_tails(self) -> Density:
        """Nor any defensive part."""
        return self

    def widened(self, factor: float) -> Density:
        """With the covariances of its Gaussians multiplied."""
        return self

    def bare(self) -> Density:
        """Without boosted factors, or the knees that hold tails in."""
        return self


def categorical(ops: ArrayOps, key: Key, log_weights: Array, count: int) -> Array:
    edges = ops.xp.cumsum(ops.xp.exp(log_weights), axis=0)
    return ops.searchsorted(edges[:-1], ops.uniform(key, (count,), edges) * edges[-1])


def choose(ops: ArrayOps, logits: Array, uniform: Array) -> Array:
    """One of k for each of n, from logits (k, n)."""
    edges = ops.xp.cumsum(ops.xp.exp(logits - ops.logsumexp(logits)), axis=0)
    return (edges[:-1] < uniform).sum(0)


def proposals_for(log_acceptance: float) -> float:
    """Proposals for each draw: 3% to spare, in coarse steps so that fits share compiled code."""
    return 1.25 ** math.ceil((math.log(1.03) - log_acceptance) / math.log(1.25))


def rejection_sample(
    ops: ArrayOps,
    key: Key,
    propose: Callable[[Key, int], tuple[Array, Array]],
    shape: Shape,
    like: Array,
    proposals_per_draw: float,
) -> Array:
    """The first of the proposals that `propose` accepts, in the shape (count, d)."""
    count, dim = shape
    batch = even_part(math.ceil((count + 2) * proposals_per_draw), ops.max_draws(dim))
    if count == 1 and proposals_per_draw < 3:  # and a mixture then runs only one of its parts
        batch = 1

    def step(state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
        key, filled, buffer = state
        key, proposal_key = ops.split(key, 2)
        rows, accepted = propose(proposal_key, batch)
        places = filled + ops.xp.cumsum(accepted, axis=0) - 1
        # Rejected and surplus rows land in the spare row, so every shape is static.
        places = ops.xp.where(accepted & (places < count), places, count)
        return key, filled + accepted.sum(), ops.put(buffer, places, rows)

    start = key, 0, ops.zeros((count + 1, dim), like)
    return ops.while_loop(lambda state: state[1] < count, step, start)[2][:count]


def sample_in_chunks(ops: ArrayOps, density: Density, key: Key, count: int) -> Array:
    """One or more draws, in little memory beyond their own."""
    return ops.draw_many(key, count, (count, density.dim), partial(density.sample, ops))


def log_prob(density: Density, rows: Array) -> Array:
    """In NumPy, at any number of rows."""
    with np.errstate(over="ignore"):  # far rows may overflow on their way to being clipped
        return NUMPY.map_rows(partial(density.log_prob, NUMPY), rows).astype(float)


def draw(density: Density, count: int, rng: Rng, dtype: type = np.float32) -> Array:
    """In NumPy."""
    return sample_in_chunks(NUMPY, density, rng, count).astype(dtype)


def draw_like(density: Density, sample: Sample, count: int, rng: Rng) -> Array:
    """In NumPy, in the sample's own contexts if it has any."""
    if not sample.given:
        return draw(density, count, rng)
    return NUMPY.map_draws(
        partial(density.complete, NUMPY), rng, sample.rows[sample.draw(count, rng)]
    )
