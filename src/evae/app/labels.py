"""The labels of a sitting. The sheet is the truth: it is read again whenever something else has changed it."""

import sqlite3
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from filelock import FileLock, Timeout

from evae.app.history import History
from evae.app.sheet import CANNOT_TELL, Change, EditedSheet, stamp_of
from evae.checkpoint.atomic import write_atomically
from evae.data import conversion, limits
from evae.data import reading as reader
from evae.data.dataset import Dataset, Reading
from evae.data.names import folded, tidy
from evae.data.sheets import targets as cells
from evae.data.targets import NO_FINDING, PICKED, Targets, positions
from evae.errors import EvaeError
from evae.progress import log

_LONGEST_NAME = 200


@dataclass(frozen=True)
class Snapshot:
    """What a model may learn from, by row."""

    texts: dict[int, str]
    classes: list[str]
    task: str
    allowed: np.ndarray  # Not held out since the sitting began.
    groups: np.ndarray | None

    @cached_property
    def targets(self) -> Targets:
        texts = [""] * len(self.allowed)
        for row, text in self.texts.items():
            texts[row] = "" if text == CANNOT_TELL else text
        if self.task in ("multilabel", "regression"):
            return cells.from_text(texts, self.task, "value")[0].without_unused_names()
        return Targets(positions(texts, self.classes), self.classes, self.task).without_unused_names()


class Labels:
    """Of the training images. The last of the request's sheets is written to. The caller keeps threads apart."""

    def __init__(self, request: reader.Request, reading: Reading, classes: tuple[str, ...]) -> None:
        self.path = Path(request.labels[-1])
        if self.path.suffix.lower() not in (".csv", ".tsv", ".txt"):
            raise EvaeError(f"Labels are saved to a CSV file. Add one after this sheet: --labels {self.path.stem}.csv.")
        self.request, self.reading, self._opened = request, reading, reader.opened(request, reading)
        beside = self.path.resolve().with_name(f"{self.path.resolve().name}.history")
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(beside.with_name(f".{beside.name}.lock"), timeout=0, thread_local=False))
                self.history = held.enter_context(closing(History(beside)))
                self._begin(classes)
            except Timeout:
                raise EvaeError(f"Another `evae label` has {self.path} open. Use its page, or stop it.") from None
            except sqlite3.Error as error:
                raise EvaeError(f"Cannot keep the labels' history in {beside}: {error}.") from error
            self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def _begin(self, classes: tuple[str, ...]) -> None:
        request = self.request
        task = "ordinal" if request.order else request.columns.task
        self.task = self.history.get("task", task) if task == "auto" else task
        self.classes = [*map(self._checked_name, (*request.order, *classes)), *self.history.get("classes", [])]
        self.version, self.problem = 0, ""
        self.data, sheet = self._read()
        self.task = self.data.task if self.task == "auto" else self.task
        self.row_of = {id: row for row, id in enumerate(self.data.ids)}
        self._take(self.data, sheet)
        self.history.put("task", self.task)
        self.history.put("classes", self.classes)

    def _read(self) -> tuple[Dataset, EditedSheet]:
        if not (self.path.exists() and self.path.stat().st_size):
            write_atomically(self.path.resolve(), f"id,label,{PICKED}\n".encode())
        stamp, wanted = stamp_of(self.path), replace(self.request.columns, task=self.task)
        wanted = replace(wanted, task="multiclass") if self.task == "ordinal" else wanted
        data, sheets = reader.annotated(self._opened, replace(self.request, columns=wanted, order=()), self.reading)
        assert sheets
        if not len(data):
            raise EvaeError(f"No image can be read. {data.skipped_note}")
        sheet = EditedSheet(sheets.last, set(data.ids), wanted.blanks_negative)
        self._stamp: tuple[int, ...] | None = stamp
        return data, sheet

    def _take(self, now: Dataset, sheet: EditedSheet) -> None:
        rows = np.array([self.row_of.get(id, -1) for id in now.ids])
        self.sheet, self.allowed, self.groups = sheet, np.isin(np.arange(len(self.data)), rows), None
        if now.groups is not None:
            self.groups = np.full(len(self.data), "", now.groups.dtype)
            self.groups[rows[rows >= 0]] = now.groups[rows >= 0]
        names = [] if self.task == "regression" or not now.targets.known.any() else [*map(str, now.classes)]
        with suppress(EvaeError):
            names = conversion.in_order(names, ()) if self.task == "ordinal" else names
        distinct: dict[str, str] = {}
        for name in (*self.classes, *sheet.names, *names):
            distinct.setdefault(folded(name), name)
        self.classes = [*distinct.values()]
        # Labels that come from another sheet, or from a row for several images.
        labelled = ((now.ids[row], row) for row in np.flatnonzero(now.targets.known).tolist())
        own = {id for id, text in sheet.labels.items() if text != CANNOT_TELL}
        others = {id: str(now.targets.text(row)) for id, row in labelled if id not in own}
        found = ((self.row_of.get(id), text) for id, text in (sheet.labels | others).items())
        self.texts = {row: self._spelt(text) for row, text in found if row is not None and self.allowed[row]}
        self.fixed = set(others)
        self.picked = {row: sheet.picked.get(self.data.ids[row], "") for row in self.texts}
        self.missing = [
            Change(id, "", last.after, last.picked)
            for id, last in self.history.latest().items()
            if last.after and (row := self.row_of.get(id)) is not None and self.allowed[row] and row not in self.texts
        ]
        self.undoable = self.history.undoable()
        self.version += 1

    def refresh(self) -> None:
        """While the sheet cannot be read, `problem` says why."""
        if (stamp := stamp_of(self.path)) != self._stamp:
            try:
                self._take(*self._read())
                self.problem = ""
            except (EvaeError, OSError, UnicodeError) as error:
                self._stamp, self.problem = stamp, str(error)

    def snapshot(self) -> Snapshot:
        return Snapshot({**self.texts}, [*self.classes], self.task, self.allowed, self.groups)

    def label(self, seen: dict[int, str], label: str, picked: str) -> None:
        """`seen` is the label that the page showed for each row. If one has changed since, nothing is saved."""
        self.refresh()
        label, changes = self._checked_label(label), []
        for row, before in seen.items():
            id, now = self.data.ids[row], self.texts.get(row, "")
            if not self.allowed[row]:
                raise EvaeError(f"The sheet now holds {id} out for testing.")
            if now not in (before, label):
                raise EvaeError(
                    f"{id} was {f'labelled {now}' if now else 'unlabelled'} in another tab or in the sheet."
                )
            if now != label:
                changes.append(Change(id, now, label, self.picked.get(row, "") if now else picked))
        if changes:
            self._save(changes)

    def undo(self, number: int) -> dict[int, str]:
        """The rows that changed, and how they were picked. A label that was changed again in the sheet stays."""
        self.refresh()
        if number != self.undoable:
            raise EvaeError("Another tab has changed the labels since.")
        changes, classes = self.history.action(number)
        rows = ((self.row_of.get(each.id), each) for each in changes)
        kept = {row: each for row, each in rows if row is not None and self.texts.get(row, "") == each.after}
        back = [Change(each.id, each.after, each.before, each.before and each.picked) for each in kept.values()]
        self._save(back, classes, number)
        return {row: each.picked for row, each in kept.items()}

    def settle_missing(self, restore: bool) -> None:
        """Labels that were given here and are gone from the sheet, as when an older copy was saved over it."""
        self.refresh()
        self._save(self.missing if restore else [Change(each.id, each.after, "") for each in self.missing])

    def add_class(self, name: str) -> None:
        if self._known(name := self._checked_name(name)) is None:
            limits.check(len(self.classes) + 1, limits.CLASSES, "The number of classes")
            self._save([], [*self.classes, name])

    def move_class_up(self, name: str) -> None:
        classes, position = [*self.classes], self.classes.index(self._checked_label(name))
        classes.insert(max(0, position - 1), classes.pop(position))
        self._save([], classes)

    def rename_class(self, old: str, new: str) -> None:
        """To the name of another class, it merges the two."""
        self.refresh()
        old, new = self._checked_label(old), self._checked_name(new)
        new = new if self._known(new) in (None, old) else str(self._known(new))
        if self.sheet.columns.flagged:
            raise EvaeError(f"Each label is a column of {self.path.name}. Rename it there.")

        def renamed(text: str) -> str:
            parts = conversion.parts_of(text) if self.task == "multilabel" else [text]
            return "|".join(dict.fromkeys(new if part == old else part for part in parts))

        changed = [(row, after) for row, text in self.texts.items() if (after := renamed(text)) != text]
        changes = [Change(self.data.ids[row], self.texts[row], after, self.picked[row]) for row, after in changed]
        merges = new != old and new in self.classes
        self._save(changes, [new if name == old else name for name in self.classes if not (merges and name == old)])

    def _save(self, changes: list[Change], classes: list[str] | None = None, undoes: int | None = None) -> None:
        if self.problem:
            raise EvaeError(self.problem)
        if fixed := [each.id for each in changes if each.id in self.fixed]:
            raise EvaeError(f"The label of {fixed[0]} comes from another sheet, or a row for several. Change it there.")
        number = None
        try:
            number = self.history.add(changes, None if classes is None else self.classes, undoes)
            if changes:
                self.sheet.write(changes, self._stamp)
                self._stamp = stamp_of(self.path)
        except (OSError, sqlite3.Error, EvaeError, UnicodeError) as error:
            self._stamp = ()
            with suppress(sqlite3.Error):
                self.history.withdraw(number or 0)
            raise EvaeError(
                f"{self.path.name} cannot be written: {getattr(error, 'strerror', None) or error}"
            ) from error
        for change in changes:
            self.texts[row := self.row_of[change.id]], self.picked[row] = change.after, change.picked
            if not change.after:
                del self.texts[row], self.picked[row]
        if classes is not None:
            used = [name for name in self.classes if name in self.counts() and name not in classes]
            self.classes = [*classes, *used]
            try:
                self.history.put("classes", self.classes)
            except sqlite3.Error as error:
                log.warning(f"The order of the classes was not saved: {error}.")
        settled = {each.id for each in changes}
        self.missing = [each for each in self.missing if each.id not in settled]
        self.undoable, self.version = number if undoes is None else self.history.undoable(), self.version + 1

    def counts(self) -> dict[str, int]:
        """Of each class or finding."""
        found: dict[str, int] = {}
        for text in self.texts.values() if self.task != "regression" else ():
            for part in conversion.parts_of(text) if self.task == "multilabel" else [text]:
                found[part] = found.get(part, 0) + 1
        return found

    def _known(self, name: str) -> str | None:
        if name in self.classes:
            return name
        return next((each for each in self.classes if folded(each) == folded(name)), None)

    def _spelt(self, text: str) -> str:
        """With the classes' own spelling."""
        if self.task == "regression" or text == CANNOT_TELL:
            return text
        parts = conversion.parts_of(text) if self.task == "multilabel" else [text]
        parts = [part for part in parts if self.task != "multilabel" or not conversion.is_no_finding(part)]
        return "|".join(self._known(part) or part for part in parts) or NO_FINDING

    def _checked_label(self, label: str) -> str:
        if label in ("", CANNOT_TELL):
            return label
        if self.task == "regression":
            if (number := conversion.number_in(label)) is None:
                raise EvaeError(f"{label!r} is not a number.")
            return f"{number:.15g}"
        label = self._spelt(label)
        parts = conversion.parts_of(label.removesuffix(NO_FINDING)) if self.task == "multilabel" else [label]
        if unknown := [part for part in parts if part not in self.classes]:
            raise EvaeError(f"There is no class {unknown[0]!r} now. It may have been renamed in another tab.")
        return label

    def _checked_name(self, name: str) -> str:
        name, marks = tidy(name), "|;," if self.task == "ordinal" else "|;"
        if not cells.is_label(name) or (self.task == "multilabel" and conversion.is_no_finding(name)):
            raise EvaeError(f"In a sheet, {name!r} means that there is no label. Choose another name.")
        if any(mark in name for mark in marks) or len(name) > _LONGEST_NAME:
            raise EvaeError(f"A name has at most {_LONGEST_NAME} letters, and none of {' '.join(marks)}.")
        return name
