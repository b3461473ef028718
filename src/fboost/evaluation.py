"""The hot paths, as pure functions that a host may compile. Their last arguments are static."""

import math

from fboost.backend import CHUNK_ROWS, Array, Key, rows_in_cache
from fboost.densities.boosted import Boosted
from fboost.densities.density import Density, sample_in_chunks
from fboost.host import Host
from fboost.space.chart import Chart
from fboost.space.frame import as_rows

Shape = tuple[int, ...]


def log_prob(density: Density, value: Array, host: Host, event_shape: Shape) -> Array:
    rows, batch = as_rows(value, event_shape)
    chunk = max(CHUNK_ROWS, rows_in_cache(2 * rows.shape[1]))
    found = host.map_rows(lambda some: density.log_prob(host, host.by_column(some)), rows, chunk)
    return found.reshape(batch)


def log_factors(
    parts: tuple[Chart, Boosted], value: Array, host: Host, event_shape: Shape
) -> Array:
    chart, boosted = parts
    rows, batch = as_rows(value, event_shape)
    factors = host.map_rows(
        lambda chunk: boosted.log_factors(host, chart.unconstrain(host, chunk).rows), rows
    )
    return factors.reshape(*batch, factors.shape[-1])


def sample(density: Density, key: Key, host: Host, shapes: tuple[Shape, Shape]) -> Array:
    batch, event_shape = shapes
    count = math.prod(batch)
    return sample_in_chunks(host, density, key, max(count, 1))[:count].reshape(batch + event_shape)
