"""A round from a surrogate that is only roughly right: bounded, capped, and stepped by search."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fboost.boosting.ceiling import LogRatios, normalise
from fboost.boosting.options import PROMISED_ACCEPTANCE
from fboost.boosting.rounds import Round
from fboost.core import (
    HUGE,
    MAX_DRAWS,
    NEGLIGIBLE_KL,
    NUMPY,
    Array,
    Estimate,
    Rng,
    Sample,
    to_float32,
)
from fboost.densities.boosted import SHARPNESS
from fboost.densities.density import Density, draw, log_prob
from fboost.densities.local_scales import ScaledSurrogate
from fboost.densities.surrogate import Surrogate
from fboost.densities.taught import TaughtDensity
from fboost.densities.transformed import Constrained, constrained, through
from fboost.fits.fit import Fit
from fboost.fits.fitter import Fitter
from fboost.fits.report import Report
from fboost.fits.scores import scored

_BOUND = 5.0  # of the logit, which keeps the base's tails where the surrogate has not been taught
_DRAWS = 32_768
# The least acceptance. It rises with the columns, as the cost of a proposal does.
_MIN_ACCEPTANCE, _A_COLUMN, _ENOUGH = 2 * PROMISED_ACCEPTANCE, 0.001, 0.15
_LOG_Z_SE = 0.01  # since at so low an acceptance the usual error takes millions of draws
_SIGNIFICANCE = 1.25  # standard errors of gain, which for a fitted step is a test at 2.5 sigma


def round_record(
    density: TaughtDensity, data: Sample, drawn: Array, gain: Estimate, kl: float | None
) -> Round:
    """From rows of the target, and draws from the base."""
    at_data, at_drawn = (_logits(density, rows) for rows in (data.rows, drawn))
    centre = (data.shares @ at_data + at_drawn.mean()) / 2 if density.bound == math.inf else 0.0
    bound = min(density.bound, float(np.abs(np.append(at_data, at_drawn) - centre).max()))
    mu, nu = (data.shares @ at_data - centre) / bound, (centre - at_drawn.mean()) / bound
    return Round(
        float(density.alphas[0]), *gain, float(mu), float(nu), bound, float(len(drawn)), kl
    )


def _logits(density: TaughtDensity, rows: Array) -> Array:
    with np.errstate(over="ignore"):
        return (
            NUMPY.map_rows(lambda some: density.logits(NUMPY, some)[1][0], rows)
            .astype(float)
            .clip(-HUGE, HUGE)
        )


class Step(NamedTuple):
    density: TaughtDensity  # not yet normalised
    record: Round
    at_held: Array  # its log-ratio to the base

    def finished(
        self, base: Density, report: Report, stopped: str, rng: Rng, se: float = _LOG_Z_SE
    ) -> tuple[TaughtDensity, Report] | None:
        """Normalised, on a base with this report, unless its sampler would be too slow."""
        final, log_z, rate = normalise(
            replace(self.density, base=base), rng, PROMISED_ACCEPTANCE, se
        )
        if rate < PROMISED_ACCEPTANCE:
            return None
        se = math.hypot(log_z.se, report.log_z_se)
        return final, Report(report.base, (self.record,), stopped, log_z.value, se, rate)


def bounded_step(
    base: Density,
    held: Sample,
    surrogate: Surrogate | ScaledSurrogate,
    rng: Rng,
    earlier: float = 0.0,
    least: float = _MIN_ACCEPTANCE,
) -> Step | None:
    """If it gains more than `earlier` on the held-out rows."""
    level = np.median(surrogate.log_density(NUMPY, held.rows) - log_prob(base, held.rows))
    density = TaughtDensity.from_parameters(
        base=base,
        surrogate=surrogate.raised(-level),
        bound=_BOUND,
        alphas=np.ones(1, np.float32),
        envelope=None,
        ceiling=np.zeros(()),
        is_capped=True,
        sharpness=SHARPNESS,
        log_z=np.zeros(()),
    )
    drawn = draw(base, _DRAWS, rng)
    logits = _logits(density, drawn), _logits(density, held.rows)
    least = float(np.clip(_A_COLUMN * held.dim, least, _ENOUGH))
    before = LogRatios(np.zeros(_DRAWS), np.zeros(len(held)), held.shares, least)
    alpha = before.best_alpha(*logits)
    capped = before.stepped(alpha, *logits).lowest_ceiling()
    gain = held.mean(capped.held)
    if not gain._replace(value=gain.value - earlier).exceeds(NEGLIGIBLE_KL, _SIGNIFICANCE):
        return None
    density = replace(
        density, alphas=np.array([alpha], "f4"), ceiling=np.asarray(capped.ceiling, "f4")
    )
    return Step(density, round_record(density, held, drawn[:MAX_DRAWS], gain, None), capped.held)


def with_step(
    plain: Fit, fitter: Fitter, surrogate: Surrogate | ScaledSurrogate, stopped: str, rng: Rng
) -> Fit | None:
    """In the place of the rounds of a plain fit, if the fitter's held-out rows prefer that.

    The fitter has run, and shares the plain fit's support.
    """
    held, margins = fitter.support.standardise(fitter.held), fitter.data.support.warps
    base, earlier = fitter.base, sum(one.gain for one in plain.report.rounds)
    step = bounded_step(to_float32(through(margins, base.density)), held, surrogate, rng, earlier)
    report = Report(base.name, log_z_se=base.log_z_se)
    if not (
        step and (done := step.finished(through(margins, fitter.final_base), report, stopped, rng))
    ):
        return None
    fit = replace(
        plain, density=Constrained(fitter.support, done[0]), report=done[1], has_rounds=True
    )
    log_base = log_prob(constrained(fitter.data.support, base.density), fitter.held.rows)
    return scored(fit, fitter.sample, held.mean(log_base.clip(-HUGE) + step.at_held))
