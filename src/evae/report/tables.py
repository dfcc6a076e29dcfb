"""Results as tables, in files and in data frames, and as text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from evae.data.dataset import Dataset
from evae.report import spreadsheets
from evae.report.files import Output

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Table:
    columns: dict[str, Any]  # Lists or arrays of one length. None is an empty cell.

    def frame(self) -> "DataFrame":
        from pandas import DataFrame, Series

        # Text stays Python's, since Arrow's strings cannot hold every file name.
        kinds = {name: object for name, each in self.columns.items() if len(each) and isinstance(each[0], str)}
        return DataFrame({name: Series(each, dtype=kinds.get(name)) for name, each in self.columns.items()})

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Of Python's own numbers, and not NumPy's."""
        return zip(*(each.tolist() if hasattr(each, "tolist") else each for each in self.columns.values()), strict=True)

    def write(self, out: Output) -> None:
        spreadsheets.write(out, list(self.columns), self.rows())


def predictions(data: Dataset, answers: dict[str, Any]) -> Table:
    """An unreadable image keeps its row, with the reason in place of a label."""
    columns = {"id": data.ids, **answers}
    if data.listed:
        readable = Table(columns).rows()
        skipped, listed, blank = data.skipped, data.listed, (None, True, *[None] * (len(columns) - 4))
        rows = [(id, f"unreadable: {why}", *blank) if (why := skipped.get(id)) else next(readable) for id in listed]
        columns = {name: list(column) for name, column in zip(columns, zip(*rows, strict=True), strict=True)}
    return Table(columns)


def per_class(results: dict[str, Any]) -> Table:
    classes = results["per_class"]
    low, high = zip(*(each["recall_interval"] or (None, None) for each in classes.values()), strict=True)
    columns = {name: [each[name] for each in classes.values()] for name in ("images", "recall", "precision", "auc")}
    return Table({"class": list(classes), **columns, "recall_low": low, "recall_high": high})


def write_embeddings(out: Output, ids: Sequence[str], embeddings: np.ndarray) -> None:
    if out.suffix == ".npz":
        out.write_arrays(ids=np.array(ids), embeddings=embeddings)
    else:
        header = ["id", *(f"z{column}" for column in range(embeddings.shape[1]))]
        spreadsheets.write(out, header, ([id, *row.tolist()] for id, row in zip(ids, embeddings, strict=True)))


def as_text(results: dict[str, Any], indent: str = "") -> str:
    width = max(map(len, results), default=0)
    lines = []
    for name, value in results.items():
        name = name if indent else name.replace("_", " ")
        if isinstance(value, dict) and any(isinstance(inner, dict) for inner in value.values()):
            lines += [name, as_text(value, indent + "  ")]
        else:
            lines.append(f"{indent}{name:{width}}  {_shown(value)}")
    return "\n".join(lines)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(inner)}" for name, inner in value.items())
    if isinstance(value, list) and all(isinstance(each, float) for each in value) and len(value) == 2:
        return " to ".join(map(_shown, value))
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.1f}"
    return "unknown" if value is None else str(value)
