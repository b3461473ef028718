"""A corner plot of the data against the fit, and the gain by round."""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from fboost.core import Array, fixed_stream
from fboost.densities.density import draw
from fboost.fits.fit import Fit

_MAX_COLUMNS = 6  # past which a corner plot no longer fits a page
_DRAWS = 60_000  # for smooth contours
_MASSES = (0.95, 0.68)  # inside the contours, as is usual
_DATA, _FIT = "0.55", "tab:blue"


def corner_plot(fit: Fit, data: Array | None, columns: list[int] | None) -> Any:
    try:
        from matplotlib import pyplot  # noqa: PLC0415 - an optional extra
    except ImportError as error:
        raise ImportError("plot needs matplotlib: install fboost with its `plot` extra.") from error
    draws = draw(fit.density, _DRAWS, fixed_stream(), float)
    varying = np.flatnonzero(np.ptp(draws, axis=0) > 0).tolist()
    shown = varying[:_MAX_COLUMNS] if columns is None else columns
    side, rounds = max(3.5, 1.7 * len(shown)), fit.report.rounds
    figure = pyplot.figure(figsize=(side + 3.6, side), layout="constrained")
    halves = figure.add_gridspec(1, 2, width_ratios=[side, 3.6])
    corner, gains = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    labels = [fit.layout.labels[index] for index in shown]
    _corner(corner, draws[:, shown], None if data is None else data[:, shown], labels)
    if len(shown) < len(varying):
        corner.suptitle(f"{len(shown)} of {len(varying)} columns", fontsize="medium")

    axes = gains.add_gridspec(max(1, round(side / 3.5)), 1)
    axis = gains.add_subplot(axes[0])
    numbers = np.arange(1, len(rounds) + 1)
    axis.bar(numbers, [r.gain for r in rounds], yerr=[r.gain_se for r in rounds], color=_FIT)
    axis.set(xticks=numbers, xlabel="round", ylabel="held-out gain (nats a row)")
    if not rounds:
        axis.text(0.5, 0.5, "no round was kept", ha="center", transform=axis.transAxes)
        axis.set(yticks=[])
    return figure


def _corner(figure: Any, draws: Array, data: Array | None, labels: list[str]) -> None:
    size = len(labels)
    axes = figure.subplots(size, size, squeeze=False, sharex="col")
    low, high = np.quantile(draws, [0.003, 0.997], axis=0)
    limits = np.column_stack([low - 0.1 * (high - low), high + 0.1 * (high - low)])
    for row, column in np.ndindex(size, size):
        axis = axes[row, column]
        if column > row:
            axis.set_visible(False)
            continue
        if row == column:
            style = {"bins": 50, "range": limits[row], "density": True}
            if data is not None:
                axis.hist(data[:, row], color=_DATA, alpha=0.6, label="data", **style)
            axis.hist(draws[:, row], color=_FIT, histtype="step", lw=1.5, label="fit", **style)
            axis.set_yticks([])
        else:
            if data is not None:
                axis.plot(data[:, column], data[:, row], ".", color=_DATA, markersize=1.5, zorder=0)
            _contours(axis, draws[:, [column, row]], limits[[column, row]])
            axis.set_ylim(limits[row])
            axis.tick_params(labelleft=column == 0)
        axis.set_xlim(limits[column])
        # A name is text, whatever dollar signs it has.
        if row == size - 1:
            axis.set_xlabel(labels[column], parse_math=False)
        if column == 0 and row:
            axis.set_ylabel(labels[row], parse_math=False)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="upper right", frameon=False)


def _contours(axis: Any, points: Array, limits: Array) -> None:
    counts, *edges = np.histogram2d(points[:, 0], points[:, 1], bins=70, range=limits)
    counts = gaussian_filter(counts, 0.9)
    ranked = np.sort(counts, axis=None)[::-1]
    levels = np.unique(ranked[np.searchsorted(ranked.cumsum() / ranked.sum(), _MASSES)])
    centres = ((edge[1:] + edge[:-1]) / 2 for edge in edges)
    axis.contour(*centres, counts.T, levels, colors=_FIT, linewidths=1)
