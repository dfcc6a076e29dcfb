"""One image as its file has it, before it was resized to match the others."""

from pathlib import Path

import numpy as np

from evae.data.dataset import Dataset
from evae.data.io import items
from evae.data.names import file_of


def original(source: Path, data: Dataset, row: int) -> tuple[np.ndarray, tuple[float, ...] | None]:
    """(*space, channels), and millimetres per voxel if known. An image that has no one file is given as stored."""
    id, stored = data.ids[row], data.channels_last[row]
    file = file_of(id)
    if data.reading.shape is None or file in data.members or not (source.is_dir() or file == source.name):
        return stored, data.spacing
    item = items.Item(file, data.slice_files.get(file, [file]))
    decoded = items.decode(str(source if source.is_dir() else source.parent), item, data.reading.as_displayed)
    if isinstance(decoded, str) or decoded.samples.ndim <= stored.ndim:
        return stored, data.spacing
    samples = decoded.samples if decoded.samples.shape[-1] == stored.shape[-1] else decoded.flattened()
    samples = samples.reshape(-1, *samples.shape[-stored.ndim :])
    return samples[int(id[len(file) + 1 :] or 0)], decoded.spacing and decoded.spacing[1 - stored.ndim :]
