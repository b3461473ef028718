"""log_prob as NUTS and SVI call it: at one point on the CPU, and for its gradient."""

from contextlib import suppress
from typing import Any

import torch

from fboost.core import as_rows
from fboost.densities.complex_step import MAX_VALUES, log_prob_and_gradient
from fboost.fits.placed import PlacedFit


class TorchFit(PlacedFit):
    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        fit, plain = self.fit, super().log_prob
        if not (_is_plain_point(value) and fit.preconditioner.like.is_cpu):
            return plain(value)
        # Under torch.func a tensor has no storage to share, and the function below is refused.
        with suppress(RuntimeError):
            rows, batch = as_rows(value.detach().numpy(), fit.layout.event_shape)
            if (found := log_prob_and_gradient(self.host, fit.density, rows)) is not None:
                known = found[0].reshape(batch), found[1].reshape(value.shape)
                return _KnownGradient.apply(value, *known, plain)
        return plain(value)


def _is_plain_point(value: torch.Tensor) -> bool:
    """Tracers and forward-mode autodiff must see every operation."""
    return (
        value.requires_grad
        and torch.is_grad_enabled()
        and not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.is_cpu
        and 0 < value.numel() <= MAX_VALUES
        and torch.autograd.forward_ad.unpack_dual(value).tangent is None
    )


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: torch.Tensor, *known: Any) -> torch.Tensor:
        result, gradient, context.log_prob = known
        context.save_for_backward(value, torch.from_numpy(gradient).to(value.dtype))
        return torch.tensor(result, dtype=value.dtype, device=value.device)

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
