"""A finished fit: all that a distribution holds, and all that a file saves."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fboost.core import NUMPY, Array, Layout, Record, Rng, Sample, counted, fixed_stream, resample
from fboost.data.cleaning import as_sample
from fboost.densities.boosted import FactoredDensity
from fboost.densities.density import Density, draw
from fboost.densities.gaussian import Gaussian
from fboost.densities.mixture import blend
from fboost.densities.taught import TaughtDensity
from fboost.densities.transformed import Constrained, constrained, standard_form
from fboost.fits.extent import Extent
from fboost.fits.report import Report
from fboost.training.preconditioning import PRECONDITIONER_ROWS, preconditioners
from fboost.transforms.preconditioner import Preconditioner
from fboost.transforms.support import SupportTransform

_PROPOSALS = 3  # for each resampled row, which at a taught fit's even weights are worth one draw


class Fit(Record):
    layout: Layout
    preconditioner: Preconditioner
    site_preconditioners: tuple[Preconditioner, ...]  # for each named site alone
    density: Density  # of flat rows in the user's coordinates
    report: Report
    extent: Extent | None  # None in a file that is older than format 3
    has_rounds: bool = False  # of its own, and not only inside a base that is an earlier fit
    needs_float64: str = ""  # why, if it does
    absorbed: str = ""  # the fingerprints of any fits that were the priors of its draws

    @classmethod
    def of(
        cls,
        layout: Layout,
        support: SupportTransform,
        sample: Sample,
        density: Density,
        report: Report,
    ) -> Self:
        """With preconditioners that suit the sample, whose rows are in the user's coordinates."""
        extent = Extent.of(support, density, sample.rows)
        return cls(
            layout, *preconditioners(layout, support, sample, density), density, report, extent
        )

    @property
    def support(self) -> SupportTransform:
        return self.preconditioner.support

    @property
    def boosted(self) -> FactoredDensity | None:
        density: Any = self.density
        return density.inner if self.has_rounds else None

    @property
    def is_taught(self) -> bool:
        """Whether its tails were learned from a target."""
        return isinstance(self.boosted, TaughtDensity) and self.boosted.bound == math.inf

    @property
    def gaussian(self) -> Gaussian | None:
        """The density of standardised rows, if that is simply one."""
        match self.density:
            case Constrained(SupportTransform(warps=()), Gaussian(tails=None) as inner):
                return inner
        return None

    @property
    def base(self) -> Self:
        if self.boosted is None:
            return self
        report = Report(self.report.base, stopped="this is the base alone")
        density = constrained(standard_form(self.support, self.density).support, self.boosted.base)
        return replace(self, density=density, report=report, has_rounds=False)

    def mixed_with(self, parts: Sequence[Density], shares: Sequence[float], note: str) -> Self:
        """A mixture is no product of factors, so it is its own base, and has no rounds."""
        old, count = self.report, len(self.report.rounds)
        name = old.base + f", boosted for {counted(count, 'round')}" * bool(count)
        kept = "stopped", "log_z_se", "acceptance_rate", "model_evaluations", "excess_mass"
        report = Report(name, notes=(*old.notes, note), **{key: getattr(old, key) for key in kept})
        density = blend([self.density, *parts], [1 - sum(shares), *shares])
        return replace(self, density=density, report=report, has_rounds=False)

    def resampled(self, count: int, rng: Rng) -> Array:
        """In NumPy: draws or, if the sampler would reject most, its proposals by their chances."""
        density: Any = self.density
        if not (self.is_taught and self.report.acceptance_rate < 1 / (2 * _PROPOSALS)):
            return draw(density, count, rng, float)
        rows = draw(density.inner.envelope, _PROPOSALS * count, rng)
        chosen = resample(density.inner.acceptance(NUMPY, rows).astype(float), count, rng)
        return density.support.inverse_rows(NUMPY, rows[rng.permutation(chosen)].astype(float))

    def noting(self, *notes: str) -> Self:
        """With those of these notes that are not empty."""
        return self.reporting(notes=(*self.report.notes, *filter(None, notes)))

    def reporting(self, **fields: Any) -> Self:
        return replace(self, report=replace(self.report, **fields))

    def extent_or_own(self) -> Extent:
        """For an old file, its own draws stand in for the rows."""
        if self.extent is not None:
            return self.extent
        rows = draw(self.density, PRECONDITIONER_ROWS, fixed_stream(), float)
        return Extent.of(self.support, self.density, rows)

    def beyond(self, rows: Array) -> Array:
        """Which rows lie past what it was fitted on."""
        return self.extent_or_own().excludes(self.support, self.density, rows)

    def fingerprint(self) -> str:
        """For a fit in NumPy: the same in both hosts and float types, and after saving."""
        arrays = [array for block in self.support.blocks for array in (block.scale, block.centre)]
        values = np.concatenate([*arrays, self.preconditioner.whitening.whitener.ravel()])
        return hashlib.sha256(values.astype("<f4").tobytes()).hexdigest()[:16]


def sample_of(layout: Layout, density: Density, count: int, rng: Rng) -> Sample:
    return as_sample(layout, draw(density, count, rng, float), rng)
