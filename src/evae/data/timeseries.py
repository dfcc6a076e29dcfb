"""What fMRI needs before it is a set of images: a mask, and standardisation within each run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evae.data import axes, splits, storage
from evae.data.dataset import Dataset, Reading
from evae.data.io import formats
from evae.data.names import file_of
from evae.errors import EvaeError

_FEWEST_VOLUMES = 5


def read_mask(path: Path, data: Dataset) -> np.ndarray:
    space = data.channels_last.shape[1:-1]
    try:
        samples = formats.decode([str(path)]).samples
    except Exception as error:
        raise EvaeError(f"Cannot read the mask {path}: {error}") from error
    if len(samples) > 1 or not np.allclose(axes.fitted(samples.shape[1:-1], max(space))[-len(space) :], space, atol=1):
        raise EvaeError(f"The mask {path} has shape {samples.shape[1:-1]}, but the images have shape {space}.")
    mask = axes.resize(np.nan_to_num(samples[..., :1]) != 0, space)[0, ..., 0] > 0.5
    if not mask.any():
        raise EvaeError(f"The mask {path} is empty.")
    return np.asarray(mask)


def runs_of(data: Dataset, named: np.ndarray | None) -> np.ndarray:
    """A number for each volume. A run is the volumes of one file that a sheet `named` alike."""
    numbers: dict[tuple[str, str], int] = {}
    keys = zip(_files(data), [""] * len(data) if named is None else named.tolist(), strict=True)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def divides_files(data: Dataset, runs: np.ndarray) -> bool:
    return bool(runs.max() + 1 > len(set(_files(data))))


def _files(data: Dataset) -> list[str]:
    return ["" if id.isdigit() else file_of(id) for id in data.ids]


def standardised_if(data: Dataset, runs: np.ndarray, reading: Reading) -> Dataset:
    """As `reading` says. Where it leaves that open: if it is needed and safe."""
    wanted, longest = reading.standardise, reading.longest_run
    members = np.split(np.argsort(runs, kind="stable"), np.bincount(runs).cumsum()[:-1])
    short = [rows for rows in members if len(rows) < _FEWEST_VOLUMES and data.ids[rows[0]] not in data.skipped]
    if wanted is None:
        wanted = False
        if len(members) > 1 and not short:
            data = replace(data, runs=runs)
            wanted = _classes_vary(runs, np.where(splits.resolved(data) == "train", data.targets.strata, -1))
        if len(members) == 1:
            data = data.noting("If the series joins several runs, name them with --group, so each is standardised.")
    if wanted and short:
        raise EvaeError(
            f"The run of volume {data.ids[short[0][0]]} has only {len(short[0])} volumes, too few to standardise. "
            "Name the sheet's column of runs with --group."
        )
    most, divided = max(map(len, members)), divides_files(data, runs)
    if wanted and longest and most > longest * (1.5 if divided else 1):
        raise EvaeError(
            f"The model was trained on runs of up to {longest:,} volumes, each standardised by itself, and here "
            f"{most:,} volumes would be taken as one. Say which run each volume is in, with --labels and --group."
        )
    longest = longest or (most if wanted and divided and reading.shape is None else None)
    data = replace(data, reading=replace(data.reading, standardise=wanted, longest_run=longest))
    return _standardised(data, members) if wanted else data


def decided_again(data: Dataset) -> Dataset:
    """After labels were hidden: standardised or not, as the remaining ones alone would have it."""
    if data.runs is None or data.reread is None:
        return data
    wanted = _classes_vary(data.runs, data.targets.strata)
    if wanted == data.reading.standardise:
        return data
    again = data.reread(Reading(slices=data.reading.slices, standardise=wanted, full_size=data.reading.full_size))
    return again.with_targets(data.targets)


def _classes_vary(runs: Any, labels: np.ndarray) -> bool:
    """Where each run has one class, as with a diagnosis, taking out its mean would take out the class too."""
    known = labels >= 0
    return not known.any() or len({*zip(runs[known], labels[known], strict=True)}) > len({*runs[known]})


def _standardised(data: Dataset, runs: list[np.ndarray]) -> Dataset:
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
