"""A fit in a host's arrays, and the hot paths, as pure functions that the host may compile."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fboost.core import (
    CHUNK_ROWS,
    Array,
    ArrayOps,
    Host,
    Key,
    Shape,
    as_rows,
    map_arrays,
    rows_in_cache,
)
from fboost.densities.density import Density, sample_in_chunks
from fboost.fits.fit import Fit
from fboost.fits.moments import moments


@dataclass(frozen=True)
class PlacedFit:
    host: Host
    fit: Fit

    def to_numpy(self) -> Fit:
        return map_arrays(self.fit, self.host.to_numpy)

    def log_prob(self, value: Array) -> Array:
        return self.host.run(log_prob_of, self.fit.density, value, self.fit.layout.event_shape)

    def log_factors(self, value: Array) -> Array:
        fit, shape = self.fit, self.fit.layout.event_shape
        if fit.boosted is None:
            return self.host.ops.zeros((*as_rows(value, shape)[1], 0), value)
        return self.host.run(_log_factors, fit.density, value, shape)

    def sample(self, key: Key, batch: Shape) -> Array:
        return self.host.run(_sample, self.fit.density, key, (batch, self.fit.layout.event_shape))

    def derived(self, what: str, make: Callable[[Fit], Any]) -> Any:
        """Something that is made from the fit in NumPy, once."""
        if what not in (known := _derived.setdefault(self.fit, {})):
            if self.host.is_traced(self.fit.preconditioner.like):
                raise NotImplementedError(
                    f"The {what} cannot be read from a fit that is traced. Do that outside jit, or "
                    "close over the fit."
                )
            with self.host.eagerly():
                known[what] = make(self.to_numpy())
        return known[what]

    def moments(self) -> Array:
        """The mean and the variance, (2, d), in NumPy."""
        return self.derived("moments", lambda fit: np.stack(moments(fit)))


_derived: WeakKeyDictionary[Fit, dict[str, Any]] = WeakKeyDictionary()


def log_prob_of(density: Density, value: Array, ops: ArrayOps, event_shape: Shape) -> Array:
    rows, batch = as_rows(value, event_shape)
    chunk = max(CHUNK_ROWS, rows_in_cache(2 * rows.shape[1]))
    found = ops.map_rows(lambda some: density.log_prob(ops, ops.by_column(some)), rows, chunk)
    return found.reshape(batch)


def _log_factors(density: Any, value: Array, ops: ArrayOps, event_shape: Shape) -> Array:
    rows, batch = as_rows(value, event_shape)
    standard = density.support.forward(ops, rows)[0]
    factors = ops.map_rows(partial(density.inner.log_factors, ops), standard)
    return factors.reshape(*batch, factors.shape[-1])


def _sample(density: Density, key: Key, ops: ArrayOps, shapes: tuple[Shape, Shape]) -> Array:
    batch, event_shape = shapes
    count = math.prod(batch)
    return sample_in_chunks(ops, density, key, max(count, 1))[:count].reshape(batch + event_shape)
