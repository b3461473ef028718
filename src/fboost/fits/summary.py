"""A table of each column's mean, sd and quantiles."""

import math
from collections.abc import Sequence
from html import escape

import numpy as np

from fboost.core import Array
from fboost.fits.fit import Fit
from fboost.fits.moments import quantiles


class Summary(dict[str, dict[str, float]]):
    """What `q.summary()` gives: a dict by column, of dicts by statistic. It prints as a table.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
        >>> q = BoostedDistribution.fit({"w": np.random.default_rng(0).normal(size=(500, 2))})
        >>> {column: list(row) for column, row in q.summary([0.5]).items()}
        {'w[0]': ['mean', 'sd', '50%'], 'w[1]': ['mean', 'sd', '50%']}
    """

    def _cells(self) -> list[list[str]]:
        rows = [[label, *_digits(row)] for label, row in self.items()]
        return [["", *next(iter(self.values()), ())], *rows]

    def __repr__(self) -> str:
        cells = self._cells()
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        return "\n".join(
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths, strict=True)])
            for row in cells
        )

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def _digits(row: dict[str, float]) -> list[str]:
    """Each to the place that gives the column's spread three digits, however far from zero."""
    values = np.array(list(row.values()))
    spread = np.nanmin([row["sd"], np.ptp(values[2:]) or np.inf if len(values) > 2 else np.inf])
    if not 0 < spread < np.inf:
        return [f"{value:.4g}" for value in values]
    place = 2 - math.floor(math.log10(spread))
    if -4 <= place <= 7:
        return [f"{value:z.{max(place, 0)}f}" for value in values]
    digits = place + np.floor(np.log10(np.fmax(np.abs(values), spread))).astype(int)
    return [f"{value:.{count}e}" for value, count in zip(values, digits, strict=True)]


def summarise(fit: Fit, both: Array, levels: Sequence[float]) -> Summary:
    """`both` is the mean and the variance."""
    if np.ndim(levels) != 1 or not all(0 < level < 1 for level in levels):
        raise ValueError(f"quantiles must be a list of numbers between 0 and 1, not {levels}.")
    names = "mean", "sd", *(f"{100 * level:g}%" for level in levels)
    table = np.vstack([both[0], np.sqrt(both[1]), quantiles(fit, np.array(levels))]).T.tolist()
    pairs = zip(fit.layout.labels, table, strict=True)
    return Summary({label: dict(zip(names, row, strict=True)) for label, row in pairs})
