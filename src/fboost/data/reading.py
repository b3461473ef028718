"""First step: arrays, dicts, data frames and ArviZ posteriors, as named columns."""

import numbers
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from fboost.core import Array, Host

_DRAW_DIMS = "chain", "draw", "sample"
# What pandas, polars, ArviZ and R call the row numbers that they save.
_INDEX_NAME = re.compile(
    r"|Unnamed: \d+(\.\d+)?|index|level_\d+|\.\.\.1|X|\.?(chain|draw|iteration)"
)


def read_columns(
    data: Any, weights: Any, what: str = "weights"
) -> tuple[dict[str, Any] | None, Any]:
    """Each name's draws along a first axis, not yet converted, and the weights in their order.

    Rows without names give None. Any other value for each row may stand in for the weights.
    """
    if isinstance(data, str | bytes | os.PathLike):
        raise TypeError(
            "fit takes draws, not a path. Read the file with pandas or ArviZ, and pass the result."
        )
    if hasattr(posterior := getattr(data, "posterior", None), "data_vars"):
        data = posterior
    if hasattr(data, "data_vars") and not hasattr(data, "iloc"):
        pairs = list(data.data_vars.items())
    elif hasattr(data, "iloc") and data.ndim == 2:
        pairs = list(data.items())
    elif hasattr(data, "columns") and not hasattr(data, "iloc"):
        pairs = [(name, data[name]) for name in data.columns]
    elif isinstance(data, Mapping):
        pairs = list(data.items())
    elif getattr(getattr(data, "dtype", None), "names", None):
        pairs = [(name, data[name]) for name in data.dtype.names]
    else:
        return None, _in_order(data, weights, what)
    columns = {str(name).strip(): values for name, values in pairs}
    if len(columns) < len(pairs):
        names = [str(name).strip() for name, _ in pairs]
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(f"Several columns are called {repeated}. Rename or drop the repeats.")
    columns = {name: values for name, values in columns.items() if not name.endswith("__")}
    lead = next((one for one in columns.values() if hasattr(one, "reindex")), None)
    if hasattr(data, "data_vars") and (
        lacking := [name for name, values in columns.items() if not _draw_dims(values)]
    ):
        raise ValueError(
            f"{lacking} have no chain or draw dimension. Pass a posterior, or drop them."
        )
    columns = {name: _in_order(lead, values, repr(name)) for name, values in columns.items()}
    return columns, _in_order(lead, weights, what)


def _draw_dims(values: Any) -> list[str]:
    dims = () if hasattr(values, "iloc") else getattr(values, "dims", ())
    return [dim for dim in _DRAW_DIMS if dim in dims]


def _in_order(lead: Any, values: Any, what: str) -> Any:
    """Values in the order of another column's rows, by label if both have labels."""
    if dims := _draw_dims(values):
        for dim in _draw_dims(lead):
            if dim not in dims:
                values = values.expand_dims({dim: lead.sizes[dim]})
            elif dim in lead.indexes and dim in values.indexes:
                values = values.isel({dim: _places(lead.indexes[dim], values.indexes[dim], what)})
        array = values.transpose(*(dims := _draw_dims(values)), ...).to_numpy()
        return array.reshape(-1, *array.shape[len(dims) :])
    if hasattr(lead, "iloc") and hasattr(values, "iloc"):
        return values.iloc[_places(lead.index, values.index, what)]
    return values


def _places(wanted: Any, labels: Any, what: str) -> Any:
    if labels.equals(wanted):
        return slice(None)
    if labels.is_unique and ((places := labels.get_indexer(wanted)) >= 0).all():
        return places
    raise ValueError(
        f"The row labels of {what} do not match those of the draws: some are missing or repeated. "
        "Give both the same labels, or pass .to_numpy() to match them by position."
    )


def is_index(host: Host, name: str, values: Any) -> bool:
    """Whether a column only numbers or labels the rows."""
    if not _INDEX_NAME.fullmatch(name) or np.ndim(values) != 1:
        return False
    if (floats := _as_floats(host, name, values)) is None:
        return True
    floats = floats[~np.isnan(floats)]
    if (floats != floats.round()).any():
        return False
    # Real columns may have the plainer names too.
    if name == "X":
        return np.array_equal(floats, 1 + np.arange(len(floats)))
    distinct = len(np.unique(floats)) == len(floats)
    return name != "index" or distinct or bool(np.mean(np.diff(floats) > 0) > 0.9)


def empty_rows(host: Host, name: str, values: Any) -> Array:
    """Which rows hold nothing."""
    array = _as_array(host, name, values)
    if array.dtype.kind in "OU":
        empty = np.vectorize(_is_empty, otypes=[bool])(array)
    else:
        empty = array != array
    return np.atleast_1d(empty.all(tuple(range(1, array.ndim))))


def _is_empty(item: Any) -> bool:
    return str(item).strip() in ("", "None", "nan", "<NA>", "NaT")


def as_floats(host: Host, columns: Mapping[str, Any], booleans: bool = False) -> dict[str, Array]:
    arrays = {name: _as_floats(host, name, values, booleans) for name, values in columns.items()}
    if refused := [name or "the data" for name, array in arrays.items() if array is None]:
        if booleans:
            raise ValueError(
                f"{refused}: a context holds numbers or booleans. Convert dates to numbers, and "
                "text or categories to one boolean column for each level (pandas.get_dummies)."
            )
        raise ValueError(
            f"{refused}: text, dates, booleans and categories have no density. Drop them, or "
            "convert any that are really numbers."
        )
    return {name: array for name, array in arrays.items() if array is not None}


def _as_array(host: Host, name: str, values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        return host.to_numpy(values)
    except ValueError:
        raise ValueError(
            f"The rows of {name or 'the data'} differ in length. Give each the same shape."
        ) from None


def _as_floats(host: Host, name: str, values: Any, booleans: bool = False) -> Array | None:
    if str(getattr(values, "dtype", "")).lower().startswith(("categor", "enum")):
        return None
    array = _as_array(host, name, values)
    if array.dtype == object:
        kinds = set(map(type, array.flat))
        numeric = all(issubclass(kind, numbers.Number | np.bool_ | None) for kind in kinds)
        numeric &= booleans or not kinds & {bool, np.bool_}
    else:
        numeric = array.dtype.kind in "fiu" + "b" * booleans
    return array.astype(float, copy=False) if numeric else None
