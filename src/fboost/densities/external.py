"""A host's own distribution, or a model's prior, as a density."""

import math
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from fboost.core import CHUNK_ROWS, NUMPY, Array, ArrayOps, External, Key, Rng, fixed_stream
from fboost.densities.density import Density

_PROBES = 8  # enough to tell another distribution from the one that was fitted


class Source(External, ABC):
    """A normalised density over flat rows, in the arrays of its host."""

    @abstractmethod
    def log_prob(self, rows: Array) -> Array: ...

    @abstractmethod
    def sample(self, key: Key, count: int) -> Array: ...

    def contains(self, rows: Array) -> Array:
        return self.host.ops.xp.isfinite(rows).all(-1)

    def has_variance(self) -> bool:
        return False

    def draw(self, rng: Rng, count: int) -> Array:
        """In NumPy, from batches of one size: a compiler takes a second over each shape."""
        host, batches = self.host, []
        request = self, host.round_size(min(count, CHUNK_ROWS))
        for seed in rng.integers(2**31, size=math.ceil(count / CHUNK_ROWS)):
            with host.seeded(int(seed)) as key:
                batches.append(host.to_numpy(host.run(_sample, None, key, request)))
        return np.concatenate(batches)[:count]


class ExternalDensity(Density):
    source: Source
    probes: Array  # (k, d): a few of its draws, which stand in for rows outside its support
    probe_log_probs: Array  # by which `load` knows the same source again

    @classmethod
    def of(cls, source: Source) -> Self:
        probes = source.draw(fixed_stream(), _PROBES)
        return cls(source, probes, cls(source, probes, None).log_prob(NUMPY, probes))

    @property
    def dim(self) -> int:
        return self.probes.shape[1]

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        return self.source.call(ops, _log_prob, self.probes[0], rows)

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        if type(ops) is type((host := self.source.host).ops):
            return host.of(self.probes).to_host(self.source.sample(key, count))
        return self.source.draw(key, count)


def _log_prob(anchor: Array, rows: Array, ops: ArrayOps, source: Source) -> Array:
    inside = source.contains(rows)
    log_density = source.log_prob(ops.xp.where(inside[:, None], rows, anchor))
    return ops.xp.where(inside & (log_density < math.inf), log_density, -math.inf)


def _sample(_: None, key: Key, ops: ArrayOps, request: tuple[Source, int]) -> Array:
    return request[0].sample(key, request[1])
