"""A folder of images, or one image file, as a data set."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evae.data import axes, groups
from evae.data.dataset import Dataset, Reading
from evae.data.io import layout, stacking
from evae.data.io.listing import list_images
from evae.data.names import classes_from_text
from evae.errors import some

_REMARKS = {
    "generated": "Passed over {count:,} files that evae wrote: {ids}.",
    "read in part": "Only the first image or stack was read of files that hold several: {ids}.",
    "rescaled": "{count:,} files of another bit depth were scaled to that of the others: {ids}.",
}


def read_files(source: Path, reading: Reading, size: int | None, match: tuple[str, ...]) -> Dataset:
    """With the splits that folders name, and no labels. An unreadable file keeps a blank row, named in `skipped`."""
    listing = list_images(source, match)
    images, index = stacking.load(listing, reading, size)
    items, counts = index.ids, [index.counts.get(item, 1) for item in index.ids]
    ids, found = items, None
    if index.counts:
        ids = [f"{item}#{k}" if n > 1 else item for item, n in zip(items, counts, strict=True) for k in range(n)]
    if index.counts or index.patients or index.series:
        patients = [f"DICOM patient {n}" if (n := index.patients.get(item)) else "" for item in items]
        scans = [f"Series {n}" if (n := index.series.get(item)) else item * (item in index.counts) for item in items]
        found = groups.joined(np.array(patients), np.array(scans))
    if index.counts and not source.is_dir():
        ids, found = [str(row) for row in range(len(images))], None
    homes = [item.rpartition("/")[0] for item in items]
    splits = layout.splits_of(set(homes))[0]
    remarks = {remark: ids for remark, ids in index.remarks.items() if remark != "generated" or len(ids) < len(items)}
    notes = [_REMARKS[key].format(count=len(each), ids=some(each)) for key, each in remarks.items() if key in _REMARKS]
    if listing.unsupported:
        notes.append(f"Passed over archives and formats that evae does not read: {some(sorted(listing.unsupported))}.")
    if index.reading.contrasts:
        notes.append(f"Each subject's files are the channels of one image: {some(index.reading.contrasts, 8)}.")
    owners, burned = np.array(items, object).repeat(counts), set(index.burned_in)
    data = Dataset(
        axes.plain(images),
        ids,
        np.full(len(ids), -1),
        [],
        groups=None if found is None else found.repeat(counts),
        splits=np.array([splits[home] for home in homes]).repeat(counts) if any(splits.values()) else None,
        burned_in=frozenset(id for id, item in zip(ids, owners, strict=True) if item in burned),
        members=index.members,
        slice_files=index.slice_files,
        notes=(*index.notes, *notes),
        registered=2 * len(remarks.get("time series", ())) > len(items) - len(index.problems),
        reading=index.reading,
    )
    generated = set(remarks.get("generated", ()))
    if generated:
        data = data.take(np.array([item not in generated for item in owners]))
    return replace(data, skipped={id: why for id, why in index.problems.items() if id not in generated})


def with_folder_classes(data: Dataset, level: int | None, *, asks: bool) -> Dataset:
    """Where it is open which folders name the classes, that is an error if it `asks`."""
    homes = [id.rpartition("/")[0] for id in data.ids]
    position = {home: number for number, home in enumerate(dict.fromkeys(homes))}
    names, above = layout.classes_of(layout.splits_of(position)[1], level, asks=asks)
    labels, classes, notes = classes_from_text([names[home] for home in position])
    if classes and (classless := [home for home in sorted(position) if home and not names[home]]):
        notes.append(f"These folders name no class, so their images are unlabelled: {some(classless)}.")
    rows = np.array([position[home] for home in homes])
    joined = groups.joined(data.groups, np.array([above[home] and f"{above[home]}/" for home in position])[rows])
    return replace(data.noting(*notes), labels=labels[rows], classes=classes, groups=joined)
