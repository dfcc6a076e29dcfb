"""Progress on standard error: a bar in a terminal or a notebook, and log lines everywhere."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("evae")


def leads() -> bool:
    """Of several processes that train together, only the first speaks and writes."""
    return int(os.environ.get("WORLD_SIZE", 1)) == 1 or os.environ.get("RANK") == "0"


@contextmanager
def bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the fraction done."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    hidden = not (console.is_terminal or console.is_jupyter) or not leads()
    with Progress(console=console, transient=True, disable=hidden, refresh_per_second=2) as progress:
        task = progress.add_task(description, total=1)
        yield lambda done: progress.update(task, completed=done)
