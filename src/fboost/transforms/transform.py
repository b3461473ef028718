"""The one interface of supports, warps and whitening."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from fboost.core import Array, ArrayOps, Record


class Transform(Record):
    """A bijection of rows (n, d). Forward leads from the user's rows toward a standard normal.

    Each log-Jacobian is of the result by the given rows. It has the shape (n,), or () if constant.
    """

    is_analytic: ClassVar[bool] = True  # whether it runs on complex rows, for their derivatives

    @abstractmethod
    def forward(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        """Outside its domain the log-Jacobian is -inf, and the row is finite but meaningless."""

    @abstractmethod
    def inverse(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]: ...

    def inverse_rows(self, ops: ArrayOps, rows: Array) -> Array:
        """For draws, which need no Jacobian."""
        return self.inverse(ops, rows)[0]

    def contains(self, ops: ArrayOps, rows: Array) -> Array:
        return self.forward(ops, rows)[1] > -np.inf


Warps = tuple[Transform, ...]
"""Transforms of all real rows to all real rows, in the order in which they go forward."""


def forward_all(ops: ArrayOps, transforms: Sequence[Transform], rows: Array) -> tuple[Array, Array]:
    """Through one or more transforms."""
    rows, log_jacobian = transforms[0].forward(ops, rows)
    for transform in transforms[1:]:
        rows, term = transform.forward(ops, rows)
        log_jacobian = log_jacobian + term
    return rows, log_jacobian


def inverse_all(ops: ArrayOps, transforms: Sequence[Transform], rows: Array) -> tuple[Array, Array]:
    rows, log_jacobian = transforms[-1].inverse(ops, rows)
    for transform in transforms[-2::-1]:
        rows, term = transform.inverse(ops, rows)
        log_jacobian = log_jacobian + term
    return rows, log_jacobian


class Whitening(Transform):
    whitener: Array  # (d, d), upper triangular
    colourer: Array  # its inverse
    log_volume: Array  # of that

    @classmethod
    def from_parameters(cls, whitener: Array) -> Self:
        return cls(whitener, np.linalg.inv(whitener), np.asarray(-np.log(np.diag(whitener)).sum()))

    def forward(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        return rows @ self.whitener, -self.log_volume

    def inverse(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        return rows @ self.colourer, self.log_volume
