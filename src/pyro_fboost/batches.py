"""BoostedBatch and BoostedFamily as Pyro's distributions."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from pyro.distributions import ConditionalDistribution, TorchDistribution

from fboost.batches import BoostedBatchBase, Members
from fboost.core import Array
from fboost.families import BoostedFamilyBase
from pyro_fboost.host import TorchHost
from pyro_fboost.point import replayed
from pyro_fboost.support import Support


class BoostedBatch(BoostedBatchBase, TorchDistribution):
    """A distribution whose members differ along its batch, as a Pyro distribution.

    `BoostedDistribution.fit_batch` and `BoostedFamily.given` make one. It can go in a plate, and
    `q[index]` picks members: a whole number picks one fit of a batch, and an array may be traced.

    Example:
        >>> import numpy as np
        >>> from pyro_fboost import BoostedDistribution
        >>> q = BoostedDistribution.fit_batch(np.random.default_rng(0).normal(size=(3, 500, 2)))
        >>> tuple(q.log_prob([0.0, 0.0]).shape), tuple(q[1:].batch_shape), q[0].report.base
        ((3,), (2,), 'Gaussian')
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    has_rsample = False

    def __init__(self, members: Members, choice: Array | None = None) -> None:
        super().__init__(members, choice)
        shapes = map(torch.Size, (self._shape, self._layout.event_shape))
        TorchDistribution.__init__(self, *shapes, validate_args=False)

    @property
    def _batch_shape(self) -> torch.Size:
        return torch.Size(self._shape)

    @_batch_shape.setter
    def _batch_shape(self, _: Any) -> None:
        """torch's constructor sets what is here derived."""

    @property
    def support(self) -> Support:
        """The constraint on values. Its `biject_to` centres, scales and whitens them too."""
        return Support(self._preconditioner, self._layout.constraints, self.event_dim)

    def log_prob(self, value: Array) -> Array:
        """Each member's normalised log-density, which can be differentiated in any context too.

        Args:
            value: Of shape (*batch, *event_shape).

        Returns:
            An array of shape `batch`, broadcast with `batch_shape`.
        """
        members, shape = self._members, (*self._shape, *self.event_shape)
        if members.is_family or getattr(value, "shape", None) != shape:
            return self._log_prob(value)
        if self._choice is None:
            return replayed(members, self._log_prob, value)

        def of_chosen(value: Array, choice: Array) -> Array:
            return type(self)(members, choice)._log_prob(value)

        return replayed(members, of_chosen, value, self._choice.contiguous())

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Array:
        """Independent draws from exactly the densities that `log_prob` states.

        Args:
            sample_shape: How many from each member, in what shape.

        Returns:
            An array of shape (*sample_shape, *batch_shape, *event_shape), without a gradient.
        """
        return self._sample(None, sample_shape)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A copy on another device, or in another float type.

        Args:
            *args: As for `Tensor.to`.
            **kwargs: Likewise.

        Returns:
            The same densities.
        """
        members, choice = _moved(self._members, args, kwargs), self._choice
        moved = type(self)(members, None if choice is None else members.host.to_host(choice))
        return moved.expand(self._shape)


class BoostedFamily(BoostedFamilyBase, ConditionalDistribution):
    """p(some sites | the others), exactly normalised and exactly sampled in every context.

    Make one with `BoostedDistribution.fit(data, given=[...])`.

    Example:
        >>> import numpy as np
        >>> from pyro_fboost import BoostedDistribution
        >>> rows = np.random.default_rng(0).normal(size=(500, 3))
        >>> family = BoostedDistribution.fit(rows, given=[2])
        >>> family.given(np.zeros((10, 1)))
        BoostedBatch(event_shape=(2,), batch_shape=(10,))
    """

    def condition(self, context: Any) -> BoostedBatch:
        """Pyro's name for `given`.

        Args:
            context: As the values of `given`.

        Returns:
            The same distribution.
        """
        return self.given(context)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A copy on another device, or in another float type.

        Args:
            *args: As for `Tensor.to`.
            **kwargs: Likewise.

        Returns:
            The same densities.
        """
        return type(self)(_moved(self._members, args, kwargs))


def _moved(members: Members, args: Any, kwargs: Any) -> Members:
    host = TorchHost.moved(members.shared.like, members.saved.needs_float64, args, kwargs)
    return Members.of(members.saved, host, members.distribution_type)
