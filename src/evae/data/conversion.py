"""Targets of one kind as those of another, and under a model's names."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from evae.data import targets as kinds
from evae.data.names import as_number, counterparts, folded, tidy
from evae.data.targets import UNLABELLED, Targets
from evae.errors import EvaeError, some

UNKNOWN_MARK = "\x1f"  # In a label's text, before a finding that is neither present nor absent.
_NONE = re.compile(r"no[ _-]?findings?|none")
_NUMBERED = re.compile(r"(\D*?)(\d+(?:\.\d+)?)(\D*)")


def as_task(targets: Targets, task: str, order: Sequence[str] = ()) -> Targets:
    task = "ordinal" if order and task == "auto" else task
    if order and task != "ordinal":
        raise EvaeError(f"An order is for grades, and not for the task {task}.")
    if task == "auto" or not targets.known.any() or (task == targets.task and not order):
        return targets
    classes = _as_classes(targets, task)
    if task == "multiclass":
        return Targets(classes.values, classes.names)
    if task == "ordinal":
        names = in_order(classes.names, order)
        return Targets(np.append(kinds.positions(classes.names, names), UNLABELLED)[classes.values], names, task)
    texts = np.array([*map(str, classes.names), ""], object)[classes.values].tolist()
    return findings_from_text(texts) if task == "multilabel" else numbers_from_text(texts)


def _as_classes(targets: Targets, task: str) -> Targets:
    if targets.has_classes:
        return targets
    if targets.task == "regression" and not (targets.values[targets.known] % 1).any():
        return kinds.from_array(targets.values)
    if targets.task == "multilabel" and is_one_hot(targets):
        return Targets(np.where(targets.known, targets.values.argmax(1), UNLABELLED), targets.names)
    what = "are fractions" if targets.task == "regression" else "list several findings, or none, for one image"
    raise EvaeError(f"The labels {what}, which does not fit the task {task}.")


def is_one_hot(targets: Targets) -> bool:
    rows = targets.values[targets.known]
    return bool(rows.shape[1] > 1 and (rows >= 0).all() and (rows.sum(1) == 1).all())


def in_order(names: Sequence[Any], order: Sequence[str]) -> list[Any]:
    """Grades from the lowest to the highest: as `order` has them, or by the number in each name."""
    if order:
        if len({*map(folded, map(str, order))}) < len(order):
            raise EvaeError(f"The order names a grade twice: {some(order, 20)}.")
        ranks: list[Any] = counterparts(names, order)
        if missing := [name for name, rank in zip(names, ranks, strict=True) if rank is None]:
            raise EvaeError(f"The order lacks {some(map(repr, missing))}. It has: {some(order, 20)}.")
    elif None in (ranks := [as_number(folded(str(name))) for name in names]):
        parts = [found for name in names if (found := _NUMBERED.fullmatch(folded(str(name))))]
        if len(parts) < len(names) or len({(each[1].strip(), each[3]) for each in parts}) > 1:
            raise EvaeError(f"In which order do the grades {some(names, 20)} go? Say so with --order A,B,C.")
        ranks = [float(each[2]) for each in parts]
    return [names[row] for row in sorted(range(len(names)), key=ranks.__getitem__)]


def parts_of(text: str) -> list[str]:
    return [part for each in re.split("[|;]", text) if (part := each.strip(" \t\xa0"))]


def is_no_finding(text: str) -> bool:
    return bool(_NONE.fullmatch(folded(text)))


def findings_from_text(texts: Sequence[str]) -> Targets:
    """Empty text is unlabelled. A finding takes its first spelling."""
    names: dict[str, str] = {}
    listed = {text: [each for each in parts_of(text) if not is_no_finding(each)] for text in dict.fromkeys(texts)}
    for part in (part.removeprefix(UNKNOWN_MARK) for parts in listed.values() for part in parts):
        names.setdefault(folded(part), tidy(part))
    keys = sorted(names)
    if not keys and any(texts):
        keys, names = ["finding"], {"finding": "Finding"}
    rows = np.zeros((len(listed), len(keys)), np.int8)
    for row, (text, parts) in zip(rows, listed.items(), strict=True):
        columns = kinds.positions([folded(part.removeprefix(UNKNOWN_MARK)) for part in parts], keys)
        row[columns] = [UNLABELLED if part.startswith(UNKNOWN_MARK) else 1 for part in parts]
        row -= not text
    number = {text: row for row, text in enumerate(listed)}
    return Targets(rows[[number[text] for text in texts]], [names[key] for key in keys], "multilabel")


def number_in(text: str) -> float | None:
    """With a decimal point or a decimal comma."""
    text = folded(text).replace("−", "-")
    return float(text.replace(",", ".")) if re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", text) else None


def numbers_from_text(texts: Sequence[str], name: str = "value") -> Targets:
    found = {text: number_in(text) for text in dict.fromkeys(texts) if text}
    if words := [text for text, number in found.items() if number is None]:
        raise EvaeError(f"Regression needs numbers, but the labels include {some(map(repr, words))}.")
    commas = [text for text in found if "," in text]
    if commas and all(re.fullmatch(r"\s*[+-]?[1-9]\d{0,2},\d{3}\s*", each) for each in commas) and commas != [*found]:
        raise EvaeError(f"Is the comma in {commas[0]!r} decimal, or for thousands? Write the numbers without commas.")
    return kinds.numbers([found.get(text, np.nan) for text in texts], name)


def matched(targets: Targets, names: Sequence[Any]) -> Targets:
    """Under a model's `names`. Classes that only the data has follow those; findings that only it has are dropped."""
    if targets.task == "regression":
        return Targets(targets.values, [*names], targets.task)
    found = counterparts(targets.names, names)
    if targets.task == "multilabel":
        if [*names] == [*range(len(names))] or targets.names == [*range(len(targets.names))]:  # Arrays' columns.
            if len(targets.names) != len(names):
                raise EvaeError(f"The labels have {len(targets.names)} findings, and the model has {len(names)}.")
            return Targets(targets.values, [*names], targets.task)
        if (targets.values == 1).any() and all(each is None for each in found):
            raise EvaeError(f"The data's findings ({some(targets.names)}) are not the model's ({some(names)}).")
        absent = np.where(targets.known, 0, UNLABELLED).astype(np.int8)
        columns = [absent if each is None else targets.values[:, each] for each in counterparts(names, targets.names)]
        return Targets(np.stack(columns, 1), [*names], targets.task)
    if all(each is None for each in found):
        raise EvaeError(f"The data's classes ({some(targets.names)}) are not the model's ({some(names)}).")
    extra = [name for name, each in zip(targets.names, found, strict=True) if each is None]
    every = [
        len(names) + extra.index(name) if each is None else each
        for name, each in zip(targets.names, found, strict=True)
    ]
    return Targets(np.array([*every, UNLABELLED])[targets.values], [*names, *extra], targets.task)
