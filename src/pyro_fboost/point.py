"""log_prob as NUTS and SVI call it: at one point on the CPU, again and again, for its gradient."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from fboost.core import as_rows
from fboost.densities.complex_step import MAX_VALUES, log_prob_and_gradient
from fboost.fits.placed import PlacedFit
from pyro_fboost.precision import without_autocast

_BEFORE_RECORDING = 300  # calls, which have then cost about as much as recording does


@dataclass
class _Recording:
    calls: int = 0
    graph: Callable | None = None


_recordings: WeakKeyDictionary[Any, dict[Any, _Recording]] = WeakKeyDictionary()


class TorchFit(PlacedFit):
    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        fit, plain = self.fit, super().log_prob
        if not (
            _is_plain(value) and value.numel() <= MAX_VALUES and fit.preconditioner.like.is_cpu
        ):
            return plain(value)
        # Under torch.func a tensor has no storage to share, and the function below is refused.
        with suppress(RuntimeError):
            rows, batch = as_rows(value.detach().numpy(), fit.layout.event_shape)
            if (found := log_prob_and_gradient(self.host, fit.density, rows)) is not None:
                arrays = found[0].reshape(batch), found[1].reshape(value.shape)
                known = [torch.tensor(one, dtype=value.dtype, device="cpu") for one in arrays]
                return _KnownGradient.apply(value, *known, plain)
        return plain(value)


def replayed(owner: Any, log_prob: Callable, value: Any, *constants: torch.Tensor) -> torch.Tensor:
    """log_prob(value, *constants), with one result for each point, in half of `vmap`'s time.

    Once it has often been asked for a gradient, the operations that give that are recorded.
    """

    def plain(value: torch.Tensor) -> torch.Tensor:
        return log_prob(value, *constants)

    def both(value: torch.Tensor, *constants: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (found := log_prob(value, *constants)), *torch.autograd.grad(found.sum(), value)

    if not _is_plain(value):
        return plain(value)
    key = value.dtype, value.shape, *(one.shape for one in constants)
    recording = _recordings.setdefault(owner, {}).setdefault(key, _Recording())
    recording.calls += 1
    if recording.calls <= _BEFORE_RECORDING:
        return plain(value)
    with suppress(RuntimeError):  # under torch.func
        value.detach().numpy()
        if recording.graph is None:
            recording.graph = make_fx(both)(
                value.detach().contiguous().requires_grad_(), *constants
            )
        with without_autocast(value.device):
            known = recording.graph(value.detach().contiguous(), *constants)
        return _KnownGradient.apply(value, *known, plain)
    return plain(value)


def _is_plain(value: Any) -> bool:
    """Tracers and forward-mode autodiff must see every operation."""
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.requires_grad
        and torch.is_grad_enabled()
        and not torch.compiler.is_compiling()
        and value.is_cpu
        and value.numel() > 0
        and torch.autograd.forward_ad.unpack_dual(value).tangent is None
    )


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: torch.Tensor, *known: Any) -> torch.Tensor:
        result, gradient, context.log_prob = known
        context.save_for_backward(value, gradient)
        return result.clone()

    @staticmethod
    def backward(context: Any, *weights: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (value, gradient), weight = context.saved_tensors, weights[0]
        if torch.is_grad_enabled():
            # A second derivative will follow, and needs the whole graph.
            (gradient,) = torch.autograd.grad(
                context.log_prob(value).sum(), value, create_graph=True
            )
        weight = weight.reshape(weight.shape + (1,) * (value.ndim - weight.ndim))
        return weight * gradient, None, None, None
