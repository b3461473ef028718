"""Fitting a family: the usual search for a base, on rows whose first columns are given."""

from dataclasses import replace

import numpy as np

from fboost.boosting.options import FOR_A_CLOSE_BASE
from fboost.core import (
    HUGE,
    NUMPY,
    REAL,
    Array,
    Host,
    Layout,
    Sample,
    Site,
    Stream,
    fixed_stream,
    progress_bar,
)
from fboost.data.cleaning import clean
from fboost.data.contexts import Parted
from fboost.data.derived import linear_functions
from fboost.data.validation import beyond_float32, check_standardised
from fboost.densities.density import Density, log_prob
from fboost.densities.transformed import Constrained
from fboost.fits.family import ConditionalDensity, Family
from fboost.fits.fitter import SUPPORT_ROWS, held_out
from fboost.fits.report import Report
from fboost.fits.scores import compared_rows, told_apart
from fboost.training.base import TrainingSet, choose_base
from fboost.training.margins import power_margins
from fboost.transforms.preconditioner import Preconditioner
from fboost.transforms.scalars import RealTransform
from fboost.transforms.support import SupportTransform

# In standard units. Real sites follow a regression this far, where float32 still resolves them.
_FAR_CONTEXT = 1e4
# Under a logarithm or a logit that would overflow, so it stops this share of the range further.
_BOUNDED_REACH = 0.5
_NO_ROUNDS = "the Z of a round would depend on the context, so the base serves"


def fit_family(host: Host, parted: Parted, seed: int, progress: bool | None) -> Family:
    contexts, layout, rows, weights = parted
    whole, rng = Layout(contexts.sites + layout.sites), Stream.TRAINING.of(seed)
    sample = clean(whole, rows, weights, Stream.DEQUANTISATION.of(seed), contexts.size)
    given = len(kept := _informative(sample.rows[:, : contexts.size]))
    columns = np.append(kept, np.arange(contexts.size, whole.size))
    sample = replace(sample, rows=sample.rows[:, columns], given=given)
    joint = Layout(tuple(Site(contexts.labels[at], (), (REAL,)) for at in kept) + layout.sites)
    some = sample.at_most(SUPPORT_ROWS, rng)
    own = replace(some, rows=some.rows[:, given:], given=0)
    needs_float64 = beyond_float32(joint, some)
    plain = SupportTransform.fitted(layout.constraints, own)
    check_standardised(layout, plain.standardise(own, float).rows)

    centre, scale = some.quantiles([0.5])[0, :given], some.spread()[:given]
    sample.rows[:, :given] = (sample.rows[:, :given] - centre) / scale
    support = _joint_support(plain, sample.at_most(SUPPORT_ROWS, rng))
    inner, report = _searched(host, joint, support, sample, seed, progress)
    if ignored := np.delete(contexts.labels, kept).tolist():
        note = f"the contexts {ignored} are constant or linear in the others, and have no effect"
        report = replace(report, notes=(note,))
    selector, limits = np.eye(contexts.size)[:, kept], _limits(sample, plain)
    density = ConditionalDensity(selector, centre, scale, limits, Constrained(support, inner))
    preconditioner = Preconditioner.fitted(plain, (), own, layout.event_shape)
    return Family(layout, contexts, preconditioner, density, report, needs_float64)


def _joint_support(plain: SupportTransform, sample: Sample) -> SupportTransform:
    """Its margins have no layers, since the mass that those leave would depend on the context."""
    unchanged = RealTransform.from_parameters(np.ones(sample.given), np.zeros(sample.given))
    support = SupportTransform((unchanged,) * (sample.given > 0) + plain.blocks)
    margins = power_margins(support, support.standardise(sample, float), dense_only=True)
    return replace(support, warps=margins)


def _searched(
    host: Host,
    layout: Layout,
    support: SupportTransform,
    sample: Sample,
    seed: int,
    progress: bool | None,
) -> tuple[Density, Report]:
    train, held = held_out(sample, FOR_A_CLOSE_BASE, rng := Stream.TRAINING.of(seed))
    both = support.standardise(train + held)
    data = TrainingSet(layout, support, both[: len(train)], both[len(train) :])
    with progress_bar(progress) as tell:
        base = choose_base(host, data, rng, tell)
        density = base.complete(Stream.REFIT.of(seed))
    unseen = held if len(held) else train
    score = unseen.mean(log_prob(Constrained(support, base.density), unseen.rows).clip(-HUGE))
    return density, Report(
        base.name + ", on power-law margins" * bool(support.warps),
        stopped=_NO_ROUNDS,
        score=score.value - base.optimism,
        score_se=score.se,
        told_apart=_told_apart(density, both),
    )


def _limits(sample: Sample, plain: SupportTransform) -> Array:
    contexts = sample.rows[:, : sample.given]
    margin = _FAR_CONTEXT if plain.heavy.all() else _BOUNDED_REACH * np.ptp(contexts, axis=0)
    return np.stack([contexts.min(0) - margin, contexts.max(0) + margin])


def _informative(contexts: Array) -> Array:
    """The columns that are not constant, nor linear in others as the last indicator is."""
    varying = np.flatnonzero(np.ptp(contexts, axis=0) > 0)
    return (
        np.delete(varying, list(linear_functions(contexts[:, varying])))
        if len(varying)
        else varying
    )


def _told_apart(density: Density, standard: Sample) -> float:
    chosen = compared_rows(standard, rng := fixed_stream())
    rows = np.vstack([chosen.rows, density.complete(NUMPY, rng, chosen.rows)])
    return told_apart(rows @ standard.at_most(SUPPORT_ROWS, rng).whitener().T, chosen.groups)
