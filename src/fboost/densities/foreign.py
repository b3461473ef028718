"""A host's own distribution, or a model's prior, as a density."""

import math
from typing import Any

from fboost.backend import Array, Backend, Key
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
        def guarded(rows: Array, anchor: Array) -> Array:
            xp, inside = self.source.host.xp, self.source.contains(rows)
            log_prob = self.source.log_prob(xp.where(inside[:, None], rows, anchor))
            return xp.where(inside & (log_prob < math.inf), log_prob, -math.inf)

        return ops.call(self.source.host, guarded, rows, self.probes[0])

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        return ops.call_sampler(self.source.host, self.source.sample, key, count)
