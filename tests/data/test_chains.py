"""The correlation time against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from fboost.data.chains import correlation_times


def autoregression(correlation, rng):
    return signal.lfilter([1], [1, -correlation], rng.normal(size=(20_000, 3)), axis=0)


def metropolis(step, rng):
    rows, moves, coins = (
        np.zeros((20_000, 3)),
        rng.normal(0, step, (20_000, 3)),
        rng.exponential(size=20_000),
    )
    for index in range(1, len(rows)):
        old, new = rows[index - 1], rows[index - 1] + moves[index]
        rows[index] = new if (new @ new - old @ old) / 2 < coins[index] else old
    return rows[(np.diff(rows, axis=0, prepend=1) != 0).any(1)]  # as it is once repeats are merged


@pytest.mark.parametrize(
    ("chain", "setting"),
    [
        (autoregression, 0),
        (autoregression, 0.5),
        (autoregression, 0.95),
        (metropolis, 0.5),
        (metropolis, 1.4),
    ],
)
def test_the_correlation_time_is_near_arvizs(chain, setting):
    rows = chain(setting, np.random.default_rng(0))
    expected = np.mean(
        [len(rows) / array_stats.ess(column[None], method="mean") for column in rows.T]
    )
    assert correlation_times(rows).mean() == pytest.approx(expected, rel=0.2)


def test_stacked_groups_keep_their_worth_though_arviz_takes_them_for_a_stuck_chain():
    rows = np.random.default_rng(0).normal(size=(4000, 1)) + np.repeat([0, 6], 2000)[:, None]
    assert array_stats.ess(rows.T, method="mean") < 10
    assert correlation_times(rows) < 3
