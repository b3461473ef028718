"""A masked autoregressive network (MADE; Germain et al. 2015), with a mixture for each column.

Arrays hold one row of data in each *column*, so that sums over a few mixture components run
along contiguous memory. Hidden units come in groups, each of which sees one more column than the
last. The first sees the given columns or, if there are none, column 0.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from fboost.core import FAR, Array, ArrayOps, Key, rows_in_cache
from fboost.densities.density import LOG_SQRT_2PI, Density, choose
from fboost.densities.student import Contamination

_MAX_DEVIATE = 1e15  # whose square is finite in float32


class Conditionals(NamedTuple):
    """Each column's mixture. Its components move and stretch together, by `shift` and `scale`."""

    shift: Array  # (d, n)
    log_scale: Array  # (d, n)
    scale: Array  # (d, n)
    logits: Array  # (k, d, n)
    offsets: Array  # (k, d, n)
    centres: Array  # (k, d, n)
    log_widths: Array  # (k, d, n)


class Pass(NamedTuple):
    """Everything that one evaluation computes; training differentiates through it."""

    white: Array
    inputs: Array
    first_in: Array
    first: Array
    second_in: Array
    gate: Array
    hidden: Array
    conditionals: Conditionals
    widths: Array
    deviates: Array
    log_terms: Array
    log_sums: Array
    log_norms: Array
    log_prob: Array


class MADE(Density):
    """With d columns of which f are free, h units, g gated units and k components.

    The head reads m units: the sums of the two kinds if they are as many, and otherwise all.
    """

    whitener: Array  # (d, d): reorders columns, then removes their linear dependence
    colourer: Array  # (d, d): the inverse
    views: Array  # (d, 2, d): each column before and after that, from the whitened ones
    reach: Array  # (d, 2, 1): where each view saturates, somewhat beyond the data
    limits: Array  # (4, f, 1): the least and greatest centre, then log-width, of a component
    log_constant: Array
    first_weight: Array  # (h, 3 d)
    first_bias: Array  # (h, 1)
    second_weight: Array  # (2 g, h): values, then gates
    second_bias: Array  # (2 g, 1)
    head_weight: Array  # ((3 k + 2) f, m), or (2 f, m) if each mixture keeps one shape
    head_bias: Array  # ((3 k + 2) f, 1)
    skip_weight: Array  # (2 f, 3 d): straight from the inputs to shift and log-scale
    tails: Contamination | None = None  # of each column's components
    log_scale_limit: float = 15.0  # scales of 1e-7 to 1e7, which is all that float32 resolves
    given: int = 0
    first_shape: Array | None = None  # (2, h, 1): of each unit's activation, or None for SiLU

    @classmethod
    def from_parameters(cls, whitener: Array, given: int = 0, **others: Any) -> Self:
        triangle = whitener[:, np.argsort((whitener != 0).argmax(0))]
        views = np.stack([np.linalg.inv(triangle), np.eye(len(triangle))], axis=1)
        log_constant = np.asarray((np.log(np.diag(triangle)[given:]) - LOG_SQRT_2PI).sum())
        colourer = np.linalg.inv(whitener)
        return cls(whitener, colourer, views, log_constant=log_constant, given=given, **others)

    def with_tails(self, shares: Array, widths: Array, everywhere: bool) -> Density:
        free = self.dim - self.given
        learned = self.head_weight.reshape(-1, free, self.head_weight.shape[1]).any((0, 2))
        learned[0] |= np.ptp(self.head_bias[2 * free :: free]) > 0
        by_column = np.outer(shares, learned | everywhere)
        return replace(self, tails=Contamination.of(by_column, widths, 1))

    def without_tails(self) -> Density:
        return replace(self, tails=None)

    @property
    def dim(self) -> int:
        return self.whitener.shape[0]

    @property
    def groups(self) -> int:
        return self.dim - max(self.given, 1)

    def _all_inputs(self, ops: ArrayOps, white: Array) -> Array:
        dim, count = white.shape
        views = (self.views.reshape(2 * dim, dim) @ white).reshape(dim, 2, count)
        return _inputs(ops, views, self.reach)

    def forward(self, ops: ArrayOps, rows: Array) -> Pass:
        count, dim = rows.shape
        gates, free = self.second_bias.shape[0] // 2, dim - self.given
        white = self.whitener @ rows.T
        inputs, white = self._all_inputs(ops, white).reshape(3 * dim, count), white[self.given :]
        first_in = ops.affine(self.first_weight, inputs, self.first_bias)
        first = _activated(ops, first_in, self.first_shape)
        second_in = ops.affine(self.second_weight, first, self.second_bias)
        gate = ops.silu(second_in[gates:])
        hidden = _joined(ops, first, second_in[:gates] * gate, self.groups)
        head = ops.affine(self.head_weight, hidden, self.head_bias[: self.head_weight.shape[0]])
        head = head.reshape(self.head_weight.shape[0] // free, free, count)
        bias = self.head_bias.reshape(-1, free, 1)
        skip = (self.skip_weight @ inputs).reshape(2, free, count)
        mixtures = _conditionals(ops, head, bias, skip, self.limits, self.log_scale_limit)

        widths = ops.xp.exp(mixtures.log_widths)
        deviates = ops.clip((white - mixtures.centres) / widths, -_MAX_DEVIATE, _MAX_DEVIATE)
        half_squares = 0.5 * deviates * deviates
        if self.tails is not None:
            half_squares = -self.tails.log_kernel(ops, half_squares)
        log_terms = mixtures.logits - mixtures.log_widths - half_squares
        log_sums, log_norms = ops.logsumexp(log_terms), ops.logsumexp(mixtures.logits)
        log_prob = (log_sums - log_norms).sum(0) + self.log_constant
        return Pass(
            white, inputs, first_in, first, second_in, gate, hidden, mixtures,
            widths, deviates, log_terms, log_sums, log_norms, log_prob,
        )  # fmt: skip

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        chunk = rows_in_cache(self.head_bias.shape[0] + self.head_weight.shape[1])
        return ops.map_rows(lambda some: self.forward(ops, some).log_prob, rows, chunk)

    def with_features(self, ops: ArrayOps, rows: Array) -> tuple[Array, list[Array]]:
        result = self.forward(ops, rows)
        residuals = (result.white - result.conditionals.shift) / result.conditionals.scale
        return result.log_prob, [ops.asinh(ops.clip(residuals, -FAR, FAR))]

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        return self.complete(ops, key, ops.zeros((count, self.dim), self.whitener))

    def complete(self, ops: ArrayOps, key: Key, rows: Array) -> Array:
        """Column by column, computing each group of units once: one pass of the network in all."""
        (count, dim), given, width = rows.shape, self.given, self.first_bias.shape[0]
        free, groups, read = dim - given, self.groups, self.head_weight.shape[1]
        size, start = width // groups, dim - groups  # the first column that has a group of units
        first_weight = self.first_weight.reshape(groups, size, 3 * dim)
        first_bias = self.first_bias.reshape(groups, size, 1)
        shapes = None if self.first_shape is None else self.first_shape.reshape(2, groups, size, 1)
        second_weight = self.second_weight.reshape(2, groups, -1, width)
        second_bias = self.second_bias.reshape(2, groups, -1, 1)
        head_weight = self.head_weight.reshape(-1, free, read)
        head_bias = self.head_bias.reshape(-1, free, 1)
        skip_weight = self.skip_weight.reshape(2, free, 3 * dim)
        choice_key, noise_key, stretch_key = ops.split(key, 3)
        choices = ops.uniform(choice_key, (free, count), rows)
        noise = ops.normal(noise_key, (free, count), rows)
        if self.tails is not None:
            noise = noise * self.tails.stretches(ops, stretch_key, count)

        def draw(at: Array, inputs: Array, hidden: Array) -> Array:
            bias = head_bias[:, at]
            head = head_weight[:, at] @ hidden.reshape(read, count) + bias[: head_weight.shape[0]]
            skip = skip_weight[:, at] @ inputs.reshape(3 * dim, count)
            mixture = _conditionals(ops, head, bias, skip, self.limits[:, at], self.log_scale_limit)
            return _draw(ops, mixture, choices[at], noise[at])

        def advance(group: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            (white, inputs, first, hidden), last = state, group + start - 1
            inputs = ops.put(inputs, last, _inputs(ops, self.views[last] @ white, self.reach[last]))
            first_in = first_weight[group] @ inputs.reshape(3 * dim, count) + first_bias[group]
            shape = None if shapes is None else shapes[:, group]
            first = ops.put(first, group, _activated(ops, first_in, shape))
            second = second_weight[:, group] @ first.reshape(width, count) + second_bias[:, group]
            gated = second[0] * ops.silu(second[1])
            hidden = ops.put(hidden, group, _joined(ops, first[group], gated, 1))
            drawn = draw(last + 1 - given, inputs, hidden)
            return ops.put(white, last + 1, drawn), inputs, first, hidden

        first, hidden = (ops.zeros((groups, one // groups, count), rows) for one in (width, read))
        if given:
            inputs = self._all_inputs(ops, white := self.whitener @ rows.T)
        else:
            inputs = ops.zeros((dim, 3, count), rows)
            white = ops.put(ops.xp.zeros_like(noise), 0, draw(0, inputs, hidden))
        white = ops.repeat(groups, advance, (white, inputs, first, hidden))[0]
        return white.T @ self.colourer.T


def _activated(ops: ArrayOps, x: Array, shape: Array | None) -> Array:
    """Some of SiLU's ramp, and some of a smooth step: it takes two ramps to make a step."""
    if shape is None:
        return ops.silu(x)
    ramp = shape[0] * x
    return ramp + ops.xp.tanh(0.5 * x) * (ramp + shape[1])


def _joined(ops: ArrayOps, first: Array, gated: Array, groups: int) -> Array:
    """What the head reads, group by group."""
    if first.shape == gated.shape:
        return first + gated
    parts = [one.reshape(groups, one.shape[0] // groups, one.shape[1]) for one in (first, gated)]
    return ops.xp.concat(parts, axis=1).reshape(first.shape[0] + gated.shape[0], first.shape[1])


def _inputs(ops: ArrayOps, views: Array, reach: Array) -> Array:
    """Both views of a column compressed, and its whitened view as it is: (..., 3, n)."""
    views = ops.clip(views, -reach, reach)
    return ops.xp.concat([ops.asinh(views), views[..., 1:, :]], axis=-2)


def _conditionals(
    ops: ArrayOps, head: Array, bias: Array, skip: Array, limits: Array, most: float
) -> Conditionals:
    """Held near the data's range: unchecked, a far draw breeds a farther one in the next."""
    shift, log_scale = head[:2] + skip
    shape = head[2:] if head.shape[0] > 2 else bias[2:]
    logits, offsets, log_widths = shape.reshape(3, shape.shape[0] // 3, *shape.shape[1:])
    log_scale = ops.clip(log_scale, -most, most)
    scale = ops.xp.exp(log_scale)
    lowest, highest, narrowest, widest = limits
    centres = ops.clip(shift + scale * offsets, lowest, highest)
    log_widths = ops.clip(log_scale + log_widths, narrowest, widest)
    return Conditionals(shift, log_scale, scale, logits, offsets, centres, log_widths)


def _draw(ops: ArrayOps, mixture: Conditionals, choice: Array, noise: Array) -> Array:
    chosen = choose(ops, mixture.logits, choice)[None]
    centre = ops.take_along(mixture.centres, chosen, 0)[0]
    return centre + noise * ops.xp.exp(ops.take_along(mixture.log_widths, chosen, 0)[0])
