"""A surrogate with its envelope, as a whole fit."""

import math
from dataclasses import replace

from fboost.core import MAX_DRAWS, NUMPY, Array, Estimate, Rng, Sample, to_float32
from fboost.data.cleaning import as_sample
from fboost.densities.density import draw
from fboost.densities.transformed import Constrained, through
from fboost.fits.extent import Extent
from fboost.fits.fit import Fit
from fboost.fits.fitter import Fitter
from fboost.fits.report import Report
from fboost.fits.scores import scored
from fboost.teaching.envelope import Enveloped
from fboost.teaching.stepping import round_record

LEARNED = "the factor was learned from the target's log-density"


def assembled(
    fitter: Fitter,
    found: Enveloped,
    covered: Array,
    held: Sample,
    gain: Estimate,
    kl: float | None,
    rng: Rng,
) -> Fit:
    """`covered` holds standardised rows at which it was taught, and `held` is in the user's."""
    support, density = fitter.support, found.density
    record = round_record(density, found.sample, draw(density.base, MAX_DRAWS, rng), gain, kl)
    acceptance = math.exp(density.log_z - density.ceiling)
    report = Report(
        found.cover.name, (record,), LEARNED, float(density.log_z), found.log_z_se, acceptance
    )
    # The preconditioners take their warps from the base.
    margins, warps, body, *_ = found.cover
    base = Constrained(replace(support, warps=margins), to_float32(through(warps, body)))
    fit = fitter.finished(in_user_rows(fitter, found.sample, rng), base, report)
    fit = replace(fit, density=Constrained(support, density), has_rounds=True)
    return covering(fit.reporting(kl=kl, excess_mass=found.excess), covered, held)


def in_user_rows(fitter: Fitter, sample: Sample, rng: Rng) -> Sample:
    rows = fitter.support.inverse_rows(NUMPY, sample.rows.astype(float))
    return as_sample(fitter.layout, rows, rng, sample.weights / sample.weights.max())


def covering(fit: Fit, covered: Array, held: Sample) -> Fit:
    """With its extent and its score."""
    rows = fit.support.inverse_rows(NUMPY, covered.astype(float))
    return scored(replace(fit, extent=Extent.of(fit.support, fit.density, rows)), held)
