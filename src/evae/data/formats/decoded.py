"""What a decoder returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(slots=True)
class Decoded:
    """`samples` is (count, *space, channels). uint8 means a picture's 0-255; any other type holds measured values."""

    samples: np.ndarray
    is_time_series: bool = False
    spacing: tuple[float, ...] | None = None  # Millimetres per voxel.
    has_more: bool = False  # The file also holds images of another size, which were not read.


def on_white(pixels: np.ndarray, white: float) -> np.ndarray:
    """Flattens a last channel of opacity as a viewer would."""
    opacity = pixels[..., -1:] / np.float32(white)
    return (pixels[..., :-1] * opacity + white * (1 - opacity)).round().astype(pixels.dtype)
