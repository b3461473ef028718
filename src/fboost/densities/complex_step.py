"""The gradient of a log-density at a few points, from one evaluation at complex ones.

For an analytic f, Im f(x + ih) / h is f'(x) to rounding, since nothing is subtracted (Squire and
Trapp 1998). NumPy does that for every column at once in a fifth of the time that an eager
autodiff spends on its bookkeeping, and the densities need no second version.
"""

from weakref import WeakKeyDictionary

import numpy as np

from fboost.core import TINY, Array, External, Host, NumPyOps, find, map_arrays
from fboost.densities.density import Density
from fboost.transforms.transform import Transform

MAX_VALUES = 24  # rows times columns; the cost grows with it, and autodiff's hardly does
_STEP = 1e-100  # whose square vanishes beside any real part
_STEEPEST = 1e18  # past which a step has met a clip, and autodiff must decide


class _Complex(NumPyOps):
    """Without absolute values, which are not analytic. NumPy orders by the real part first."""

    def silu(self, x: Array) -> Array:
        return x / (1 + np.exp(np.minimum(-x, 60)))

    def asinh(self, x: Array) -> Array:
        return np.arcsinh(x)

    def softplus(self, x: Array) -> Array:
        above = np.maximum(x, 0)
        return above + np.log(1 + np.exp(x - 2 * above))

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return np.minimum(np.maximum(x, low), high)

    def logsumexp(self, x: Array) -> Array:
        peak = np.maximum(x.real.max(0), -1 / TINY)
        return peak + np.log(np.exp(x - peak).sum(0))


_COMPLEX = _Complex()
_copies: WeakKeyDictionary[Density, Density | None] = WeakKeyDictionary()


def log_prob_and_gradient(host: Host, density: Density, rows: Array) -> tuple[Array, Array] | None:
    """At NumPy rows. None on or past a bound, and for a density that is not analytic."""
    if density not in _copies:
        analytic = all(one.is_analytic for one in find(density, Transform))
        copy = map_arrays(density, lambda array: host.to_numpy(array).astype(complex))
        _copies[density] = copy if analytic and not find(density, External) else None
    if (twin := _copies[density]) is None:
        return None
    count, dim = rows.shape
    stepped = rows[:, None] + np.eye(dim + 1, dim, -1) * (1j * _STEP)
    with np.errstate(all="ignore"):
        found = twin.log_prob(_COMPLEX, stepped.reshape(-1, dim)).reshape(count, dim + 1)
        values, gradients = found.real[:, 0], found.imag[:, 1:] / _STEP
        # On a bound, a step tips a comparison, and so changes the real part.
        smooth = np.abs(found.real[:, 1:] - values[:, None]) < 1e-6
    return (values, gradients) if (smooth & (np.abs(gradients) < _STEEPEST)).all() else None
