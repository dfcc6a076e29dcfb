"""The largest input that evae takes. Each is checked before the memory or the time is spent."""

from evae.errors import EvaeError

FILES = 2_000_000
PIXELS = 178_000_000  # Of one image; just under the point at which Pillow refuses.
VOXELS = 2**31  # Of one volume or time series.
UNPACKED_BYTES = 2**38
SHEET_BYTES = 2**29
CLASSES = 10_000


def check(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise EvaeError(f"{what} is {amount:,}, past the limit of {limit:,}.")
