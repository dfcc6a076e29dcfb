"""The error that stands for a user's mistake."""

from collections.abc import Iterable, Sequence


class EvaeError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise EvaeError(f"Unknown {name} {value!r}. Choose from: {some(choices, 20)}.")


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise EvaeError(f"{name} must be between {low:,} and {high:,}, not {value}.")
