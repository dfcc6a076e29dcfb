"""DICOM. Of a header, only numbers leave this module: patients and series become opaque keys."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom
from pydicom import pixels as pixel_tools

from evae.data import limits
from evae.data.formats import nifti
from evae.data.formats.decoded import Decoded
from evae.errors import EvaeError


@dataclass(frozen=True)
class Identity:
    patient: bytes | None = None
    series: bytes | None = None  # None for a file that cannot be one slice of a volume.
    position: tuple[float, ...] = ()


def identify(path: str) -> Identity:
    try:
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        patient = _opaque(header.PatientID) if header.get("PatientID") else None
        geometry = [header.get(name) for name in ("SeriesInstanceUID", "ImagePositionPatient", "Rows", "Columns")]
        if not all(geometry) or _frames(header) > 1:
            return Identity(patient)
        direction = (_directions(header).round(2) + 0.0).tolist()
        series = _opaque(header.SeriesInstanceUID, header.Rows, header.Columns, direction)
        return Identity(patient, series, tuple(map(float, header.ImagePositionPatient)))
    except Exception:  # Decoding the file will say what is wrong with it.
        return Identity()


def decode(*paths: str) -> Decoded:
    files = [pydicom.dcmread(path, force=True, defer_size="1 KB") for path in paths]
    first = files[0]
    if "Rows" not in first:
        raise EvaeError("it is not a DICOM image")
    limits.check(first.Rows * first.Columns, limits.PIXELS, "The number of pixels")
    limits.check(first.Rows * first.Columns * sum(map(_frames, files)), limits.VOXELS, "The number of voxels")
    frames = np.concatenate([_intensities(file) for file in files])
    if len(frames) == 1:
        return Decoded(frames)
    positions = [position for file in files for position in _positions(file)]
    if len({tuple(position) for position in positions}) != len(frames):
        return Decoded(frames[None])  # A film: its frames are in order of time.
    along_row, along_column = _directions(first)
    heights = np.array(positions) @ np.cross(along_row, along_column)
    row_step, column_step = map(float, _attribute(first, 0, "PixelMeasuresSequence", "PixelSpacing") or (1, 1))
    slice_step = np.cross(along_row, along_column) * (np.ptp(heights) / (len(frames) - 1) or 1)
    affine = np.eye(4)
    affine[:3, :3] = np.diag([-1, -1, 1]) @ np.stack([slice_step, along_column * row_step, along_row * column_step], 1)
    voxels, spacing = nifti.reoriented(frames[np.argsort(heights, kind="stable")], affine)
    return Decoded(voxels[None], spacing=spacing)


def _intensities(file: pydicom.Dataset) -> np.ndarray:
    """(frames, rows, columns, channels), where larger is brighter."""
    syntax = file.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian).value
    try:
        stored = pixel_tools.pixel_array(file)  # Also turns YBR into RGB.
    except RuntimeError as error:
        raise EvaeError(
            f"its {syntax.name} data is damaged or needs a decoder: pip install pylibjpeg[all] python-gdcm"
        ) from error
    stored = stored.reshape(_frames(file), file.Rows, file.Columns, -1)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixel_tools.apply_color_lut(stored[..., 0], file)[..., :3]
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    if file.PhotometricInterpretation == "MONOCHROME1":
        # Mirrored within the stored range and not the image's own, so that images stay comparable.
        stored = (-1 if file.PixelRepresentation else 2**file.BitsStored - 1) - stored
    if "ModalityLUTSequence" in file:
        return pixel_tools.apply_modality_lut(stored, file).astype(np.float32)
    slope, intercept = (
        np.array(
            [
                _attribute(file, frame, "PixelValueTransformationSequence", name) or neutral
                for frame in range(len(stored))
            ],
            np.float32,
        )
        for name, neutral in (("RescaleSlope", file.get("DoseGridScaling", 1)), ("RescaleIntercept", 0))
    )
    if (slope == 1).all() and not intercept.any():
        return stored
    return stored.astype(np.float32) * slope[:, None, None, None] + intercept[:, None, None, None]


def _positions(file: pydicom.Dataset) -> list[np.ndarray]:
    found = [_attribute(file, frame, "PlanePositionSequence", "ImagePositionPatient") for frame in range(_frames(file))]
    positions = [np.array(position, float) for position in found if position]
    if positions and _frames(file) > 1 and "GridFrameOffsetVector" in file:
        return [positions[0] + float(offset) * np.cross(*_directions(file)) for offset in file.GridFrameOffsetVector]
    return positions


def _directions(file: pydicom.Dataset) -> np.ndarray:
    cosines = _attribute(file, 0, "PlaneOrientationSequence", "ImageOrientationPatient") or (1, 0, 0, 0, 1, 0)
    return np.array(cosines, float).reshape(2, 3)


def _attribute(file: pydicom.Dataset, frame: int, group: str, name: str) -> Any:
    """Enhanced multi-frame files keep in functional groups what the others keep at the top."""
    per_frame = file.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for holder in (*per_frame, *file.get("SharedFunctionalGroupsSequence", [])):
        if holder.get(group) and name in holder[group][0]:
            return holder[group][0].get(name)
    return file.get(name)


def _frames(file: pydicom.Dataset) -> int:
    return int(file.get("NumberOfFrames") or 1)


def _opaque(*values: object) -> bytes:
    return hashlib.sha256(repr([str(value) for value in values]).encode()).digest()
