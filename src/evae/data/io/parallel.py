"""A function of many jobs, on all cores."""

import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor


def in_parallel[Job, Result](function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Results in order, with only a few in memory at a time."""
    workers = min(len(jobs), len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, 16)
    if workers < 2:
        yield from map(function, jobs)
        return
    # Small files are bound by the interpreter's lock, so they need processes; only Linux can start those cheaply.
    forks = sys.platform == "linux" and not multiprocessing.current_process().daemon
    with (
        ProcessPoolExecutor(workers, multiprocessing.get_context("fork"))
        if forks
        else ThreadPoolExecutor(workers) as pool
    ):
        waiting: deque[Future[Result]] = deque()
        for job in jobs:
            waiting.append(pool.submit(function, job))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
