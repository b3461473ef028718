"""What the columns of a flat row are called, and where each may lie."""

import math
from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fboost.backend import Array
from fboost.records import Constant

# For each kind of matrix, the highest diagonal that is free.
MATRIX_DIAGONALS = {
    "corr_cholesky": -1,
    "corr_matrix": -1,
    "lower_cholesky": 0,
    "positive_definite": 0,
}


class Region(Constant):
    """The support of `size` adjacent columns.

    `kind` is "interval" or "periodic", for one column; or a key of `chart.VECTORS`, for a vector
    or a flattened array.
    """

    kind: str
    size: int = 1
    low: float = -math.inf
    high: float = math.inf
    shape: tuple[int, ...] = ()  # of an array that sums to zero along each axis

    @property
    def is_scalar(self) -> bool:
        return self.kind in ("interval", "periodic")

    @property
    def freedom(self) -> int:
        """The number of unconstrained coordinates."""
        return 1 if self.is_scalar else int(self.free_entries().sum())

    @property
    def is_matrix(self) -> bool:
        return self.kind in MATRIX_DIAGONALS

    def free_entries(self) -> Array:
        """A mask of entries that fix all the others."""
        if self.is_matrix:
            return np.tri(math.isqrt(self.size), k=MATRIX_DIAGONALS[self.kind], dtype=bool).ravel()
        if self.kind not in ("simplex", "zero_sum"):
            return np.ones(self.size, bool)
        free = np.zeros(self.shape or self.size, bool)
        free[(slice(-1),) * free.ndim] = True
        return free.ravel()

    def covers(self, other: "Region") -> bool:
        if self.is_scalar:
            # The same bound may have been rounded to float32 on one side only.
            ends = np.array([self.low, other.low, other.high, self.high]).clip(-1e38, 1e38)
            return other.is_scalar and bool((np.diff(ends.astype(np.float32))[::2] >= 0).all())
        return self == other

    def within(self, other: "Region") -> "Region":
        """For scalars."""
        return (
            self
            if other.covers(self)
            else Region("interval", 1, max(self.low, other.low), min(self.high, other.high))
        )

    def around(self, other: "Region") -> "Region":
        """The least that holds both, for scalars."""
        if self.covers(other) or other.covers(self):
            return self if self.covers(other) else other
        return Region("interval", 1, min(self.low, other.low), max(self.high, other.high))

    def by_column(self) -> tuple["Region", ...]:
        """Where each column may lie, on its own, for scalars and ordered vectors."""
        if self.is_scalar:
            return (self,)
        return (
            Region("interval", 1, 0.0 if self.kind == "positive_ordered" else -math.inf),
        ) * self.size

    def __str__(self) -> str:
        return f"[{self.low:g}, {self.high:g}]" if self.is_scalar else self.kind


REAL = Region("interval")


def periodic(low: float, high: float) -> Region:
    """The support of an angle or a phase, on which `low` and `high` are the same point."""
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"periodic needs finite bounds with low < high, not {low} and {high}.")
    return Region("periodic", 1, float(low), float(high))


ANGLE = periodic(-math.pi, math.pi)


class Site(Constant):
    name: str
    shape: tuple[int, ...]
    regions: tuple[Region, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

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
    def regions(self) -> tuple[Region, ...]:
        return tuple(region for site in self.sites for region in site.regions)

    @property
    def size(self) -> int:
        return sum(site.size for site in self.sites)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.size,) if self.named else self.sites[0].shape

    @property
    def labels(self) -> list[str]:
        if not self.named:
            return [f"column {index}" for index in range(self.size)]
        return [label for site in self.sites for label in site.labels]

    def site_columns(self) -> list[tuple[Site, slice]]:
        return list(zip(self.sites, spans(site.size for site in self.sites), strict=True))

    def region_columns(self) -> list[tuple[Region, slice]]:
        return list(zip(self.regions, spans(region.size for region in self.regions), strict=True))

    def over(self, regions: tuple[Region, ...]) -> "Layout":
        """The same sites, with these regions dealt out among them."""
        pieces = list(zip(regions, spans(region.size for region in regions), strict=True))
        sites = []
        for site, columns in self.site_columns():
            own = tuple(
                region
                for region, span in pieces
                if columns.start <= span.start and span.stop <= columns.stop
            )
            if sum(region.size for region in own) != site.size:
                raise ValueError(
                    f"A {regions[0]} cannot span several names. Pass its columns as one array."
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
        return {
            site.name: flat[..., span].reshape(batch + site.shape)
            for site, span in self.site_columns()
        }


def spans(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
