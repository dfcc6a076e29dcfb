"""One shape and one scale of intensities for a set of files, chosen from a sample of them."""

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from evae.config import SIZES
from evae.data import axes, intensity
from evae.data.dataset import Reading
from evae.data.intensity import Units
from evae.data.io.contrasts import MIXED, contrast_of
from evae.data.io.formats.decoded import Decoded, is_opacity
from evae.data.io.items import Item, decode_quietly
from evae.errors import EvaeError

_SURVEYED = 200  # Files,
_SURVEYED_VALUES = 2**27  # or fewer, when they are large.
_COMFORTABLE_VALUES = 2**31  # A larger set is stored at a smaller size.
_LEAST_SIDE = {2: 112, 3: 64}  # Flat images are not shrunk below what a backbone sees.
_MOST_CONTRASTS = 4  # A longer fourth axis is time.


@dataclass(frozen=True)
class _Sample:
    id: str
    kind: str
    space: tuple[int, ...]
    channels: int
    spacing: tuple[float, ...] | None
    dtype: np.dtype
    white: float | None
    extremes: tuple[float, float]


def settled(root: str, items: list[Item], reading: Reading, size: int | None) -> Reading:
    """`reading`, with what it leaves open taken from the files."""
    if reading.shape is not None:
        assert reading.units is not None
        if reading.units.dtype is not None:
            return reading
        types = {each.dtype for each in _samples(root, items, reading)} or {np.dtype(np.float32)}
        pictures = types == {np.dtype(np.uint8)} and reading.units.white == 255
        return replace(reading, units=replace(reading.units, dtype="uint8" if pictures else _deep_type(types)))
    _check_one_modality(items)
    found = _samples(root, items, reading)
    if not found:
        example = f"{items[0].id}: {decode_quietly(root, items[0])}"
        raise EvaeError(f"None of the {len(items):,} images can be read. For example, {example}.")
    typical = _of_one_kind(found)
    native = tuple(statistics.median_low(sides) for sides in zip(*(each.space for each in typical), strict=True))
    channels = Counter(each.channels for each in typical).most_common(1)[0][0]
    channels = 3 if channels == 1 and any(each.channels == 3 for each in typical) else channels
    flat = len(native) == 2
    size = None if reading.full_size and flat else size
    longest = size or min(max(native), SIZES[1])
    if not size:
        room = _COMFORTABLE_VALUES * (1 + flat) / (len(items) * channels * math.prod(native))
        longest = min(longest, max(_LEAST_SIDE[len(native)], int(max(native) * room ** (1 / len(native)))))
    space, spacing = axes.fitted(native, longest), None
    if extents := [np.multiply(each.space, each.spacing) for each in typical if each.spacing and len(native) == 3]:
        spacing = tuple((np.quantile(extents, 0.5, 0, method="higher") / space).tolist())
    return replace(reading, shape=(*space, channels), spacing=spacing, units=_units(typical))


def _samples(root: str, items: list[Item], reading: Reading) -> list[_Sample]:
    """evae's own outputs count only where there is nothing else."""
    found: dict[bool, list[_Sample]] = {False: [], True: []}
    values = 0
    for position in np.random.default_rng(0).permutation(len(items)):
        decoded = decode_quietly(root, items[position])
        if not isinstance(decoded, str):
            found[decoded.generated].append(_described(items[position].id, decoded, reading.slices))
            values += decoded.samples.size * (not decoded.generated)
        if len(found[False]) == _SURVEYED or values > _SURVEYED_VALUES:
            break
    return found[False] or found[True]


def _described(id: str, decoded: Decoded, slices: bool) -> _Sample:
    stained = decoded.opacity is not None and not is_opacity(decoded.samples[..., -1], decoded.opacity)
    samples = decoded.samples if stained else decoded.flattened()
    space, channels = samples.shape[1:-1], samples.shape[-1]
    if channels == 3 and (samples == samples[..., :1]).all():
        channels = 1
    kind = "volumes" if len(space) == 3 and not slices else "flat images"
    if decoded.is_time_series:
        kind, channels = (kind, len(samples)) if len(samples) <= _MOST_CONTRASTS else ("time series, such as fMRI", 1)
    extremes = float(samples.min()), float(samples.max())
    space = space[-2:] if slices else space
    return _Sample(id, kind, space, channels, decoded.spacing, samples.dtype, decoded.white, extremes)


def _of_one_kind(found: list[_Sample]) -> list[_Sample]:
    """The commonest kind. A second kind that is more than a few strays leaves it open which was meant."""
    kinds = defaultdict(list)
    for each in found:
        kinds[each.kind, len(each.space)].append(each)
    first, *others = sorted(kinds.values(), key=lambda each: (-len(each), len(each[0].space)))
    if others and len(others[0]) > max(1, len(found) / 5):
        a, b = first[0], others[0][0]
        ending = a.id.rpartition("/")[2].rpartition("_")[2]
        pattern = f"*{ending}" if "_" in a.id.rpartition("/")[2] else f"*{ending[ending.find('.') :]}"
        raise EvaeError(f"The data mixes {a.kind} ({a.id}) and {b.kind} ({b.id}). {MIXED} '{pattern}'.")
    return first


def _check_one_modality(items: list[Item]) -> None:
    """Kinds of scan may be the classes. But where most top folders hold several, the classes are something else."""
    homes: dict[str, dict[str, str]] = defaultdict(dict)
    for item in items:
        scan = len(item.paths) > 1 or item.id.endswith((".nii", ".nii.gz"))
        if not item.channels and (kind := (scan and "/" in item.id and contrast_of(item.id)[1]) or item.modality):
            homes[item.id.partition("/")[0] if "/" in item.id else ""].setdefault(kind, item.id)
    mixed = [kinds for home, kinds in homes.items() if home and len(kinds) > 1]
    if len(homes) > 1 and 2 * len(mixed) > len(homes) and not {"train", "test"} & {*map(str.lower, homes)}:
        (a, first), (b, second), *_ = mixed[0].items()
        raise EvaeError(f"The data mixes {a} ({first}) and {b} ({second}) scans. {MIXED} '*{a}*'.")


def _units(found: list[_Sample]) -> Units:
    """Those of most files. On a tie, the deeper."""
    counts = Counter(each.white for each in found)
    white = max(counts, key=lambda each: (counts[each], each or math.inf))
    if white is not None:
        return Units("uint8" if white == 255 else "uint16", 0, white, full_scale=True)
    measured = [each for each in found if each.white is None]
    lows, highs = np.array([each.extremes for each in measured]).T
    low, high = intensity.usual_range(lows, highs)
    types = {each.dtype for each in measured if low <= each.extremes[0] <= each.extremes[1] <= high}
    return Units(_deep_type(types), low, high)


def _deep_type(types: set[np.dtype]) -> str:
    names = {each.name for each in types} - {"uint8"}
    return names.pop() if names in ({"uint16"}, {"int16"}) else "float32"
