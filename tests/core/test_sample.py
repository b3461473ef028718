"""Resampling, and statistics of weighted rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fboost.core.sample import Sample, resample


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from([0, 1e-9, 0.3, 1, 7, 1e4]), min_size=1).filter(any),
    st.integers(1, 500),
)
def test_resampling_gives_each_row_its_share_to_within_one(weights, count):
    weights = np.array(weights, float)
    counts = np.bincount(resample(weights, count, np.random.default_rng(0)), minlength=len(weights))
    assert (abs(counts - count * weights / weights.sum()) < 1 + 1e-9).all()
    assert not counts[weights == 0].any()


def test_resampling_is_unbiased_whatever_the_pattern_of_the_weights():
    rng, weights = np.random.default_rng(0), np.tile([3.0, 1.0], 20)
    runs = np.stack([resample(weights, 10, rng) for _ in range(4000)])
    np.testing.assert_allclose(np.bincount(runs.ravel()) / 4000, weights / 8, atol=0.03)
    # In their own order, every pick of a run would land on the same place in the pattern.
    assert (runs % 2).mean(1).std() < 0.2


def test_copies_of_a_row_do_not_shrink_a_standard_error():
    values = np.random.default_rng(0).normal(size=200)
    copies = Sample(np.zeros((1000, 1)), np.ones(1000), np.repeat(np.arange(200), 5))
    assert copies.mean(values.repeat(5)).se == pytest.approx(values.std() / 200**0.5)
