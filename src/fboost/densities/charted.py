"""Densities carried between the user's coordinates and the standardised ones."""

import math

from fboost.backend import Array, Backend, Key
from fboost.densities.density import Density, collect
from fboost.space.chart import Chart


class Constrained(Density):
    """A density of standardised rows, seen in the user's coordinates."""

    chart: Chart
    inner: Density

    @property
    def dim(self) -> int:
        return self.chart.size

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        standard, log_jacobian, inside = self.chart.unconstrain(ops, rows)
        return ops.xp.where(inside, self.inner.log_prob(ops, standard) + log_jacobian, -math.inf)

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        return self.chart.constrain(ops, self.inner.sample(ops, key, count))[0]


class Vague(Constrained):
    """The heavy-tailed part that `robustify` adds."""


class Standardised(Density):
    """A density of the user's rows, with no mass outside the chart, seen in standardised ones."""

    chart: Chart
    outer: Density

    @property
    def dim(self) -> int:
        return self.chart.freedom

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        values, log_jacobian = self.chart.constrain(ops, rows)
        return self.outer.log_prob(ops, values) + log_jacobian

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        return self.chart.unconstrain(ops, self.outer.sample(ops, key, count)).rows


class Truncated(Density):
    """A density of the user's rows, less its mass outside a chart's support."""

    chart: Chart
    whole: Density
    log_mass: Array
    proposals_per_draw: float

    @property
    def dim(self) -> int:
        return self.whole.dim

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        inside = self.chart.unconstrain(ops, rows).inside
        return ops.xp.where(inside, self.whole.log_prob(ops, rows) - self.log_mass, -math.inf)

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        def propose(key: Key, size: int) -> tuple[Array, Array]:
            rows = self.whole.sample(ops, key, size)
            return rows, self.chart.unconstrain(ops, rows).inside

        return collect(ops, key, propose, count, self.dim, self.log_mass, self.proposals_per_draw)
