"""One sitting: what the page shows, and what its buttons do."""

import itertools
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from evae.analysis.label_choice import RANDOM_SHARE
from evae.app.labels import Labels, Snapshot
from evae.app.learning import Learning
from evae.app.pictures import Pictures
from evae.app.sheet import CANNOT_TELL
from evae.app.training import Training
from evae.config import Config
from evae.data.targets import AT_RANDOM, BY_MODEL
from evae.errors import EvaeError

if TYPE_CHECKING:
    from evae.api.active import Estimate

LOOK_ALIKE = "look-alike"  # In the sheet's column of how an image was picked.
_QUEUE, _GRID, _PAGE = 4, 18, 60
_RESERVED = 8  # The next random picks, which no grid shows and the model does not pick.


class Session:
    """Hold `lock` around any use of it."""

    def __init__(self, labels: Labels, config: Config, training: Training) -> None:
        self.labels, self.data, self.training, self.lock = labels, labels.data, training, threading.RLock()
        self.pictures = Pictures(labels.request.path, self.data)
        self.order = np.random.default_rng((config.seed, 8)).permutation(len(self.data))
        self.skipped: set[int] = set()
        self.curve: list[list[float]] = labels.history.get(f"curve of {labels.task}", [])
        self.estimate: dict[str, Any] | None = None
        self.doubts: dict[int, tuple[float, str]] = {}
        self.learning = Learning(self.data, config, self.order, lambda: labels.version, self._current, self._estimated)
        self.learning.paused = lambda: training.running

    def state(self) -> dict[str, Any]:
        labels, learning = self.labels, self.learning
        labels.refresh()
        if not (picks := self._picks()):
            learning.start()
        counts, learner = labels.counts(), learning.learner
        unsure = sum(text == CANNOT_TELL for text in labels.texts.values())
        return {
            "version": labels.version,
            "name": self.data.name,
            "sheet": labels.path.name,
            "task": labels.task,
            "images": int(labels.allowed.sum()),
            "labelled": len(labels.texts) - unsure,
            "unsure": unsure,
            "skipped": len(self.skipped),
            "classes": [{"name": name, "count": counts.get(name, 0)} for name in labels.classes],
            "picks": picks,
            "advised": learning.advised,
            "seen": int(learner.seen[learning.order].sum()) if learner else 0,
            "to_see": len(learning.order),
            "estimate": self.estimate,
            "curve": self.curve,
            "doubts": len(self.doubts),
            "undoable": labels.undoable,
            "missing": len(labels.missing),
            "notes": [each for each in (labels.problem, learning.problem, *(learner.notes if learner else ())) if each],
            "training": self.training.state(),
        }

    def item(self, row: int, picked: str = "") -> dict[str, Any]:
        label = self.labels.texts.get(row, "")
        return {"row": row, "id": self.data.ids[row], "label": label, "picked": picked, "guess": None}

    def look_alikes(self, row: int) -> list[dict[str, Any]]:
        """The unlabelled images that are nearest to this one."""
        pool = self.learning.learner and self.learning.learner.pool
        if not pool or row not in pool.rows:
            raise EvaeError("The model has not seen this image yet. Try again in a moment.")
        nearest = pool.rows[(pool.z @ pool.z[int(np.argmax(pool.rows == row))]).argsort(descending=True).numpy()]
        free = nearest[self._current()[1][nearest] & (nearest != row)]
        return [self.item(each, LOOK_ALIKE) for each in free[:_GRID].tolist()]

    def review(self, start: int) -> list[dict[str, Any]]:
        """The labelled images: the likely mistakes, and then the latest."""
        self.labels.refresh()
        rows = sorted(self.labels.texts, key=lambda row: self.doubts.get(row, (0,))[0])[::-1]
        return [self.item(row) | {"guess": self.doubts.get(row, (0, None))[1]} for row in rows[start : start + _PAGE]]

    def label(self, seen: dict[int, str], label: str, picked: str) -> None:
        self.labels.label(seen, label, picked)
        for row in seen:
            self.doubts.pop(row, None)

    def set_skipped(self, rows: set[int]) -> None:
        self.skipped = rows
        self.labels.version += 1

    def train(self) -> None:
        labels = self.labels
        labels.refresh()
        if labels.problem or not labels.snapshot().targets.known.any():
            raise EvaeError(labels.problem or "Label some images first.")
        order = [f"--order={','.join(labels.classes)}"] * (labels.task == "ordinal")
        self.training.start([f"--task={labels.task}", *order])

    def _is_free(self, row: int) -> bool:
        return bool(self.labels.allowed[row]) and row not in self.labels.texts and row not in self.skipped

    def _random(self) -> Iterator[int]:
        """In the order in which the model sees images, so that their labels count at once."""
        return filter(self._is_free, map(int, self.order))

    def _picks(self) -> list[dict[str, Any]]:
        """Without advice, every pick is a random one."""
        advice, kinds, random = self.learning.advice, [*self.labels.picked.values()], self._random()
        advised = filter(self._is_free, advice.picks if advice else ())
        drawn, total, picks = kinds.count(AT_RANDOM), kinds.count(AT_RANDOM) + kinds.count(BY_MODEL), dict[int, Any]()
        while len(picks) < _QUEUE:
            row = next(advised, None) if drawn + 0.5 > RANDOM_SHARE * (total + 1) else None
            if advice and row is not None:
                guess = advice.answers and advice.answers.text(int(np.argmax(advice.pool.rows == row)))
                picks[row] = self.item(row, BY_MODEL) | {"guess": f"{guess:.3g}" if isinstance(guess, float) else guess}
            elif (row := next(random, None)) is not None:
                picks[row], drawn = picks.get(row, self.item(row, AT_RANDOM)), drawn + 1
            else:
                break
            total += 1
        return [*picks.values()]

    def _current(self) -> tuple[Snapshot, np.ndarray]:
        with self.lock:
            free = self.labels.allowed.copy()
            free[[*self.labels.texts, *self.skipped, *itertools.islice(self._random(), _RESERVED)]] = False
            return self.labels.snapshot(), free

    def _estimated(self, found: Estimate | None) -> None:
        from evae.report import wording

        results = found.results if found else None
        headline = wording.headline(results, "by cross-validation")
        with self.lock:
            self.estimate, self.doubts = None, found.doubts if found else {}
            if found and results and headline:
                count, measure = results["labelled"], results["headline"]
                self.estimate = vars(headline) | {"measure": measure, "trend": wording.trend(results, found.with_half)}
                point = [count, results[measure], *(results[f"{measure}_interval"] or [results[measure]] * 2)]
                self.curve = [*(each for each in self.curve if each[0] < count), point]
                with suppress(sqlite3.Error):
                    self.labels.history.put(f"curve of {self.labels.task}", self.curve)
