"""A surrogate for a model with many local scales, each times a normal variable, as in a horseshoe.

Its data see only the products, and its prior is a sum of one term for each column. So a network
need learn no funnel.
"""

from dataclasses import replace
from typing import Self

from fboost.core import Array, ArrayOps, Record
from fboost.densities.surrogate import Surrogate

_LOG_LIMIT = 15.0  # of a scale, past which a product's square could leave float32


class LocalScales(Record):
    """With m normal variables, s scales that enter only through those, and r other columns."""

    normals: Array  # (m, d): picks them
    origins: Array  # (m, 1): where each is zero to the model
    precisions: Array  # (m,), of their priors
    exponents: Array  # (m, d): to the logarithm of each one's scale
    others: Array  # (r, d): picks them
    scales: Array  # (s, d), likewise
    knots: Array  # (k, 1, 1): where each softplus ramp bends
    weights: Array  # (k, s): of the ramps, in each scale's log-prior
    sharpness: float

    def features(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        """The products and the other columns (n, m + r), and the log-prior that they leave out."""
        xp, columns = ops.xp, rows.T
        normals = self.normals @ columns - self.origins
        products = normals * xp.exp(ops.clip(self.exponents @ columns, -_LOG_LIMIT, _LOG_LIMIT))
        ramps = ops.softplus(self.sharpness * (self.scales @ columns - self.knots))
        log_prior = self.weights.reshape(-1) @ ramps.reshape(-1, rows.shape[0])
        log_prior = log_prior - 0.5 * self.precisions @ (normals * normals)
        return xp.concat([products, self.others @ columns]).T, log_prior


class ScaledSurrogate(Record):
    scales: LocalScales
    network: Surrogate  # of its features

    def log_density(self, ops: ArrayOps, rows: Array) -> Array:
        features, log_prior = self.scales.features(ops, rows)
        return self.network.log_density(ops, features) + log_prior

    def raised(self, nats: float) -> Self:
        """In NumPy."""
        return replace(self, network=self.network.raised(nats))
