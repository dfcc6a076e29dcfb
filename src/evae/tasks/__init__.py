"""All that depends on the kind of target. A new kind is one file with a `Task`, and a line in `task_for`."""

from evae.tasks.multiclass import Multiclass
from evae.tasks.task import Task

__all__ = ["Task", "task_for"]


def task_for(label_counts: tuple[int, ...], *, balanced: bool) -> Task:
    return Multiclass(label_counts, balanced)
