"""Fitting many sets of draws, all of which are checked before any is fitted."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fboost.core import External, Host, Layout, find, progress_bar
from fboost.fits.batch import Batch
from fboost.fits.fit import Fit
from fboost.inference.sources import Fitting


def fit_each(
    sets: Iterable[Any],
    weights: Sequence[Any] | None,
    read: Callable[[Any, Any, Sequence[str] | None], Fit | Fitting],
    progress: bool | None,
) -> tuple[Batch, Host | None]:
    """`read` takes a set, its weights and the first set's names. The host is that of any draws."""
    if (
        isinstance(sets, Mapping | str)
        or hasattr(sets, "columns")
        or not isinstance(sets, Iterable)
    ):
        raise TypeError("fit_batch takes a list with one set of draws for each member.")
    if not (sets := list(sets)):
        raise ValueError("fit_batch needs at least one set of draws.")
    weights = [None] * len(sets) if weights is None else weights
    if len(weights) != len(sets):
        raise ValueError(f"There are {len(sets)} sets, so weights must list those of each.")
    jobs, first, fits = [], None, []
    for index, (data, own) in enumerate(zip(sets, weights, strict=True)):
        with _naming_the_set(index):
            jobs.append(job := read(data, own, first.names if first else None))
            if isinstance(job, Fit) and find(job, External):
                raise ValueError(
                    "A fit with your own base or learner cannot join a batch. Pass its draws."
                )
            layout = job.layout if isinstance(job, Fit) else job.fitter.layout
            _require_alike(layout, first := first or layout)
    host = next((job.fitter.host for job in jobs if isinstance(job, Fitting)), None)
    with progress_bar(progress) as tell:
        for index in range(len(sets)):
            tell(100 * index / len(sets), f"set {index}")
            with _naming_the_set(index):
                job = jobs.pop(0)  # so that its copies of the rows are freed
                fits.append(job if isinstance(job, Fit) else next(job.stages(False, False)))
    return Batch(tuple(fits)), host


def _require_alike(layout: Layout, first: Layout) -> None:
    found, wanted = (
        [(one.name or "a row", one.shape) for one in own.sites] for own in (layout, first)
    )
    if found != wanted:
        raise ValueError(
            f"It has {dict(found)}, and the first set has {dict(wanted)}. Pick the same sites, in "
            "the same order, with sites=[...]."
        )
    if layout != first:
        raise ValueError("Its supports differ from the first set's. Declare them with support=.")


@contextmanager
def _naming_the_set(index: int) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Set {index}: {error}") from error
