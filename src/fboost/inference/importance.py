"""Importance sampling from a given proposal, with second opinions on what it has missed."""

import math
import os
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fboost.boosting.ceiling import log_mean_exp
from fboost.core import (
    NUMPY,
    Layout,
    Model,
    Rng,
    Stream,
)
from fboost.densities.density import Density, log_prob, sample_in_chunks
from fboost.densities.external import ExternalDensity
from fboost.densities.mixture import blend
from fboost.fits.fit import Fit
from fboost.inference.chains import least_budget
from fboost.inference.defensive import defensive_mixture
from fboost.inference.problems import start_support
from fboost.inference.results import MAX_MISSED, ImportanceResult, Weighing, reach, warned
from fboost.inference.scouts import Modes, Scouts
from fboost.models.draws import model_layout
from fboost.models.evaluator import Evaluator, counting
from fboost.models.requirements import require_measure, require_shapes
from fboost.models.structure import Structure, read_structure
from fboost.models.targets import (
    ModelPrior,
    function_target,
    is_log_density,
    model_target,
)

_MIN_SAMPLES = 100  # below which the tail has too few weights for a Pareto k
_PILOT, _PILOT_SHARE = 4096, 0.4  # draws, and the prior's share: enough of both to compare them
_PRIOR_SEES_ALL = 100  # its draws' effective size in the pilot, at which no mode can hide from it
# Evaluations for the chains: as a share of the draws, and at the most.
_CHECK_SHARE, _MOST_CHECK = 0.5, 20_000
_SCOUTING = 60_000  # at the most; a usual search takes a tenth
_REMEDY = (
    "Use evidence(model), or widen the proposal with robustify(0.1), or fit it with fit_target."
)


def run_importance(
    model: Model,
    fit: Fit,
    count: int,
    defensive: float | None,
    checkpoint: str | os.PathLike[str] | None,
    seed: int,
    progress: bool | None,
) -> ImportanceResult:
    if count < _MIN_SAMPLES:
        raise ValueError(f"num_samples must be at least {_MIN_SAMPLES}, not {count}.")
    if defensive is not None and not 0 <= defensive < 1:
        raise ValueError(f"defensive must be at least 0 and below 1, not {defensive}.")
    layout, rng, prior = fit.layout, Stream.IMPORTANCE.of(seed), None
    if is_log_density(model):
        target = function_target(model, layout)
    else:
        layout, found = _match(model, fit)
        model = model.suited_to(facts.distribution for facts in found.latents.values())
        target = model_target(model, layout, found)
        if all(facts.proper for facts in found.latents.values()):
            # One that has no sampler is an error only if draws are to come from it.
            with suppress(*[ValueError] * (defensive == 0)):
                prior = ExternalDensity.of(ModelPrior(model, layout, found))
    evaluator = Evaluator(model.host, target, _MOST_CHECK, checkpoint)
    proposal, may_hide_modes = fit.density, True
    with counting(evaluator, progress) as tell:
        if prior is not None and defensive is None:
            defensive, may_hide_modes = _pilot(evaluator, proposal, prior, min(count, _PILOT), rng)
        if prior is not None and defensive:
            proposal = blend([proposal, prior], [1 - defensive, defensive])
        tell(10, "weighing")
        weighing = Weighing(evaluator, layout, proposal, fit.report.log_z_se, rng)
        weighing.extend(count)
        tell(60, "second opinions")
        evaluator.economise()
        if not (faults := weighing.faults()):
            weighing.consult_chains(
                int(np.clip(_CHECK_SHARE * count, least_budget(layout), _MOST_CHECK))
            )
            faults = weighing.faults()
        if not faults and prior is not None and may_hide_modes:
            faults = _missed_modes(
                weighing, model_layout(model, found, layout.names, None), prior, rng
            )
    return warned(weighing.result(faults, _REMEDY))


def _pilot(
    evaluator: Evaluator, fit: Density, prior: Density, count: int, rng: Rng
) -> tuple[float, bool]:
    """The prior's share, and whether a mode could hide from it. These draws are not used again, so
    the estimate stays unbiased."""
    rows = sample_in_chunks(
        NUMPY, blend([fit, prior], [1 - _PILOT_SHARE, _PILOT_SHARE]), rng, count
    )
    log_target, log_prior = evaluator.values(rows), log_prob(prior, rows)
    log_weights, share, _ = defensive_mixture(
        log_target, log_prob(fit, rows), log_prior, _PILOT_SHARE
    )
    if not (usable := np.isfinite(log_weights) & np.isfinite(log_prior)).any():
        return share, True
    # The mean square of the prior's own weights.
    squares = log_weights[usable] + log_target[usable] - log_prior[usable]
    log_square = log_mean_exp(squares) - 2 * log_mean_exp(log_weights)
    return share, log_square > math.log(_PILOT_SHARE * count / _PRIOR_SEES_ALL)


def _missed_modes(weighing: Weighing, layout: Layout, prior: Density, rng: Rng) -> list[str]:
    """In the model's own layout, which may be wider than the proposal's."""
    found, count = weighing.weights(), len(weighing.log_weights)
    known = Modes([weighing.proposal], [found.log_mean])
    support, draws = start_support(layout, prior, rng), weighing.resampled(_PILOT)
    scouts = Scouts(weighing.evaluator, support, known, *draws, rng, math.log(reach(count)))
    is_complete = scouts.search(prior, _SCOUTING)
    if (share := -math.expm1(found.log_mean - known.log_mass)) >= MAX_MISSED:
        return [f"climbs from the prior found {share:.0%} of the mass in modes that q lacks"]
    return [] if is_complete else ["climbs from the prior could not rule out other modes"]


def _match(model: Model, fit: Fit) -> tuple[Layout, Structure]:
    """The fit's layout with the model's names, once it is known to cover every latent site."""
    layout = fit.layout
    found = read_structure(model, runs=1)
    if not layout.named:
        if len(found.latents) != 1:
            layout.require_names(f"A model with the latent sites {list(found.latents)}")
        layout = Layout((replace(layout.sites[0], name=next(iter(found.latents))),))
    require_shapes(layout, found)
    if missing := [name for name in found.latents if name not in layout.names]:
        raise ValueError(
            f"The proposal lacks the latent sites {missing}. Fit every latent site, and sum "
            "any discrete ones out of the model."
        )
    for site in layout.sites:
        require_measure(model, site, found)
    return layout, found
