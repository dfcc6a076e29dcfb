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

    def frame(self) -> DataFrame:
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
    """An unreadable image keeps its row, with the reason in place of an answer."""
    columns = {"id": data.ids, **answers}
    if data.listed:
        readable = Table(columns).rows()
        skipped, listed, blank = data.skipped, data.listed, [name == "unsure" or None for name in [*columns][2:]]
        rows = [(id, f"unreadable: {why}", *blank) if (why := skipped.get(id)) else next(readable) for id in listed]
        columns = {name: list(column) for name, column in zip(columns, zip(*rows, strict=True), strict=True)}
    return Table(columns)


def of_groups(data: Dataset, members: list[np.ndarray], answers: dict[str, Any]) -> Table:
    """Each group also names one of its images, since a DICOM patient's own id is never shown."""
    assert data.groups is not None
    first = [data.ids[rows[0]] for rows in members]
    groups: list[str] = data.groups.tolist()
    names = [str(groups[rows[0]]).rstrip("/") or id for rows, id in zip(members, first, strict=True)]
    return Table({"id": names, **answers, "images": [*map(len, members)], "first_image": first})


def per_class(results: dict[str, Any]) -> Table:
    return of_records("class", results["per_class"])


def overall(results: dict[str, Any]) -> Table:
    ends = {
        name: results.get(f"{name}_interval") or (None, None) for name, value in results.items() if _is_number(value)
    }
    low, high = zip(*ends.values(), strict=True)
    return Table({"measure": [*ends], "value": [results[name] for name in ends], "low": low, "high": high})


def of_records(title: str, records: dict[str, dict[str, Any]]) -> Table:
    """A row for each, with a column for each number and two for its interval."""
    columns: dict[str, Any] = {title: [*records]}
    for name in dict.fromkeys(
        name for each in records.values() for name, value in each.items() if value is None or _is_number(value)
    ):
        if not name.endswith("_interval"):
            columns[name] = [each.get(name) for each in records.values()]
    for name in [*columns][1:]:
        if any(f"{name}_interval" in each for each in records.values()):
            ends = (each.get(f"{name}_interval") or (None, None) for each in records.values())
            columns[f"{name}_low"], columns[f"{name}_high"] = zip(*ends, strict=True)
    return Table(columns)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)


def write_embeddings(out: Output, ids: Sequence[str], embeddings: np.ndarray) -> None:
    if out.suffix == ".npz":
        out.write_arrays(ids=np.array(ids), embeddings=embeddings)
    else:
        header = ["id", *(f"z{column}" for column in range(embeddings.shape[1]))]
        spreadsheets.write(out, header, ([id, *row.tolist()] for id, row in zip(ids, embeddings, strict=True)))


def as_text(results: dict[str, Any], indent: str = "") -> str:
    """An interval follows its figure."""
    results = _with_intervals(results)
    width, lines = max(map(len, results), default=0), []
    for name, value in results.items():
        name = name if indent else name.replace("_", " ")
        if isinstance(value, dict) and any(
            isinstance(inner, dict) or key.endswith("_interval") for key, inner in value.items()
        ):
            lines += [indent + name, as_text(value, indent + "  ")]
        else:
            lines.append(f"{indent}{name:{width}}  {_shown(value)}")
    return "\n".join(lines)


def _with_intervals(results: dict[str, Any]) -> dict[str, Any]:
    return {
        name: f"{_shown(value)} ({_shown(ends)})" if (ends := results.get(f"{name}_interval")) else value
        for name, value in results.items()
        if not (name.endswith("_interval") and name.removesuffix("_interval") in results)
    }


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(inner)}" for name, inner in value.items())
    if isinstance(value, list) and all(isinstance(each, float) for each in value) and len(value) == 2:
        return " to ".join(map(_shown, value))
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.1f}"
    return "unknown" if value is None else str(value)
