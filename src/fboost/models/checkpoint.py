"""A file of evaluations. A seed asks for the same points again, so a run resumes by reading."""

import hashlib
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing

import numpy as np

from fboost.core import Array

_TABLE = "CREATE TABLE IF NOT EXISTS evaluations (point BLOB PRIMARY KEY, result BLOB)"
_ROUNDING = 1e-5  # of a value, which another machine's float32 may change


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._is_checked = os.path.abspath(path), False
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
        """Once, that the file is of this very log-density."""
        finite = [at for at, result in found.items() if np.isfinite(result[0])]
        if self._is_checked or not finite:
            return
        then, now = found[finite[0]][0], compute(np.array(finite[:1]))[0, 0]
        if not np.isclose(then, now, rtol=_ROUNDING, atol=_ROUNDING):
            raise ValueError(
                f"{self._path} has the log-density {then:.8g} where it is now {now:.8g}, so the "
                "model or its data has changed. Name another checkpoint."
            )
        self._is_checked = True
