"""Taking a host's distribution, or an earlier fit, into a fit."""

import math
from typing import Any, NamedTuple

import numpy as np

from fboost.boosting.options import PROMISED_ACCEPTANCE
from fboost.core import (
    ANGLE,
    NUMPY,
    Array,
    Constraint,
    Host,
    Key,
    Layout,
    Rng,
    Site,
    covers,
    total_dim,
)
from fboost.data.distributions import declared_support, guarded, in_one_turn, is_angle, support_of
from fboost.data.supports import read_support
from fboost.densities.density import Density, draw
from fboost.densities.external import ExternalDensity, Source
from fboost.densities.transformed import Truncated
from fboost.fits.fit import Fit
from fboost.transforms.support import SupportTransform

_LOG_MASS_SE = 0.002  # under that of log Z, to which it adds
_BATCH = 50_000  # draws, which give that error at once where most of the mass is inside


class HostDistribution(Source):
    """Its batch dimensions count as independent columns."""

    argument = "base"

    def __init__(self, host: Host, distribution: Any) -> None:
        if not isinstance(distribution, host.frontend.distribution_type):
            raise TypeError(
                f"Expected a distribution of the host, not {type(distribution).__name__}. For "
                "a zuko flow pass flow(), for a flowjax flow its NumPyro bridge, for an "
                "autoguide get_posterior()."
            )
        self.host, self.distribution = host, distribution
        self.shape = (*distribution.batch_shape, *distribution.event_shape)

    def constraints(self) -> tuple[Constraint, ...]:
        if is_angle(self.distribution):
            return (ANGLE,) * math.prod(self.shape)
        support = support_of(self.host, self.distribution)
        return read_support(self.host, support, self.shape, "the distribution")

    def contains(self, rows: Array) -> Array:
        if is_angle(self.distribution):
            return in_one_turn(rows).all(-1)
        return super().contains(rows) & self._in_declared_support(rows)

    def _in_declared_support(self, rows: Array) -> Array:
        support = declared_support(self.distribution)
        values = rows.reshape(rows.shape[0], *self.shape)
        return support is None or _by_row(support.check(values)).all(-1)

    def log_prob(self, rows: Array) -> Array:
        values = rows.reshape(rows.shape[0], *self.shape)
        return _by_row(guarded(self.host, self.distribution).log_prob(values)).sum(-1)

    def sample(self, key: Key, count: int) -> Array:
        drawn = self.host.frontend.sample_from(self.distribution, key, count)
        return drawn.reshape(count, math.prod(self.shape))

    def has_variance(self) -> bool:
        try:
            return bool(np.isfinite(self.host.to_numpy(self.distribution.variance)).all())
        except NotImplementedError:
            return False


def _by_row(values: Array) -> Array:
    return values.reshape(values.shape[0], math.prod(values.shape[1:]))


class Wrapped(NamedTuple):
    density: Density  # of flat rows in the user's coordinates
    layout: Layout
    log_z_se: float
    name: str


def wrap(host: Host, given: Fit | Any, like: Layout | None = None) -> Wrapped:
    """A fit in NumPy or a distribution of the host, which must have the columns of `like`."""
    if isinstance(given, Fit):
        wrapped = Wrapped(given.density, given.layout, given.report.log_z_se, "an earlier fit")
    else:
        source = HostDistribution(host, given)
        layout = Layout((Site("", source.shape, source.constraints()),))
        wrapped = Wrapped(ExternalDensity.of(source), layout, 0.0, type(given).__name__)
    _require_alike(wrapped.layout, like or wrapped.layout)
    return wrapped


def _require_alike(given: Layout, wanted: Layout) -> None:
    if given.size != wanted.size:
        raise ValueError(
            f"The distribution has {given.size} columns, and the fit {wanted.size}. "
            "Give it the shape of one row, with expand([...]) if need be."
        )
    if given.named and wanted.named and given.labels != wanted.labels:
        raise ValueError(
            f"The two have different sites or shapes, {given.names} and {wanted.names}. "
            "Fit both with the same sites=[...], in the same order."
        )


def truncate(wrapped: Wrapped, layout: Layout, rng: Rng) -> Wrapped:
    """Without its mass outside the layout's support, and normalised again."""
    if covers(layout.constraints, wrapped.layout.constraints):
        return wrapped
    support = SupportTransform.unscaled(layout.constraints)
    if total_dim(wrapped.layout.constraints) != support.dim:
        raise ValueError(
            "The distribution's support and the fit's differ in dimension. Declare the same "
            "one for both."
        )
    inside, total, wanted = 0, 0, _BATCH
    while total < wanted:
        rows = draw(wrapped.density, _BATCH, rng, float)
        inside, total = inside + int(support.contains(NUMPY, rows).sum()), total + _BATCH
        if (mass := inside / total) < PROMISED_ACCEPTANCE:
            raise ValueError(
                f"Only {mass:.1%} of the distribution lies inside the support, and "
                f"{PROMISED_ACCEPTANCE:.0%} must. Use one that respects the bounds."
            )
        wanted = math.ceil((1 - mass) / mass / _LOG_MASS_SE**2)
    density = Truncated.from_parameters(support, wrapped.density, np.asarray(math.log(mass)))
    se = math.hypot(wrapped.log_z_se, math.sqrt((1 - mass) / inside))
    return Wrapped(density, layout, se, f"{wrapped.name}, truncated to the support")
