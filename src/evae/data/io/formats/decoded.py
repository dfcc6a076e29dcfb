"""What a decoder returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(slots=True)
class Decoded:
    """`samples` is (count, *space, channels). uint8 means a picture's 0-255; other types hold measured values."""

    samples: np.ndarray
    is_time_series: bool = False
    spacing: tuple[float, ...] | None = None  # Millimetres per voxel.
    has_more: bool = False  # The file also holds images of another size, which were not read.
    displayed: bool = False  # uint16 values from black to white, as a viewer shows a radiograph.
    generated: bool = False  # evae wrote the file.
    opacity: float | None = None  # The top of the last channel's scale, if the file says that it is transparency.

    @property
    def white(self) -> float | None:
        return 255 if self.samples.dtype == np.uint8 else 65535 if self.displayed else None

    def flattened(self) -> np.ndarray:
        """The samples, with any transparency laid on white."""
        return self.samples if self.opacity is None else on_white(self.samples, self.opacity)


def on_white(pixels: np.ndarray, white: float) -> np.ndarray:
    """Flattens a last channel of opacity as a viewer would."""
    opacity = pixels[..., -1:] / np.float32(white)
    flat = pixels[..., :-1] * opacity + white * (1 - opacity)
    return np.asarray((flat if pixels.dtype.kind == "f" else flat.round()).astype(pixels.dtype))


def is_opacity(channel: np.ndarray, white: float) -> bool:
    """Transparency is constant, or mostly fully on or off with some of it fully on. A stain is neither."""
    opaque = np.mean(channel == white)
    return bool(channel.min() == channel.max() > 0 or (opaque > 0.02 and opaque + np.mean(channel == 0) > 0.5))
