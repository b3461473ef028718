"""Forward draws of some sites of a fit, given values of the others that may be traced.

A Gaussian fit has them in closed form. For any other, a Gaussian mixture's conditional proposes,
one proposal is resampled by its weight, and local moves follow (Tjelmeland 2004), which matter
where the given values are far out.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from fboost.core import NUMPY, Array, ArrayOps, Key, Record, Rng, Shape, fixed_stream, total_dim
from fboost.densities.density import Density
from fboost.densities.gaussian import GaussianMixture
from fboost.densities.transformed import Standardised
from fboost.fits.fit import Fit, sample_of
from fboost.training.em import Components, cover, join
from fboost.transforms.support import SupportTransform

# Of the mixture: 32 components with 150 rows each, and a little too wide, as a proposal must be.
_ROWS, _DOUBLINGS, _BLUR = 5000, 5, 0.3
_WIDE_SHARE, _WIDE_VARIANCE = 0.05, 2.0  # of one Gaussian over all the rows, for far given values
_TRIAL_DRAWS, _TRIAL_PROPOSALS = 32, 512  # which show the weights' variance within a factor of two
# Resampling errs by about the weights' variance over their number, in total variation.
_ERROR, _WORST_ERROR, _MAX_PROPOSALS = 0.005, 0.02, 2048
_MAX_WIDTH, _WIDTH_CELLS = 32, 4096  # proposals at once, and entries of their roots, for memory
_MOVES = np.tile([1.0, 0.3, 0.1, 0.03, 0.01], 4)  # against the wide Gaussian, for any thinness


class Conditional(Record):
    """Its arrays have k components, g given coordinates and f free ones, all standardised."""

    support: SupportTransform
    density: Density
    anchor: Array  # (d,): a row, which stands in for the sites that are not given
    given: Array  # (g + f, g): picks the given coordinates
    free: Array  # (g + f, f)
    joint: GaussianMixture
    log_peaks: Array  # (k,), of the given coordinates' margin
    whiteners: Array  # (k, g, g), likewise
    slopes: Array  # (k, g, f): from the white given coordinates to the free ones' means
    roots: Array  # (k, f, f)
    moves: Array
    proposals: int  # 0 if the mixture is the density
    is_accurate: bool = True

    @classmethod
    def of(cls, fit: Fit, names: Collection[str]) -> Self:
        """For a fit in NumPy, given these sites."""
        support, rng = fit.support, fixed_stream()
        sample = sample_of(fit.layout, fit.density, _ROWS, rng)
        if exact := fit.gaussian:
            root = exact.root.astype(float)
            parts = Components(np.ones(1), exact.mean[None], (root.T @ root)[None])
        else:
            standard = support.standardise(sample)
            wide = Components.of(standard.without_outliers()).weighing(_WIDE_SHARE)
            parts = join(
                cover(standard, _DOUBLINGS, rng, _BLUR).weighing(1 - _WIDE_SHARE),
                wide._replace(covariances=_WIDE_VARIANCE * wide.covariances),
            )
        dims = [total_dim(site.constraints) for site in fit.layout.sites]
        known = np.repeat([site.name in names for site in fit.layout.sites], dims)
        order, count, places = np.argsort(~known, kind="stable"), known.sum(), np.eye(len(known))
        roots = np.linalg.cholesky(parts.covariances[:, order][:, :, order])
        margins = roots[:, :count, :count]
        made = cls(
            support,
            fit.density,
            sample.rows[0],
            places[:, known],
            places[:, ~known],
            parts.density(),
            np.log(parts.counts) - np.linalg.slogdet(margins)[1],
            np.linalg.inv(margins).mT,
            roots[:, count:, :count].mT,
            roots[:, count:, count:].mT,
            _MOVES,
            0,
        )
        return made if exact else made._calibrated(sample.rows[:_TRIAL_DRAWS], rng)

    def _calibrated(self, rows: Array, rng: Rng) -> Self:
        variances = []
        for given in self.support.forward(NUMPY, rows)[0][:, None]:
            proposed = self._propose(NUMPY, rng, given, _TRIAL_PROPOSALS)
            with np.errstate(over="ignore"):
                log_weights = self._log_weights(NUMPY, proposed)[:, 0]
            weights = np.exp(log_weights - log_weights.max())
            variances.append(weights.var() / weights.mean() ** 2)
        variance = float(np.mean(variances))
        proposals = int(np.clip(variance / _ERROR, _MAX_WIDTH, _MAX_PROPOSALS))
        is_accurate = variance < _WORST_ERROR * _MAX_PROPOSALS
        return replace(self, proposals=proposals, is_accurate=is_accurate)

    def _propose(self, ops: ArrayOps, key: Key, standard: Array, width: int) -> Array:
        """Rows (width, n, g + f) that keep the given coordinates of these (n, g + f)."""
        choice_key, noise_key = ops.split(key, 2)
        white = ((standard - self.joint.means[:, None]) @ self.given) @ self.whiteners
        log_shares = self.log_peaks[:, None] - 0.5 * (white * white).sum(-1)
        shape = (log_shares.shape[0], width, standard.shape[0])
        chosen = ops.xp.argmax(_with_gumbel(ops, choice_key, log_shares[:, None], shape), axis=0)
        means = (self.joint.means @ self.free)[:, None] + white @ self.slopes
        noise = ops.normal(noise_key, (*shape[1:], 1, self.free.shape[1]), standard)
        free = means[chosen, list(range(shape[2]))] + (noise @ self.roots[chosen])[..., 0, :]
        return standard @ self.given @ self.given.T + free @ self.free.T

    def _log_density(self, ops: ArrayOps, standard: Array) -> Array:
        free = partial(Standardised(self.support, self.density).log_prob, ops)
        *batch, dim = standard.shape
        return ops.map_rows(free, standard.reshape(-1, dim)).reshape(batch)

    def _log_weights(self, ops: ArrayOps, standard: Array) -> Array:
        log_joint = self.joint.log_prob(ops, standard.reshape(-1, standard.shape[-1]))
        return self._log_density(ops, standard) - log_joint.reshape(standard.shape[:-1])

    def draw(self, arguments: tuple[Key, Array], ops: ArrayOps, _: None) -> Array:
        """Rows like these (n, d), with new values for the sites that are not given."""
        key, rows = arguments
        standard, dim = self.support.forward(ops, rows)[0], self.free.shape[1]
        if not self.proposals:
            return self.support.inverse(ops, self._propose(ops, key, standard, 1)[0])[0]
        width = int(np.clip(_WIDTH_CELLS // dim**2, 2, _MAX_WIDTH))
        every = list(range(rows.shape[0]))

        def resample(_: Any, state: tuple[Key, Array, Array]) -> tuple[Key, Array, Array]:
            key, draw_key, choice_key = ops.split(state[0], 3)
            proposed = self._propose(ops, draw_key, standard, width)
            scores = self._log_weights(ops, proposed)
            scores = _with_gumbel(ops, choice_key, scores, scores.shape)
            scores = ops.xp.concat([state[2][None], scores])
            best = ops.xp.argmax(scores, axis=0)
            return key, ops.xp.concat([state[1][None], proposed])[best, every], scores[best, every]

        def move(step: Any, state: tuple[Key, Array]) -> tuple[Key, Array]:
            key, noise_key, choice_key = ops.split(state[0], 3)
            noise = ops.normal(noise_key, (width, rows.shape[0], dim), rows)
            # All lie alike around a centre, so the density alone weighs them.
            steps = (noise - noise[0]) @ self.roots[-1] @ self.free.T
            nearby = state[1] + self.moves[step] / math.sqrt(dim) * steps
            scores = self._log_density(ops, nearby)
            best = ops.xp.argmax(_with_gumbel(ops, choice_key, scores, scores.shape), axis=0)
            return key, nearby[best, every]

        lowest = ops.zeros((rows.shape[0],), rows) - math.inf
        rounds = math.ceil(self.proposals / width)
        state = ops.repeat(rounds, resample, (key, standard, lowest))[:2]
        return self.support.inverse(ops, ops.repeat(len(_MOVES), move, state)[1])[0]


def _with_gumbel(ops: ArrayOps, key: Key, log_weights: Array, shape: Shape) -> Array:
    """The largest of these is a draw by the weights."""
    uniform = ops.clip(ops.uniform(key, tuple(shape), log_weights), 1e-30, 1.0)
    return log_weights - ops.xp.log(-ops.xp.log(uniform))
