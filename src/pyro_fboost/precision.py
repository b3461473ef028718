"""Float types: the one that a model uses, and keeping torch's reduced ones from a density."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.distributions import Distribution, Transform


def float_type(distribution: Any) -> torch.dtype | None:
    """The widest among its parameters, if it has any."""
    if isinstance(distribution, torch.dtype):
        return distribution
    if isinstance(distribution, torch.Tensor):
        return distribution.dtype if distribution.is_floating_point() else None
    if isinstance(distribution, Distribution | Transform):
        distribution = [part for name, part in vars(distribution).items() if name != "_inv"]
    found = set(map(float_type, distribution)) if isinstance(distribution, list) else set()
    return next((one for one in (torch.float64, torch.float32) if one in found), None)


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    available = torch.amp.autocast_mode.is_autocast_available(device.type)
    if available and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def multiplies_coarsely(device: torch.device) -> bool:
    """Whether products of float32 matrices are set to use TF32 or bfloat16 there."""
    if device.type not in ("cpu", "cuda", "xpu"):
        return False
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision not in ("none", "ieee")
