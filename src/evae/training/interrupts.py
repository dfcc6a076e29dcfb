"""Stopping between steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Holds back Ctrl-C and SIGTERM until the step is whole. A second one acts at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def hold(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, handlers[number])

    handlers = {int(each): signal.signal(each, hold) or signal.SIG_DFL for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
