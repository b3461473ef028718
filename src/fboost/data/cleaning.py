"""Third step: rows that are validated, merged, grouped into chains and dequantised."""

from dataclasses import replace

import numpy as np

from fboost.core import HUGE, Array, Layout, Rng, Sample
from fboost.data.chains import count_walkers, in_blocks
from fboost.data.dequantisation import dequantise, merge_repeats, off_bounds
from fboost.data.grids import histogram, is_lattice
from fboost.data.point_masses import find_point_masses
from fboost.data.validation import (
    check_columns,
    check_rows,
    check_values,
    check_vector_point_masses,
    check_worth,
)

# Against the largest weight. A million such rows together would not move a fit.
_NEGLIGIBLE_WEIGHT = 1e-12


def clean(layout: Layout, listed: Array, stated: Array | None, rng: Rng, given: int = 0) -> Sample:
    """Weighted rows strictly inside the support, from those listed and any weights stated.

    The first `given` columns are a context, which needs no density and stays as it is.
    """
    weights = np.ones(len(listed)) if stated is None else stated
    kept = weights > _NEGLIGIBLE_WEIGHT
    rows, weights = check_values(layout, listed[kept]), weights[kept]
    if stated is not None and not given and is_lattice(layout, listed):
        sample = histogram(layout, listed, rows, weights, rng)
        off_bounds(layout, sample.rows, rng)
        return sample
    walkers = count_walkers(np.where(kept[:, None], listed, rows.mean(0)))
    if walkers > 1:
        order = np.argsort(np.flatnonzero(kept) % walkers, kind="stable")
        rows, weights = rows[order], weights[order]
    check_rows(layout, len(rows), weighted=not kept.all())
    point_masses = find_point_masses(layout, rows, weights, given)
    rows, weights = merge_repeats(rows, weights, point_masses, rng, given)
    if len(rows) > 1:  # a lone row is better described as constant columns
        check_worth(layout, weights, weighted=stated is not None)
    check_vector_point_masses(layout, Sample.independent(rows, weights))
    check_columns(layout, replace(Sample.independent(rows, weights), given=given))
    sample = replace(in_blocks(rows, weights), given=given)
    dequantise(layout, sample, point_masses, rng)
    return sample


def as_sample(layout: Layout, rows: Array, rng: Rng, weights: Array | None = None) -> Sample:
    """Our own draws, with copies of one particle in one group and no row rounded onto a bound."""
    usable = (np.abs(rows) < HUGE).all(1)
    rows, weights = np.array(rows[usable], float), None if weights is None else weights[usable]
    groups = np.unique(rows[:, -1] + rows[:, 0], return_inverse=True)[1]
    sample = replace(Sample.independent(off_bounds(layout, rows, rng), weights), groups=groups)
    return sample[sample.weights > 1e-9]
