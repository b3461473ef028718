"""Arrays, dicts, data frames and ArviZ posteriors, as named arrays of floats."""

import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from fboost.backend import Array
from fboost.host import Host


def read_columns(data: Any) -> dict[str, Any]:
    """Each name's draws along a first axis, not yet converted. Unnamed rows go under ""."""
    if isinstance(data, str | bytes | os.PathLike):
        raise TypeError(
            "fit takes draws, not a path. Read the file with pandas or ArviZ, and pass the result."
        )
    data = getattr(data, "posterior", data)
    if hasattr(data, "data_vars"):
        columns = {name: _chains_in_turn(name, values) for name, values in data.data_vars.items()}
    elif hasattr(data, "columns"):
        names = list(data.columns)
        if repeated := sorted({str(name) for name in names if names.count(name) > 1}):
            raise ValueError(f"Several columns are called {repeated}. Rename or drop the repeats.")
        columns = {name: data[name] for name in names}
    elif isinstance(data, Mapping):
        columns = dict(data)
    elif getattr(getattr(data, "dtype", None), "names", None):
        columns = {name: data[name] for name in data.dtype.names}
    else:
        return {"": data}
    if "" in columns:
        raise ValueError("A column has an empty name, as a saved index does. Name it or drop it.")
    return {str(name): values for name, values in columns.items() if not str(name).endswith("__")}


def _chains_in_turn(name: str, values: Any) -> Array:
    axes = [axis for axis in ("chain", "draw", "sample") if axis in values.dims]
    if not axes:
        raise ValueError(f"{name!r} has no chain or draw dimension. Pass a posterior, or drop it.")
    array = values.transpose(*axes, ...).to_numpy()
    return array.reshape(-1, *array.shape[len(axes) :])


def as_floats(host: Host, columns: Mapping[str, Any]) -> dict[str, Array]:
    arrays = {name: _as_floats(host, name, values) for name, values in columns.items()}
    if refused := [name or "the data" for name, array in arrays.items() if array is None]:
        raise ValueError(
            f"{refused}: text, dates, booleans and categories have no density. Drop them, or "
            "convert any that are really numbers."
        )
    return {name: array for name, array in arrays.items() if array is not None}


def _as_floats(host: Host, name: str, values: Any) -> Array | None:
    if str(getattr(values, "dtype", "")).lower().startswith(("categor", "enum")):
        return None
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = host.to_numpy(values)
    except ValueError:
        raise ValueError(
            f"The rows of {name or 'the data'} differ in length. Give each the same shape."
        ) from None
    if array.dtype == object:
        numeric = all(
            item is None or (isinstance(item, numbers.Number) and not isinstance(item, bool))
            for item in array.flat
        )
    else:
        numeric = array.dtype.kind in "fiu"
    return array.astype(float, copy=False) if numeric else None
