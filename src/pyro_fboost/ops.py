"""torch's versions of the core's array operations."""

import warnings
from collections.abc import Callable
from typing import Any

import array_api_compat.torch
import torch

from fboost.core import EXP_LIMIT, Array, EagerOps, Key, find, map_arrays

_SMALL = 4096  # elements, below which the number of calls matters more than the arithmetic


class TorchOps(EagerOps):
    """Draws come from torch's global generator, as every torch distribution's do."""

    xp = array_api_compat.torch

    def by_column(self, rows: Array) -> Array:
        return rows.T.contiguous().T if rows.shape[0] > 32 else rows

    def put(self, buffer: Array, index: Array, values: Array) -> Array:
        if isinstance(index, int) and values.requires_grad:
            # Autograd still needs the buffer as it was.
            return torch.stack([values if at == index else row for at, row in enumerate(buffer)])
        return super().put(buffer, index, values)

    def search_rows(self, edges: Array, values: Array) -> Array:
        return torch.searchsorted(edges.contiguous(), values.detach().contiguous())

    def over_members(self, function: Callable, members: Any, arguments: Array) -> Array:
        if arguments.shape[0] == 1:
            return super().over_members(function, members, arguments)

        def of_one(arrays: list[Array], argument: Array) -> Array:
            own = iter(arrays)
            return function(map_arrays(members, lambda _: next(own)), argument)

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop|torch.searchsorted")
            return torch.func.vmap(of_one)(find(members, torch.Tensor), arguments)

    def silu(self, x: Array) -> Array:
        return torch.nn.functional.silu(x)

    def asinh(self, x: Array) -> Array:
        return torch.asinh(x) if x.numel() < _SMALL else super().asinh(x)

    def softplus(self, x: Array) -> Array:
        return torch.nn.functional.softplus(x, threshold=40)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return torch.clamp(x, low, high)

    def logsumexp(self, x: Array) -> Array:
        if x.numel() < _SMALL:
            return torch.logsumexp(x, 0)
        # The floor keeps exp() away from denormal numbers, which are ten times slower.
        peak = x.detach().amax(0)
        terms = x - peak.clamp(min=torch.finfo(x.dtype).min)
        return peak + terms.clamp_(min=-EXP_LIMIT).exp_().sum(0).log()

    def sum_squares(self, x: Array) -> Array:
        if x.numel() < _SMALL * x.shape[0]:
            return (x * x).sum(0)
        first, *others = x
        total = first * first
        for other in others:
            total.addcmul_(other, other)
        return total

    def affine(self, weight: Array, x: Array, bias: Array) -> Array:
        return torch.addmm(bias, weight, x) if weight.ndim == 2 else weight @ x + bias

    def halves(self, x: Array) -> tuple[Array, Array]:
        first, second = x.chunk(2)  # one step of the backward pass, where slices take three
        return first, second

    def normal(self, key: Key, shape: tuple[int, ...], like: Array) -> Array:
        return torch.randn(shape, dtype=like.dtype, device=like.device)

    def uniform(self, key: Key, shape: tuple[int, ...], like: Array) -> Array:
        return torch.rand(shape, dtype=like.dtype, device=like.device)

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return like.new_zeros(shape)
