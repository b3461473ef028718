"""The boosted density, log q = log Q0 + sum_t alpha_t c_t + cap - log Z, and its exact sampler.

The cap lowers the unnormalised density smoothly so that it stays below exp(ceiling) times an
envelope, which has its own exact sampler. So rejection sampling is exact, Z is the mean of
bounded weights, and a classifier cannot hide mass where no draw lands.
"""

from abc import abstractmethod
from typing import Any, NamedTuple, Self

from fboost.core import Array, ArrayOps, Key
from fboost.densities.classifiers import Classifiers, features_of
from fboost.densities.density import Density, proposals_for, rejection_sample

# One nat under the ceiling the cap takes 1.6% of the density; two nats under, 0.08%.
SHARPNESS = 3.0


def cap(ops: ArrayOps, excess: Array, sharpness: float = SHARPNESS) -> Array:
    """The cap's log-factor, where the density stands `excess` nats over the ceiling."""
    return ops.softplus(sharpness * excess) / -sharpness


class Factors(NamedTuple):
    log_base: Array  # (n,)
    logits: Array  # (T, n)
    log_ratio: Array  # (n,), of the uncapped density to the envelope


class FactoredDensity(Density):
    """A base times the factors of some rounds, whatever learned them."""

    base: Density
    alphas: Array  # (T,)
    envelope: Density | None  # None where the base serves
    ceiling: Array
    log_z: Array
    proposals_per_draw: float
    sharpness: float

    @classmethod
    def from_parameters(cls, **own: Any) -> Self:
        return cls(**own, proposals_per_draw=proposals_for(own["log_z"] - own["ceiling"]))

    @property
    def dim(self) -> int:
        return self.base.dim

    @abstractmethod
    def logits(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        """The base's log-density (n,), and each round's logit (T, n)."""

    def factors(self, ops: ArrayOps, rows: Array) -> Factors:
        log_base, logits = self.logits(ops, rows)
        log_ratio = self.alphas @ logits
        if self.envelope is not None:
            log_ratio = log_ratio + log_base - self.envelope.log_prob(ops, rows)
        return Factors(log_base, logits, log_ratio)

    def log_cap(self, ops: ArrayOps, log_ratio: Array) -> Array:
        return cap(ops, log_ratio - self.ceiling, self.sharpness)

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        def evaluate(chunk: Array) -> Array:
            log_base, logits, log_ratio = self.factors(ops, chunk)
            return log_base + self.alphas @ logits + self.log_cap(ops, log_ratio) - self.log_z

        return ops.map_rows(evaluate, rows)

    def log_factors(self, ops: ArrayOps, rows: Array) -> Array:
        """Each round's logit, then the cap: (n, T + 1)."""
        _, logits, log_ratio = self.factors(ops, rows)
        return ops.xp.concat([logits, self.log_cap(ops, log_ratio)[None]]).T

    def acceptance(self, ops: ArrayOps, rows: Array) -> Array:
        """The chance that the sampler keeps each of these draws from the envelope."""
        log_ratio = ops.map_rows(lambda chunk: self.factors(ops, chunk).log_ratio, rows)
        # excess + cap(excess) equals cap(-excess), which is a log-probability.
        return ops.xp.exp(cap(ops, self.ceiling - log_ratio, self.sharpness))

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        def propose(key: Key, size: int) -> tuple[Array, Array]:
            rows_key, coin_key = ops.split(key, 2)
            rows = (self.envelope or self.base).sample(ops, rows_key, size)
            chance = self.acceptance(ops, rows)
            return rows, ops.uniform(coin_key, (size,), chance) < chance

        shape = count, self.dim
        return rejection_sample(ops, key, propose, shape, self.alphas, self.proposals_per_draw)

    def bare(self) -> Density:
        return self.base


class BoostedDensity(FactoredDensity):
    """Its factors are classifiers, which learned from draws."""

    radial: Density | None  # a mixture on the data, whose ratio to the base is a feature
    classifiers: Classifiers

    def logits(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        log_base, features = features_of(ops, self.base, self.radial, rows)
        return log_base, self.classifiers.logits(ops, rows, features)

    def bare(self) -> Density:
        return self.radial or self.base
