"""The boosted density, log q = log Q0 + sum_t alpha_t c_t + cap - log Z, and its exact sampler.

The cap bends the unnormalised density smoothly so that it stays below exp(ceiling) times an
envelope, which has its own exact sampler. So rejection sampling is exact, Z is the mean of
bounded weights, and a classifier cannot hide mass where no draw lands.
"""

from typing import NamedTuple

from fboost.backend import Array, Backend, Key
from fboost.densities.classifiers import Classifiers, examine
from fboost.densities.density import Density, collect

# One nat under the ceiling the cap takes 1.6% of the density; two nats under, 0.08%.
_SHARPNESS = 3.0


def cap(ops: Backend, excess: Array) -> Array:
    """The cap's log-factor, where the density stands `excess` nats over the ceiling."""
    return ops.softplus(_SHARPNESS * excess) / -_SHARPNESS


class Terms(NamedTuple):
    log_base: Array  # (n,)
    logits: Array  # (T, n)
    log_ratio: Array  # (n,), of the uncapped density to the envelope


class Boosted(Density):
    base: Density
    radial: Density | None  # Gaussian bumps on the data, a hint where the base has none
    classifiers: Classifiers
    alphas: Array  # (T,)
    envelope: Density | None  # None where the base serves
    ceiling: Array
    log_z: Array
    proposals_per_draw: float

    def terms(self, ops: Backend, rows: Array) -> Terms:
        log_base, clues = examine(ops, self.base, self.radial, rows)
        logits = self.classifiers.logits(ops, rows, clues)
        log_ratio = self.alphas @ logits
        if self.envelope is not None:
            log_ratio = log_ratio + log_base - self.envelope.log_prob(ops, rows)
        return Terms(log_base, logits, log_ratio)

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        def evaluate(chunk: Array) -> Array:
            log_base, logits, log_ratio = self.terms(ops, chunk)
            return log_base + self.alphas @ logits + cap(ops, log_ratio - self.ceiling) - self.log_z

        return ops.map_rows(evaluate, rows)

    def log_factors(self, ops: Backend, rows: Array) -> Array:
        """Each round's logit, then the cap: (n, T + 1)."""
        _, logits, log_ratio = self.terms(ops, rows)
        return ops.xp.concat([logits, cap(ops, log_ratio - self.ceiling)[None]]).T

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        def propose(key: Key, size: int) -> tuple[Array, Array]:
            rows_key, coin_key = ops.split(key, 2)
            rows = (self.envelope or self.base).sample(ops, rows_key, size)
            log_ratio = ops.map_rows(lambda chunk: self.terms(ops, chunk).log_ratio, rows)
            # excess + cap(excess) equals cap(-excess), which is a log-probability.
            chance = ops.xp.exp(cap(ops, self.ceiling - log_ratio))
            return rows, ops.uniform(coin_key, (size,), chance) < chance

        return collect(ops, key, propose, count, self.dim, self.alphas, self.proposals_per_draw)

    @property
    def dim(self) -> int:
        return self.base.dim
