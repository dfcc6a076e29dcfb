"""Files that are one subject's contrasts or stains, and so the channels of one image."""

import re
from collections import Counter, defaultdict

from evae.data.axes import MOST_CHANNELS
from evae.data.io import formats
from evae.data.io.items import Item, decode_quietly
from evae.errors import EvaeError, some

_SCANS = r"t1(?:wce|ce|gd|[cnw])?|t2(?:star|[fw])?|flair|pdw?|dwi|adc|hbv|swi|ct(?:res)?|pet|suv"
_STAINS = r"dapi|hoechst|[cgry]fp|fitc|tritc|mcherry|cy[357]|red|green|blue|yellow|(?:w|ch|channel)0?\d"
_CONTRAST = re.compile(rf"(?<![a-z\d])(?:{_SCANS}|{_STAINS})(?![a-z\d])", re.IGNORECASE)
_HINT = re.compile(
    r"t[12]|flair|pd|dwi|adc|hbv|swi|ct|pet|suv|dapi|hoechst|fp|itc|cherry|cy\d|red|green|blue|yellow|w\d|ch\d|channel|_000\d\.nii"
)
_NUMBERED = re.compile(r"(?<=_)000[0-7](?=\.nii)")  # nnU-Net's channels.
_LATER_TIME = re.compile(r"(?<![a-z\d])t(?:0|[3-9])(?![a-z\d])")  # Beside these, t1 and t2 are points in time.
_SEPARATORS = " _-."
MIXED = "Choose one kind with --match, such as --match"


def without_contrast(name: str) -> str:
    return _CONTRAST.sub("", re.sub(r"_000[0-7]$", "", name) if name.count("_") > 1 else name)


def contrast_of(id: str) -> tuple[str, str]:
    """The subject and the contrast that an id names, or itself and nothing."""
    folder, slash, name = id.rpartition("/")
    match = _NUMBERED.search(name) or next(reversed([*_CONTRAST.finditer(name)]), None)
    if match is None:
        return id, ""
    before, after = name[: match.start()].rstrip(_SEPARATORS), formats.without_suffix(name[match.end() :])
    if not before and after.strip(_SEPARATORS):  # As in red_01.png, a word at the start names a class.
        return id, ""
    return folder + slash + before + after, match[0].lower()


def gather(root: str, items: list[Item], wanted: tuple[str, ...] | None) -> tuple[list[Item], tuple[str, ...]]:
    """The items and the contrasts. With `wanted` None, those that most subjects have."""
    text = "\n".join(item.id for item in items).lower()
    if wanted == () or (wanted is None and (not _HINT.search(text) or _LATER_TIME.search(text))):
        return items, ()
    subjects: dict[str, dict[str, Item]] = defaultdict(dict)
    for item in items:
        subject, contrast = contrast_of(item.id)
        if contrast in subjects[subject] or (wanted and contrast not in wanted):
            subject, contrast = item.id, ""
        subjects[subject][contrast] = item
    if wanted is None:
        wanted, count = Counter(tuple(sorted(each)) for each in subjects.values()).most_common(1)[0]
        if not (1 < len(wanted) <= MOST_CHANNELS and all(wanted) and 2 * count >= len(subjects)):
            return items, ()
        _check_shapes(root, [each for each in subjects.values() if tuple(sorted(each)) == wanted][:5])
    per_folder = Counter(subject.rpartition("/")[0] for subject, each in subjects.items() if "" not in each)
    joined = []
    for subject, each in subjects.items():
        if "" in each:
            joined.append(each.pop(""))
        if each:
            folder, _, name = subject.rpartition("/")
            own = not name or (per_folder[folder] == 1 and name == folder.rpartition("/")[2])
            joined.append(_joined((folder if own else subject) or ".", each, wanted))
    return sorted(joined, key=lambda item: item.id), wanted


def _joined(id: str, found: dict[str, Item], wanted: tuple[str, ...]) -> Item:
    first, missing = next(iter(found.values())), [name for name in wanted if name not in found]
    return Item(
        id,
        [path for item in found.values() for path in item.paths],
        first.patient,
        burned_in=any(item.burned_in for item in found.values()),
        channels=tuple(found[name] for name in wanted if name in found),
        problem=f"it lacks the contrast {some(missing)}" if missing else "",
    )


def _check_shapes(root: str, subjects: list[dict[str, Item]]) -> None:
    for subject in subjects:
        found = [decode_quietly(root, item) for item in subject.values()]
        if len({each.samples.shape[:-1] for each in found if not isinstance(each, str)}) <= 1:
            return
    names = some(item.id for item in subject.values())
    raise EvaeError(f"Scans of several kinds and shapes are mixed: {names}. {MIXED} '*{next(iter(subject))}*'.")
