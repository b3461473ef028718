"""Fits of the same sites, one for each event or study."""

import numpy as np

from fboost.core import Layout, Record, fixed_stream
from fboost.data.cleaning import as_sample
from fboost.fits.fit import Fit
from fboost.fits.stack import Stack, StackedPreconditioner
from fboost.training.preconditioning import PRECONDITIONER_ROWS
from fboost.transforms.preconditioner import Preconditioner
from fboost.transforms.support import SupportTransform


class Batch(Record):
    members: tuple[Fit, ...]

    @property
    def layout(self) -> Layout:
        return self.members[0].layout

    @property
    def needs_float64(self) -> str:
        return max(fit.needs_float64 for fit in self.members)

    def preconditioners(self) -> tuple[Preconditioner, StackedPreconditioner]:
        """One for any member, in case the choice among them changes; and each one's own."""
        rng, count = fixed_stream(), PRECONDITIONER_ROWS // len(self.members) + 2
        rows = np.vstack([fit.resampled(count, rng) for fit in self.members])
        sample, layout = as_sample(self.layout, rows, rng), self.layout
        support = SupportTransform.fitted(layout.constraints, sample)
        pooled = Preconditioner.fitted(support, (), sample, layout.event_shape)
        members = Stack.of([fit.preconditioner for fit in self.members])
        return pooled, StackedPreconditioner(**pooled.items(), members=members)
