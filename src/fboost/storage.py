"""One file for a fit: a NumPy archive of plain arrays, and a JSON tree that says what they are."""

import json
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fboost.backend import Array
from fboost.densities.foreign import Foreign
from fboost.fit import Fit
from fboost.fitting.sample import log_prob
from fboost.records import External, Record, find, is_array

# Each format only adds kinds of record, and fields with a default, so none needs a migration.
FORMAT_VERSION = 3


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Array] = {}
    externals: dict[str, list[External]] = {}

    def encode(node: Any) -> Any:
        if isinstance(node, Record):
            return {
                "record": type(node).__name__,
                "fields": {name: encode(item) for name, item in node.items().items()},
            }
        if isinstance(node, External):
            seen = externals.setdefault(node.argument, [])
            seen += [] if node in seen else [node]
            return {"external": node.argument, "index": seen.index(node)}
        if is_array(node):
            name = f"array{len(arrays)}"
            arrays[name] = np.asarray(node)
            return {"array": name}
        return [encode(item) for item in node] if isinstance(node, tuple) else node

    manifest = json.dumps({"format": "fboost", "version": FORMAT_VERSION, "fit": encode(fit)})
    target = Path(path)
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with scratch.open("xb") as file:
            np.savez_compressed(file, manifest=np.array(manifest.encode()), **arrays)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], supply: Callable[[str, int], External]) -> Fit:
    """`supply` gives the user's code that the file lacks, by argument name and position."""
    version, tree, arrays = _read(Path(path))
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this fboost reads up to {FORMAT_VERSION}. "
            "Upgrade fboost."
        )

    def decode(node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(decode, node))
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return arrays[node["array"]]
        if "external" in node:
            return supply(node["external"], node["index"])
        return Record.kinds[node["record"]](
            **{name: decode(item) for name, item in node["fields"].items()}
        )

    try:
        fit = decode(tree)
    except (KeyError, TypeError) as error:
        raise _unreadable(path) from error
    if not isinstance(fit, Fit):
        raise _unreadable(path)
    for part in find(fit, Foreign):
        _require_same(part)
    return fit


def _read(path: Path) -> tuple[int, Any, dict[str, Array]]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                manifest = json.loads(archive["manifest"].item())
                version = int(manifest["version"])
                return version, manifest.get("fit"), dict(archive)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            KeyError,
            TypeError,
            ValueError,
            NotImplementedError,
        ) as error:
            raise _unreadable(path) from error


def _unreadable(path: Any) -> ValueError:
    return ValueError(
        f"{path} is not a whole fboost file: it is truncated, damaged or of another kind. Save "
        "the fit again."
    )


def _require_same(part: Foreign) -> None:
    """Another base would leave the density unnormalised, and nothing else would show it."""
    same_size = math.prod(getattr(part.source, "shape", ())) == part.dim
    if not (
        same_size
        and np.allclose(log_prob(part, part.probes), part.probe_log_probs, rtol=1e-4, atol=1e-3)
    ):
        raise ValueError(
            "This base is not the one that the fit was made with. Pass the same distribution "
            "to load."
        )
