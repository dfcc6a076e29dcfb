"""NIfTI, and the one orientation that all volumes share."""

import math
from typing import Any

import nibabel
import numpy as np
from nibabel import orientations

from evae import marks
from evae.data import limits
from evae.data.io.formats.decoded import Decoded
from evae.errors import EvaeError

# Axial slices from feet to head, each as a radiologist views it: the face up, the patient's left on the right.
_ORIENTATION = orientations.axcodes2ornt("SPL")


def decode(path: str) -> Decoded:
    image: Any = nibabel.load(path)
    limits.check(math.prod(image.shape), limits.VOXELS, "The number of voxels")
    if math.prod(image.shape[4:]) > 1:
        raise EvaeError(f"it has {len(image.shape)} dimensions, and evae reads up to 4")
    voxels = np.asarray(image.dataobj, np.float32).reshape(*(*image.shape, 1)[:3], -1)
    voxels, spacing = reoriented(voxels, image.affine)
    samples = np.moveaxis(voxels, -1, 0)[..., None]
    generated = marks.is_mark(image.header["descrip"].item())
    if 1 in voxels.shape[:3]:  # A single slice is an image.
        return Decoded(samples.squeeze(1 + voxels.shape.index(1)), len(samples) > 1, generated=generated)
    return Decoded(samples, len(samples) > 1, spacing, generated=generated)


def reoriented(voxels: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, tuple[float, ...]]:
    """Turns the first three axes, given their affine to RAS millimetres. Also returns the new voxel sizes."""
    turn = orientations.ornt_transform(orientations.io_orientation(affine), _ORIENTATION)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)[np.argsort(turn[:, 0])]
    return orientations.apply_orientation(voxels, turn), tuple(spacing.tolist())


def encode(volumes: np.ndarray, spacing: tuple[float, ...] | None, description: str) -> bytes:
    """One volume as a 3D file or several as a 4D one, in RAS order. `volumes` is (N, depth, height, width)."""
    turn = orientations.ornt_transform(_ORIENTATION, orientations.axcodes2ornt("RAS"))
    voxels = orientations.apply_orientation(np.moveaxis(volumes, 0, -1), turn)
    affine = np.diag([*reversed(spacing or (1, 1, 1)), 1])
    image: Any = nibabel.Nifti1Image(voxels[..., 0] if len(volumes) == 1 else voxels, affine)
    image.header["descrip"] = description
    return bytes(image.to_bytes())
