"""Which files of a folder are images, and what their paths say about split and class."""

import os
import unicodedata
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from evae.data import formats, limits
from evae.data.splits import SPLIT_NAMES

_UNLABELLED = {"unlabelled", "unlabeled"}
_NOT_CLASSES = {*SPLIT_NAMES, "labelled", "labeled", "images", "imgs", "img", "data"}
_LITTER_FOLDERS = {"__macosx", "$recycle.bin", "@eadir", "system volume information"}
_LITTER_FILES = {"thumbs.db", "desktop.ini", "dicomdir", "evae-check.png"}
_OTHER_IMAGES = (".heic", ".heif", ".avif", ".svg", ".psd", ".nrrd", ".mha", ".mhd", ".hdr", ".svs", ".czi", ".npy")


@dataclass
class Listing:
    root: Path
    paths: list[str] = field(default_factory=list)  # Relative to `root`, sorted, with forward slashes.
    unsupported: list[str] = field(default_factory=list)
    total_bytes: int = 0
    stamp: int = 0  # Changes when any image does.


def list_images(source: Path) -> Listing:
    if not source.is_dir():
        status = source.stat()
        return Listing(source.parent, [source.name], [], status.st_size, status.st_ctime_ns ^ status.st_mtime_ns)
    listing, pending, seen = Listing(source), [("", frozenset[str]())], 0
    while pending:
        prefix, ancestors = pending.pop()
        folder = os.path.realpath(source / prefix)
        if folder in ancestors:  # A link back up the tree.
            continue
        states = []
        with os.scandir(folder) as entries:
            for entry in entries:
                seen += 1
                if seen > limits.FILES:
                    limits.check(seen, limits.FILES, f"The number of files found so far in {source}")
                name = entry.name.lower()
                if name[0] == "." or name in _LITTER_FILES:
                    continue
                if entry.is_dir():
                    if name not in _LITTER_FOLDERS and not Path(entry, "run.json").exists():
                        pending.append((f"{prefix}{entry.name}/", ancestors | {folder}))
                elif name.endswith(formats.SUFFIXES) or (entry.is_file() and formats.is_dicom(entry.path)):
                    listing.paths.append(prefix + entry.name)
                    if entry.is_file():  # Otherwise a broken link, which decoding reports.
                        status = entry.stat()
                        listing.total_bytes += status.st_size
                        states.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
                elif name.endswith(_OTHER_IMAGES):
                    listing.unsupported.append(prefix + entry.name)
        listing.stamp += hash((zlib.crc32(os.fsencode(prefix)), *states))
    listing.paths.sort()
    return listing


def meanings(folders: set[str]) -> dict[str, tuple[str, str]]:
    """Each folder's split and class. The class is empty where the path names none."""
    splits, names = {}, {}
    for folder in folders:
        parts = [unicodedata.normalize("NFC", part) for part in folder.split("/") if part]
        lowered = [part.lower() for part in parts]
        splits[folder] = next((SPLIT_NAMES[part] for part in lowered if part in SPLIT_NAMES), "train")
        names[folder] = [part for part in parts if part.lower() not in _NOT_CLASSES]
        if _UNLABELLED.intersection(lowered):
            names[folder] = []
    named = [parts for parts in names.values() if parts]
    depth = 0  # Folders that hold everything, such as an unpacked archive's own, are not classes.
    while named and all(len(parts) > depth + 1 and parts[depth] == named[0][depth] for parts in named):
        depth += 1
    return {folder: (splits[folder], names[folder][depth] if names[folder] else "") for folder in folders}
