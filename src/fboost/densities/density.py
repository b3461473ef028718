"""What every density offers, and the two ways of drawing that they share."""

import math
from collections.abc import Callable
from functools import partial

from fboost.backend import Array, Backend, Key
from fboost.records import Record

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

# Proposals made at once, which bounds the memory that any number of draws needs.
_MAX_PROPOSALS = 8192


class Density(Record):
    """A normalised density over rows of shape (n, d)."""

    @property
    def dim(self) -> int:
        raise NotImplementedError

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        raise NotImplementedError

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        """Independent draws from exactly the density that `log_prob` states."""
        raise NotImplementedError

    def describe(self, ops: Backend, rows: Array) -> tuple[Array, list[Array]]:
        """The log-density, and blocks (k, n) of by-products that help a classifier."""
        return self.log_prob(ops, rows), []


def categorical(ops: Backend, key: Key, log_weights: Array, count: int) -> Array:
    edges = ops.xp.cumsum(ops.xp.exp(log_weights), axis=0)
    return ops.searchsorted(edges[:-1], ops.uniform(key, (count,), edges) * edges[-1])


def proposals_for(acceptance_rate: float) -> float:
    """Proposals for each draw, on a coarse ladder so that similar fits share compiled code."""
    return 1.25 ** math.ceil(math.log(1.03 / acceptance_rate, 1.25))


def collect(
    ops: Backend,
    key: Key,
    propose: Callable[[Key, int], tuple[Array, Array]],
    count: int,
    dim: int,
    like: Array,
    proposals_per_draw: float,
) -> Array:
    """The first `count` of the proposals that `propose` accepts."""
    empty = ops.zeros((count + 1, dim), like)
    wanted = math.ceil((count + 2) * proposals_per_draw)
    batch = math.ceil(wanted / math.ceil(wanted / _MAX_PROPOSALS))

    def step(state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
        key, filled, buffer = state
        key, proposal_key = ops.split(key, 2)
        rows, accepted = propose(proposal_key, batch)
        places = filled + ops.xp.cumsum(accepted, axis=0) - 1
        # Rejected and surplus rows land in the spare row, so every shape is static.
        places = ops.xp.where(accepted & (places < count), places, count)
        return key, filled + accepted.sum(), ops.put(buffer, places, rows)

    return ops.while_loop(lambda state: state[1] < count, step, (key, 0, empty))[2][:count]


def sample_in_chunks(ops: Backend, density: Density, key: Key, count: int) -> Array:
    """Any number of draws, in little memory beyond their own."""
    if count <= _MAX_PROPOSALS:
        return density.sample(ops, key, count)
    block = math.ceil(count / math.ceil(count / _MAX_PROPOSALS))
    return ops.draw_blocks(key, count, block, partial(density.sample, ops))
