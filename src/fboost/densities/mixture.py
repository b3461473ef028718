"""A weighted sum of densities of any kind."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fboost.core import Array, ArrayOps, Key
from fboost.densities.density import Density, categorical


class Mixture(Density):
    parts: tuple[Density, ...]
    log_weights: Array  # (k,)

    @property
    def dim(self) -> int:
        return self.parts[0].dim

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        terms = ops.xp.stack([part.log_prob(ops, rows) for part in self.parts])
        return ops.logsumexp(terms + self.log_weights[:, None])

    def with_features(self, ops: ArrayOps, rows: Array) -> tuple[Array, list[Array]]:
        log_probs, blocks = zip(*(one.with_features(ops, rows) for one in self.parts), strict=True)
        terms = ops.xp.stack(log_probs) + self.log_weights[:, None]
        log_prob = ops.logsumexp(terms)
        features = [block for group in blocks for block in group]
        # Last, since a classifier reads only as many features as it was trained on.
        return log_prob, [*features, ops.asinh(ops.clip(terms - log_prob, -20.0, 0.0))]

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        choice_key, *part_keys = ops.split(key, len(self.parts) + 1)
        chosen = categorical(ops, choice_key, self.log_weights, count)
        if count == 1:
            draws = [partial(part.sample, ops, count=1) for part in self.parts]
            return ops.switch(chosen[0], draws, part_keys[0])
        drawn: list[Array] = []
        places, start = 0, 0
        for index, (part, part_key) in enumerate(zip(self.parts, part_keys, strict=True)):
            mine = chosen == index
            rows = ops.draw_many(part_key, mine.sum(), (count, self.dim), partial(part.sample, ops))
            if rows is not None:
                places = places + mine * (ops.xp.cumsum(mine, axis=0) + (start - 1))
                start += rows.shape[0]
                drawn.append(rows)
        return ops.xp.concat(drawn)[places]

    def complete(self, ops: ArrayOps, key: Key, rows: Array) -> Array:
        choice_key, *part_keys = ops.split(key, len(self.parts) + 1)
        chosen = categorical(ops, choice_key, self.log_weights, rows.shape[0])
        drawn = [
            one.complete(ops, own, rows) for one, own in zip(self.parts, part_keys, strict=True)
        ]
        return ops.take_along(ops.xp.stack(drawn), chosen[None, :, None], 0)[0]

    def without_tails(self) -> Density:
        kept = [not part.is_defensive for part in self.parts]
        return blend(self.parts, np.exp(self.log_weights) * kept) if any(kept) else self


def blend(parts: Sequence[Density], weights: Sequence[float] | Array) -> Density:
    """The mixture of the parts that have any weight."""
    shares = np.asarray(weights, dtype=float)
    kept = tuple(part for part, share in zip(parts, shares, strict=True) if share > 0)
    if len(kept) == 1:
        return kept[0]
    return Mixture(kept, np.log(shares[shares > 0] / shares.sum()))
