"""The ways to make a proposal from weighted draws: from the rows, or from their gradients too."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fboost.core import NUMPY, Array, Rng, Sample, counted, find, to_float32
from fboost.densities.boosted import FactoredDensity
from fboost.densities.density import Density, log_prob
from fboost.densities.gaussian import GaussianMixture, widening
from fboost.densities.local_scales import ScaledSurrogate
from fboost.densities.surrogate import Surrogate
from fboost.densities.transformed import Constrained, Standardised
from fboost.fits.fitter import HELD_OUT_PARTS, Fitter
from fboost.fits.report import Report
from fboost.inference.clusters import cluster_gaussians, grouped
from fboost.teaching.assembly import LEARNED
from fboost.teaching.fitter import MAX_TAUGHT
from fboost.teaching.lessons import STEPS, WIDTH
from fboost.teaching.local_scales import local_scales, scaled_surrogate
from fboost.teaching.regression import COVERED_DEPTH, SurrogateTrainer
from fboost.teaching.slices import Walk
from fboost.teaching.stepping import bounded_step
from fboost.teaching.stored import ValueTrainer
from fboost.teaching.teacher import Evaluations, Teacher
from fboost.training.soap import BATCH
from fboost.transforms.support import SupportTransform

_ROWS = 8192  # that are resampled, past which none of these gains
_CLUSTERED = 2048
_ROWS_A_COLUMN = 4  # in a slice
_WIDENING = 0.1  # in the spread of a Gaussian's squared radius
_MAX_TRAINED = 50_000  # rows, about as many as the network can make use of
# The least of one factor, and of all together, since a proposal is drawn from many times.
_ACCEPTANCE, _NESTED_ACCEPTANCE = 0.12, 0.04
_FINEST_Z = 0.001  # a standard error of log Z, under which a factor would take too many draws


class Candidate(NamedTuple):
    density: Density  # in the user's coordinates
    report: Report


def from_rows(
    fitter: Callable[[Sample], Fitter], sample: Sample, centred: SupportTransform
) -> Candidate:
    """With any warp of the support undone after the fit, which sees the rows that it has moved."""
    if not centred.warps:
        return Candidate(*fitter(sample).trained().outcome())
    plain = SupportTransform(centred.blocks)
    moved = plain.inverse_rows(NUMPY, centred.forward(NUMPY, sample.rows)[0])
    density, report = fitter(replace(sample, rows=moved)).trained().outcome()
    return Candidate(Constrained(centred, Standardised(plain, density)), report)


def _resampled(found: Evaluations, weights: Array, rng: Rng) -> tuple[Evaluations, Sample]:
    numbers = Sample.independent(np.arange(len(weights)), weights)[
        (weights > 0) & np.isfinite(found.values)
    ]
    kept = numbers.at_most(_ROWS, rng)
    some = found.take(kept.rows)
    return some, Sample.independent(some.rows.astype(float), kept.weights)


def _mixture(support: SupportTransform, mixture: GaussianMixture) -> Candidate:
    wider = to_float32(mixture.widened(widening(_WIDENING, mixture.dim)))
    name = f"{counted(len(mixture.means), 'Gaussian')}, from gradients"
    return Candidate(Constrained(support, wider), Report(name))


def from_clusters(
    support: SupportTransform, found: Evaluations, weights: Array, rng: Rng
) -> Candidate:
    some, sample = _resampled(found, weights, rng)
    chosen = sample.draw(_CLUSTERED, rng)
    labels = grouped(sample.rows[chosen], rng)
    rough = cluster_gaussians(
        sample.rows[chosen], some.gradients[chosen], np.zeros(len(chosen)), labels
    )
    labels = np.unique(
        rough.density().log_terms(NUMPY, sample.rows).argmax(0), return_inverse=True
    )[1]
    given = sample.rows, some.gradients.astype(float), np.log(sample.weights)
    # Gradients mislead where clusters are only the pieces of one mode.
    options = [cluster_gaussians(*given, one).density() for one in (0 * labels, labels)]
    return _mixture(support, min(options, key=lambda one: _spread(one, some, sample.shares)))


def _spread(density: Density, found: Evaluations, shares: Array) -> float:
    """Of the target's log-ratio to it, which fitting to the rows hardly flatters."""
    ratios = found.values - log_prob(density, found.rows)
    return float(shares @ (ratios - shares @ ratios) ** 2)


def from_slices(teacher: Teacher, found: Evaluations, weights: Array, rng: Rng) -> Candidate | None:
    """Along the direction in which the target grows steeper, as down a funnel."""
    some, sample = _resampled(found, weights * found.is_sound, rng)
    count = teacher.evaluator.whole_batches(_ROWS_A_COLUMN * sample.dim)
    if teacher.budget < 16 * count or sample.effective_size < 2 * sample.dim:
        return None

    walk = Walk(sample, some.gradients)
    evaluate = partial(teacher.within, teacher.budget)
    return _mixture(teacher.support, walk.mixture(walk.slices(evaluate, count, rng)))


def with_factor(
    base: Candidate,
    support: SupportTransform,
    found: Evaluations,
    weights: Array,
    se: float,
    rng: Rng,
) -> Candidate | None:
    """With a bounded step toward a surrogate, which spends no evaluation on what it rejects."""
    # Factors on factors multiply the proposals for a draw.
    cost = math.prod(one.proposals_per_draw for one in find(base.density, FactoredDensity))
    least = max(_ACCEPTANCE, _NESTED_ACCEPTANCE * cost)
    if support.dim > MAX_TAUGHT or se < _FINEST_Z or least > 0.5:
        return None
    is_held = rng.random(len(weights)) < 1 / HELD_OUT_PARTS
    (draws, sample), held = (_resampled(found, weights * part, rng) for part in (~is_held, is_held))
    others = found.take(np.flatnonzero(~is_held & (np.abs(found.rows) < 10).all(1))[-_MAX_TRAINED:])
    surrogate = _surrogate(support, draws, sample.weights, others, rng)
    inner = Standardised(support, base.density)
    if (step := bounded_step(inner, held[1], surrogate, rng, least=least)) is None:
        return None
    if (done := step.finished(inner, base.report, LEARNED, rng, se)) is None:
        return None
    return Candidate(Constrained(support, done[0]), done[1])


def _surrogate(
    support: SupportTransform, draws: Evaluations, weights: Array, others: Evaluations, rng: Rng
) -> Surrogate | ScaledSurrogate:
    if draws.is_sound.mean() < 0.5:
        blind = ValueTrainer(draws, weights, None, rng)
        blind.add(others.take(others.values > draws.values.min() - COVERED_DEPTH))
        blind.checks = draws.take(slice(BATCH))
        blind.begin(WIDTH, 2 * STEPS)
        return blind.run_for_a_step()
    draws, weights = draws.take(draws.is_sound), weights[draws.is_sound]
    if scales := local_scales(support, draws):
        return scaled_surrogate(scales, draws, weights, rng)
    trainer = SurrogateTrainer(draws, weights, None, rng)
    trainer.add(others)
    trainer.begin(WIDTH, STEPS)
    return trainer.run_for_a_step()
