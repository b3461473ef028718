"""The marginal of a taught fit, tails included.

A marginal's gradient is the mean of the joint one over the other columns (Fisher's identity). So
chains on the joint surrogate, drawn out into the marginal's tails, give noisy gradients to learn.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fboost.core import (
    HUGE,
    NEGLIGIBLE_KL,
    NUMPY,
    Array,
    Layout,
    Rng,
    Sample,
    fixed_stream,
    least_squares,
    spans,
    to_float32,
)
from fboost.data.cleaning import as_sample
from fboost.densities.density import log_prob
from fboost.densities.gaussian import Gaussian
from fboost.densities.surrogate import Surrogate
from fboost.densities.transformed import Constrained, Standardised
from fboost.fits.bases import QUICK
from fboost.fits.fit import Fit
from fboost.fits.fitter import Fitter
from fboost.fits.report import Report
from fboost.teaching.assembly import assembled, covering
from fboost.teaching.derivatives import Derivatives, tail_derivatives, value_and_gradient
from fboost.teaching.envelope import EnvelopeFitter
from fboost.teaching.exploration import Explorer, MarginalExplorer
from fboost.teaching.gaussian import from_gradients
from fboost.teaching.lessons import Learned
from fboost.teaching.powers import powers_of, shown_tails, within_reach
from fboost.teaching.regression import SurrogateTrainer, WhiteRows, depth_weights
from fboost.teaching.slices import restated
from fboost.teaching.teacher import Evaluations
from fboost.training.preconditioning import PRECONDITIONER_ROWS
from fboost.transforms.support import SupportTransform

_RUNS, _MOVES = 3, 24  # of the chains, which make some 75,000 rows
_WIDTH, _STEPS = 48, 900  # few, so that the network averages the noise and does not learn it
_LEVEL_WEIGHT, _BULK = 0.01, 4.0  # of a plain fit's values, to this depth: they only weigh modes
_HUBER = 3.0  # times the usual noise, which a funnel's neck far exceeds
_PLAIN_CELLS, _FEWEST_ROWS = 40_000, 2000  # of the draws for that plain fit, which must be quick
_HELD_OUT = 16_384  # fresh draws, on which the two marginals are compared


class _NoisyTrainer(SurrogateTrainer):
    """Its weights must not depend on a row's own noise, which would bias the mean."""

    noise = 1.0

    def _converted(self, evaluations: Evaluations) -> WhiteRows:
        stretch = tail_derivatives(self.network.tails, evaluations.rows)[0]
        steepness = np.broadcast_to((stretch**-2.0).mean(0), len(evaluations.rows))
        return super()._converted(evaluations)._replace(steepness=steepness.astype(np.float32))

    def _priorities(self) -> Array:
        return np.ones(len(self._examples.values))

    def _loss_slopes(
        self, network: Surrogate, found: Derivatives, batch: WhiteRows
    ) -> tuple[Array, Array]:
        errors, slips = found.value - batch.values, found.gradient - batch.gradients.T
        pulls = _LEVEL_WEIGHT * errors.clip(-1, 1) * (batch.values > -_BULK)
        squares = (slips * slips).sum(0) / batch.steepness
        self.noise += 0.05 * (float(np.median(squares)) + 1e-4 - self.noise)
        weights = np.sqrt(depth_weights(found.value, found.value)) / batch.steepness
        return pulls, slips * (weights / np.sqrt(1 + squares / (_HUBER**2 * self.noise)))


def gaussian_marginal(joint: Fit, normal: Gaussian, columns: list[int], fitter: Fitter) -> Fit:
    """Of a fit that is exactly this Gaussian, in coordinates that differ only by scale."""
    density: Any = joint.density
    free, support = _free_columns(joint.layout, columns), fitter.support
    ends = density.support.inverse_rows(NUMPY, np.outer([0.0, 1.0], np.ones(normal.dim)))
    origin, unit = support.forward(NUMPY, ends[:, columns])[0]
    root = normal.root.astype(float)[:, free] * (unit - origin)
    own = Gaussian.from_moments(origin + normal.mean[free] * (unit - origin), root.T @ root)
    report = Report(joint.report.base, stopped=joint.report.stopped)
    fit = fitter.finished(fitter.sample, Constrained(support, to_float32(own)), report)
    rng, count = fixed_stream(), PRECONDITIONER_ROWS
    far = Explorer(support.standardise(fitter.sample), rng).pushed(count)
    return covering(fit, far, fitter.sample.at_most(count, rng))


def taught_marginal(
    joint: Fit, sample: Sample, columns: list[int], fitter: Fitter, rng: Rng
) -> Fit:
    """From draws of a taught fit, and a fitter of these flat columns of them."""
    support = fitter.support
    some = fitter.sample.at_most(max(_FEWEST_ROWS, _PLAIN_CELLS // support.dim), rng)
    plain = fitter.of_other(some, QUICK, rounds=0).run()
    rows, gradients, known = _noisy_gradients(joint, sample, columns, support, rng)
    standard = support.standardise(fitter.sample.at_most(_HELD_OUT, rng))
    tails = shown_tails(support, replace(standard, rows=standard.rows.astype(float)), known)
    values = log_prob(Standardised(support, plain.density), rows)
    found = Evaluations(rows, values, gradients)
    found = found.take(found.is_sound & (within_reach(tails, rows) == rows).all(1))
    higher = np.flatnonzero(found.values > np.median(found.values))
    bulk = found.take(rng.permutation(higher)[:PRECONDITIONER_ROWS])
    trainer = _NoisyTrainer(bulk, np.ones(len(bulk.rows)), tails, rng)
    trainer.add(found)
    trainer.begin(_WIDTH, _STEPS)
    network, draws = trainer.run(1.0), standard.at_most(PRECONDITIONER_ROWS, rng)
    learned = Learned(network, Explorer(draws, rng).settled(network), found.rows)
    normal = from_gradients(draws, value_and_gradient(network, draws.rows)[1])
    enveloped = EnvelopeFitter(support, learned, draws, rng).fit(normal)

    held = as_sample(joint.layout, joint.resampled(_HELD_OUT, rng), rng)
    held = replace(held, rows=held.rows[:, columns])
    scores = log_prob(Constrained(support, enveloped.density), held.rows)
    lead = held.mean((scores - log_prob(plain.density, held.rows)).clip(-HUGE))
    if lead.value < -2 * math.hypot(lead.se, enveloped.log_z_se) - NEGLIGIBLE_KL:
        return fitter.run().noting("the marginal was refitted to draws, so its tails follow those")
    at_held = support.standardise(held)
    gain = at_held.mean(
        log_prob(enveloped.density, at_held.rows) - log_prob(enveloped.density.base, at_held.rows)
    )
    return assembled(fitter, enveloped, learned.covered, held, gain, None, rng)


def _noisy_gradients(
    joint: Fit, sample: Sample, columns: list[int], support: SupportTransform, rng: Rng
) -> tuple[Array, Array, Array]:
    """Rows in the marginal's own coordinates, gradients there, and the powers at its bounds."""
    density: Any = joint.density
    own, network = density.support, density.inner.surrogate
    free = _free_columns(joint.layout, columns)
    standard = own.standardise(sample).at_most(PRECONDITIONER_ROWS, rng)
    explorer = MarginalExplorer(standard, free, rng)
    rows = np.concatenate([explorer.draws(network, _MOVES) for _ in range(_RUNS)])
    gradients = value_and_gradient(network, rows)[1].astype(float)
    gradients = _less_noise(standard, network, free, rows, gradients)

    def restandardised(step: float) -> Array:
        values = own.inverse_rows(NUMPY, rows.astype(float) + step)
        return support.forward(NUMPY, values[:, columns])[0]

    at, gradients = restated(restandardised, gradients)
    return at.astype("f4"), gradients.astype("f4"), powers_of(network.tails, own.dim)[:, free]


def _free_columns(layout: Layout, columns: list[int]) -> Array:
    """The standardised coordinates of these flat columns, in their order."""
    pairs = zip(
        layout.constraint_columns(), spans(one.dim for one in layout.constraints), strict=True
    )
    by_start = {flat.start: range(free.start, free.stop) for (_, flat), free in pairs}
    return np.array([at for column in columns for at in by_start.get(column, ())])


def _less_noise(
    sample: Sample, network: Surrogate, free: Array, rows: Array, gradients: Array
) -> Array:
    """The gradients by the free columns, less Stein's terms in the others, whose mean is zero."""
    rest = np.setdiff1d(np.arange(sample.dim), free)
    mean, covariance = sample.moments()
    trend = np.linalg.solve(covariance[np.ix_(free, free)], covariance[np.ix_(free, rest)])

    def stein_terms(rows: Array, gradients: Array) -> Array:
        left = rows[:, rest] - mean[rest] - (rows[:, free] - mean[free]) @ trend
        return np.hstack([gradients[:, rest], left * gradients[:, rest] + 1])

    at_draws = value_and_gradient(network, sample.rows)[1].astype(float)
    terms = np.hstack([stein_terms(sample.rows, at_draws), sample.rows[:, free] - mean[free]])
    slopes = least_squares(terms.T, at_draws[:, free].T, sample.weights).T[: 2 * len(rest)]
    return gradients[:, free] - stein_terms(rows, gradients) @ slopes
