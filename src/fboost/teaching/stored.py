"""A round from the values that a sampler stored with its draws, where it gave no gradients."""

import numpy as np
from scipy.spatial import KDTree

from fboost.core import NUMPY, Array, Sample, Stream
from fboost.densities.density import log_prob
from fboost.densities.surrogate import Surrogate
from fboost.fits.fit import Fit
from fboost.fits.fitter import HELD_OUT_PARTS, Fitter
from fboost.teaching.derivatives import Derivatives
from fboost.teaching.fitter import MAX_TAUGHT
from fboost.teaching.powers import shown_tails
from fboost.teaching.regression import SurrogateTrainer, WhiteRows
from fboost.teaching.stepping import with_step
from fboost.teaching.teacher import Evaluations
from fboost.training.soap import BATCH, Parameters

_WIDTH, _STEPS, _DECAY = 32, 1500, 0.3  # small and held in, since each row tells one number
_HUBER = 0.5  # nats
_MAX_ROWS = 50_000  # about as many as the network can make use of


class ValueTrainer(SurrogateTrainer):
    checks: Evaluations  # at rows that it is not trained on

    def _start_as_gaussian(self, weights: Array) -> None:
        dim = len(self.network.whitener)
        self.network.linear[:dim], self.network.head_bias[-1] = np.eye(dim), dim / 2

    def _priorities(self) -> Array:
        return np.ones(len(self._examples.values))

    def _score(self, parameters: Parameters) -> float:
        white, values, *_ = self._converted(self.checks)
        errors = self._network_at(parameters).forward(NUMPY, white.T).value - values
        return -float(np.sqrt(_HUBER**2 + errors**2).mean())

    def _loss_slopes(
        self, network: Surrogate, found: Derivatives, batch: WhiteRows
    ) -> tuple[Array, Array]:
        errors = found.value - batch.values
        return errors / np.sqrt(_HUBER**2 + errors**2), np.zeros_like(found.gradient)


def with_stored_values(fitter: Fitter, listed: Array, values: Array, progress: bool | None) -> Fit:
    """The values are at the rows as they were listed, before any were merged or moved."""
    plain, rng = fitter.run(progress), Stream.TEACHING.of(fitter.seed)
    judging, support = fitter.holding_out(), fitter.support
    if support.dim > MAX_TAUGHT:
        return plain.noting(f"the stored values were not used: there are over {MAX_TAUGHT} columns")
    known, log_jacobian = support.forward(NUMPY, listed)
    usable = np.isfinite(values) & (log_jacobian > -np.inf)
    finder, values = KDTree(known[usable]), values[usable]

    def evaluations(sample: Sample) -> Evaluations:
        rows, log_jacobian = support.forward(NUMPY, sample.rows)
        heights = values[finder.query(rows)[1]] - log_jacobian
        return Evaluations(rows.astype(np.float32), heights, np.full_like(rows, np.nan))

    train, checks = judging.train.at_most(_MAX_ROWS, rng).split(HELD_OUT_PARTS, rng)
    trainer = ValueTrainer(
        evaluations(train),
        train.weights,
        shown_tails(support, support.standardise(train, float)),
        rng,
    )
    trainer.checks = evaluations(checks.at_most(4 * BATCH, rng))
    trainer.begin(_WIDTH, _STEPS, _DECAY)
    stopped = "the factor was learned from the stored values"
    if fit := with_step(plain, judging, trainer.run_for_a_step(), stopped, rng):
        return fit
    found = evaluations(train)
    rises = (
        np.cov(
            found.values + support.forward(NUMPY, train.rows)[1],
            log_prob(plain.density, train.rows),
        )[0, 1]
        > 0
    )
    hint = (
        "" if rises else ". They fall where the draws are dense: pass the log-density, not minus it"
    )
    return plain.noting(f"the stored values were not used: held-out rows gained nothing{hint}")
