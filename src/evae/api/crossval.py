"""Grouped cross-validation of the whole `fit`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evae.api.fit import Fit, usable
from evae.api.splitting import folds_of
from evae.config import Config, grades
from evae.data.dataset import Dataset
from evae.data.names import counterparts
from evae.errors import EvaeError
from evae.inference.evaluation import Predictions
from evae.progress import log
from evae.recipes.networks import Custom
from evae.report import results as files
from evae.tasks import task_for
from evae.tasks.task import Operating


def crossval(
    config: Config, own: tuple[Custom, Custom], data: Dataset, count: int, out: Path | None, overwrite: bool
) -> dict[str, Any]:
    """Each fold gets the whole budget. Labels that `keep_labels` hides are neither trained on nor scored."""
    folder = out and files.Folder(out, overwrite).check(report=True)
    data = usable(data, config)
    if not data.classes:
        raise EvaeError("Cross-validation needs labels.")
    probabilities, models = np.zeros((len(data), len(data.classes)), np.float32), []
    for number, (train, test) in enumerate(folds_of(data, count, config.seed), start=1):
        log.info(f"Fold {number} of {count}.")
        fit = Fit(
            replace(config, keep_labels=None), frozenset(), own, time.monotonic(), None, False, False, None, False, True
        )
        fit.run(data.take(train))
        assert fit.model
        columns = np.array(counterparts(fit.model.classes, data.classes))
        probabilities[np.ix_(test, columns)] = fit.model.probabilities(data.take(test).images)
        models.append(fit.model)
    labels = replace(data.targets.statistics, order=grades(config.order))
    backgrounds = [each.classes[at] for each in models if (at := each.operating.background) is not None]
    background = data.classes.index(backgrounds[0]) if 2 * len(backgrounds) > count else None
    operating = Operating(sorted(error for each in models for error in each.operating.errors), background)
    task, known = task_for(labels, balanced=models[0].task.balanced), data.targets.known
    found = Predictions.of(task, operating, data.classes, probabilities[known], data.take(known))
    results = (found if background is None else found.per_group()).results(plots=True) | {"folds": count}
    if folder:
        from evae.report.page import write_crossval

        folder.write(results)
        folder.write_predictions(
            data.take(known), task.columns(found.probabilities, data.classes, np.zeros(known.sum(), bool), operating)
        )
        write_crossval(folder.report, models[0], data, results)
    return files.without_plots(results)
