"""One file, or one DICOM series, decoded to true intensities. A new format is a module and a line in `_DECODERS`."""

import importlib
import re

from evae.data.io.formats.decoded import Decoded

# Each module is imported when a file needs it.
_DECODERS = {
    "pictures": (
        ".png",
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".bmp",
        ".gif",
        ".webp",
        ".pgm",
        ".ppm",
        ".pbm",
        ".pnm",
        ".jp2",
        ".j2k",
    ),
    "tiff": (".tif", ".tiff"),
    "nifti": (".nii", ".nii.gz"),
    "dicom": (".dcm", ".dicom", ".ima"),
}
_FORMATS = {suffix: name for name, suffixes in _DECODERS.items() for suffix in suffixes}
SUFFIXES = tuple(_FORMATS)
_FIRST_ELEMENT = re.compile(rb"[\x02\x08]\0[\0-\x20]\0(UL|CS|UI|OB|DA|.\0\0\0)", re.DOTALL)


def format_of(path: str) -> str:
    """By its suffix. DICOM files often have none, so any other file is taken for one."""
    path = path.lower()
    return "nifti" if path.endswith(".nii.gz") else _FORMATS.get(path[path.rfind(".") :], "dicom")


def is_dicom(path: str) -> bool:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            start = file.read(132)
    except OSError:
        return False
    # Without the preamble, a file begins with a low element of group 2 or 8, and its type or a short length.
    return start[128:] == b"DICM" or bool(_FIRST_ELEMENT.match(start))


def without_suffix(name: str) -> str:
    lowered = name.lower()
    return name[: -len(next(end for end in SUFFIXES if lowered.endswith(end)))] if lowered.endswith(SUFFIXES) else name


def decode(paths: list[str], as_displayed: bool = True, enough: int | None = None) -> Decoded:
    """Several paths are the slices of one DICOM series. A JPEG may shrink, while its longest side stays `enough`."""
    kind = format_of(paths[0])
    module = importlib.import_module(f"{__name__}.{kind}")
    arguments = {"dicom": (paths, as_displayed), "pictures": (paths[0], enough)}.get(kind, paths[:1])
    decoded: Decoded = module.decode(*arguments)
    return decoded
