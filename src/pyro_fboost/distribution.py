"""BoostedDistribution as a Pyro distribution."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

import pyro
import torch
from pyro.distributions import TorchDistribution

from fboost.distribution import BoostedDistributionBase
from fboost.fits.fit import Fit
from fboost.models.joint import Slot
from fboost.queries import expanded_shape
from pyro_fboost.batches import BoostedBatch, BoostedFamily
from pyro_fboost.host import TorchHost
from pyro_fboost.point import TorchFit
from pyro_fboost.slots import SlotDistribution, intercepting
from pyro_fboost.support import Support


class BoostedDistribution(BoostedDistributionBase, TorchDistribution):
    """A boosted density, log q = log Q0 + sum_t alpha_t log d_t - log Z, as a Pyro distribution.

    Make one with `fit`, `fit_target` or `load`. Its event shape is that of one row: (), (d,), or
    for named sites the length of all of them flattened and joined.

    Example:
        >>> import numpy as np
        >>> from pyro_fboost import BoostedDistribution
        >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(size=(1000, 2)))
        >>> draws = q.sample((5,))
        >>> tuple(draws.shape), tuple(q.log_prob(draws).shape)
        ((5, 2), (5,))
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    has_rsample = False
    _host_type = TorchHost
    _placed_type, _batch_type, _family_type = TorchFit, BoostedBatch, BoostedFamily
    _intercepting = staticmethod(intercepting)

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        event_shape = torch.Size(fit.layout.event_shape)
        TorchDistribution.__init__(self, torch.Size(), event_shape, validate_args=False)

    @property
    def support(self) -> Support:
        """The constraint on values. Its `biject_to` centres, scales and whitens them too."""
        return Support(self._fit.preconditioner, self._fit.layout.constraints, self.event_dim)

    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        """The normalised log-density, which can be differentiated.

        Args:
            value: Of shape (*batch, *event_shape).

        Returns:
            An array of shape `batch`, which is minus infinity outside the support.
        """
        return self._log_prob(value)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> torch.Tensor:
        """Independent draws from exactly the density that `log_prob` states.

        Args:
            sample_shape: How many, in what shape.

        Returns:
            An array of shape (*sample_shape, *batch_shape, *event_shape), without a gradient.
        """
        return self._sample(None, sample_shape)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """The same fit, repeated independently over a batch.

        Args:
            batch_shape: To which its own broadcasts.

        Returns:
            A distribution that shares its arrays with this one.
        """
        expanded = copy.copy(self)
        expanded._batch_shape = torch.Size(expanded_shape(self.batch_shape, batch_shape))
        return expanded

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A copy on another device, or in another float type.

        Args:
            *args: As for `Tensor.to`.
            **kwargs: Likewise.

        Returns:
            The same density.

        Raises:
            ValueError: If the float type is too coarse for this fit.

        Example:
            >>> import numpy as np, torch
            >>> from pyro_fboost import BoostedDistribution
            >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(size=1000))
            >>> q.to(torch.float64).sample().dtype
            torch.float64
        """
        host = TorchHost.moved(self._fit.preconditioner.like, self._fit.needs_float64, args, kwargs)
        moved = copy.copy(self)
        moved._fit = host.place(self._fit)
        return moved

    def conjugate_update(self, *_: Any, **__: Any) -> NoReturn:
        """Not available: it raises a NotImplementedError that says what to use instead."""
        raise NotImplementedError(
            "A fit is conjugate to nothing. Use q.as_prior(model), and infer as usual."
        )

    def _sample_site(self, slot: Slot) -> torch.Tensor:
        return pyro.sample(slot.site.name, SlotDistribution(slot))
