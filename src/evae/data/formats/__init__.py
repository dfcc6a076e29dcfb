"""One file, or one DICOM series, decoded to true intensities. A new format is a module and a line in `_DECODERS`."""

import importlib

from evae.data.formats.decoded import Decoded

# Each module is imported when a file needs it.
_DECODERS = {
    "pictures": (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".pgm", ".ppm", ".pbm", ".jp2"),
    "tiff": (".tif", ".tiff"),
    "nifti": (".nii", ".nii.gz"),
    "dicom": (".dcm", ".dicom", ".ima"),
}
_FORMATS = {suffix: name for name, suffixes in _DECODERS.items() for suffix in suffixes}
SUFFIXES = tuple(_FORMATS)


def format_of(path: str) -> str:
    """By its suffix. DICOM files often have none, so any other file is taken for one."""
    path = path.lower()
    return "nifti" if path.endswith(".nii.gz") else _FORMATS.get(path[path.rfind(".") :], "dicom")


def is_dicom(path: str) -> bool:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def decode(paths: list[str]) -> Decoded:
    """Several paths are the slices of one DICOM series."""
    return importlib.import_module(f"{__name__}.{format_of(paths[0])}").decode(*paths)
