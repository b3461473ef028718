"""Densities seen through a transform, or cut to its domain."""

import math
from typing import Self

from fboost.core import Array, ArrayOps, Key
from fboost.densities.density import Density, proposals_for, rejection_sample
from fboost.transforms.splines import Knees
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import Warps, forward_all


class Constrained(Density):
    """A density of standardised rows, seen in the user's coordinates."""

    support: SupportTransform
    inner: Density

    @property
    def dim(self) -> int:
        return self.support.size

    @property
    def is_defensive(self) -> bool:
        return self.inner.is_defensive

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        standard, log_jacobian = self.support.forward(ops, rows)
        log_density = self.inner.log_prob(ops, standard) + log_jacobian
        # So that the gradient is zero outside, whatever comes back from a mixture around this.
        return ops.xp.where(log_jacobian > -math.inf, log_density, -math.inf)

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        return self.support.inverse_rows(ops, self.inner.sample(ops, key, count))


class Vague(Constrained):
    """The heavy-tailed part that `robustify` adds."""

    is_defensive = True


class Standardised(Density):
    """A density of the user's rows, with no mass outside the support, seen in standardised ones."""

    support: SupportTransform
    outer: Density

    @property
    def dim(self) -> int:
        return self.support.dim

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        values, log_jacobian = self.support.inverse(ops, rows)
        return self.outer.log_prob(ops, values) + log_jacobian

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        return self.support.forward(ops, self.outer.sample(ops, key, count))[0]


def constrained(support: SupportTransform, density: Density) -> Density:
    """A density of standardised rows, in the user's, without a needless way there and back."""
    return density.outer if isinstance(density, Standardised) else Constrained(support, density)


def standard_form(support: SupportTransform, density: Density) -> Constrained:
    """A density of the user's rows, under its own support transform or else under this one."""
    own = isinstance(density, Constrained) and density
    return own or Constrained(support, Standardised(support, density))


class Truncated(Density):
    """A density of the user's rows, less its mass outside a support."""

    support: SupportTransform
    whole: Density
    log_mass: Array
    proposals_per_draw: float

    @classmethod
    def from_parameters(cls, support: SupportTransform, whole: Density, log_mass: Array) -> Self:
        return cls(support, whole, log_mass, proposals_for(log_mass))

    @property
    def dim(self) -> int:
        return self.whole.dim

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        inside = self.support.contains(ops, rows)
        return ops.xp.where(inside, self.whole.log_prob(ops, rows) - self.log_mass, -math.inf)

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        def propose(key: Key, size: int) -> tuple[Array, Array]:
            rows = self.whole.sample(ops, key, size)
            return rows, self.support.contains(ops, rows)

        shape = count, self.dim
        return rejection_sample(ops, key, propose, shape, self.log_mass, self.proposals_per_draw)


class Boxed(Density):
    """A density of the rows that a support's margins give, less its mass outside their range.

    It is never evaluated out there, so it does not check.
    """

    inner: Density
    box: Array  # (2, d): the least and the greatest value of each column
    log_mass: Array
    proposals_per_draw: float

    @classmethod
    def from_parameters(cls, inner: Density, box: Array, log_mass: Array) -> Self:
        return cls(inner, box, log_mass, proposals_for(log_mass))

    @property
    def dim(self) -> int:
        return self.inner.dim

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        return self.inner.log_prob(ops, rows) - self.log_mass

    def with_features(self, ops: ArrayOps, rows: Array) -> tuple[Array, list[Array]]:
        log_density, features = self.inner.with_features(ops, rows)
        return log_density - self.log_mass, features

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        def propose(key: Key, size: int) -> tuple[Array, Array]:
            rows = self.inner.sample(ops, key, size)
            return rows, in_box(self.box, rows)

        shape = count, self.dim
        return rejection_sample(ops, key, propose, shape, self.box, self.proposals_per_draw)


def in_box(box: Array, rows: Array) -> Array:
    return ((rows > box[0]) & (rows < box[1])).all(-1)


class Warped(Density):
    warps: Warps
    inner: Density  # of the warped rows

    @property
    def dim(self) -> int:
        return self.inner.dim

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        straight, log_jacobian = forward_all(ops, self.warps, rows)
        return self.inner.log_prob(ops, straight) + log_jacobian

    def with_features(self, ops: ArrayOps, rows: Array) -> tuple[Array, list[Array]]:
        straight, log_jacobian = forward_all(ops, self.warps, rows)
        log_density, features = self.inner.with_features(ops, straight)
        return log_density + log_jacobian, features or [ops.asinh(straight.T)]

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        return self._unwarped(ops, self.inner.sample(ops, key, count))

    def complete(self, ops: ArrayOps, key: Key, rows: Array) -> Array:
        """Its warps leave the given columns as they are."""
        return self._unwarped(ops, self.inner.complete(ops, key, rows))

    def _unwarped(self, ops: ArrayOps, rows: Array) -> Array:
        for warp in self.warps[::-1]:
            rows = warp.inverse_rows(ops, rows)
        return rows

    def bare(self) -> Density:
        return through(tuple(warp for warp in self.warps if type(warp) is not Knees), self.inner)


def through(warps: Warps, inner: Density) -> Density:
    if warps and isinstance(inner, Warped):
        return Warped(warps + inner.warps, inner.inner)
    return Warped(warps, inner) if warps else inner
