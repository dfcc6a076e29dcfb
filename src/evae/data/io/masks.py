"""Segmentation masks among the images: files that pair with an image by name, and hold few values."""

import re
from collections import defaultdict

import numpy as np

from evae.data.io import contrasts, formats
from evae.data.io.items import Item, decode_quietly
from evae.data.names import words
from evae.errors import some

_MASK = re.compile(
    r"(mask|seg|segm|segmentation|label|labelmap|annotation|anno|roi|contour|outline|gt|groundtruth|truth|manual|dseg)s?"
)
_HINT = re.compile("mask|seg|label|anno|roi|contour|outline|gt|truth|manual")
_IMAGE = re.compile(r"(image|img|imaging|volume|vol|scan|data|raw|training|train|test|desc)s?")
_LOOKED_AT = 12  # Files of each kind.
_FEW_VALUES = 32


def without_masks(root: str, items: list[Item]) -> tuple[list[Item], list[str]]:
    """The other items, and a note."""
    masks = [item for kind in _candidates(items) if _are_masks(root, kind) for item in kind]
    if not masks or len(masks) == len(items):
        return items, []
    dropped = set(map(id, masks))
    note = f"Left out {len(masks):,} segmentation masks that pair with images: {some((item.id for item in masks), 3)}."
    return [item for item in items if id(item) not in dropped], [note]


def _candidates(items: list[Item]) -> list[list[Item]]:
    """Files that have a partner, by what marks them out: a word in their path, or only their extension."""
    text, kinds = "\n".join(item.id for item in items).lower(), defaultdict(list)
    if _HINT.search(text):
        marked = {id(item): word for item in items if (word := _mask_word(item.id))}
        partners = {key for item in items if id(item) not in marked for key in _keys(item.id)}
        for item in items:
            if id(item) in marked and not partners.isdisjoint(_keys(item.id)):
                kinds[marked[id(item)]].append(item)
    if len({item.id[-4:] for item in items}) > 1:
        namesakes = defaultdict(list)
        for item in items:
            namesakes[formats.without_suffix(item.id)].append(item)
        for stem, both in namesakes.items():
            for item in both if len(both) > 1 else ():
                kinds[item.id[len(stem) :].lower()].append(item)
    return list(kinds.values())


def _mask_word(id: str) -> str:
    """The last one in the path, with whether it is in the name."""
    if not _HINT.search(id.lower()):
        return ""
    folder, _, name = formats.without_suffix(id).rpartition("/")
    if word := next(filter(_MASK.fullmatch, words(name)), ""):
        return word
    return next((f"{part}/" for part in reversed(folder.split("/")) if any(map(_MASK.fullmatch, words(part)))), "")


def _keys(id: str) -> set[tuple[str, ...]]:
    """What a mask's name shares with its image's: the words before the one that tells them apart, or all the others."""
    folder, _, name = formats.without_suffix(id).rpartition("/")
    parts = words(contrasts.without_contrast(name))
    telling = [n for n, word in enumerate(parts) if _MASK.fullmatch(word) or _IMAGE.fullmatch(word)]
    keys = {tuple(word for n, word in enumerate(parts) if n not in telling), *(tuple(parts[:n]) for n in telling)}
    return keys - {()} or {("/", folder)}


def _are_masks(root: str, items: list[Item]) -> bool:
    found = [decode_quietly(root, item) for item in items[:: -(-len(items) // _LOOKED_AT)]]
    verdicts = [_has_few_values(each.samples) for each in found if not isinstance(each, str)]
    return sum(verdicts) > 0.75 * len(verdicts)


def _has_few_values(samples: np.ndarray) -> bool:
    values = samples.ravel()[:: max(1, samples.size // 100_003)]
    if len(np.unique(values)) <= _FEW_VALUES:
        return True
    # JPEG and resizing blur a two-valued mask's edges.
    black, grey, white = np.mean(values < 16), np.mean((values > 63) & (values < 192)), np.mean(values > 239)
    return bool(samples.dtype == np.uint8 and black + white > 0.97 and white > grey)
