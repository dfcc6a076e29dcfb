"""Progress on standard error: a bar in a terminal or a notebook, and log lines everywhere."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("evae")


@contextmanager
def bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the fraction done."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    hidden = not (console.is_terminal or console.is_jupyter)
    with Progress(console=console, transient=True, disable=hidden, refresh_per_second=2) as progress:
        task = progress.add_task(description, total=1)
        yield lambda done: progress.update(task, completed=done)
