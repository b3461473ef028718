"""What a fit to draws can learn from besides: a model, a function, or values that were stored."""

import math
import numbers
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fboost.boosting.options import Options
from fboost.core import Array, Host, Layout, Model, Progress, Stream, fixed_stream, progress_bar
from fboost.data.cleaning import clean
from fboost.data.contexts import Parted, part_by_name, part_by_number
from fboost.data.distributions import joint_of
from fboost.data.selection import Selection, select
from fboost.data.table import Table
from fboost.densities.density import draw
from fboost.fits.bases import read_base
from fboost.fits.fit import Fit
from fboost.fits.fitter import Fitter
from fboost.fits.scores import scored
from fboost.fits.wrapping import wrap
from fboost.inference.refits import marginal
from fboost.models.black_box import BlackBox
from fboost.models.draws import select_sites
from fboost.models.evaluator import Evaluator
from fboost.models.requirements import require_measure, require_shapes
from fboost.models.structure import Structure, read_structure
from fboost.models.targets import Target, bind, function_target, model_target
from fboost.teaching.fitter import MAX_BUDGET, CannotTeachError, Lesson, teach
from fboost.teaching.stored import with_stored_values

_PER_DRAW = 25  # evaluations by default, which is about what NUTS spent
_SECONDS = 10.0  # that a default budget may take, of which a fit spends about two thirds
_SCOUTS = 512  # draws, which find any mode with a hundredth of the prior's mass


class Request(NamedTuple):
    """The arguments of `fit` that make a fitter, for any sites."""

    table: Table
    model: Model | None  # which gives the sites
    source: Model | None  # whose posterior the draws should be
    sites: Sequence[str] | None
    support: Any
    base: Any
    options: Options
    seed: int
    absorbed: str

    def fitter(self, selection: Selection | None = None) -> Fitter:
        host, recipe = self.table.host, read_base(self.base)
        layout, arrays = selection or self.selection()
        sample = clean(layout, *self.table.rows(arrays), Stream.DEQUANTISATION.of(self.seed))
        return Fitter(host, layout, sample, recipe, self.options, self.seed, self.absorbed)

    def in_order(self, names: Sequence[str] | None) -> Request:
        """With its sites in this order, if they are these."""
        if names and self.table.is_named and sorted(names) == sorted(self.selection()[1]):
            return self._replace(sites=names)
        return self

    def selection(self) -> Selection:
        if self.model is not None:
            return select_sites(self.table, self.model, self.sites, self.support)
        layout, arrays = select(self.table, self.sites, self.support)
        if self.support is None and not isinstance(self.base, str):
            layout = layout.over(wrap(self.table.host, self.base, layout).layout.constraints)
        return layout, arrays

    def parted(self, given: Any) -> Parted:
        """For a family."""
        table, model = self.table, self.model
        if _is_customised(self):
            raise ValueError(
                "A family has the automatic base and no rounds. With given=, leave out base, "
                "divergence, step, learner and sampler."
            )
        if not table.is_named and model is None and self.sites is None:
            return part_by_number(table, given, self.support)
        table.require_names()
        latents = None if model is None else list(read_structure(model, runs=1).latents)

        def chosen(sites: Sequence[str], support: Any) -> Selection:
            return self._replace(sites=sites, support=support).selection()

        return part_by_name(table, given, self.sites, self.support, latents, chosen)


def _is_customised(request: Request) -> bool:
    is_automatic = isinstance(request.base, str) and request.base == "auto"
    return request.options.is_customised or not is_automatic


class Fitting:
    """One call of `fit`, whose arguments are checked when it is made."""

    def __init__(self, request: Request, log_density: Any, budget: int | None) -> None:
        self._request, self._log_density, self._budget = request, log_density, budget
        self._is_auto = isinstance(log_density, str)
        if self._is_auto and log_density != "auto":
            raise ValueError(
                f"log_density must be 'auto', None, a function or an array, not {log_density!r}. "
                "For a table's column, pass the column itself."
            )
        if budget is not None and not (isinstance(budget, numbers.Real) and 0 <= budget < math.inf):
            raise ValueError(f"max_evaluations must be None or a number from 0 up, not {budget!r}.")
        is_given = not (self._is_auto or log_density is None)
        if is_given and _is_customised(request):
            raise ValueError(
                "base, divergence, step, learner and sampler are for learning from draws alone. "
                "Leave them out, or leave out log_density."
            )
        self.fitter, arrays = request.fitter(selection := request.selection()), selection[1]
        self._draws, self._stored = len(next(iter(arrays.values()))), None
        if is_given and not callable(log_density):
            self._stored = request.table.with_values(arrays, log_density)

    def stages(self, progress: bool | None, every: bool) -> Iterator[Fit]:
        """The base and the fit after each round, or only the last."""
        fit, note = self._taught(progress)
        if fit is not None:
            yield from (fit.base, fit) if every and fit.has_rounds else (fit,)
        elif every:
            yield from (self.fitter.latest().noting(note) for _ in self.fitter.steps(progress))
        else:
            yield self.fitter.run(progress).noting(note)

    def _taught(self, progress: bool | None) -> tuple[Fit | None, str]:
        """A fit, or else any reason why the draws must do."""
        request, given = self._request, self._log_density
        if given is None or not request.options.rounds or (self._is_auto and not request.source):
            return None, ""
        if self._stored is not None:
            return with_stored_values(self.fitter, *self._stored, progress), ""
        if isinstance(given, BlackBox):
            return self._from_black_box(given, progress), ""
        try:
            with progress_bar(progress) as tell:
                if self._is_auto:
                    return self._from_model(request.source, tell), ""
                function = bind(self.fitter.host, given, (), {})
                lesson = self._lesson(function.host, function_target(function, self.fitter.layout))
                return teach(self.fitter, lesson, tell).fit, ""
        except CannotTeachError as reason:
            what = "the model" if self._is_auto else "log_density"
            note = f"the fit follows the draws alone, and not {what}: {reason}"
            if not self._is_auto:
                warnings.warn(f"fboost: {note}.", RuntimeWarning, stacklevel=4)
            return None, note

    def _from_black_box(self, box: BlackBox, progress: bool | None) -> Fit:
        """By its values at the draws, as if they had been stored."""
        fitter = self.fitter
        rows = (fitter.train + fitter.held).rows
        if len(rows) > (budget := MAX_BUDGET if self._budget is None else int(self._budget)):
            note = f"the black box was not used: {budget:,} evaluations are fewer than the draws"
            return fitter.run(progress).noting(note)
        target = function_target(bind(fitter.host, box, (), {}), fitter.layout)
        values = Evaluator(fitter.host, target, budget).values(rows)
        if not np.isfinite(values).any():
            raise ValueError("log_density has no finite value. Correct it, or leave it out.")
        fit = with_stored_values(fitter, rows, values, progress)
        return fit.reporting(model_evaluations=len(rows))

    def _lesson(self, host: Host, target: Target, scouts: Array | None = None) -> Lesson:
        if self._budget is not None:
            budget, seconds = int(self._budget), math.inf
        else:
            budget, seconds = min(_PER_DRAW * self._draws, MAX_BUDGET), _SECONDS
        return Lesson(Evaluator(host, target, budget), budget, scouts=scouts, seconds=seconds)

    def _from_model(self, model: Any, tell: Progress) -> Fit:
        request, fitter = self._request, self.fitter
        if _is_customised(request):
            raise CannotTeachError("a base or a way of boosting was chosen")
        try:
            found = read_structure(model, request.table.peek, runs=1)
            _require_all_drawn(found, fitter.layout, request.table)
            if is_part := set(fitter.layout.names) != set(found.latents):
                fitter = request._replace(sites=list(found.latents)).fitter()
            require_shapes(fitter.layout, found)
            for site in fitter.layout.sites:
                require_measure(model, site, found)
            model = model.suited_to(facts.distribution for facts in found.latents.values())
            target = model_target(model, fitter.layout, found)
        except ValueError as error:
            raise CannotTeachError(str(error).partition(". ")[0].removesuffix(".")) from error
        lesson = self._lesson(model.host, target, _scouts(found, fitter))
        fit = teach(fitter, lesson, tell).fit
        if not is_part:
            return fit
        tell(90, "the marginal")
        part = marginal(fitter.host, fit, self.fitter.layout.names, request.seed)
        notes = (
            *fit.report.notes,
            f"it is a marginal of a joint fit, whose KL from the target is {fit.report.kl:.2g}",
        )
        part = replace(part, absorbed=request.absorbed).noting(*notes)
        return scored(
            part.reporting(model_evaluations=fit.report.model_evaluations), self.fitter.sample
        )


def _require_all_drawn(found: Structure, layout: Layout, table: Table) -> None:
    if discrete := [name for name, facts in found.latents.items() if facts.discrete]:
        raise CannotTeachError(f"it has the discrete sites {discrete}")
    if lacking := [name for name in found.latents if name not in table]:
        raise CannotTeachError(f"its sites {lacking} have no draws")
    if computed := [name for name in layout.names if name not in found.latents]:
        raise CannotTeachError(f"{computed} are not its latent sites")


def _scouts(found: Structure, fitter: Fitter) -> Array | None:
    """Draws from any earlier fit that is the prior: chains may have missed some of its modes."""
    joints = {joint_of(facts.distribution) for facts in found.latents.values()} - {None}
    rng, layout = fixed_stream(), fitter.layout
    named = layout.unflatten(fitter.sample.rows[fitter.sample.draw(_SCOUTS, rng)])
    for joint in joints:
        earlier = joint.placed.to_numpy()
        drawn = earlier.layout.unflatten(draw(earlier.density, _SCOUTS, rng, float))
        named |= {
            name: one
            for name, one in drawn.items()
            if name in named and one.shape == named[name].shape
        }
    return layout.flatten(np, named) if joints else None
