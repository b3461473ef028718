"""A base and an envelope for a surrogate, and the ceiling under which its sampler runs.

The surrogate costs no evaluations, so these are fitted to as many weighted draws as they need.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fboost.boosting.ceiling import LOG_Z_SE, log_mean_exp
from fboost.boosting.options import PROMISED_ACCEPTANCE
from fboost.core import (
    FAR,
    HUGE,
    MAX_DRAWS,
    NEGLIGIBLE,
    NEGLIGIBLE_KL,
    NUMPY,
    Array,
    Rng,
    Sample,
    counted,
    largest_power,
    relative_weights,
    to_float32,
    truncated_weights,
)
from fboost.densities.boosted import SHARPNESS
from fboost.densities.density import Density, draw, log_prob
from fboost.densities.gaussian import Gaussian, GaussianMixture, widening
from fboost.densities.mixture import blend
from fboost.densities.taught import TaughtDensity
from fboost.densities.transformed import through
from fboost.teaching.derivatives import value_and_gradient
from fboost.teaching.excess import AIMED_EXCESS, SurrogateRatios
from fboost.teaching.lessons import Learned
from fboost.teaching.regression import COVERED_DEPTH
from fboost.teaching.slices import Walk, through_warps
from fboost.training.covariance import raw_error
from fboost.training.em import cover
from fboost.training.margins import power_margins
from fboost.training.soap import BATCH
from fboost.training.warped_mixture import warped_mixture
from fboost.training.warps import column_warps, warped
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import Warps, inverse_all

_TRIAL_DRAWS, _REFIT_ROWS = 24_576, 6000  # for each candidate, and for the next to be fitted to
_DRAWS, _MAX_CELLS = 65_536, 16_000_000  # for the last one: at the least, and at the most
_SCOUT_SHARE = 0.125  # of the draws, to weigh any mass that a candidate has missed
_FAST = 0.12  # an acceptance that is not worth another refit
_CAPPED_ACCEPTANCE = 1.25 * PROMISED_ACCEPTANCE
# In the spread of a Gaussian's squared radius; and the share of each that is a Student-t.
_WIDENING, _STUDENT_SHARE = 0.3, 0.2
_PATCH_SHARE, _MAX_PATCHES = 0.15, 3  # which leave the base over half of the envelope
_EMPHASIS, _PATCH_ROWS = 3.0, 60  # a power of the shortfall, flattened to leave so many a column
_FEW, _MAX_WARPED = 12, 32  # columns, up to which warps are quick, and up to which they are tried


class Cover(NamedTuple):
    margins: Warps
    warps: Warps
    body: Density
    name: str
    patches: tuple[Density, ...] = ()  # of the envelope, where the base falls short

    def base(self) -> Density:
        return to_float32(through(self.margins + self.warps, self.body))

    def envelope(self) -> Density:
        wider = self.body.widened(widening(_WIDENING, self.body.dim))
        heavy = wider.with_tails(np.array([_STUDENT_SHARE]), np.ones(1), everywhere=True)
        shares = [_PATCH_SHARE] * len(self.patches)
        parts = through(self.margins + self.warps, heavy), *self.patches
        return to_float32(blend(parts, [1 - sum(shares), *shares]))


class _Trial(NamedTuple):
    candidate: Cover
    sample: Sample  # weighted toward the surrogate
    acceptance: float  # or, if that is too low to use, a measure of how near it comes


class Enveloped(NamedTuple):
    density: TaughtDensity
    cover: Cover
    sample: Sample  # weighted toward the surrogate
    log_z_se: float
    excess: float


class EnvelopeFitter:
    def __init__(
        self, support: SupportTransform, learned: Learned, draws: Sample, rng: Rng
    ) -> None:
        self._support, self._network = support, learned.surrogate
        self._draws, self._covered, self._rng = draws, learned.covered, rng
        heights = self._heights(learned.settled)
        settled = learned.settled[heights > self._heights(draws.rows).min() - COVERED_DEPTH]
        rows = np.vstack([settled, draws.rows[draws.draw(len(learned.settled), rng)]])
        self._scouts = self._rough(Sample.independent(rows))

    def fit(self, normal: Gaussian) -> Enveloped:
        """From this Gaussian, or else from refits for as long as they speed the sampler."""
        best = self._try(Cover((), (), normal, "Gaussian, from gradients"))
        dim = self._draws.dim
        rows, shares = best.sample.rows, best.sample.shares
        slips = (self._heights(rows) - log_prob(normal, rows)).clip(-FAR)
        kl = shares @ (slips - shares @ slips) ** 2 / 2
        is_enough = kl < raw_error(self._draws) + NEGLIGIBLE_KL  # as the draws' own would be
        refits = [self._sliced, self._warped_and_sliced] if dim > 1 else []
        if dim <= _MAX_WARPED:
            refits.insert(0 if dim <= _FEW else len(refits), self._warped)
        for done, refit in enumerate(refits):
            if best.acceptance > _FAST and (done or is_enough):
                break

            trial = self._try(refit(self._pooled(best.sample)))
            if trial.acceptance > min(best.acceptance, _FAST):
                best = trial
        patched = best
        while best.acceptance < _FAST / 2 and len(patched.candidate.patches) < _MAX_PATCHES:
            patched = self._try(self._patched(patched))
            if patched.acceptance > best.acceptance or best.acceptance < PROMISED_ACCEPTANCE:
                best = patched
        found = self._finished(best)
        if found.density.is_capped and not best.candidate.patches:
            return self._finished(best._replace(candidate=self._patched(best)))
        return found

    def _heights(self, rows: Array) -> Array:
        evaluate = partial(self._network.log_density, NUMPY)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.fmax(NUMPY.map_rows(evaluate, rows, BATCH), -HUGE).astype(float)

    def _weighed(self, envelope: Density, count: int) -> tuple[Array, SurrogateRatios]:
        scouts, rng = int(_SCOUT_SHARE * count), self._rng
        rows = np.vstack([draw(envelope, count - scouts, rng), draw(self._scouts, scouts, rng)])
        heights, log_envelope = self._heights(rows), log_prob(envelope, rows).clip(-FAR)
        log_scouts = log_prob(self._scouts, rows) + math.log(_SCOUT_SHARE)
        log_proposal = np.logaddexp(log_envelope + math.log1p(-_SCOUT_SHARE), log_scouts)
        return rows, SurrogateRatios(heights - log_envelope, heights - log_proposal)

    def _ceiling(self, envelope: Density, ratios: SurrogateRatios) -> float:
        """Which at most one of the draws passes: they may show a place that no proposal found."""
        at_draws = self._heights(self._draws.rows) - log_prob(envelope, self._draws.rows).clip(-FAR)
        return max(ratios.ceiling(), float(np.sort(at_draws)[-2]))

    def _try(self, candidate: Cover) -> _Trial:
        rows, ratios = self._weighed(envelope := candidate.envelope(), _TRIAL_DRAWS)
        log_acceptance = log_mean_exp(ratios.to_proposal) - self._ceiling(envelope, ratios)
        weights = truncated_weights(ratios.to_proposal)
        sample = Sample.independent(rows, weights)[weights > NEGLIGIBLE * weights.max()]
        # Under a cap, what matters is how little mass it would cut.
        cut = ratios.excess(log_mean_exp(ratios.to_proposal) - math.log(_CAPPED_ACCEPTANCE))
        under_a_cap = PROMISED_ACCEPTANCE / 2 / (1 + cut / AIMED_EXCESS)
        return _Trial(candidate, sample, max(math.exp(log_acceptance), under_a_cap))

    def _pooled(self, sample: Sample) -> Sample:
        """Weighted draws, and the first ones in so far as those are worth as many."""
        draws, size = self._draws, sample.effective_size
        first = draws.effective_size * min(1, draws.effective_size / size)
        weights = np.append(size * sample.shares, first * draws.shares)
        return Sample.independent(np.vstack([sample.rows, draws.rows]), weights)

    def _warped(self, sample: Sample) -> Cover:
        some = sample.at_most(_REFIT_ROWS, self._rng)
        return _named(*warped_mixture(self._support, some, self._rng, levels=4))

    def _sliced(self, sample: Sample, warps: Warps = (), margins: Warps = ()) -> Cover:
        both, some = margins + warps, sample.at_most(_REFIT_ROWS, self._rng)

        def at(rows: Array) -> tuple[Array, ...]:
            with np.errstate(all="ignore"):
                return through_warps(both, rows, *value_and_gradient(self._network, rows))

        def evaluate(rows: Array) -> tuple[Array, Array]:
            _, values, gradients = at(inverse_all(NUMPY, both, rows)[0] if both else rows)
            return values, gradients

        rows, _, gradients = at(some.rows.astype(float))
        kept = (np.abs(gradients) < FAR).all(1)
        walk = Walk(replace(some, rows=rows)[kept], gradients[kept])
        return _named(
            margins, warps, walk.mixture(walk.slices(evaluate, BATCH + 6 * some.dim, self._rng))
        )

    def _warped_and_sliced(self, sample: Sample) -> Cover:
        some = sample.at_most(_REFIT_ROWS, self._rng)
        margins = power_margins(self._support, replace(some, rows=some.rows.astype(float)))
        return self._sliced(sample, column_warps(warped(some, margins), None), margins)

    def _patched(self, trial: _Trial) -> Cover:
        """First over all that was taught, which a cap would cut, and then where it is thin."""
        candidate, sample = trial.candidate, Sample.independent(self._covered)
        if candidate.patches:
            sample = self._pooled(trial.sample)
            shortfall = self._heights(sample.rows) - log_prob(candidate.envelope(), sample.rows)
            log_weights = np.log(sample.weights) + _EMPHASIS * shortfall.clip(-FAR, FAR)
            power = largest_power(log_weights, _PATCH_ROWS * (sample.dim + 10))
            sample = replace(sample, weights=relative_weights(power * log_weights) + NEGLIGIBLE)
        return candidate._replace(patches=(*candidate.patches, self._rough(sample)))

    def _rough(self, sample: Sample) -> Density:
        levels = 4 if sample.dim <= _FEW else 2
        return Cover((), (), cover(sample, levels, self._rng).density(), "").envelope()

    def _finished(self, trial: _Trial) -> Enveloped:
        envelope = trial.candidate.envelope()
        parts: list[SurrogateRatios] = []
        wanted, most = _DRAWS, _MAX_CELLS // (envelope.dim + 25)
        while (count := len(parts) * MAX_DRAWS) < min(wanted, most):
            parts.append(self._weighed(envelope, MAX_DRAWS)[1])
            if count + MAX_DRAWS >= _DRAWS:
                weights = relative_weights(np.concatenate([part.to_proposal for part in parts]))
                weights = np.minimum(
                    weights, weights.mean() / PROMISED_ACCEPTANCE
                )  # as a cap would
                wanted = weights.var() / (weights.mean() * LOG_Z_SE) ** 2
        ratios = SurrogateRatios(*map(np.concatenate, zip(*parts, strict=True)))
        ceiling, log_weights = self._ceiling(envelope, ratios), ratios.to_proposal
        is_capped = log_mean_exp(log_weights) - ceiling < math.log(PROMISED_ACCEPTANCE)
        if is_capped:
            ceiling = ratios.cap_for(_CAPPED_ACCEPTANCE)
            log_weights = ratios.capped(ceiling)
        weights = relative_weights(log_weights)
        density = TaughtDensity.from_parameters(
            base=trial.candidate.base(),
            surrogate=self._network,
            bound=math.inf,
            alphas=np.ones(1, np.float32),
            envelope=envelope,
            ceiling=np.asarray(ceiling, np.float32),
            is_capped=bool(is_capped),
            sharpness=SHARPNESS,
            log_z=np.asarray(log_mean_exp(log_weights), np.float32),
        )
        se = float(weights.std() / weights.mean() / math.sqrt(len(weights)))
        excess = 0.0 if is_capped else ratios.estimated_excess(ceiling)
        return Enveloped(density, trial.candidate, trial.sample, se, excess)


def _named(margins: Warps, warps: Warps, mixture: GaussianMixture) -> Cover:
    count = len(mixture.means)
    name = counted(count, "warped " * bool(margins + warps) + "Gaussian")
    return Cover(margins, warps, mixture, name)
