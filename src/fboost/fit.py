"""A finished fit: all that a distribution holds, and all that a file saves."""

import hashlib
from dataclasses import replace
from typing import Self

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.densities.boosted import Boosted
from fboost.densities.charted import Constrained, Standardised
from fboost.densities.density import Density, sample_in_chunks
from fboost.densities.gaussian import Gaussian
from fboost.densities.splines import Spline
from fboost.densities.warped import Bend
from fboost.fitting.reparameterisation import crossable_columns, strong_bend
from fboost.fitting.sample import Sample
from fboost.fitting.splines import gaussianising
from fboost.records import Record, map_arrays
from fboost.report import Report
from fboost.space.chart import Chart
from fboost.space.frame import Frame
from fboost.space.layout import Layout, Site, spans

_FRAME_ROWS = 20_000


class Fit(Record):
    layout: Layout
    frame: Frame
    site_frames: tuple[Frame, ...]  # for each named site alone
    density: Density  # of flat rows in the user's coordinates
    report: Report
    needs_float64: str  # why, if it does
    absorbed: str = ""  # the fingerprints of any fits that were the priors of its draws

    @classmethod
    def framing(
        cls,
        layout: Layout,
        chart: Chart,
        sample: Sample,
        density: Density,
        report: Report,
        needs_float64: str,
    ) -> Self:
        """With frames that suit the sample, whose rows are in the user's coordinates."""
        sample = sample.at_most(_FRAME_ROWS, np.random.default_rng(0))
        bend = strong_bend(chart, sample, density)
        crossable = {} if bend else crossable_columns(chart, sample, density)

        def warp(free: slice) -> Bend | Spline | None:
            if bend and free == slice(0, chart.freedom):
                return bend
            places = enumerate(range(free.start, free.stop))
            own = {index: crossable[place] for index, place in places if place in crossable}
            return gaussianising(own, free.stop - free.start) if own else None

        def site_frame(site: Site, span: slice, free: slice) -> Frame:
            part = replace(sample, rows=sample.rows[:, span])
            return Frame.fitted(Chart.fitted(site.regions, part), part, site.shape, warp(free))

        freedoms = spans(sum(region.freedom for region in site.regions) for site in layout.sites)
        pairs = zip(layout.site_columns(), freedoms, strict=True)
        site_frames = [site_frame(site, span, free) for (site, span), free in pairs if layout.named]
        frame = Frame.fitted(chart, sample, layout.event_shape, warp(slice(0, chart.freedom)))
        return cls(layout, frame, tuple(site_frames), density, report, needs_float64)

    @property
    def boosted(self) -> Boosted | None:
        inner = self.density.inner if isinstance(self.density, Constrained) else None
        return inner if isinstance(inner, Boosted) and self.report.rounds else None

    def fingerprint(self) -> str:
        """For a fit in NumPy: the same in both hosts and float types, and after saving."""
        arrays: list[Array] = []
        map_arrays(self.frame, lambda array: arrays.append(np.asarray(array, np.float32)))
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]

    @property
    def is_gaussian(self) -> bool:
        """In unconstrained coordinates."""
        return isinstance(self.density, Constrained) and isinstance(self.density.inner, Gaussian)

    @property
    def base(self) -> Self:
        if self.boosted is None:
            return self
        density = constrained(self.frame.chart, self.boosted.base)
        return replace(
            self, density=density, report=Report(self.report.base, stopped="this is the base alone")
        )

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """For a fit in NumPy."""
        return sample_in_chunks(NUMPY, self.density, rng, count).astype(float)


def constrained(chart: Chart, density: Density) -> Density:
    return density.outer if isinstance(density, Standardised) else Constrained(chart, density)
