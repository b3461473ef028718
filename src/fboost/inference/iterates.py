"""Candidates for a proposal, each with what fresh weighted draws say of it."""

import math
from typing import NamedTuple

import numpy as np

from fboost.boosting.ceiling import log_mean_exp
from fboost.core import HUGE, Array, Rng
from fboost.densities.density import Density, draw, log_prob
from fboost.densities.mixture import blend
from fboost.inference.candidates import Candidate
from fboost.inference.defensive import defensive_mixture
from fboost.inference.draws import WeightedDraws, weighed
from fboost.inference.smc import NoMassError
from fboost.models.evaluator import Evaluator
from fboost.teaching.teacher import Evaluations, pooled
from fboost.transforms.support import SupportTransform

_WIDE_SHARE = 0.1  # of the draws, which show where a candidate is too thin
_WORTH_A_COLUMN, _MAX_COLUMNS = 70, 32  # independent draws, which the next fit needs
_HOPELESS = 0.15  # a quality under which yet more draws are not worth their cost
_LARGEST, _NOISE = 3, 0.1  # weights, of which any may be a fluke; and nats of a log mass


class Iterate(NamedTuple):
    candidate: Candidate
    quality: float  # the effective share of its draws, as a proposal
    draws: WeightedDraws
    thin_weights: Array  # toward where it falls short of the target
    log_target: Array
    evaluations: Evaluations
    log_mass: float
    least_log_mass: float  # without its largest weights

    def merit(self, others: list[Iterate]) -> float:
        """Its quality, less what the others have shown it to miss."""
        missed = max(other.least_log_mass for other in others) - self.log_mass
        return self.quality * math.exp(-2 * max(missed - _NOISE, 0))


def try_out(
    candidate: Candidate,
    wide: Density,
    evaluator: Evaluator,
    support: SupportTransform,
    counts: tuple[int, int],
    rng: Rng,
) -> Iterate:
    """On the least of these counts of draws, and on up to the most if those are worth too few."""
    proposal = blend([candidate.density, wide], [1 - _WIDE_SHARE, _WIDE_SHARE])
    (more, most), columns, parts, found = counts, min(support.dim, _MAX_COLUMNS), [], []
    for _ in range(2):
        rows = draw(proposal, evaluator.whole_batches(more), rng, float)
        log_target, evaluations = weighed(evaluator, support, rows)
        found.append(evaluations)
        parts.append((rows, log_target, log_prob(candidate.density, rows), log_prob(wide, rows)))
        rows, log_target, log_fit, log_wide = map(np.concatenate, zip(*parts, strict=True))
        log_weights, _, quality = defensive_mixture(log_target, log_fit, log_wide, _WIDE_SHARE)
        more = min(int(_WORTH_A_COLUMN * columns / max(quality, _HOPELESS)), most) - len(rows)
        if more < len(rows) / 4:
            break
    if not np.isfinite(log_weights).any():
        raise NoMassError(
            "The target is zero or NaN wherever it was fitted. Check the model on its data."
        )
    size = 50 + 20 * min(support.dim, 2 * _MAX_COLUMNS)
    with np.errstate(invalid="ignore"):
        thin = np.fmax(log_weights + 5 * (log_target - np.maximum(log_fit, -HUGE)), -np.inf)
    return Iterate(
        candidate,
        quality,
        WeightedDraws.of(rows, log_weights, size),
        WeightedDraws.of(rows, thin, 3 * size).weights,
        log_target,
        pooled(found),
        log_mean_exp(log_weights),
        log_mean_exp(np.sort(log_weights)[:-_LARGEST]),
    )
