"""DICOM's pixels, through the standard's grayscale steps (PS3.3 C.11), and its slices as oriented volumes."""

import importlib

import numpy as np
import pydicom
from pydicom import pixels as pixel_tools

from evae.data import limits
from evae.data.io.formats import dicom_headers as headers
from evae.data.io.formats import nifti
from evae.data.io.formats.decoded import Decoded
from evae.errors import EvaeError

_AIR = -1000.0


def decode(paths: list[str], as_displayed: bool) -> Decoded:
    files = [pydicom.dcmread(path, force=True, defer_size="1 KB") for path in paths]
    first = files[0]
    if "Rows" not in first:
        raise EvaeError("it is not a DICOM image")
    limits.check(first.Rows * first.Columns, limits.PIXELS, "The number of pixels")
    limits.check(first.Rows * first.Columns * sum(map(headers.frames, files)), limits.VOXELS, "The number of voxels")
    grey = str(first.get("PhotometricInterpretation")).startswith("MONOCHROME")
    displayed = as_displayed and grey and first.get("Modality") in headers.RADIOGRAPHS
    frames = np.concatenate([_radiograph(file) if displayed else _measured(file, as_displayed) for file in files])
    if len(frames) == 1:
        return Decoded(_upright(frames, first) if as_displayed else frames, displayed=displayed)
    cosines, positions = headers.directions(first), [point for file in files for point in headers.positions(file)]
    if len({tuple(point) for point in positions}) < 2 or len(positions) != len(frames):
        return Decoded(frames[None], displayed=displayed)  # A film: its frames are in order of time.
    heights, order = np.unique((np.array(positions) @ headers.normal(cosines)).round(3), return_index=True)
    frames = _evenly_spaced(frames[order], heights) if as_displayed else frames[order]
    row_step, column_step = map(float, headers.attribute(first, 0, "PixelMeasuresSequence", "PixelSpacing") or (1, 1))
    steps = np.ptp(heights) / max(1, len(frames) - 1) or 1, row_step, column_step
    voxels, spacing = nifti.reoriented(frames, _affine(cosines, steps))
    return Decoded(voxels[None], spacing=spacing, displayed=displayed)


def _affine(cosines: np.ndarray, steps: tuple[float, ...]) -> np.ndarray:
    """From (slice, row, column) to RAS."""
    affine = np.eye(4)
    affine[:3, :3] = np.diag([-1, -1, 1]) @ np.stack([headers.normal(cosines), cosines[1], cosines[0]], 1) * steps
    return affine


def _upright(frame: np.ndarray, file: pydicom.Dataset) -> np.ndarray:
    """One slice as it would lie in its volume; a coronal or sagittal one with the head up."""
    cosines = headers.directions(file)
    if cosines[0, 0] > 0.8 and cosines[1, 1] > 0.8:
        return frame
    if np.linalg.norm(normal := headers.normal(cosines)) < 0.5:
        return frame
    across = 2 - int(np.abs(normal).argmax())
    plane = nifti.reoriented(frame, _affine(cosines, (1, 1, 1)))[0].squeeze(across)
    return (plane[::-1] if across else plane)[None]


def _evenly_spaced(frames: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Interpolates across missing slices and changes of thickness."""
    gaps = np.diff(heights)
    if len(gaps) < 2 or np.ptp(gaps) < 0.05 * gaps.mean():
        return frames
    count = min(round(np.ptp(heights) / np.quantile(gaps, 0.5, method="lower")) + 1, 4 * len(frames))
    even = np.linspace(heights[0], heights[-1], count)
    places = np.interp(even, heights, np.arange(len(frames)))
    below = np.minimum(places.astype(int), len(frames) - 2)
    way = (places - below).astype(np.float32)[:, None, None, None]
    blended = frames[below] * (1 - way) + frames[below + 1] * way
    return np.asarray((blended if frames.dtype.kind == "f" else blended.round()).astype(frames.dtype))


def _stored(file: pydicom.Dataset) -> np.ndarray:
    """(frames, rows, columns, channels), with YBR turned into RGB."""
    implicit = file.original_encoding[0]
    default = pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
    syntax = file.file_meta.setdefault("TransferSyntaxUID", default).value
    if syntax.is_compressed:
        importlib.import_module("evae.data.io.formats.dicom_codecs")
    try:
        stored = pixel_tools.pixel_array(file)
    except (RuntimeError, NotImplementedError) as error:
        raise EvaeError(f"its {syntax.name} data is damaged, or of a kind that cannot be decoded") from error
    return stored.reshape(headers.frames(file), file.Rows, file.Columns, -1)


def _measured(file: pydicom.Dataset, without_padding: bool) -> np.ndarray:
    """In the modality's units, where larger is brighter."""
    stored = _stored(file)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        colours = pixel_tools.apply_color_lut(stored[..., 0], file)[..., :3]
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    padding = _padding(stored, file) if without_padding else None
    if file.PhotometricInterpretation == "MONOCHROME1":
        # Mirrored within the stored range and not the image's own, so that images stay comparable.
        stored = (-1 if file.PixelRepresentation else 2**file.BitsStored - 1) - stored
    values = _rescaled(stored, file)
    if padding is None or not padding.any():
        return values
    empty = _AIR if file.get("Modality") == "CT" and values.dtype.kind != "u" else 0
    fill = empty if padding.all() else values[~padding].min()
    return np.where(padding, np.array(fill, values.dtype), values)


def _radiograph(file: pydicom.Dataset) -> np.ndarray:
    """Modality LUT, then VOI LUT or window, then inversion; from black at 0 to white at 65535."""
    stored = _stored(file)
    values = _rescaled(stored, file)
    if file.get("VOILUTSequence"):
        shown = pixel_tools.apply_voi(values.round().astype(np.int32), file)
        low, high = 0, 2 ** file.VOILUTSequence[0].LUTDescriptor[2] - 1
    elif file.get("WindowCenter") is not None and file.get("WindowWidth") and np.ravel(file.WindowWidth)[0] > 1:
        shown = pixel_tools.apply_windowing(values, file)
        with np.errstate(over="ignore"):
            low, high = pixel_tools.apply_windowing(np.array([-1e30, 1e30]), file)
    else:
        ends = np.array([0, 2**file.BitsStored - 1]) - 2 ** (file.BitsStored - 1) * file.PixelRepresentation
        shown, (low, high) = values, np.sort(_rescaled(ends.reshape(1, 1, 2, 1).astype(stored.dtype), file).ravel())
    brightness = ((shown.astype(np.float32) - float(low)) / (float(high) - float(low))).clip(0, 1)
    if file.PhotometricInterpretation == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE":
        brightness = 1 - brightness
    if (padding := _padding(stored, file)) is not None:
        brightness[padding] = 0
    return np.asarray((brightness * 65535).round().astype(np.uint16))


def _padding(stored: np.ndarray, file: pydicom.Dataset) -> np.ndarray | None:
    if (value := file.get("PixelPaddingValue")) is None:
        return None
    limit = file.get("PixelPaddingRangeLimit")
    ends = [value, value if limit is None else limit]
    # Writers often give a negative value as unsigned, or as bytes.
    numbers = [int.from_bytes(end, "little") if isinstance(end, bytes) else end for end in ends]
    low, high = np.sort(np.array(numbers).astype(stored.dtype))
    return np.asarray((stored >= low) & (stored <= high))


def _rescaled(stored: np.ndarray, file: pydicom.Dataset) -> np.ndarray:
    if "ModalityLUTSequence" in file:
        return pixel_tools.apply_modality_lut(stored, file).astype(np.float32)
    slope, intercept = (
        np.array(
            [
                headers.attribute(file, n, "PixelValueTransformationSequence", name) or neutral
                for n in range(len(stored))
            ],
            np.float32,
        )
        for name, neutral in (("RescaleSlope", file.get("DoseGridScaling", 1)), ("RescaleIntercept", 0))
    )
    if (slope == 1).all() and not intercept.any():
        return stored
    return np.asarray(stored.astype(np.float32) * slope[:, None, None, None] + intercept[:, None, None, None])
