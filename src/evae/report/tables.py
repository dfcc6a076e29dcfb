"""Predictions and embeddings as files, and results as text."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evae.data.dataset import Dataset
from evae.report import files

UNSURE_BELOW = 0.8


def write_predictions(path: Path, data: Dataset, probabilities: np.ndarray, classes: Sequence[Any]) -> None:
    """An unreadable image keeps its row, with the reason in place of a label."""

    def rows() -> Iterator[list[object]]:
        readable = iter(probabilities)
        for id in data.listed or data.ids:
            if id in data.skipped:
                yield [id, f"unreadable: {data.skipped[id]}", "", True, *[""] * len(classes)]
            else:
                row = next(readable).tolist()
                confidence = max(row)
                yield [id, classes[row.index(confidence)], confidence, confidence < UNSURE_BELOW, *row]

    files.write_csv(path, ["id", "label", "confidence", "unsure", *(f"p_{name}" for name in classes)], rows())


def write_embeddings(path: Path, ids: Sequence[str], embeddings: np.ndarray) -> None:
    if path.suffix.lower() == ".csv":
        header = ["id", *(f"z{column}" for column in range(embeddings.shape[1]))]
        files.write_csv(path, header, ([id, *row.tolist()] for id, row in zip(ids, embeddings, strict=True)))
    else:
        content = io.BytesIO()
        np.savez(content, ids=np.array(ids), embeddings=embeddings)
        files.write(path, content.getvalue())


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
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.1f}"
    return "unknown" if value is None else str(value)
