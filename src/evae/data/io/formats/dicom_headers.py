"""What DICOM headers say of a file's place. No text leaves this module: patients and series become opaque keys."""

import hashlib
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom

RADIOGRAPHS = frozenset({"CR", "DX", "MG", "RG", "IO", "PX", "RF", "XA"})
_NOT_SCANS = frozenset({"RTDOSE", "RTSTRUCT", "RTPLAN", "SEG", "SR", "PR", "KO", "REG"})
_MODALITIES = ("CT", "MR", "PT", "US", "NM")
_REPEATS = ("EchoNumbers", "EchoTime", "TemporalPositionIdentifier", "AcquisitionNumber", "InstanceNumber")


@dataclass(frozen=True)
class Header:
    patient: bytes | None = None
    series: bytes | None = None
    stack: bytes | None = None  # Shared by parallel slices of one size and series. None without a position.
    height: float = 0.0  # Along the slices' normal, in millimetres.
    repeat: tuple[float, ...] = ()  # Orders the slices at one height: echoes, phases and so on.
    modality: str = ""
    is_scan: bool = True  # As a localiser or a dose grid is not.
    is_single: bool = True  # One frame.
    burned_in: bool = False


def read_headers(paths: list[str]) -> list[Header]:
    with warnings.catch_warnings(action="ignore"):  # They may quote a header.
        return [_read(path) for path in paths]


def _read(path: str) -> Header:
    try:
        file = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        patient, modality = str(file.get("PatientID") or "").strip(), file.get("Modality")
        series = _opaque(patient, uid) if (uid := file.get("SeriesInstanceUID")) else None
        stack, height, single = None, 0.0, frames(file) == 1
        if series and single and (position := file.get("ImagePositionPatient")):
            cosines = directions(file)
            stack = _opaque(series, file.Rows, file.Columns, (cosines.round(2) + 0.0).tolist())
            height = round(float(np.array(position, float) @ normal(cosines)), 2)
        return Header(
            _opaque(patient) if patient else None,
            series,
            stack,
            height,
            tuple(_first_number(file.get(name)) for name in _REPEATS) if stack else (),
            "X-ray" if modality in RADIOGRAPHS else modality if modality in _MODALITIES else "",
            modality not in _NOT_SCANS and "LOCALIZER" not in (file.get("ImageType") or ()),
            single,
            str(file.get("BurnedInAnnotation")).strip().upper() == "YES",
        )
    except Exception:  # Decoding the file will say what is wrong with it.
        return Header()


def frames(file: pydicom.Dataset) -> int:
    return int(file.get("NumberOfFrames") or 1)


def positions(file: pydicom.Dataset) -> list[np.ndarray]:
    found = [attribute(file, frame, "PlanePositionSequence", "ImagePositionPatient") for frame in range(frames(file))]
    points = [np.array(position, float) for position in found if position]
    if points and frames(file) > 1 and "GridFrameOffsetVector" in file:
        return [points[0] + float(offset) * normal(directions(file)) for offset in file.GridFrameOffsetVector]
    return points


def directions(file: pydicom.Dataset) -> np.ndarray:
    """Along a row and along a column, (2, 3), in the patient's LPS axes."""
    cosines = attribute(file, 0, "PlaneOrientationSequence", "ImageOrientationPatient") or (1, 0, 0, 0, 1, 0)
    return np.array(cosines, float).reshape(2, 3)


def normal(cosines: np.ndarray) -> np.ndarray:
    (a, b, c), (d, e, f) = cosines.tolist()
    return np.array([b * f - c * e, c * d - a * f, a * e - b * d])  # `np.cross` would take longer than the header.


def attribute(file: pydicom.Dataset, frame: int, group: str, name: str) -> Any:
    """Enhanced multi-frame files keep in functional groups what the others keep at the top."""
    per_frame = file.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for holder in (*per_frame, *file.get("SharedFunctionalGroupsSequence", [])):
        if holder.get(group) and name in holder[group][0]:
            return holder[group][0].get(name)
    return file.get(name)


def _first_number(value: Any) -> float:
    return float(np.ravel(value)[0]) if value else 0.0


def _opaque(*values: object) -> bytes:
    return hashlib.sha256(repr([str(value) for value in values]).encode()).digest()
