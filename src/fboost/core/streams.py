"""Independent streams of random numbers from one seed, so that no stage disturbs another's."""

from enum import IntEnum

import numpy as np

type Rng = np.random.Generator


class Stream(IntEnum):
    """Changing a number changes every seeded result of that stage."""

    DEQUANTISATION = 0
    TRAINING = 1
    NORMALISER = 2
    REFIT = 3
    PROPOSAL = 4
    ADAPTATION = 5
    IMPORTANCE = 6
    MARGINAL = 7
    CONDITION = 8
    TEMPER = 9
    NUTS = 10
    RESAMPLING = 11
    MODE_MASSES = 12
    MARGINS = 13
    TEACHING = 14
    UPDATE = 15
    PRODUCT = 16
    DEFENCE = 17
    EVIDENCE = 18

    def of(self, seed: int, *more: int) -> Rng:
        return np.random.default_rng([seed, self, *more])


def fixed_stream() -> Rng:
    """For a result that has no seed, such as a mean, and so must always be the same."""
    return np.random.default_rng(0)
