"""Where an experiment gets its data and budgets, runs its specs and leaves its results."""

import hashlib
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import joblib

from evae.api.estimators import Estimator, load
from evae.config import Config
from evae.data.reading import read
from evae.errors import EvaeError, check_range
from evae.experiments import runs
from evae.experiments.runs import DataSplits, Row, RunSpec
from evae.progress import log, place
from evae.report import spreadsheets
from evae.report.files import Output
from evae.training.device import every_device

_LANDMARKS = {"mnist": "train-images?idx3*", "cifar10": "data_batch_1.bin"}
_QUICK_STEPS = 6
_QUICK_LABELS = 100
_JUDGE_STEPS = 1000

Options = dict[str, Any]


@dataclass
class Runner:
    """`quick` swaps in the built-in digits, a few steps and one seed. `scale` multiplies every shortened budget."""

    out: Path
    data: Path | None = None
    quick: bool = False
    scale: float = 1.0
    jobs: int = 1
    device: str = Config.device
    devices: int | None = None  # By default, every GPU.
    overwrite: bool = False
    _splits: dict[str, DataSplits] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if place()[1] > 1:
            raise EvaeError("Many runs cannot be shared through torchrun. Start one process, with --devices or --jobs.")
        check_range("scale", self.scale, 0.001, 10_000)
        check_range("jobs", self.jobs, 1, 256)

    def splits(self, name: str) -> DataSplits:
        name = "digits" if self.quick else name
        if name not in self._splits:
            source = name if self.quick or self.data is None else _find(self.data, name)
            self._splits[name] = DataSplits(name, read(source), read(source, split="test"))
        return self._splits[name]

    def seeds(self, count: int) -> range:
        return range(1 if self.quick else count)

    def config(self, *, steps: int | None = None, minutes: float | None = None, **options: Any) -> Config:
        if self.quick:
            steps, minutes = _QUICK_STEPS * (1 if steps or minutes else 2), None
            if options.get("keep_labels"):
                options["keep_labels"] = min(options["keep_labels"], _QUICK_LABELS)
        else:
            steps, minutes = steps and max(1, round(steps * self.scale)), minutes and minutes * self.scale
        # The experiments compare many short runs, for which the plain VAEs are several times quicker.
        return Config(steps=steps, minutes=minutes, device=self.device, residual=False, backbone=None, **options)

    def judge(self, splits: DataSplits) -> Path:
        """A classifier trained on all labels, apart from any generator."""
        spec = RunSpec(splits, self.config(method="supervised", steps=_JUDGE_STEPS, seed=1000))
        self.results([spec])
        return spec.folder(self.out)

    def results(self, wanted: Sequence[RunSpec]) -> list[Row]:
        """One row for each spec. Finished ones are not run again."""
        folders = [spec.folder(self.out) for spec in wanted]
        missing = {folder: spec for folder, spec in zip(folders, wanted, strict=True) if not runs.saved_result(folder)}
        log.info(f"{len(set(folders)) - len(missing)} of {len(set(folders))} runs are already finished.")
        work, devices = list(missing.items()), every_device(self.device, self.devices)
        if len(devices) == 1:
            jobs, shares = self.jobs, [([each], devices[0]) for each in work]
        else:  # Each worker keeps to one device.
            jobs = max(self.jobs, len(devices))
            shares = [(work[number::jobs], devices[number % len(devices)]) for number in range(min(jobs, len(work)))]
        joblib.Parallel(min(jobs, len(shares)) or 1, batch_size=1)(joblib.delayed(_complete)(*each) for each in shares)
        return [runs.saved_result(folder) or {} for folder in folders]

    def compare[Key](
        self, data: str, variants: Mapping[Key, Options], seeds: int, spec: Options | None = None, **common: Any
    ) -> dict[Key, list[Row]]:
        """Each variant's rows, one for each seed. `spec` has the fields of `RunSpec` besides its data and options."""
        configs = (self.config(seed=seed, **common, **each) for each in variants.values() for seed in self.seeds(seeds))
        rows = iter(self.results([RunSpec(self.splits(data), config, **spec or {}) for config in configs]))
        return {key: [next(rows) for _ in self.seeds(seeds)] for key in variants}

    def model(self, spec: RunSpec) -> Estimator:
        return load(spec.folder(self.out), device=self.device)

    def output(self, name: str) -> Output:
        return Output(self.out / name, "results", self.overwrite, _is_in_its_summary)

    def publish(self, name: str, rows: Sequence[Row], table: Sequence[Row], remark: str = "") -> str:
        """Writes the raw rows as CSV and the table as Markdown, which it returns."""
        header = list(dict.fromkeys(key for row in rows for key in row))
        numbers = spreadsheets.as_csv(header, ([row.get(key) for key in header] for row in rows))
        lines = [list(table[0]), ["---"] * len(table[0]), *([shown(each) for each in row.values()] for row in table)]
        quick = "A quick form on the built-in digits: it tests the code, and says nothing of the paper." * self.quick
        text = "\n\n".join(filter(None, ["\n".join(f"| {' | '.join(line)} |" for line in lines), remark, quick]))
        raw, summary = self.output(f"{name}.csv").check(), self.output(f"{name}.md").check()
        raw.write(numbers)
        summary.write(f"{text}\n\n<!-- {summary.mark} {_checksum(numbers)} -->\n".encode())
        return text


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_in_its_summary(path: Path) -> bool:
    """A CSV file has no room for a mark, so the Markdown file beside it holds its checksum."""
    summary = path.with_suffix(".md")
    return summary.is_file() and _checksum(path.read_bytes()).encode() in summary.read_bytes()


def _complete(work: list[tuple[Path, RunSpec]], device: str) -> None:
    for folder, spec in work:
        runs.complete(replace(spec, config=replace(spec.config, device=device)), folder)


def shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
    return "" if value is None else str(value)


def spread(rows: Sequence[Row], key: str, factor: float = 1.0, digits: int = 1) -> str:
    """The mean, and over several seeds the standard deviation."""
    values = [factor * row[key] for row in rows]
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{deviation}"


def flat(groups: Mapping[Any, Sequence[Row]]) -> list[Row]:
    return [row for rows in groups.values() for row in rows]


def _find(folder: Path, name: str) -> Path:
    for depth in range(3):
        if found := sorted(folder.glob("*/" * depth + _LANDMARKS[name])):
            return found[0].parent
    raise EvaeError(f"{folder} does not hold {name}: no {_LANDMARKS[name]} is in it. Drop --data to download it.")
