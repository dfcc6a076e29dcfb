"""DICOM files gathered into series, without the slices and files that do not belong to a volume."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from evae.data.io import formats
from evae.data.io.items import Item
from evae.data.io.parallel import in_parallel
from evae.errors import some

if TYPE_CHECKING:
    from evae.data.io.formats.dicom_headers import Header

_LOCALISER_SLICES = 5  # At most, and under a third as many as the volume beside it has.

Slice = tuple[Item, "Header"]


def gather(root: str, items: list[Item], *, volumes: bool | None) -> tuple[list[Item], list[str]]:
    """The items, with their headers' facts, and notes. `volumes` is None where the files decide."""
    dicoms = [item for item in items if formats.format_of(item.id) == "dicom"]
    if not dicoms:
        return items, []
    from evae.data.io.formats.dicom_headers import read_headers

    jobs = [[f"{root}/{item.id}" for item in dicoms[start : start + 100]] for start in range(0, len(dicoms), 100)]
    headers = [header for part in in_parallel(read_headers, jobs) for header in part]
    patients, series = _numbered(each.patient for each in headers), _numbered(each.series for each in headers)
    files = list(zip(dicoms, headers, strict=True))
    for item, header in files:
        item.patient, item.series = patients[header.patient], series[header.series]
        item.modality, item.burned_in = header.modality, header.burned_in
    others = [item for item, header in files if not header.is_scan]
    others = others if len(others) < len(items) else []
    stacks, repeats = _stacks([file for file in files if file[1].is_scan and volumes is not False])
    stacked = [item for stack in stacks for item in stack]
    loose = len(items) - len(stacked) - len(repeats) - len(others)
    if volumes or len(stacked) + len(repeats) > loose:
        stacks, localisers = _without_localisers(stacks)
        taken = {id(item) for item in (*stacked, *others, *repeats)}
        homes = {(first.patient or first.folder, kind) for first, *_ in stacks for kind in (first.modality, "")}
        single = (item for item, header in files if header.is_single and id(item) not in taken)
        beside = [item for item in single if (item.patient or item.folder, item.modality) in homes]
        others += localisers + (beside if len(beside) <= 2 * _LOCALISER_SLICES * len(stacks) else [])
        _join(stacks)
    else:  # A few series among flat images are slices, each under its own name.
        repeats = []
    notes = []
    for left_out, what in ((repeats, "slices that repeat a position, as copies and later echoes do"),
                           (others, "files that belong to no scan, such as localisers and dose grids")):  # fmt: skip
        if left_out:
            notes.append(f"Left out {len(left_out):,} DICOM {what}: {some(item.id for item in left_out)}.")
        for item in left_out:
            item.paths = []
    return sorted((item for item in items if item.paths), key=lambda item: item.id), notes


def _numbered(keys: Iterable[Hashable]) -> dict[Hashable, int]:
    """From 1. Anonymisers often give every file the same id, which then says as little as none."""
    distinct = [key for key in dict.fromkeys(keys) if key]
    return {None: 0} | {key: number * (len(distinct) > 1) for number, key in enumerate(distinct, start=1)}


def _stacks(files: list[Slice]) -> tuple[list[list[Item]], list[Item]]:
    """Series in one folder, with one slice at each height; and the other slices at those heights."""
    found: dict[Hashable, dict[float, list[Slice]]] = defaultdict(lambda: defaultdict(list))
    for item, header in files:
        if header.stack:
            found[item.folder, header.stack][header.height].append((item, header))
    stacks, repeats = [], []
    for heights in (each for each in found.values() if len(each) > 1):
        ranked = [sorted(each, key=lambda file: (file[1].repeat, len(file[0].id))) for each in heights.values()]
        stacks.append([each[0][0] for each in ranked])
        repeats += [item for each in ranked for item, _ in each[1:]]
    return stacks, repeats


def _without_localisers(stacks: list[list[Item]]) -> tuple[list[list[Item]], list[Item]]:
    longest: Counter[Hashable] = Counter()
    for stack in stacks:
        home = stack[0].patient or stack[0].folder
        longest[home] = max(longest[home], len(stack))
    kept: list[list[Item]] = []
    localisers: list[Item] = []
    for stack in stacks:
        if len(stack) <= _LOCALISER_SLICES and 3 * len(stack) < longest[stack[0].patient or stack[0].folder]:
            localisers += stack
        else:
            kept.append(stack)
    return kept, localisers


def _join(stacks: list[list[Item]]) -> None:
    """Each stack's first item takes the others' files, and its folder's name if it is alone there."""
    per_folder = Counter(stack[0].folder for stack in stacks)
    for first, *others in stacks:
        first.id = first.folder if first.folder and per_folder[first.folder] == 1 else first.id
        for item in others:
            first.paths.append(item.paths.pop())
            first.burned_in |= item.burned_in
