"""The range of intensities, without the pixels that are no measurement, and conversion between bit depths."""

from dataclasses import dataclass

import numpy as np

from evae.data import storage
from evae.errors import EvaeError

_DEPTHS = (8, 10, 12, 14, 16)
_GAP = 4  # A value is a no-data code if it lies this many ranges away from all the other pixels.
_FENCE = 1.5  # An extreme this many ranges beyond those of nine images in ten is left out of the range.
_OTHER_UNITS = 8  # Ranges beyond the training images' range.


@dataclass(frozen=True)
class Units:
    """What the files of a set are converted to. Each file is converted by its own values and this alone."""

    dtype: str | None  # None: as the files are stored.
    low: float
    high: float
    full_scale: bool = False  # Whether `high` is the white of pictures, and not the largest measurement.

    @property
    def white(self) -> float | None:
        """None for signed measurements, such as CT numbers."""
        return self.high if self.full_scale else _white(self.low, self.high)

    def convert(self, samples: np.ndarray, white: float | None) -> tuple[np.ndarray, bool]:
        """The samples in these units, and whether that changed their scale. `white` is theirs, if it is known."""
        ours = self.white
        theirs = self._guessed_white(samples) if white is None else white
        if theirs is None or theirs == ours:
            return samples, False
        if ours is None:
            if white == 255 and 64 < self.high - self.low <= 512:
                return samples, False
            raise EvaeError(f"it is a picture, where the others hold measurements from {self.low:g} to {self.high:g}")
        return samples * np.float32(ours / theirs), True

    def _guessed_white(self, samples: np.ndarray) -> float | None:
        """None where the values are measurements on the scale of the others."""
        low, high, ours = float(samples.min()), float(samples.max()), self.white
        theirs, reach = _white(low, high), _OTHER_UNITS * (self.high - self.low)
        if ours and theirs:
            fractions = samples.dtype.kind == "f" and 0.25 < high <= 1.5 and ours in (255, 65535)
            # Dim images of 12 bits or more are common, so only values far above the others' mean another depth.
            ceiling = 16 * ours if ours < 255 else 3 * (ours if ours == 255 else max(ours, 4095))
            if self.full_scale or fractions or (high > ceiling and np.quantile(samples, 0.99) > ceiling):
                return theirs
        if self.full_scale or (reach and (low < self.low - reach or high > self.high + reach)):
            bottom, top = np.quantile(samples, [0.01, 0.99])
            if bottom < self.low - reach * (not self.full_scale) or top > self.high + reach:
                raise EvaeError(
                    f"it ranges from {low:g} to {high:g}, and the others from {self.low:g} to {self.high:g}"
                )
        return None


def _white(low: float, high: float) -> float | None:
    """The top of the smallest usual scale that holds these values."""
    if low < -0.1 * high:
        return None
    if high <= 16:
        return 1 if high <= 1.5 else high
    return next((2**bits - 1 for bits in _DEPTHS if high < 1.1 * 2**bits), high)


def extremes(images: np.ndarray) -> np.ndarray:
    """Each image's lowest and highest value, (2, N), apart from a no-data code such as −9999 and a lone hot pixel."""
    rows = images.reshape(len(images), -1)
    found = np.array([rows.min(1), rows.max(1)], np.float64)
    if rows.dtype.itemsize == 1:
        return found
    low, high = found
    margin = (high - low) / (_GAP + 1)
    # A cheap test on a few pixels first, which nearly every ordinary image fails.
    probe = rows[:, :: max(1, rows.shape[1] // 251)]
    inner = (probe > low[:, None]) & (probe < high[:, None])
    spread = np.where(inner, probe, low[:, None]).max(1) - np.where(inner, probe, high[:, None]).min(1)
    for row in np.flatnonzero(spread < margin):
        values = rows[row]
        others = values[(values > low[row]) & (values < high[row])]
        if len(others) and (reach := _GAP * (float(others.max()) - float(others.min()))):
            if low[row] < min(0, others.min() - reach):
                low[row] = others.min()
            if high[row] > others.max() + reach and (high[row] > 1e9 or (values == high[row]).sum() == 1):
                high[row] = others.max()
    return found


def value_range(images: np.ndarray) -> tuple[float, float]:
    """Of a set of images. Neither a no-data code nor a few images with extreme pixels can stretch it."""
    lows, highs = np.concatenate([extremes(images[part]) for part in storage.chunks(images)], 1)
    return (float(lows.min()), float(highs.max())) if images.dtype.itemsize == 1 else usual_range(lows, highs)


def usual_range(lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
    """From each image's extremes."""
    low, high = np.quantile(lows, 0.1, method="higher"), np.quantile(highs, 0.9, method="lower")
    if len(lows) < 5 or high <= low:
        return float(lows.min()), float(highs.max())
    below, above = _FENCE * (high - low) + 3 * np.abs([low - np.median(lows), high - np.median(highs)])
    return float(lows[lows >= low - below].min()), float(highs[highs <= high + above].max())


def nan_backgrounds(images: np.ndarray) -> np.ndarray:
    """For each of (N, *space, C): whether NaN surrounds its content, as it does a masked brain."""
    corners = images[:, *(slice(None, None, max(1, side - 1)) for side in images.shape[1:-1])]
    share = np.isnan(corners).any(-1).reshape(len(images), -1).mean(1)
    rows = images.reshape(len(images), -1)
    return np.asarray((share > 0.5) & np.isfinite(rows).any(1) & ~np.isinf(rows).any(1))
