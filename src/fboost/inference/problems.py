"""A target, with all that is known of it before it is evaluated."""

import os
from typing import Any, NamedTuple

import numpy as np

from fboost.core import Array, Host, Layout, Model, Rng, Sample, Site
from fboost.data.cleaning import as_sample
from fboost.data.selection import by_known_names, select, select_like
from fboost.data.supports import read_support
from fboost.data.table import Table
from fboost.data.validation import check_values
from fboost.densities.density import Density, draw
from fboost.densities.external import ExternalDensity
from fboost.densities.mixture import blend
from fboost.densities.student import StudentT
from fboost.densities.transformed import Constrained
from fboost.fits.fit import sample_of
from fboost.fits.wrapping import truncate, wrap
from fboost.models.draws import model_layout, select_sites
from fboost.models.evaluator import Evaluator
from fboost.models.structure import Structure, read_structure
from fboost.models.targets import (
    ModelPrior,
    Target,
    function_target,
    is_extreme,
    is_log_density,
    model_target,
)
from fboost.training.em import cover
from fboost.training.preconditioning import PRECONDITIONER_ROWS
from fboost.transforms.support import SupportTransform

DEFAULT_BUDGET = 2_000_000  # evaluations, of which most targets need under a twentieth
_MIN_BUDGET = 5000  # which just pays for a few temperatures and two small fits
_START_DRAWS = 2048
_AROUND_DRAWS = 10.0  # times their spread: a start, where there is no prior to draw from
_ROWS_A_COLUMN = 2


class Problem(NamedTuple):
    layout: Layout
    start: Density
    evaluator: Evaluator
    budget: int
    draws: Sample | None = None  # of the target, if the user has some
    absorbed: str = ""

    @classmethod
    def of(
        cls,
        host: Host,
        layout: Layout,
        start: Density,
        target: Target,
        budget: int = DEFAULT_BUDGET,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Problem:
        if not _MIN_BUDGET <= budget < np.inf:
            raise ValueError(f"max_evaluations must be at least {_MIN_BUDGET:,}, not {budget}.")
        return cls(layout, start, Evaluator(host, target, int(budget), checkpoint), int(budget))

    @property
    def left(self) -> int:
        """Of the budget, in whole batches."""
        return (self.budget - self.evaluator.count) // self.evaluator.batch * self.evaluator.batch


def read_problem(
    model: Model,
    base: Any,
    support: Any,
    budget: int,
    checkpoint: str | os.PathLike[str] | None,
    rng: Rng,
    table: Table | None = None,
) -> Problem:
    """From a user's model or log-density, and perhaps a table of its draws."""
    found, absorbed = None, ""
    if is_log_density(model):
        model = model.suited_to([base])
        layout = _layout_of(model.host, base, support, table)
        target, arrays = function_target(model, layout), table and select_like(table, layout)
    else:
        found = read_structure(model)
        if not (names := list(found.latents)):
            raise ValueError("The model has no latent sites, so it has no posterior to fit.")
        model = model.suited_to(facts.distribution for facts in found.latents.values())
        layout = model_layout(model, found, names, by_known_names(support, names))
        target, absorbed = model_target(model, layout, found), found.earlier_fits()
        arrays = table and _latent_draws(table, model, names, support)
    draws = table and arrays and _sample_of(layout, *table.rows(arrays), rng)
    if base is not None:
        start = truncate(wrap(model.host, base, layout), layout, rng).density
    elif found and not (draws and not all(facts.drawable for facts in found.latents.values())):
        start = prior_start(model, layout, found, rng)
    elif draws:
        around = SupportTransform.fitted(layout.constraints, draws)
        widths = np.where(around.heavy, _AROUND_DRAWS, np.clip(2 / around.scale, 1, _AROUND_DRAWS))
        start = Constrained(around, StudentT.from_parameters(0 * widths, widths, around.heavy))
    problem = Problem.of(model.host, layout, start, target, budget, checkpoint)
    return problem._replace(draws=draws or None, absorbed=absorbed)


def _latent_draws(table: Table, model: Model, names: list[str], support: Any) -> dict[str, Array]:
    table.require_names()
    if lacking := [name for name in names if name not in table]:
        raise ValueError(
            f"The latent sites {lacking} have no draws. Pass those of every site, or none."
        )
    return select_sites(table, model, names, support)[1]


def _sample_of(layout: Layout, rows: Array, weights: Array | None, rng: Rng) -> Sample:
    sample = as_sample(layout, check_values(layout, rows), rng, weights)
    if (count := len(np.unique(sample.groups))) < (least := _ROWS_A_COLUMN * layout.size + 20):
        raise ValueError(
            f"There are {count} different draws, and {least} are needed. Pass more, or none."
        )
    return sample


def _layout_of(host: Host, base: Any, support: Any, table: Table | None) -> Layout:
    if base is None and table is None:
        raise TypeError("Pass model_args for a model or, for a log-density, a base to start from.")
    if base is None and table is not None:
        found = select(table, None, support)[0]
        return Layout((Site("", found.event_shape, found.constraints),))
    layout = wrap(host, base).layout
    if support is None:
        return layout
    shape = layout.event_shape
    return Layout((Site("", shape, read_support(host, support, shape, "the target")),))


def start_support(layout: Layout, start: Density, rng: Rng) -> SupportTransform:
    """Centred on draws of ordinary size: most of a vague prior's can underflow or overflow."""
    ordinary = ~is_extreme(rows := draw(start, _START_DRAWS, rng, float))
    sample = as_sample(layout, rows[ordinary] if ordinary.sum() > 20 else rows, rng)
    return SupportTransform.fitted(layout.constraints, sample)


def prior_start(model: Model, layout: Layout, found: Structure, rng: Rng) -> Density:
    if improper := [name for name, facts in found.latents.items() if not facts.drawable]:
        raise ValueError(
            f"{improper} have no proper prior. Give them one, leave out any reparam handler that "
            "made them, or pass base= to start from."
        )
    prior = ExternalDensity.of(ModelPrior(model, layout, found))
    if all(facts.proper for facts in found.latents.values()):
        return prior
    # Given a fixed site, the rest of a joint prior has draws but no normalised density.
    return rough_fit(layout, sample_of(layout, prior, PRECONDITIONER_ROWS, rng), rng)


def rough_fit(layout: Layout, sample: Sample, rng: Rng) -> Density:
    """A quick mixture with heavy tails, wide enough to propose from."""
    support = SupportTransform.fitted(layout.constraints, sample)
    mixture = cover(support.standardise(sample), 4, rng).density()
    tails = StudentT.floor(support.heavy, support.scale)
    return Constrained(support, blend([mixture, tails], [0.95, 0.05]))
