"""A host's own distribution, or a model's prior, as a density."""

import math
from typing import Any, Self

import numpy as np

from fboost.backend import NUMPY, Array, Backend, Key
from fboost.densities.density import Density
from fboost.records import External


class Source(External):
    """A normalised density over flat rows, in the arrays of its host."""

    host: Any

    def contains(self, rows: Array) -> Array:
        raise NotImplementedError

    def log_prob(self, rows: Array) -> Array:
        raise NotImplementedError

    def sample(self, key: Key, count: int) -> Array:
        raise NotImplementedError

    def has_variance(self) -> bool:
        return False


class Foreign(Density):
    source: Source
    probes: Array  # (k, d): a few of its draws, which stand in for rows outside its support
    probe_log_probs: Array  # by which `load` knows the same source again

    @property
    def dim(self) -> int:
        return self.probes.shape[1]

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        return ops.call(self.source.host, _log_prob, self.probes[0], rows, self.source)

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        return ops.call_sampler(self.source.host, _sample, key, count, self.source)

    @classmethod
    def of(cls, source: Source) -> Self:
        probes = NUMPY.call_sampler(source.host, _sample, np.random.default_rng(0), 8, source)
        return cls(source, probes, cls(source, probes, None).log_prob(NUMPY, probes))


def _log_prob(anchor: Array, rows: Array, host: Backend, source: Source) -> Array:
    inside = source.contains(rows)
    log_prob = source.log_prob(host.xp.where(inside[:, None], rows, anchor))
    return host.xp.where(inside & (log_prob < math.inf), log_prob, -math.inf)


def _sample(_: None, key: Key, host: Backend, request: tuple[Source, int]) -> Array:
    source, count = request
    return source.sample(key, count)
