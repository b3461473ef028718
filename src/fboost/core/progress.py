"""A bar for long fits."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

Progress = Callable[[float, str], None]
"""Takes the percentage of a whole fit that is done, and what is being done now."""

_DELAY = 2  # seconds: a bar for a shorter fit would only flash
_LAYOUT = "fboost: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


@contextmanager
def progress_bar(progress: bool | None) -> Iterator[Progress]:
    """By default only for a person who is watching, and only once a fit has proved slow."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    hidden, delay = not (watched if progress is None else progress), 0 if progress else _DELAY
    with tqdm(
        total=100, bar_format=_LAYOUT, disable=hidden, delay=delay, leave=False, miniters=0
    ) as bar:

        def tell(percent: float, doing: str) -> None:
            bar.set_postfix_str(doing, refresh=False)
            bar.update(percent - bar.n)

        yield tell
