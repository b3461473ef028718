"""The loop that trains a surrogate: fit it, explore it, ask the teacher there, and again."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fboost.core import Array, Progress, Rng, Sample
from fboost.densities.surrogate import PowerTails, Surrogate
from fboost.teaching.exploration import Explorer
from fboost.teaching.powers import power_tails, within_reach
from fboost.teaching.regression import COVERED_DEPTH, SurrogateTrainer
from fboost.teaching.slices import Walk
from fboost.teaching.teacher import Evaluations, Teacher, pooled

_STAGES = 0.12, 0.3, 0.55, 1.0  # of a schedule, after each of which the chains explore
_PUSHED, _EXPLORED = 12_288, 8192  # rows, past which a network of this size learns no more
_PUSHED_SHARE, _EXPLORED_SHARE = 0.12, 0.06  # of the budget, which leaves half for the rest
WIDTH, STEPS, _WIDER = 64, 1200, 128  # which suit most posteriors, and a regression on many rows
CLOSE = 0.04  # nats of mean error over the covered depths, which moves a far posterior by 0.03 sd
HOPELESS = 1.5  # nats of that error, past which only a short and bounded step can gain
_WALK_SHARE, _ROWS_A_COLUMN, _KEPT_ROWS = 0.15, 4, 128  # of the budget; in a slice, and to train on
_WORK = 5e8  # for both schedules, in the units of `_step_cost`: about seven seconds


class Learned(NamedTuple):
    surrogate: Surrogate  # with its typical value near zero
    settled: Array  # where chains on it came to rest
    covered: Array  # rows at which it has been taught, down to the covered depth
    error: float = 0.0  # nats, at such rows before it had seen them


def _step_cost(dim: int, width: int) -> int:
    """About the multiplications for each row of a batch."""
    return (width + 32) * (width + 4 * dim + 100) * 6


def _schedules(dim: int) -> list[tuple[int, int]]:
    """Widths and steps: a quick one and then a wider, or just one if there is no time for both."""
    steps = int((_WORK - STEPS * _step_cost(dim, WIDTH)) / _step_cost(dim, _WIDER))
    if steps >= STEPS / 2:
        return [(WIDTH, STEPS), (_WIDER, steps)]
    widths = [
        width for width in range(WIDTH, _WIDER, 16) if STEPS * _step_cost(dim, width) < 0.9 * _WORK
    ]
    return [(max(widths, default=WIDTH), STEPS)]


def learn(
    teacher: Teacher,
    draws: Evaluations,
    weights: Array,
    rng: Rng,
    tell: Progress,
    close: float,
) -> Learned:
    sample = Sample.independent(draws.rows, weights)
    tails, explorer = power_tails(teacher, sample, rng), Explorer(sample, rng)
    seen = [draws]

    def ask(rows: Array) -> Evaluations:
        rows = within_reach(tails, rows)
        rows = rows[teacher.resolves(rows)]
        seen.append(teacher(rows) if len(rows) else draws.take(slice(1)))
        return seen[-1]

    reached = (within_reach(tails, draws.rows) == draws.rows).all(1)
    trainer = SurrogateTrainer(draws.take(reached), weights[reached], tails, rng)
    trainer.add(ask(explorer.pushed(teacher.affordable(_PUSHED_SHARE, _PUSHED))))
    seen.append(walked := _along_a_neck(teacher, sample, draws, tails, rng))
    trainer.add(walked)
    explorer.add_starts(walked.rows)
    error = math.inf
    for number, (width, steps) in enumerate(_schedules(sample.dim)):
        trainer.begin(width, steps)
        for fraction in _STAGES[number:]:
            tell(40 * (number + fraction), "learning the target")
            network = trainer.run(fraction)
            if count := teacher.affordable(_EXPLORED_SHARE, _EXPLORED):
                error = trainer.error(fresh := ask(explorer.explore(network, count)))
                trainer.add(fresh)
        if not close <= error < HOPELESS:
            break
    rows, values, _ = pooled(seen)
    covered = rows[values > np.median(draws.values) - COVERED_DEPTH]
    return Learned(network, explorer.settled(network), covered, error)


def _along_a_neck(
    teacher: Teacher, sample: Sample, draws: Evaluations, tails: PowerTails | None, rng: Rng
) -> Evaluations:
    """Some rows of each slice of a walk on the target itself, as far as the budget allows."""
    seen, count = (
        [draws.take(slice(0))],
        teacher.evaluator.whole_batches(_ROWS_A_COLUMN * sample.dim),
    )
    most = teacher.spent + teacher.affordable(_WALK_SHARE, teacher.budget)

    def evaluate(rows: Array) -> tuple[Array, Array]:
        is_near = teacher.resolves(rows) & (within_reach(tails, rows) == rows).all(1)
        found = Evaluations(rows.astype(np.float32), *teacher.within(most * is_near.all(), rows))
        if found.is_sound.any():
            seen.append(found.take(slice(_KEPT_ROWS)))
        return found.values, found.gradients

    if sample.dim > 1:
        Walk(replace(sample, rows=sample.rows.astype(float)), draws.gradients).slices(
            evaluate, count, rng
        )
    return pooled(seen)
