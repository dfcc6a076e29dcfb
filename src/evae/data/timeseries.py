"""What fMRI needs before it is a set of images: a mask, and standardisation within each run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evae.data import axes, formats, storage
from evae.data.dataset import Dataset
from evae.data.files import file_of
from evae.errors import EvaeError

_FEWEST_VOLUMES = 5


def read_mask(path: Path, data: Dataset) -> np.ndarray:
    space = axes.channels_last(data.images).shape[1:-1]
    try:
        samples = formats.decode([str(path)]).samples
    except Exception as error:
        raise EvaeError(f"Cannot read the mask {path}: {error}") from error
    if len(samples) > 1 or not np.allclose(axes.fitted(samples.shape[1:-1], max(space))[-len(space) :], space, atol=1):
        raise EvaeError(f"The mask {path} has shape {samples.shape[1:-1]}, but the images have shape {space}.")
    mask = axes.resize(np.nan_to_num(samples[..., :1]) != 0, space)[0, ..., 0] > 0.5
    if not mask.any():
        raise EvaeError(f"The mask {path} is empty.")
    return mask


def standardised_if(data: Dataset, wanted: bool | None) -> Dataset:
    """A run is the volumes of one file that share a group. `None` standardises where that is needed and safe."""
    files = ["" if id.isdigit() else file_of(id) for id in data.ids]
    groups = [""] * len(data) if data.groups is None else data.groups.tolist()
    by_run: dict[tuple[str, str], list[int]] = {}
    for row, run in enumerate(zip(files, groups, strict=True)):
        by_run.setdefault(run, []).append(row)
    runs = list(by_run.values())
    short = [rows for rows in runs if len(rows) < _FEWEST_VOLUMES and data.ids[rows[0]] not in data.skipped]
    if wanted is None:
        wanted = False
        if len(runs) > 1 and not short:
            numbers = {run: number for number, run in enumerate(by_run)}
            data = replace(data, runs=np.array([numbers[run] for run in zip(files, groups, strict=True)]))
            wanted = _classes_vary(data.runs, np.where(data.splits == "train", data.labels, -1))
        if len(runs) == 1:
            data = data.noting(
                "If the series joins several runs, name them with --group, so that each is standardised."
            )
    if wanted and short:
        raise EvaeError(
            f"The run of volume {data.ids[short[0][0]]} has only {len(short[0])} volumes, too few to standardise. "
            "Name the sheet's column of runs with --group."
        )
    data = replace(data, reading=replace(data.reading, standardise=wanted))
    return _standardised(data, runs) if wanted else data


def decided_again(data: Dataset) -> Dataset:
    """After labels were hidden: standardised or not, as the remaining ones alone would have it."""
    if data.runs is None or data.reread is None:
        return data
    wanted = _classes_vary(data.runs, data.labels)
    if wanted == data.reading.standardise:
        return data
    again = data.reread(replace(data.reading, standardise=wanted))
    return replace(again, labels=data.labels, classes=data.classes)


def _classes_vary(runs: Any, labels: np.ndarray) -> bool:
    """Where each run has one class, as with a diagnosis, taking out its mean would take out the class too."""
    known = labels >= 0
    return not known.any() or len({*zip(runs[known], labels[known], strict=True)}) > len({*runs[known]})


def _standardised(data: Dataset, runs: list[list[int]]) -> Dataset:
    """Removes each voxel's mean and linear drift within each run, and scales it to unit variance."""
    voxels = data.images.reshape(len(data), -1)
    result = storage.scratch(voxels.shape, np.float32)
    for rows in runs:
        trends = np.linalg.qr(np.vander(rows, 2).astype(np.float64))[0]
        for part in storage.chunks(np.empty((0, len(rows))), voxels.shape[1]):
            series = voxels[rows, part].astype(np.float64)
            residuals = series - trends @ (trends.T @ series)
            deviation = residuals.std(0)
            result[rows, part] = residuals / np.where(deviation > 1e-9 * np.abs(series).max(0), deviation, np.inf)
    note = f"Standardised each voxel within each of {len(runs)} runs."
    if len(runs) == 1:
        note = "Standardised each voxel over the whole series, as one run. If it joins several, name them with --group."
    return replace(data, images=result.reshape(data.images.shape)).noting(note)
