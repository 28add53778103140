"""A progress bar on standard error, for a person who watches a terminal or a notebook."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_QUICK_SECONDS = 0.3  # work that ends sooner shows no bar


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Gives a function that takes a stage's name and the share of the whole that is done."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    layout = "{desc:<16} {percentage:3.0f}% |{bar:30}| {elapsed}"
    columns, lines = shutil.get_terminal_size()  # tqdm hides its bar in a terminal that gives its size as 0
    with tqdm(
        total=1.0,
        bar_format=layout,
        ncols=None if "ipykernel" in sys.modules else columns,
        nrows=lines,
        leave=False,
        delay=_QUICK_SECONDS,
        miniters=0,
        disable=not is_watched,
    ) as bar:

        def show(stage: str, fraction: float) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update(fraction - bar.n)

        yield show
