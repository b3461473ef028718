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

from fboost.core import Array, External, find
from fboost.densities.density import log_prob
from fboost.densities.external import ExternalDensity
from fboost.fits.batch import Batch
from fboost.fits.family import Family
from fboost.fits.fit import Fit
from fboost.io.migrations import MIGRATIONS
from fboost.io.schema import decode, encode

FORMAT_VERSION = 3
# What NumPy and zipfile raise on a damaged archive, and what a tree that is no fit's leads to.
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError
_MISFIT = LookupError, TypeError, ValueError, AttributeError


def save(fit: Fit | Family | Batch, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Array] = {}
    externals: dict[str, list[External]] = {}

    def refer(leaf: Any) -> dict[str, Any]:
        if isinstance(leaf, External):
            seen = externals.setdefault(leaf.argument, [])
            seen += [] if leaf in seen else [leaf]
            return {"external": leaf.argument, "index": seen.index(leaf)}
        arrays[name := f"array{len(arrays)}"] = np.asarray(leaf)
        return {"array": name}

    manifest = {"format": "fboost", "version": FORMAT_VERSION, "fit": encode(fit)}
    text, target = json.dumps(manifest, default=refer), Path(path)
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with scratch.open("xb") as file:
            np.savez_compressed(file, manifest=np.array(text.encode()), **arrays)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def load(
    path: str | os.PathLike[str], supply: Callable[[str, int], External]
) -> Fit | Family | Batch:
    """`supply` gives the user's code that the file lacks, by argument name and position."""
    unreadable = ValueError(
        f"{path} is not a whole fboost file: it is truncated, damaged or of another kind. Save "
        "the fit again."
    )
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                text, arrays = archive["manifest"].item(), dict(archive)
            version = int(json.loads(text)["version"])
        except (*_DAMAGE, *_MISFIT) as error:
            raise unreadable from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this fboost reads up to {FORMAT_VERSION}. "
            "Upgrade fboost."
        )

    def resolve(node: dict[str, Any]) -> Any:
        if "external" in node:
            return supply(node["external"], node.get("index", 0))
        return arrays.get(node["array"], node) if "array" in node else node

    tree = json.loads(text, object_hook=resolve).get("fit")
    try:
        for older in range(version, FORMAT_VERSION):
            tree = MIGRATIONS[older](tree)
        fit = decode(tree)
    except _MISFIT as error:
        raise unreadable from error
    if not isinstance(fit, Fit | Family | Batch):
        raise unreadable
    for part in find(fit, ExternalDensity):
        _require_same(part)
    return fit


def _require_same(part: ExternalDensity) -> None:
    """Another base would leave the density unnormalised, and nothing else would show it."""
    same_size = math.prod(getattr(part.source, "shape", ())) == part.dim
    # Within what float32, or the other host's formula, can differ by.
    found = log_prob(part, part.probes) if same_size else np.nan
    if not np.allclose(found, part.probe_log_probs, rtol=1e-4, atol=1e-3):
        raise ValueError(
            "This base is not the one that the fit was made with. Pass the same distribution "
            "to load."
        )
