"""Refusing what has no density, by name and with the remedy."""

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.fitting.sample import Sample, effective_size
from fboost.inputs.derived import balanced, linear_functions, smooth_functions
from fboost.inputs.piles import piled_values
from fboost.space.chart import VECTORS
from fboost.space.layout import REAL, Layout

MAX_COLUMNS = 1000
_MIN_VALUES = 5
_MIN_STEPS = 20  # float32 values within one standard deviation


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
    free = sum(region.freedom for region in layout.regions)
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
    for region, span in layout.region_columns():
        if region.is_scalar:
            values = rows[:, span.start]
            clipped = values.clip(region.low, region.high)
            inside = np.abs(values - clipped) <= 1.2e-7 * np.abs(clipped)
        else:
            block = VECTORS[region.kind].unscaled(region, 1)
            inside = block.unconstrain(NUMPY, rows[:, span]).inside
        if not inside.all():
            row = inside.argmin()
            raise ValueError(
                f"{_some(labels[span])}: {(~inside).sum()} rows lie outside the support "
                f"{region}, first row {row} with {rows[row, span].tolist()}. Widen the "
                "support, or drop those rows."
            )
        if region.is_scalar:
            rows[:, span.start] = clipped
    return rows


def check_columns(layout: Layout, sample: Sample) -> None:
    """Every column that must go, in one message."""
    varying = np.ones(layout.size, bool)
    unbound = np.ones(layout.size, bool)  # by a declared sum
    for region, span in layout.region_columns():
        unbound[span] = region.free_entries()
        varying[span] = unbound[span] | (not region.is_matrix)
    labels = np.array(layout.labels)
    counts = np.array([_count_values(column) for column in sample.rows.T])
    few = varying & (counts < _MIN_VALUES)
    faults = {
        "constant": labels[few & (counts == 1)],
        f"fewer than {_MIN_VALUES} distinct values": labels[few & (counts > 1)],
    }
    candidates = np.flatnonzero(unbound & ~few)
    rows = sample.at_most(20_000, np.random.default_rng(0)).rows
    for kind, search in (("an exact linear", linear_functions), ("a", smooth_functions)):
        # Again without those found, so that the rest will pass this same check.
        while len(candidates) and (derived := search(rows[:, candidates])):
            for column, sources in derived.items():
                fault = f"{kind} function of {_some(labels[candidates[sources]])}"
                faults[fault] = np.append(faults.get(fault, labels[:0]), labels[candidates[column]])
            candidates = np.delete(candidates, list(derived))
    _refuse(layout, faults)


def check_vector_piles(layout: Layout, sample: Sample) -> None:
    """Within a vector's coordinates a pile is a curved sheet, which no fit can follow."""
    for region, span in layout.region_columns():
        if region.is_scalar:
            continue
        for column in span.start + np.flatnonzero(region.free_entries()):
            piled = piled_values(sample.rows, column, REAL, sample.weights)
            # These lie on a face of the support, where a pile is a spike in one coordinate.
            faces = {"simplex": [0, 1], "positive_ordered": [0]}.get(region.kind, [])
            piled = np.setdiff1d(piled, faces)
            if len(piled):
                raise ValueError(
                    f"{layout.labels[column]} has a pile at {piled[0]:g}, which a support that is "
                    f"{region} cannot hold. Declare its entries one by one, as real or as "
                    "intervals, or drop those rows."
                )


def _refuse(layout: Layout, faults: dict[str, Array]) -> None:
    """If any labels are at fault, with the `sites` that leave them out."""
    drop = sorted(
        {str(label) for found in faults.values() for label in found}, key=layout.labels.index
    )
    if not drop:
        return
    causes = "; ".join(
        f"{', '.join(found)}: {fault}" for fault, found in faults.items() if len(found)
    )
    sites = [site.name for site in layout.sites if not set(site.labels) & set(drop)]
    remedy = f"Drop {drop}" + f", as sites={sites} does" * (layout.named and bool(sites))
    hint = " If columns sum to one, declare their support as simplex instead." * (
        "linear" in causes
    )
    raise ValueError(f"The data has no density ({causes}). {remedy}.{hint}")


def _count_values(column: Array) -> int:
    early = len(np.unique(column[:100]))
    return early if early >= _MIN_VALUES else len(np.unique(column))


def check_standardised(layout: Layout, rows: Array) -> None:
    """Products and ratios are linear under the logarithm that a positive support brings."""
    owners = np.array(
        [
            layout.labels[span.start]
            for region, span in layout.region_columns()
            for _ in range(region.freedom)
        ]
    )
    faults: dict[str, Array] = {}
    for column, sources in linear_functions(rows[:20_000].astype(float)).items():
        fault = f"a function of {_some(owners[sources])}"
        faults[fault] = np.append(faults.get(fault, owners[:0]), owners[column])
    _refuse(layout, faults)


def beyond_float32(layout: Layout, sample: Sample) -> str:
    """Why the data needs float64, or nothing if it does not."""
    labels, centre, spread = np.array(layout.labels), sample.quantiles([0.5])[0], sample.spread()
    if (extreme := (np.abs(sample.rows).max(0) > 1e30) | ((spread > 0) & (spread < 1e-25))).any():
        raise ValueError(
            f"{_some(labels[extreme])}: sizes must lie between 1e-25 and 1e30. Rescale, or "
            "take logarithms."
        )
    scalar = np.repeat(
        [region.is_scalar for region in layout.regions], [region.size for region in layout.regions]
    )
    if scalar.any():
        scaled = balanced(sample.rows[:, scalar])
        # What matters is a column's spread given the others.
        spread[scalar] /= np.sqrt(np.diag(np.linalg.inv(scaled.T @ scaled)))
    free = np.concatenate([region.free_entries() for region in layout.regions])
    coarse = (
        free & (spread > 0) & (_MIN_STEPS * np.spacing(np.abs(centre).astype(np.float32)) > spread)
    )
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
