"""Taking a user's distribution, or a model's prior, into a fit."""

import math
from typing import Any, NamedTuple

import numpy as np

from fboost.backend import NUMPY, Array, Key
from fboost.densities.charted import Truncated
from fboost.densities.density import Density, proposals_for, sample_in_chunks
from fboost.densities.foreign import Foreign, Source
from fboost.fit import Fit
from fboost.host import Host
from fboost.inputs.supports import read_support
from fboost.introspection import declared_support, guarded, is_angle, support_of
from fboost.space.chart import Chart
from fboost.space.layout import ANGLE, Layout, Region

_MIN_MASS = 0.02
_LOG_MASS_SE = 0.002


class HasFit:
    """A BoostedDistribution of either host."""

    def _numpy_fit(self) -> Fit:
        raise NotImplementedError


class HostDistribution(Source):
    """Its batch dimensions count as independent columns."""

    argument = "base"

    def __init__(self, host: Host, distribution: Any) -> None:
        if not isinstance(distribution, host.distribution_type):
            raise TypeError(
                f"Expected a distribution of the host, not {type(distribution).__name__}. For "
                "a zuko flow pass flow(), for a flowjax flow its NumPyro bridge, for an "
                "autoguide get_posterior()."
            )
        self.host, self.distribution = host, distribution
        self.shape = (*distribution.batch_shape, *distribution.event_shape)

    def regions(self) -> tuple[Region, ...]:
        if is_angle(self.distribution):
            return (ANGLE,) * math.prod(self.shape)
        support = support_of(self.host, self.distribution)
        return read_support(self.host, support, self.shape, "the distribution")

    def contains(self, rows: Array) -> Array:
        if is_angle(self.distribution):
            return (self.host.xp.abs(rows) <= math.pi).all(-1)
        return self.host.xp.isfinite(rows).all(-1) & self._in_declared_support(rows)

    def _in_declared_support(self, rows: Array) -> Array:
        support = declared_support(self.distribution)
        values = rows.reshape(rows.shape[0], *self.shape)
        return support is None or _by_row(support.check(values)).all(-1)

    def log_prob(self, rows: Array) -> Array:
        values = rows.reshape(rows.shape[0], *self.shape)
        return _by_row(guarded(self.host, self.distribution).log_prob(values)).sum(-1)

    def sample(self, key: Key, count: int) -> Array:
        return self.host.sample_from(self.distribution, key, count).reshape(
            count, math.prod(self.shape)
        )

    def has_variance(self) -> bool:
        try:
            return bool(np.isfinite(self.host.to_numpy(self.distribution.variance)).all())
        except NotImplementedError:
            return False


def _by_row(values: Array) -> Array:
    return values.reshape(values.shape[0], math.prod(values.shape[1:]))


class Adopted(NamedTuple):
    density: Density  # of flat rows in the user's coordinates
    regions: tuple[Region, ...]
    log_z_se: float
    name: str


def adopt(host: Host, distribution: Any) -> Adopted:
    if isinstance(distribution, HasFit):
        fit = distribution._numpy_fit()
        return Adopted(fit.density, fit.layout.regions, fit.report.log_z_se, "an earlier fit")
    source = HostDistribution(host, distribution)
    regions = source.regions()
    return Adopted(Foreign.of(source), regions, 0.0, type(distribution).__name__)


def require_alike(distribution: Any, adopted: Adopted, layout: Layout) -> None:
    if adopted.density.dim != layout.size:
        raise ValueError(
            f"The distribution has {adopted.density.dim} columns, and the fit {layout.size}. "
            "Give it the shape of one row, with expand([...]) if need be."
        )
    if isinstance(distribution, HasFit):
        other = distribution._numpy_fit().layout
        if other.named and layout.named and other.labels != layout.labels:
            raise ValueError(
                f"The two have different sites or shapes, {other.names} and {layout.names}. "
                "Fit both with the same sites=[...], in the same order."
            )


def covers(wide: tuple[Region, ...], narrow: tuple[Region, ...]) -> bool:
    return len(wide) == len(narrow) and all(a.covers(b) for a, b in zip(wide, narrow, strict=True))


def confine(adopted: Adopted, layout: Layout, chart: Chart, rng: np.random.Generator) -> Adopted:
    """Without its mass outside the layout's support, and normalised again."""
    if covers(layout.regions, adopted.regions):
        return adopted
    if sum(region.freedom for region in adopted.regions) != chart.freedom:
        raise ValueError(
            "The distribution's support and the fit's differ in dimension. Declare the same "
            "one for both."
        )
    inside, total, wanted = 0, 0, 50_000
    while total < wanted:
        rows = sample_in_chunks(NUMPY, adopted.density, rng, 50_000)
        inside, total = inside + int(chart.unconstrain(NUMPY, rows).inside.sum()), total + len(rows)
        if (mass := inside / total) < _MIN_MASS:
            raise ValueError(
                f"Only {mass:.1%} of the distribution lies inside the support, and "
                f"{_MIN_MASS:.0%} must. Use one that respects the bounds."
            )
        wanted = math.ceil((1 - mass) / mass / _LOG_MASS_SE**2)
    density = Truncated(chart, adopted.density, np.asarray(math.log(mass)), proposals_for(mass))
    se = math.hypot(adopted.log_z_se, math.sqrt((1 - mass) / inside))
    return Adopted(density, layout.regions, se, f"{adopted.name}, truncated to the support")
