"""Refusing what has no density, by name and with the remedy."""

import numpy as np

from fboost.core import (
    HUGE,
    NUMPY,
    REAL,
    Array,
    Layout,
    Sample,
    effective_size,
    fixed_stream,
    total_dim,
)
from fboost.data.derived import balanced, linear_functions, smooth_functions
from fboost.data.point_masses import point_mass_values
from fboost.transforms.support import VECTOR_TRANSFORMS

MAX_COLUMNS = 1000  # past which the full covariances that every fit rests on are too slow
_LEAST_SIZE = 1e-25  # below which a gradient, at one over the size, soon overflows in float32
_MIN_VALUES = 5  # with fewer, a column is a category or a rating, and not continuous
_MIN_STEPS = 20  # float32 values within one standard deviation, for a gradient that NUTS can use
_CHECKED_ROWS = 20_000  # an exact function shows in these as surely as in more
_FLOAT32_ROUNDING = float(np.finfo(np.float32).eps)


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"The data has {columns:,} columns, past the limit of {MAX_COLUMNS:,}. Pick fewer "
            "with sites=[...], and check that each row is one draw."
        )


def check_weights(weights: Array, count: int, kept: Array) -> Array:
    """Those of the rows that are kept, scaled so that the largest is one."""
    if weights.size != count or weights.ndim > 2:
        raise ValueError(
            f"weights has shape {weights.shape}, but there are {count} rows. Give one for each."
        )
    weights = weights.ravel()[kept]
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError(
            "weights must be finite and not negative. For log-weights, pass exp(log_w - "
            "log_w.max())."
        )
    if not weights.any():
        raise ValueError("All weights are zero. For log-weights, pass exp(log_w - log_w.max()).")
    return weights / weights.max()


def _needed_rows(layout: Layout) -> tuple[int, int]:
    """The free columns, and the rows that they need."""
    free = total_dim(layout.constraints)
    return free, max(free + 2, _MIN_VALUES)


def check_rows(layout: Layout, count: int, weighted: bool) -> None:
    free, needed = _needed_rows(layout)
    if count < needed:
        rows = "rows have weight, and the rest are degenerate. They" if weighted else "rows"
        raise ValueError(
            f"{count} {rows} are too few for {free} columns, which need {needed}. Draw "
            f"more rows, or keep fewer of the columns {_some(layout.labels)} with sites=[...]."
        )


def check_worth(layout: Layout, weights: Array, weighted: bool) -> None:
    """Of rows whose repeats are merged."""
    free, needed = _needed_rows(layout)
    if (worth := effective_size(weights)) >= needed - 1e-6:
        return
    shortage = f"worth {worth:.1f} rows, and {free} columns need {needed}"
    if weighted:
        raise ValueError(
            f"The weights are degenerate: with repeated rows merged, they are {shortage}. Draw "
            "more rows, from a better proposal."
        )
    raise ValueError(
        "A few rows are repeated so often, as by a stuck chain, that all the rows are "
        f"{shortage}. Leave out the chain that is stuck, or draw more rows."
    )


def check_values(layout: Layout, rows: Array) -> Array:
    """Finite and in support. Rows that float32 rounded just past a bound are put back on it."""
    labels = np.array(layout.labels)
    if (bad := ~np.isfinite(rows)).any():
        raise ValueError(
            f"{_some(labels[bad.any(0)])}: NaN or infinite values, first in row "
            f"{bad.any(1).argmax()}. Drop those rows, or those columns."
        )
    for constraint, span in layout.constraint_columns():
        if constraint.is_scalar:
            values = rows[:, span.start]
            clipped = values.clip(constraint.low, constraint.high)
            inside = np.abs(values - clipped) <= _FLOAT32_ROUNDING * np.abs(clipped)
        else:
            block = VECTOR_TRANSFORMS[type(constraint)].unscaled(constraint, 1)
            inside = block.contains(NUMPY, rows[:, span])
        if not inside.all():
            row = inside.argmin()
            raise ValueError(
                f"{_some(labels[span])}: {(~inside).sum()} rows lie outside the support "
                f"{constraint}, first row {row} with {rows[row, span].tolist()}. Widen the "
                "support, or drop those rows."
            )
        if constraint.is_scalar:
            rows[:, span.start] = clipped
    return rows


def check_columns(layout: Layout, sample: Sample) -> None:
    """Every column that must go, in one message."""
    varying = np.ones(layout.size, bool)
    unbound = np.ones(layout.size, bool)  # by a declared sum
    for constraint, span in layout.constraint_columns():
        unbound[span] = constraint.free_entries()
        varying[span] = unbound[span] | (not constraint.is_matrix)
    labels = np.array(layout.labels)
    counts = np.array([_count_values(column) for column in sample.rows.T])
    coarse = varying & (counts < _MIN_VALUES)
    few = coarse & (np.arange(layout.size) >= sample.given)
    faults = {
        "constant": labels[few & (counts == 1)],
        f"fewer than {_MIN_VALUES} distinct values": labels[few & (counts > 1)],
    }
    candidates = np.flatnonzero(unbound & ~coarse)
    rows = sample.at_most(_CHECKED_ROWS, fixed_stream()).rows
    for kind, search in (("an exact linear", linear_functions), ("a", smooth_functions)):
        # Again without those found, so that the rest will pass this same check.
        while len(candidates) and (derived := search(rows[:, candidates])):
            for column, sources in derived.items():
                if candidates[[column, *sources]].max() < sample.given:
                    continue
                fault = f"{kind} function of {_some(labels[candidates[sources]])}"
                faults[fault] = np.append(faults.get(fault, labels[:0]), labels[candidates[column]])
            candidates = np.delete(candidates, list(derived))
    _refuse(layout, faults)


def check_vector_point_masses(layout: Layout, sample: Sample) -> None:
    """Within a vector's coordinates a point mass is a curved sheet, which no fit can follow."""
    for constraint, span in layout.constraint_columns():
        if constraint.is_scalar:
            continue
        for column in span.start + np.flatnonzero(constraint.free_entries()):
            massed = point_mass_values(sample.rows, column, REAL, sample.weights)
            # These lie on a face of the support, where a point mass is a spike in one coordinate.
            massed = np.setdiff1d(massed, constraint.faces)
            if len(massed):
                raise ValueError(
                    f"{layout.labels[column]} has a point mass at {massed[0]:g}, which a "
                    f"support that is {constraint} cannot hold. Declare its entries one by one, "
                    "as real or as intervals, or drop those rows."
                )


def _refuse(layout: Layout, faults: dict[str, Array]) -> None:
    """If any labels are at fault, with the `sites` that leave them out."""
    drop = sorted(set(map(str, np.concatenate([[], *faults.values()]))), key=layout.labels.index)
    if not drop:
        return
    causes = "; ".join(f"{', '.join(some)}: {why}" for why, some in faults.items() if len(some))
    sites = [site.name for site in layout.sites if not set(site.labels) & set(drop)]
    remedy = f"Drop {drop}" + f", as sites={sites} does" * (layout.named and bool(sites))
    hint = ("linear" in causes) * " If columns sum to one, declare them a simplex instead."
    raise ValueError(f"The data has no density ({causes}). {remedy}.{hint}")


def _count_values(column: Array) -> int:
    early = len(np.unique(column[:100]))
    return early if early >= _MIN_VALUES else len(np.unique(column))


def check_standardised(layout: Layout, rows: Array) -> None:
    """Products and ratios are linear under the logarithm that a positive support brings."""
    labels, pairs = layout.labels, layout.constraint_columns()
    owners = np.array([labels[span.start] for one, span in pairs for _ in range(one.dim)])
    faults: dict[str, Array] = {}
    for column, sources in linear_functions(rows[:_CHECKED_ROWS].astype(float)).items():
        fault = f"a function of {_some(owners[sources])}"
        faults[fault] = np.append(faults.get(fault, owners[:0]), owners[column])
    _refuse(layout, faults)


def beyond_float32(layout: Layout, sample: Sample) -> str:
    """Why the data needs float64, or nothing if it does not."""
    labels, centre, spread = np.array(layout.labels), sample.quantiles([0.5])[0], sample.spread()
    sizes = np.abs(sample.rows).max(0)
    if (extreme := (sizes > HUGE) | ((spread > 0) & (sizes < _LEAST_SIZE))).any():
        raise ValueError(
            f"{_some(labels[extreme])}: sizes must lie between 1e-25 and 1e30. Rescale, or "
            "take logarithms."
        )
    scalar = [column for _, column in layout.scalar_columns()]
    if scalar:
        scaled = balanced(sample.rows[:, scalar])
        # What matters is a column's spread given the others.
        spread[scalar] /= np.sqrt(np.diag(np.linalg.inv(scaled.T @ scaled)))
    free = np.concatenate([constraint.free_entries() for constraint in layout.constraints])
    steps = np.spacing(np.abs(centre).astype(np.float32))
    coarse = free & (spread > 0) & (np.maximum(_MIN_STEPS * steps, _LEAST_SIZE) > spread)
    if not coarse.any():
        return ""
    first = coarse.argmax()
    return (
        f"float32 cannot resolve {_some(labels[coarse])} ({centre[first]:.12g} ± "
        f"{spread[first]:.2g}). Subtract an offset from the draws"
    )


def _some(labels: Array) -> str:
    shown = ", ".join(labels[:12])
    return shown if len(labels) <= 12 else f"{shown} and {len(labels) - 12} more"
