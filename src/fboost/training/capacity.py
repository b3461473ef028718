"""How large a masked network is, and how long it trains, for the rows that there are."""

from typing import NamedTuple, Self

import numpy as np

from fboost.core import Array, Sample
from fboost.training.soap import BATCH, EPOCHS

_WIDTH = 64  # hidden units: a step costs their square, and on few rows more were no closer
_GIVEN_WIDTH = 96
_COMPONENTS = 6  # in each column's mixture, enough for two modes with their skews and tails
_GATE_WEIGHTS = 40_000  # units times gated ones, which cost more than the others and gain less
_MAX_STEPS = 1500
_USUAL_ROWS = _MAX_STEPS * BATCH / EPOCHS  # past which the usual network has no time for them all
_MANY = 3  # times those, from which one large network takes the place of several
_MAX_ROWS = 4_000_000  # past which it grows no more
_ACCELERATED_BATCH = 8  # times the rows in a step, since a launch there costs more than its rows
_LARGE_RATE, _LARGE_EPOCHS = 0.02, 2.5
_MEAN_GAIN, _ANY_GAIN = 0.003, 0.05  # nats: more than mixtures gain where the noise is Gaussian


class Capacity(NamedTuple):
    width: int
    steps: int
    batch: int = BATCH
    rate: float = 0.025
    components: int = _COMPONENTS
    learns_activation: bool = False  # which makes each unit worth more, and a little slower
    varies_shape: bool = True  # of each mixture, from row to row, besides its location and scale

    @property
    def gates(self) -> int:
        return min(self.width, _GATE_WEIGHTS // self.width)

    @classmethod
    def usual(cls, sample: Sample) -> Self:
        steps = int(np.clip(EPOCHS * sample.effective_size / BATCH, 100, _MAX_STEPS))
        return cls(_GIVEN_WIDTH if sample.given else _WIDTH, steps)

    @classmethod
    def large(cls, sample: Sample, mixing_gains: Array, is_accelerated: bool) -> Self:
        """For many rows. Its time grows about as their number.

        `mixing_gains` are what a small network's mixtures gain on Gaussians, in each column.
        """
        usual, surplus = cls.usual(sample), min(sample.effective_size, _MAX_ROWS) / _USUAL_ROWS
        factor, breadth = surplus ** (1 / 3), float(np.clip(sample.dim / 21, 0.75, 4))
        width = int(usual.width * factor * breadth)
        batch = max(int(BATCH * factor), 2 * width)
        steps = int(
            np.clip(_LARGE_EPOCHS * surplus * _USUAL_ROWS / batch, _MAX_STEPS, 2 * _MAX_STEPS)
        )
        if is_accelerated:
            batch, steps = batch * _ACCELERATED_BATCH, steps // 2
        rate = _LARGE_RATE * breadth**0.5
        mixes = bool(mixing_gains.mean() > _MEAN_GAIN or mixing_gains.max() > _ANY_GAIN)
        # Where the mixtures have little to learn, their many outputs only add noise.
        return cls(width, steps, batch, rate, _COMPONENTS if mixes else 3, True, mixes)


def has_many_rows(sample: Sample) -> bool:
    """Whether they can support more than the usual network."""
    return sample.effective_size >= _MANY * _USUAL_ROWS
