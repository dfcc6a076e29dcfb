"""Results as files for a paper: tables as CSV, and figures as SVG."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evae import marks
from evae.analysis.metrics import Results
from evae.checkpoint.run import MANIFEST, REPORT
from evae.data.dataset import Dataset
from evae.errors import EvaeError
from evae.report import spreadsheets, tables
from evae.report.files import Output
from evae.report.tables import Table

_PLOTS = ("curves", "reliability", "confusion", "pairs")
_TABLES = ("overall", "per-class", "by", "at-sensitivity", "at-specificity")
_FIGURES = ("confusion", "reliability", "roc", "precision-recall", "scatter", "bland-altman")


def without_plots(results: Results) -> Results:
    return {name: value for name, value in results.items() if name not in _PLOTS}


def tables_of(results: Results) -> Iterator[tuple[str, Table]]:
    yield "overall", tables.overall(results)
    if "per_class" in results:
        yield "per-class", tables.per_class(results)
    if "by" in results:
        yield "by", tables.of_records("value", results["by"])
    for name in ("sensitivity", "specificity"):
        if "per_class" in results.get(f"at_{name}", ()):
            yield f"at-{name}", tables.per_class(results[f"at_{name}"])


@dataclass(frozen=True)
class Folder:
    path: Path
    overwrite: bool

    @property
    def report(self) -> Output:
        return Output(self.path / REPORT, marks.REPORT, self.overwrite)

    def check(self, *, report: bool = False) -> Folder:
        """Call it before the work, so that a refusal comes at once."""
        if self.path.is_file():
            raise EvaeError(f"{self.path} is a file. Choose a folder for the results.")
        if report and (self.path / MANIFEST).exists():
            raise EvaeError(f"{self.path} holds a run, with its own report. Choose another folder.")
        for output in [*map(self._table, _TABLES), *map(self._figure, _FIGURES), *[self.report] * report]:
            output.check()
        if report:
            self._predictions()
        return self

    def write(self, results: Results) -> None:
        """Those of earlier results that these lack are removed, so that the folder never mixes two."""
        from evae.report import charts

        found, figures = dict(tables_of(results)), charts.of_results(results)
        for name in _TABLES:
            if name in found:
                found[name].write(self._table(name))
            elif not self.overwrite:
                self._table(name).path.unlink(missing_ok=True)
        for name in _FIGURES:
            output = self._figure(name)
            if name in figures:
                output.write(charts.as_svg(figures[name], output.mark))
            elif marks.has_mark(output.path, output.kind):
                output.path.unlink()

    def write_predictions(self, data: Dataset, answers: dict[str, Any]) -> None:
        tables.predictions(data, answers).write(self._predictions())

    def _table(self, name: str) -> Output:
        return spreadsheets.output(self.path / f"{name}.csv", "results", self.overwrite)

    def _figure(self, name: str) -> Output:
        return Output(self.path / f"{name}.svg", "a figure", self.overwrite)

    def _predictions(self) -> Output:
        return spreadsheets.output(self.path / "predictions.csv", "predictions", self.overwrite)
