"""torch's versions of the core's array operations."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import array_api_compat.torch
import torch

from fboost.core import EXP_LIMIT, Array, EagerOps, Key, find, map_arrays

_SMALL = 4096  # elements, below which the number of calls matters more than the arithmetic
_THIN = 2  # terms of a sum, up to which a matrix product is slower than adding them
_LOG2_E = 1 / math.log(2)  # since exp2 takes half the time of exp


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
        if self._is_small(x):
            return torch.asinh(x)
        sign = x.new_ones(()).copysign(x.detach())
        return sign * torch.addcmul((x * x).add_(1).sqrt_(), sign, x).log()

    def softplus(self, x: Array) -> Array:
        return torch.nn.functional.softplus(x, threshold=40)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        if x.requires_grad or self._is_small(x) or not torch.is_tensor(low):
            return torch.clamp(x, low, high)
        return x.maximum(low).minimum(high)  # which are vectorised, as `clamp` is not

    def take_along(self, table: Array, index: Array, axis: int) -> Array:
        shape = list(map(max, table.shape, index.shape, strict=True))
        sized = ([*shape[:axis], one.shape[axis], *shape[axis + 1 :]] for one in (table, index))
        return table.expand(next(sized)).gather(axis, index.expand(next(sized)))

    def all_in_row(self, mask: Array) -> Array:
        return mask.all(-1) if self._is_small(mask) else mask.to(torch.uint8).amin(-1) > 0

    def logsumexp(self, x: Array) -> Array:
        if self._is_small(x):
            return torch.logsumexp(x, 0)
        # The floor keeps exp() away from denormal numbers, which are ten times slower.
        peak = x.detach().amax(0)
        terms = x - peak.clamp(min=torch.finfo(x.dtype).min)
        return peak + terms.clamp_(min=-EXP_LIMIT).mul_(_LOG2_E).exp2_().sum(0).log()

    def sum_squares(self, x: Array) -> Array:
        if self._is_small(x, x.shape[0]):
            return (x * x).sum(0)
        first, *others = x
        total = first * first
        for other in others:
            total.addcmul_(other, other)
        return total

    def affine(self, weight: Array, x: Array, bias: Array) -> Array:
        if weight.ndim > 2:
            return weight @ x + bias
        if x.shape[0] > _THIN or self.is_accelerated or x.shape[1] * len(weight) < 8 * _SMALL:
            return torch.addmm(bias, weight, x)
        result = bias + weight[:, :1] * x[0]
        for at in range(1, x.shape[0]):
            result.addcmul_(weight[:, at, None], x[at])
        return result

    def halves(self, x: Array) -> tuple[Array, Array]:
        first, second = x.chunk(2)  # one step of the backward pass, where slices take three
        return first, second

    def normal(self, key: Key, shape: tuple[int, ...], like: Array) -> Array:
        return torch.randn(shape, dtype=like.dtype, device=like.device)

    def uniform(self, key: Key, shape: tuple[int, ...], like: Array) -> Array:
        return torch.rand(shape, dtype=like.dtype, device=like.device)

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return like.new_zeros(shape)

    def _is_small(self, x: Array, passes: int = 1) -> bool:
        """Whether one plain call beats several quicker ones, as it does on an accelerator."""
        return self.is_accelerated or x.numel() < _SMALL * passes
