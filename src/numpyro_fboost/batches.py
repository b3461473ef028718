"""BoostedBatch as a NumPyro distribution, and BoostedFamily as a constant to jax."""

import copy
from typing import Any

import jax
from numpyro.distributions import Distribution
from numpyro.distributions.batch_util import promote_batch_shape, vmap_over

from fboost.batches import BoostedBatchBase, Members
from fboost.core import Array, Key, Shape
from fboost.families import BoostedFamilyBase
from numpyro_fboost.support import Support


class BoostedBatch(BoostedBatchBase, Distribution):
    """A distribution whose members differ along its batch, as a NumPyro distribution.

    `BoostedDistribution.fit_batch` and `BoostedFamily.given` make one. It can go in a plate, and
    `q[index]` picks members: a whole number picks one fit of a batch, and an array may be traced.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution
        >>> q = BoostedDistribution.fit_batch(np.random.default_rng(0).normal(size=(3, 500, 2)))
        >>> tuple(q.log_prob([0.0, 0.0]).shape), tuple(q[1:].batch_shape), q[0].report.base
        ((3,), (2,), 'Gaussian')
    """

    pytree_data_fields = ("_choice",)
    pytree_aux_fields = "_members", "_repeated"
    has_rsample = False

    def __init__(self, members: Members, choice: Array | None = None) -> None:
        super().__init__(members, choice)
        Distribution.__init__(self, self._shape, self._layout.event_shape, validate_args=False)

    @property
    def batch_shape(self) -> Shape:
        """That of the contexts, or of the members."""
        return self._shape

    @property
    def support(self) -> Support:
        """The constraint on values. Its `biject_to` centres, scales and whitens them too."""
        return Support(self._preconditioner, self._layout.constraints, self.event_dim)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        """Each member's normalised log-density, which can be differentiated in any context too.

        Args:
            value: Of shape (*batch, *event_shape).
            intermediates: Not used.

        Returns:
            An array of shape `batch`, broadcast with `batch_shape`.
        """
        return self._log_prob(value)

    def sample(self, key: Key, sample_shape: Shape = ()) -> Array:
        """Independent draws from exactly the densities that `log_prob` states.

        Args:
            key: A jax random key.
            sample_shape: How many from each member, in what shape.

        Returns:
            An array of shape (*sample_shape, *batch_shape, *event_shape), without a gradient.
        """
        return jax.lax.stop_gradient(self)._sample(key, sample_shape)


@promote_batch_shape.register
def _unchanged(distribution: BoostedBatch) -> BoostedBatch:
    """Its batch shape already follows what `scan` has stacked."""
    return distribution


@vmap_over.register
def _vmap_over(distribution: BoostedBatch, values: Any = None) -> BoostedBatch:
    axes = copy.copy(distribution)
    axes._choice = values
    return axes


@jax.tree_util.register_static
class BoostedFamily(BoostedFamilyBase):
    """p(some sites | the others), exactly normalised and exactly sampled in every context.

    Make one with `BoostedDistribution.fit(data, given=[...])`.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution
        >>> rows = np.random.default_rng(0).normal(size=(500, 3))
        >>> family = BoostedDistribution.fit(rows, given=[2])
        >>> family.given(np.zeros((10, 1)))
        BoostedBatch(event_shape=(2,), batch_shape=(10,))
    """
