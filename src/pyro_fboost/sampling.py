"""Draws from a user's distribution that follow its own log_prob."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributions import Chi2, LKJCholesky


class _Bartlett(LKJCholesky):
    """torch's own sampler does not follow its density in three or more dimensions."""

    def sample(self, sample_shape: Sequence[int] = ()) -> torch.Tensor:
        """The normalised Cholesky factor of a Wishart draw."""
        rows = torch.arange(self.dim, device=self.concentration.device)
        degrees = 2 * self.concentration[..., None] + (self.dim - 1 - rows)
        factor = torch.diag_embed(Chi2(degrees).sample(torch.Size(sample_shape)).sqrt())
        factor += torch.randn_like(factor).tril(-1)
        return factor / factor.norm(dim=-1, keepdim=True)


def mended(distribution: Any) -> Any:
    """The same distribution, with the sampler of any LKJ inside it replaced."""
    if isinstance(distribution, LKJCholesky):
        return _Bartlett(distribution.dim, distribution.concentration, validate_args=False)
    inner = vars(distribution).get("base_dist")
    if inner is None or (replaced := mended(inner)) is inner:
        return distribution
    wrapper = copy.copy(distribution)
    wrapper.base_dist = replaced
    return wrapper
