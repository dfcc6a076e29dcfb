"""What is suspect about a data set, found before any training."""

from typing import Any

import numpy as np

from evae.data import intensity, storage
from evae.data.dataset import Dataset
from evae.errors import EvaeError, some


def check(data: Dataset) -> dict[str, Any]:
    """What would be read and what is suspect, ready for JSON. `warnings` says the latter in sentences."""
    if not len(data):
        raise EvaeError(f"No image can be read. {data.skipped_note}")
    rows = (data.images[part].reshape(part.stop - part.start, -1) for part in storage.chunks(data.images))
    lows, highs = np.concatenate([[each.min(1), each.max(1)] for each in rows], axis=1)
    blank = [data.ids[row] for row in np.flatnonzero(lows == highs)]
    copies, known = _copies(data), data.targets.known
    labelled = [rows.compress(known[rows]) for rows in copies]
    distinct = [len(np.unique(data.labels[rows], axis=0)) for rows in labelled]
    disputed = [rows for rows, count in zip(copies, distinct, strict=True) if count > 1]
    labels, classes = data.targets.statistics, data.targets.has_classes
    counts = labels.counts
    burned = int((~data.showable).sum()) if data.burned_in else 0
    lonely = [name for name, count in zip(data.classes, counts, strict=True) if count == 1]

    def named(sets: list[np.ndarray]) -> str:
        return some(("(" + some((data.ids[row] for row in rows), 3) + ")" for rows in sets), 3)

    findings = [
        (data.skipped, data.skipped_note),
        (blank, f"{len(blank):,} blank: {some(blank)}."),
        (copies, f"{len(copies):,} sets of identical images: {named(copies)}."),
        (disputed, f"Identical images have different labels: {named(disputed)}."),
        (lonely, f"Only one label for {some(lonely)}: no label is left to measure accuracy on such a class."),
        (burned, f"{burned:,} images have text burned in, their headers say, so no picture shows them."),
        (classes and len(data.classes) == 1, "There is only one class, and a classifier needs two."),
    ]
    return {
        "images": len(data),
        "shape": list(data.channels_last.shape[1:]),
        "dtype": data.images.dtype.name,
        "range": list(intensity.value_range(data.images)),
        "labelled": labels.labelled,
        **({"task": data.task} if data.classes else {}),
        "classes": {str(name): count for name, count in zip(data.classes, counts, strict=True) if not labels.quantiles},
        **({"values": [labels.quantiles[0], labels.quantiles[-1]]} if labels.quantiles else {}),
        **({"with_no_finding": int((known & (data.labels != 1).all(1)).sum())} if labels.known else {}),
        "groups": 0 if data.groups is None else len(set(data.groups.tolist()) - {""}),
        "skipped": data.skipped,
        "blank": blank,
        "duplicates": [[data.ids[row] for row in rows] for rows in copies],
        "warnings": [*data.notes, *(sentence for found, sentence in findings if found)],
    }


def _copies(data: Dataset) -> list[np.ndarray]:
    _, inverse, counts = np.unique(data.digests, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(counts[inverse] > 1)
    rows = rows[np.argsort(inverse[rows], kind="stable")]
    return sorted(np.split(rows, counts[counts > 1].cumsum())[:-1], key=lambda each: each[0])
