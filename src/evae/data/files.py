"""A folder of images, or one image file, as a data set."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evae.data import axes, folders, stacking
from evae.data.dataset import Dataset, Reading
from evae.data.names import classes_from_text
from evae.errors import EvaeError, some


def read_files(source: Path, reading: Reading, size: int | None, *, folder_classes: bool) -> Dataset:
    """An unreadable file keeps a blank row, and is named in `skipped`."""
    listing = folders.list_images(source)
    if not listing.paths:
        others = f" It cannot read {some(listing.unsupported, 2)}." if listing.unsupported else ""
        raise EvaeError(f"There are no images in {source}. evae reads PNG, JPEG, TIFF, DICOM and NIfTI files.{others}")
    images, index = stacking.load(listing, reading, size)
    items, meanings = index.ids, folders.meanings({home for home, _ in index.homes})
    splits, names = zip(*(meanings[home] for home, _ in index.homes), strict=True)
    labels, classes, notes = classes_from_text(names if folder_classes else [""] * len(names))
    home_of_row = np.arange(len(names)).repeat([count for _, count in index.homes])

    ids, groups = items, None
    if index.counts or index.patients:
        counts = [index.counts.get(item, 1) for item in items]
        home_of_row = home_of_row.repeat(counts)
        ids = [f"{item}#{k}" if n > 1 else item for item, n in zip(items, counts, strict=True) for k in range(n)]
        own = [f"patient {index.patients[item]}" if item in index.patients else item for item in items]
        groups = np.array(own).repeat(counts)
        if index.counts and not source.is_dir():
            ids, groups = [str(row) for row in range(len(images))], None
    if classes and (classless := [home for home, (_, name) in sorted(meanings.items()) if home and not name]):
        notes.append(f"These folders name no class, so their images are unlabelled: {some(classless)}.")
    if listing.unsupported:
        notes.append(f"Passed over files in formats that evae does not read: {some(sorted(listing.unsupported))}.")
    if index.read_in_part:
        notes.append(f"Only the first image or stack was read of files that hold several: {some(index.read_in_part)}.")
    if index.white:
        notes.append(f"The files differ in bit depth: 8-bit images were stretched to 0-{index.white:g}.")
    data = Dataset(
        axes.plain(images),
        ids,
        labels[home_of_row],
        classes,
        groups=groups,
        splits=np.array(splits)[home_of_row],
        skipped=index.problems,
        notes=tuple(notes),
        registered=bool(index.time_series),
        spacing=tuple(index.spacing) if index.spacing else None,
    )
    return replace(data, reading=replace(reading, shape=tuple(index.shape)))


def file_of(id: str) -> str:
    """The file that a sample came from: `scan.nii#3` is the fourth volume or slice of `scan.nii`."""
    file, mark, number = id.rpartition("#")
    return file if mark and number.isdigit() else id
