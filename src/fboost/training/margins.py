"""Splines that give bounded columns the power of the gap that their rows show.

Each takes its column from that power law to a standard normal. It takes each bound to a finite
normal score, and so leaves a layer of the normal's tail unused. A density of the scores is positive
and finite there, whatever it is made of, and so the power is exact.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.special import ndtr, ndtri

from fboost.core import EXP_LIMIT, Array, Rng, Sample
from fboost.densities.density import LOG_SQRT_2PI, log_prob
from fboost.training.autoregression import AutoregressionFitter
from fboost.training.base import MIN_WARP_ROWS
from fboost.training.em import cover
from fboost.training.layers import BOX_DEPTH, are_correlated, closed_ends
from fboost.training.normality import looks_gaussian
from fboost.training.orders import along_a_tree, likely_orders
from fboost.training.power_laws import PowerLaw, fit_power_law
from fboost.training.splines import select_knots
from fboost.training.univariate import Column
from fboost.training.warps import as_warps, column_warps, trial_rows, trial_scores, warped
from fboost.transforms.splines import Spline
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import Warps

# The normal's mass in one layer, and in all. A thicker layer keeps the map nearer to a straight
# line, but the sampler must reject whatever lands in it, and its rows count twice.
_LAYER, _ALL_LAYERS = 0.04, 0.08
_STRAY = 5.0  # e-folds past the third largest row, which a half-Cauchy seldom gives
_ROWS = 6000  # of which a few hundred lie near each bound
_NEAR = 0.05  # of the rows, in which a gap and its logarithm part ways
_LEAD_AT_A_BOUND = 0.3  # nats for each of those rows; a funnel gives about one
_INTRICATE = 0.1  # nats a row, which is about all that a funnel's neck is worth
_MAX_LEAD = 5.0  # nats at one row, so that no stray row decides
_CLEAR_LEAD = 0.01  # nats a row, which is two terms of an autoregression on the trial rows
# Under a Gaussian copula the other columns follow a score however far it goes, so it keeps nearly
# its whole range. It takes about this many rows to tell that from a dependence that levels off.
_THIN_LAYER, _COPULA_ROWS = 1e-4, 1000
_EMPTY_LAYER = 1e-16  # where the density vanishes: no draw lands in it, so none is rejected
_KNOTS, _TOLERANCE = 128, 3e-4  # of the log-slope: a coarser one would ripple a flat density
_REACH = 6.0  # the normal score past which a spline is straight: one draw in a billion


class _Margin(NamedTuple):
    law: PowerLaw
    layers: Array  # (2,): the normal's mass below the lower bound, and above the upper

    def scores(self) -> Array:
        below, above = self.layers[:, None] + (1 - self.layers.sum()) * np.stack(self.law.masses())
        return np.where(below < above, ndtri(below), -ndtri(above))


def with_margins(
    support: SupportTransform, sample: Sample, rng: Rng, layers: bool = True
) -> SupportTransform:
    """From standardised rows. Without `layers` it is still a bijection onto all real rows."""
    margins, slopes, offsets = _fitted_margins(support, sample)
    if not margins:
        return support
    dense = [at for at, margin in margins.items() if margin.layers.max() > _EMPTY_LAYER]

    def maps(most: float) -> dict[int, Any]:
        capped = {at: _Margin(law, np.minimum(own, most)) for at, (law, own) in margins.items()}
        return {at: _knots(margin, slopes[at], offsets[at]) for at, margin in capped.items()}

    if layers and dense and sample.dim > 1 and sample.effective_size > _COPULA_ROWS:
        scores = warped(sample, thin := (Spline.through(maps(_THIN_LAYER), sample.dim),))
        if are_correlated(scores, dense) and looks_gaussian(
            warped(scores, column_warps(scores, None))
        ):
            return replace(support, warps=thin)
    sides = sum((margin.layers > _THIN_LAYER).sum() for margin in margins.values())
    knots = maps(layers * _ALL_LAYERS / max(sides, 1))
    return replace(support, warps=_best_warps(knots, {at: knots[at] for at in dense}, sample, rng))


def power_margins(support: SupportTransform, sample: Sample, dense_only: bool = False) -> Warps:
    """Without layers, and with no thought for the other columns.

    They are of all the bounded columns, or only of those that have density at a bound.
    """
    margins, slopes, offsets = _fitted_margins(support, sample)
    maps = {
        at: _knots(_Margin(law, np.zeros(2)), slopes[at], offsets[at])
        for at, (law, layers) in margins.items()
        if layers.max() > _EMPTY_LAYER or not dense_only
    }
    return (Spline.through(maps, sample.dim),) if maps else ()


def shown_powers(support: SupportTransform, sample: Sample) -> Array:
    """(2, d): at each column's lower bound and at its upper, or NaN."""
    powers, (margins, slopes, _) = (
        np.full((2, sample.dim), np.nan),
        _fitted_margins(support, sample),
    )
    for at, (law, _) in margins.items():
        powers[:: int(np.sign(slopes[at])), at][: len(law.powers)] = law.powers
    return powers


def _fitted_margins(
    support: SupportTransform, sample: Sample
) -> tuple[dict[int, _Margin], Array, Array]:
    """By column; and the slope and the offset of each column's link."""
    links = support.links
    signs = np.where(links.upper > links.lower, -1, 1)  # so that a lone bound lies below
    slopes, offsets, margins = signs * links.slope, signs * links.offset, {}
    for at in np.flatnonzero(links.lower + links.upper).tolist():
        column = _without_strays(sample, sample.rows[:, at] * slopes[at] + offsets[at])
        is_interval = bool(links.lower[at] * links.upper[at])
        if found := fit_power_law(column, is_interval, bool(links.periodic[at])):
            margins[at] = _Margin(found[0], _layers(column, *found))
    return margins, slopes, offsets


def _without_strays(sample: Sample, values: Array) -> Column:
    """A row or two far above all the others would buy a power-law tail for the whole column."""
    usual = np.sort(values)[-3]
    kept = values < usual + _STRAY * max(1, (usual - np.median(values)) / 2)
    return Column(sample[kept], values[kept])


def _best_warps(maps: dict[int, Any], dense: dict[int, Any], sample: Sample, rng: Rng) -> Warps:
    """All the margins, unless other columns are plainly simpler in terms of the links.

    So they are in a funnel, whose width follows the logarithm of its scale all the way down. Then
    only the `dense` columns, with density at a bound, keep theirs, after a regression on them.
    """
    dim, everything = sample.dim, (Spline.through(maps, sample.dim),)
    if dim in (1, len(dense)) or sample.effective_size < max(MIN_WARP_ROWS, dim + 5):
        return everything
    if not dense and looks_gaussian(warped(sample, everything)):
        return everything
    more = sample.at_most(_ROWS, rng)
    some = trial_rows(more, rng)
    orders = likely_orders(some, along_a_tree(some, rng))
    orders = np.unique([sorted(order, key=lambda at: at not in dense) for order in orders], axis=0)

    def completed(warps: Warps, order: Array) -> Warps:
        return warps + as_warps(AutoregressionFitter(warped(some, warps), sweeps=2).fit(order))

    def scores(warps: Warps, order: Array) -> Array:
        return trial_scores(more, completed(warps, order))

    if not dense:
        linked, marginal = (
            _best([scores(first, order) for order in orders], more)[1] for first in ((), everything)
        )
        return (
            ()
            if more.shares @ (linked - marginal).clip(-_MAX_LEAD, _MAX_LEAD) > _CLEAR_LEAD
            else everything
        )
    fitter, fewer = AutoregressionFitter(more, sweeps=4), Spline.through(dense, dim)
    options = [(fitter.fit_on_first(order, len(dense)), fewer) for order in orders]
    best = _best([trial_scores(more, warps) for warps in options], more)[0]
    if _is_intricate(warped(more, whole := completed(options[best], orders[best])), rng):
        return everything
    leads = trial_scores(more, whole) - scores(everything, orders[best])
    leads = leads.clip(-_MAX_LEAD, _MAX_LEAD)
    leads -= max(more.shares @ leads, 0)
    # Only at a bound: on intricate rows, two autoregressions differ everywhere by chance.
    low, high = more.quantiles([_NEAR, 1 - _NEAR])
    near = np.hstack(
        [(more.rows <= low)[:, fewer.columns], (more.rows >= high)[:, fewer.columns]]
    ).T
    at_bounds = (more[rows].mean(leads[rows]) for rows in near[closed_ends(fewer).ravel()])
    return (
        options[best]
        if any(lead.exceeds(_LEAD_AT_A_BOUND, 3) for lead in at_bounds)
        else everything
    )


def _best(scores: list[Array], sample: Sample) -> tuple[int, Array]:
    behind = (np.stack(scores) - np.max(scores, axis=0)).clip(-_MAX_LEAD)
    return (index := int((behind @ sample.shares).argmax())), scores[index]


def _is_intricate(sample: Sample, rng: Rng) -> bool:
    """Whether mixtures would find much more. Then a regression first may cost more than a neck."""
    sample = warped(sample, column_warps(sample, None)).without_outliers()
    train, held = sample.split(4, rng)
    plain, mixed = (
        log_prob(cover(train, levels, rng, 0).density(), held.rows) for levels in (0, 2)
    )
    return len(held) > 0 and bool(
        held.shares @ (mixed - plain).clip(-_MAX_LEAD, _MAX_LEAD) > _INTRICATE
    )


def _layers(column: Column, law: PowerLaw, shown: list[bool]) -> Array:
    """About the mass that a smooth density would have past each bound, were it not there."""
    log_gap = special.log_expit if len(shown) == 2 else lambda v: v
    gaps, layers = np.exp(log_gap(column.values)), np.zeros(2)
    spread = Sample.independent(gaps[:, None], column.shares).spread()[0]
    for index, (power, known) in enumerate(zip(law.powers, shown, strict=True)):
        side = 1 - 2 * index
        log_height = law.log_density[-index] - log_gap(side * law.points[-index])
        if known and power <= 1:
            natural = 0.5 * spread * np.exp(min(log_height, EXP_LIMIT))
            # Where the law misfits, the layer must not reach past its share of the rows.
            edge = column.quantiles(abs(index - _LAYER))
            layers[index] = min(natural, _LAYER, np.interp(edge, law.points, law.masses()[index]))
        layers[index] = max(layers[index], _EMPTY_LAYER)
    return layers


def _knots(margin: _Margin, slope: float, offset: float) -> tuple[Array, Array, Array]:
    """In the standardised coordinate, from which the link has this slope and offset."""
    (law, layers), scores = margin, margin.scores()
    log_slopes = law.log_density + np.log1p(-layers.sum()) + 0.5 * scores**2 + LOG_SQRT_2PI
    # So far into a layer's side, the log-slope is a straight line to within the tolerance.
    least = np.where(layers > 0, _TOLERANCE * layers, ndtr(-_REACH))
    kept = (np.stack(law.masses()) > least[:, None]).all(0)
    points, scores, log_slopes = law.points[kept], scores[kept], log_slopes[kept]
    tolerance = _TOLERANCE * (1 + np.minimum(scores**2 / 4, 3) ** 2)
    table = np.stack(select_knots(points, scores, log_slopes, tolerance, _KNOTS))
    for index in np.flatnonzero(layers):
        side, power, (point, score, log_slope) = 2 * index - 1, law.powers[index], table[:, -index]
        last = (
            point + side * BOX_DEPTH / power,
            score + side * np.exp(log_slope) / power,
            log_slope - BOX_DEPTH,
        )
        table = np.insert(table, index * table.shape[1], last, axis=1)
    points, scores, log_slopes = table[:, :: int(np.sign(slope))]
    return (points - offset) / slope, np.sign(slope) * scores, log_slopes + np.log(abs(slope))
