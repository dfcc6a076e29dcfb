"""Text drawn into a picture, in any script that a font on this machine has."""

import functools

from PIL import ImageDraw, ImageFont

_SIZE = 13


def draw(canvas: ImageDraw.ImageDraw, place: tuple[int, int], text: str) -> None:
    """A letter that no font has is written as its code, such as \\u80ba, and never as an empty box."""
    font = ImageFont.load_default(_SIZE)
    if not text.isascii():
        path, letters = max(_fonts(), key=lambda font: len(font[1].intersection(map(ord, text))))
        text = "".join(each if ord(each) in letters else ascii(each)[1:-1] for each in text)
        font = ImageFont.truetype(path, _SIZE)
    canvas.text(place, text, "black", font)


@functools.cache
def _fonts() -> list[tuple[str, frozenset[int]]]:
    """Upright fonts with the letters that each has, Matplotlib's own first."""
    from matplotlib import font_manager, ft2font

    regular = [each for each in font_manager.fontManager.ttflist if each.style == "normal" and each.weight == 400]
    paths = [font_manager.findfont("DejaVu Sans"), *(each.fname for each in regular if "Last" not in each.name)]
    return [(path, frozenset(ft2font.FT2Font(path).get_charmap())) for path in dict.fromkeys(map(str, paths))]
