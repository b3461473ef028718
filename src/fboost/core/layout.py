"""What the columns of a flat row are called, and where each may lie."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fboost.core.arrays import Array, Shape
from fboost.core.constraints import Constraint
from fboost.core.records import Constant


class Site(Constant):
    name: str
    shape: Shape
    constraints: tuple[Constraint, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def leading(self, values: Array) -> Array:
        """Of a plate that has grown, the entries that the site has."""
        return values[(..., *map(slice, self.shape))]

    @property
    def labels(self) -> list[str]:
        if not self.shape:
            return [self.name]
        return [f"{self.name}[{', '.join(map(str, index))}]" for index in np.ndindex(self.shape)]


class Layout(Constant):
    """Unnamed rows are one site without a name."""

    sites: tuple[Site, ...]

    @property
    def named(self) -> bool:
        return self.sites[0].name != ""

    @property
    def names(self) -> list[str]:
        return [site.name for site in self.sites] if self.named else []

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return tuple(constraint for site in self.sites for constraint in site.constraints)

    @property
    def size(self) -> int:
        return sum(site.size for site in self.sites)

    @property
    def event_shape(self) -> Shape:
        return (self.size,) if self.named else self.sites[0].shape

    @property
    def labels(self) -> list[str]:
        if not self.named:
            return [f"column {index}" for index in range(self.size)]
        return [label for site in self.sites for label in site.labels]

    def site_columns(self) -> list[tuple[Site, slice]]:
        return _with_columns(self.sites)

    def constraint_columns(self) -> list[tuple[Constraint, slice]]:
        return _with_columns(self.constraints)

    def scalar_columns(self) -> list[tuple[Constraint, int]]:
        return [(one, span.start) for one, span in self.constraint_columns() if one.is_scalar]

    def over(self, constraints: tuple[Constraint, ...]) -> Layout:
        """The same sites, with these constraints dealt out among them."""
        pieces = _with_columns(constraints)
        sites = []
        for site, columns in self.site_columns():
            own = tuple(
                one for one, at in pieces if columns.start <= at.start < at.stop <= columns.stop
            )
            if sum(constraint.size for constraint in own) != site.size:
                raise ValueError(
                    f"A {constraints[0]} cannot span several names. Pass its columns as one array."
                )
            sites.append(Site(site.name, site.shape, own))
        return Layout(tuple(sites))

    def require_names(self, purpose: str) -> None:
        if not self.named:
            raise ValueError(
                f"{purpose} needs a fit with names. Fit a dict such as {{'theta': draws}}, a "
                "DataFrame or an MCMC run."
            )

    def flatten(self, xp: Any, named: Mapping[str, Array]) -> Array:
        self.require_names("flatten")
        if missing := [name for name in self.names if name not in named]:
            raise ValueError(f"Values are missing for {missing}. The fit has {self.names}.")
        pieces = []
        for site in self.sites:
            shape = tuple(named[site.name].shape)
            batch = shape[: len(shape) - len(site.shape)]
            if batch + site.shape != shape:
                raise ValueError(
                    f"{site.name!r} has shape {shape}, which must end in {site.shape}."
                )
            pieces.append(named[site.name].reshape(*batch, site.size))
        batch = np.broadcast_shapes(*(piece.shape[:-1] for piece in pieces))
        return xp.concat([xp.broadcast_to(p, (*batch, p.shape[-1])) for p in pieces], axis=-1)

    def unflatten(self, flat: Array) -> dict[str, Array]:
        self.require_names("unflatten")
        if tuple(flat.shape[-1:]) != (self.size,):
            raise ValueError(
                f"Rows must have {self.size} columns, but their shape is {tuple(flat.shape)}."
            )
        batch = tuple(flat.shape[:-1])
        pairs = self.site_columns()
        return {site.name: flat[..., span].reshape(batch + site.shape) for site, span in pairs}


def spans(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def _with_columns(parts: Sequence[Any]) -> list[tuple[Any, slice]]:
    return list(zip(parts, spans(part.size for part in parts), strict=True))


def as_rows(values: Array, event_shape: Shape) -> tuple[Array, Shape]:
    """Values of any batch shape as flat rows, and that batch shape."""
    shape = tuple(values.shape)
    batch = shape[: len(shape) - len(event_shape)]
    if batch + event_shape != shape:
        raise ValueError(
            f"Values must have a shape that ends in {event_shape}, but theirs is {shape}."
        )
    return values.reshape(math.prod(batch), math.prod(event_shape)), batch
