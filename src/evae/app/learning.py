"""The model that learns while the user labels, in three threads: features, picks and the estimate."""

import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from evae.app.labels import Snapshot
from evae.config import Config
from evae.data.dataset import Dataset
from evae.errors import EvaeError
from evae.progress import log

if TYPE_CHECKING:
    from evae.api.active import ActiveLearner, Advice, Estimate

POOL = 10_000  # Unlabelled images that the model sees, and picks from.
_AT_ONCE, _PICKS = 16, 8
_GROWTH = 1.1  # Of the pool, after which picks and the estimate are renewed without a new label.
_WAIT = 0.05  # Seconds between looks for work.


class Learning:
    """`version` rises with every change. `current` gives the labels, and the images that may be picked."""

    def __init__(
        self,
        data: Dataset,
        config: Config,
        order: np.ndarray,
        version: Callable[[], int],
        current: Callable[[], tuple[Snapshot, np.ndarray]],
        estimated: Callable[[Estimate | None], None],
    ) -> None:
        self.data, self.config, self.order = data, config, order[:POOL]
        self.version, self.current, self.estimated = version, current, estimated
        self.learner: ActiveLearner | None = None
        self.advice: Advice | None = None
        self.advised, self.problem = 0, ""  # The version that the advice is for.
        self.paused: Callable[[], bool] = lambda: False
        self._stopped, self._unstarted = threading.Event(), threading.Lock()
        self._threads = [
            threading.Thread(target=self._guarded, args=each, daemon=True)
            for each in ((self._see, 10), (self._advise, 2), (self._estimate, 6))
        ]

    def start(self) -> None:
        """If it has not started yet."""
        if self._unstarted.acquire(blocking=False):
            for thread in self._threads:
                thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            if thread.ident:
                thread.join(10)

    def _guarded(self, work: Callable[[], None], niceness: int) -> None:
        """Labelling goes on whatever happens to the model."""
        if sys.platform == "linux":  # Elsewhere it would slow the whole process, and not this thread alone.
            os.nice(niceness)
        try:
            work()
        except Exception as error:
            self.problem = f"The model has stopped learning: {error}"
            log.warning(self.problem, exc_info=not isinstance(error, EvaeError))

    def _see(self) -> None:
        from evae.api.active import ActiveLearner

        learner, first = ActiveLearner(self.data, self.config), True
        self.learner = learner
        while not self._stopped.is_set():
            labelled = np.array([*self.current()[0].texts], int)
            wanted = np.concatenate([labelled, self.order[~np.isin(self.order, labelled)]])
            if not len(wanted := wanted[~learner.seen[wanted]]) or self.paused():
                self._stopped.wait(4 * _WAIT)
            else:
                learner.see(wanted if first else wanted[:_AT_ONCE], until=0)
                first = False

    def _renewed(self, work: Callable[[ActiveLearner, Snapshot, np.ndarray, int], None]) -> None:
        """Whenever the labels have changed, more of them are in the pool, or that has grown."""
        done, size, waiting = 0, 0, np.arange(0)
        while not self._stopped.wait(_WAIT):
            if (learner := self.learner) and (pool := learner.pool):
                version, enough = self.version(), size if learner.seen[self.order].all() else _GROWTH * size
                if version != done or np.isin(waiting, pool.rows).any() or len(pool.rows) > enough:
                    snapshot, free = self.current()
                    done, size, waiting = version, len(pool.rows), np.setdiff1d([*snapshot.texts], pool.rows)
                    work(learner, snapshot, free, version)

    def _advise(self) -> None:
        def work(learner: ActiveLearner, labels: Snapshot, free: np.ndarray, version: int) -> None:
            self.advice, self.advised = learner.advise(labels.targets, labels.groups, free, _PICKS), version

        self._renewed(work)

    def _estimate(self) -> None:
        self._renewed(lambda learner, labels, *_: self.estimated(learner.estimate(labels.targets, labels.groups)))
