"""All that depends on the kind of target. A new kind is one file with a `Task`, and a line here."""

from evae.data.targets import LabelStatistics
from evae.tasks.multiclass import Multiclass
from evae.tasks.multilabel import Multilabel
from evae.tasks.ordinal import Ordinal
from evae.tasks.regression import Regression
from evae.tasks.task import Task

__all__ = ["Task", "task_for"]

_TASKS = {"multiclass": Multiclass, "multilabel": Multilabel, "ordinal": Ordinal, "regression": Regression}


def task_for(labels: LabelStatistics, *, balanced: bool) -> Task:
    return _TASKS[labels.task](labels, balanced)
