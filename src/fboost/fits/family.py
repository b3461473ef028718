"""A conditional fit: a density of some sites, for any values of the others."""

import math

from fboost.core import Array, ArrayOps, Key, Layout, Record, Shape
from fboost.densities.transformed import Constrained
from fboost.fits.placed import log_prob_of
from fboost.fits.report import Report
from fboost.transforms.preconditioner import Preconditioner


class ConditionalDensity(Record):
    """Of c context columns, g carry information. Its maps take arguments as `Host.run` does."""

    selector: Array  # (c, g): picks those
    centre: Array  # (g,)
    scale: Array
    limits: Array  # (2, g): in standard units, past which a context has no further effect
    joint: Constrained  # of those standardised, and then the sites' flat rows

    def standardised(self, ops: ArrayOps, contexts: Array) -> Array:
        standard = (contexts @ self.selector - self.centre) / self.scale
        return ops.clip(standard, self.limits[0], self.limits[1])

    def log_prob(self, arguments: tuple[Array, Array], ops: ArrayOps, _: None) -> Array:
        """Of contexts (*batch, c), and flat rows whose batch broadcasts with that."""
        contexts, rows = arguments
        standard, rows = ops.broadcast_rows(self.standardised(ops, contexts), rows)
        both = ops.xp.concat([standard, rows], axis=-1)
        return log_prob_of(self.joint, both, ops, (both.shape[-1],)) + _unless_finite(contexts)

    def sample(self, arguments: tuple[Key, Array], ops: ArrayOps, batch: Shape) -> Array:
        """Flat rows, of a batch to which that of the contexts broadcasts."""
        (key, contexts), (support, inner) = arguments, self.joint.items().values()
        given, count = self.centre.shape[0], math.prod(batch)
        standard = ops.xp.broadcast_to(self.standardised(ops, contexts), (*batch, given))
        blank = ops.zeros((count, support.dim - given), standard)
        rows = ops.xp.concat([standard.reshape(count, given), blank], axis=-1)

        def draw(key: Key, some: Array) -> Array:
            return support.inverse_rows(ops, inner.complete(ops, key, some))[:, given:]

        rows = ops.map_draws(draw, key, rows) if count else ops.zeros((0,), rows)
        return rows.reshape(*batch, support.size - given) + _unless_finite(contexts)[..., None]


def _unless_finite(contexts: Array) -> Array:
    """NaN for a missing context, which must not pass for a typical one, and otherwise zero."""
    return (0 * contexts).sum(-1)


class Family(Record):
    layout: Layout
    contexts: Layout
    # One for every context: the hosts take a site's bijection for fixed, though a context may move.
    preconditioner: Preconditioner
    density: ConditionalDensity
    report: Report
    needs_float64: str = ""
