"""Progress on standard error: a bar in a terminal or a notebook, and log lines everywhere."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread

log = logging.getLogger("evae")


def place() -> tuple[int, int]:
    """This process's rank among those that a launcher has started to train together, and their number."""
    rank, size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    return (int(rank), int(size)) if rank and size else (0, 1)


def leads() -> bool:
    """Only the first process speaks and writes."""
    return place()[0] == 0


@contextmanager
def bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the fraction done."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    hidden = not (console.is_terminal or console.is_jupyter) or not leads() or current_thread() is not main_thread()
    with Progress(console=console, transient=True, disable=hidden, refresh_per_second=2) as progress:
        task = progress.add_task(description, total=1)
        yield lambda done: progress.update(task, completed=done)
