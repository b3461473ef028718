"""A file of evaluations. A seed asks for the same points again, so a run resumes by reading."""

import hashlib
import math
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing

import numpy as np

from fboost.core import Array

_TABLE = "CREATE TABLE IF NOT EXISTS evaluations (point BLOB PRIMARY KEY, result BLOB)"
_ROUNDING = 3e-5  # of a value, which another machine's float32 may change


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._checked = os.path.abspath(path), math.inf
        try:
            with closing(sqlite3.connect(self._path)) as file:
                file.execute(_TABLE)
        except sqlite3.Error as error:
            raise ValueError(
                f"{path} cannot be a checkpoint ({error}). Name a new file in a folder that exists."
            ) from error

    def results(self, points: Array, compute: Callable[[Array], Array]) -> Array:
        """A row for each point, with its value first. `compute` takes the numbers of new ones."""
        keys = [hashlib.blake2b(point.tobytes(), digest_size=16).digest() for point in points]
        with closing(sqlite3.connect(self._path)) as file, file:
            query = "SELECT result FROM evaluations WHERE point = ?"
            stored = (file.execute(query, (key,)).fetchone() for key in keys)
            found = {at: np.frombuffer(one[0]) for at, one in enumerate(stored) if one}
            self._check(found, compute)
            if new := [at for at in range(len(keys)) if at not in found]:
                found |= zip(new, compute(np.array(new)).astype(float), strict=True)
                rows = [(keys[at], found[at].tobytes()) for at in new]
                file.executemany("INSERT OR IGNORE INTO evaluations VALUES (?, ?)", rows)
        return np.stack([found[at] for at in range(len(keys))])

    def _check(self, found: dict[int, Array], compute: Callable[[Array], Array]) -> None:
        """That the file is of this very log-density: at its first value, and at each far smaller
        one, whose rounding hides less."""
        sizes = {at: max(abs(one[0]), 1) for at, one in found.items() if np.isfinite(one[0])}
        if not sizes or not sizes[at := min(sizes, key=sizes.__getitem__)] < self._checked / 10:
            return
        then, now = found[at][0], compute(np.array([at]))[0, 0]
        if not abs(then - now) <= _ROUNDING * sizes[at]:
            raise ValueError(
                f"{self._path} has the log-density {then:.8g} where it is now {now:.8g}, so the "
                "model or its data has changed. Name another checkpoint."
            )
        self._checked = sizes[at]
