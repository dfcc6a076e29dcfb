"""Predictions beside their labels, and the figures that follow: overall, by group, by column, at an operating point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evae.analysis import intervals
from evae.analysis.curves import Curve, at_decisions
from evae.analysis.intervals import Sample
from evae.analysis.metrics import Results, members
from evae.data import conversion
from evae.data.dataset import Dataset
from evae.data.holdout import independent_units
from evae.data.names import folded, tidy
from evae.data.targets import Targets
from evae.errors import EvaeError, check_range, some
from evae.inference.model import Model
from evae.progress import log
from evae.tasks import Task
from evae.tasks.task import UNSURE_BELOW, Operating

_MOST_SUBGROUPS = 100


@dataclass(frozen=True)
class Predictions:
    task: Task
    operating: Operating
    names: list[str]  # The model's, followed by any classes that only the labels have.
    probabilities: np.ndarray
    targets: np.ndarray
    sample: Sample
    unit: str = "images"

    @classmethod
    def of(
        cls, task: Task, operating: Operating, names: Sequence[Any], probabilities: np.ndarray, data: Dataset
    ) -> Predictions:
        """Every image of the data has a label."""
        targets = _matched(task, names, data)
        return cls(
            task,
            operating,
            [*map(str, targets.names)],
            probabilities,
            targets.values,
            Sample.of(independent_units(data)),
        )

    @classmethod
    def by(cls, model: Model, probabilities: np.ndarray, data: Dataset) -> Predictions:
        return cls.of(model.task, model.operating, model.classes, probabilities, data)

    def __getitem__(self, rows: np.ndarray) -> Predictions:
        return replace(
            self, probabilities=self.probabilities[rows], targets=self.targets[rows], sample=self.sample[rows]
        )

    def per_group(self) -> Predictions:
        """A group whose images' labels leave its own open is left out."""
        groups = members(self.sample.groups)
        found = [
            (rows, label)
            for rows in groups
            if (label := self.task.pooled_target(self.targets[rows], self.operating)) is not None
        ]
        if not found:
            raise EvaeError("Each group has images of several classes, so none has a label of its own.")
        if len(found) < len(groups):
            log.warning(f"Left out {len(groups) - len(found):,} groups whose images have different classes.")
        pooled = np.stack([self.task.pooled(self.probabilities[rows], self.operating) for rows, _ in found])
        labels, sample = np.array([label for _, label in found]), Sample.of(np.arange(len(found)))
        return replace(self, probabilities=pooled, targets=labels, sample=sample, unit="groups")

    def results(self, *, plots: bool = False) -> Results:
        task, sample = self.task, self.sample
        found = {"task": task.labels.task, "unit": self.unit, "labelled": len(self.targets), "groups": sample.count}
        found |= {"headline": task.headline} | task.metrics(
            self.probabilities, self.names, self.targets, sample, self.operating, plots
        )
        if "accuracy" in found:
            sure, right = (
                task.confidence(self.probabilities) >= UNSURE_BELOW,
                task.misses(self.probabilities, self.targets) == 0,
            )
            found |= intervals.of_share("sure", sure, sample) | intervals.of_share(
                "accuracy_if_sure", right, sample, sure
            )
        return found

    def by_column(self, cells: np.ndarray) -> dict[str, Predictions]:
        """For each value in a column that has a cell for each image."""
        keys, first, numbers = np.unique([folded(str(cell)) for cell in cells], return_index=True, return_inverse=True)
        check_range("The number of different values in the column", len(keys), 1, _MOST_SUBGROUPS)
        return {
            tidy(str(cells[row])) or "(blank)": self[rows] for row, rows in zip(first, members(numbers), strict=True)
        }

    def operating_points(self, name: str, wanted: float, unseen: Predictions | None) -> Results:
        """For each class against the rest. Thresholds come from the run's own `unseen` labels, if it has any."""
        check_range(name, wanted, 0.01, 1)
        source = self if unseen is None else unseen
        theirs, truth = (each.task.one_against_the_rest(each.targets) for each in (source, self))
        if theirs is None or truth is None:
            raise EvaeError(f"A number has no {name}.")
        found: Results = {"thresholds_from": "the training labels" if unseen else "these labels, which flatters them"}
        for column, title in enumerate(self.names[: truth.shape[1]]):
            threshold = Curve.of(source.probabilities[:, column], theirs[:, column], source.sample.weights).threshold(
                name, wanted
            )
            if threshold is not None:
                called = self.probabilities[:, column] >= threshold
                found.setdefault("per_class", {})[title] = {"threshold": threshold} | at_decisions(
                    called, truth[:, column], self.sample
                )
        return found


def in_full(
    found: Predictions,
    unseen: Predictions | None,
    per_group: bool,
    cells: np.ndarray | None,
    wanted: dict[str, float | None],
    plots: bool,
) -> Results:
    """With figures for each value of a column's `cells`, and at the `wanted` sensitivity or specificity."""

    def whole(part: Predictions) -> Predictions:
        return part.per_group() if per_group and part.unit == "images" else part

    results = whole(found).results(plots=plots)
    if cells is not None:
        results["by"] = {value: whole(part).results() for value, part in found.by_column(cells).items()}
    unseen = unseen and whole(unseen)
    source = unseen if unseen and unseen.unit == results["unit"] else None
    for name, value in wanted.items():
        if value is not None:
            results[f"at_{name}"] = {"wanted": value} | whole(found).operating_points(name, value, source)
    return results


def difference(first: Predictions, second: Predictions) -> Results:
    """Of the headline on the same images, first less second, with a paired interval."""
    weights, name = first.sample.resampled, first.task.headline
    scores = [each.task.score(each.probabilities, each.targets, weights) for each in (first, second)]
    found: Results = {"measure": name, "unit": first.unit, "labelled": len(first.targets), "groups": first.sample.count}
    for title, values in (("first", scores[0]), ("second", scores[1]), ("difference", scores[0] - scores[1])):
        found |= intervals.of_resampled(title, values)
    low, high = found["difference_interval"] or (0, 0)
    better = None if low <= 0 <= high else "first" if (low > 0) != first.task.lower_is_better else "second"
    return found | {"better": better or "neither, as far as these labels can tell"}


def targets_of(model: Model, data: Dataset) -> Targets:
    return _matched(model.task, model.classes, data)


def _matched(task: Task, names: Sequence[Any], data: Dataset) -> Targets:
    kind = "multiclass" if task.labels.task == "ordinal" else task.labels.task
    return conversion.matched(conversion.as_task(data.targets, kind), names) if len(data) else data.targets


def column_of(data: Dataset, by: Any) -> np.ndarray:
    """By its title in the sheet, or as given."""
    if not isinstance(by, str):
        if np.shape(by) != (len(data),):
            raise EvaeError(f"`by` must name a column, or have one value for each of the {len(data):,} images.")
        return np.asarray(by)
    if found := [cells for title, cells in data.columns.items() if folded(title) == folded(by)]:
        return found[0]
    raise EvaeError(f"No sheet has a column {by!r}. The other columns are: {some(data.columns, 20) or 'none'}.")


def pooled(model: Model, probabilities: np.ndarray, data: Dataset) -> tuple[list[np.ndarray], np.ndarray]:
    """Each group's rows, in the data's order, and its probabilities. An image without a group stands alone."""
    check_grouped(data)
    assert data.groups is not None
    numbers = np.where(
        data.groups == "", np.arange(len(data)), len(data) + np.unique(data.groups, return_inverse=True)[1]
    )
    groups = sorted(members(numbers), key=lambda rows: rows[0])
    return groups, np.stack([model.task.pooled(probabilities[rows], model.operating) for rows in groups])


def check_grouped(data: Dataset) -> None:
    if data.groups is None or not (data.groups != "").any():
        raise EvaeError(
            "The images have no groups. Give a sheet with --labels, and its column of patients with --group."
        )
