"""One training run of an experiment and its measurements, made once and then read back."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from evae.api.estimators import Estimator, load
from evae.checkpoint.atomic import write_atomically
from evae.checkpoint.run import MANIFEST
from evae.config import Config
from evae.data.dataset import Dataset
from evae.data.splits import keep_labels
from evae.inference import coupling
from evae.progress import log

Row = dict[str, Any]

_RESULT = "result.json"
_LIKELIHOOD_IMAGES = 500
_PAIRS = 100
_STEPS = 9
_UNRECORDED = (
    "per_class",
    "images",
    "labelled",
    "skipped",
    "accuracy",
    "labelled_in_training",
    "task",
    "unit",
    "groups",
    "headline",
)


@dataclass(frozen=True)
class DataSplits:
    """The images that runs train on, and those that they are measured on."""

    name: str
    train: Dataset
    test: Dataset

    @cached_property
    def stamp(self) -> str:
        parts = [array.tobytes() for data in (self.train, self.test) for array in (data.digests, data.labels)]
        return hashlib.sha256(b"".join(parts)).hexdigest()


@dataclass(frozen=True)
class RunSpec:
    splits: DataSplits
    config: Config
    judge: Path | None = None  # The run in whose features samples are judged.
    labelled_only: bool = False  # Leave the unlabelled images out altogether.
    probe: bool = False  # Fit a linear classifier on the base's latents.

    def folder(self, out: Path) -> Path:
        """Named by all that decides the result, so that no other experiment's result is taken for this one's."""
        config, judge = replace(self.config, device=Config.device), self.judge and self.judge.name
        options = {name: value for name, value in asdict(config).items() if value != getattr(Config, name)}
        identity = json.dumps([self.splits.stamp, options, judge, self.labelled_only, self.probe])
        title = f"alpha-{alpha_text(config.alpha)}" if config.method == "evae" else config.method
        return out / "runs" / f"{title}-seed{config.seed}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def alpha_text(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def saved_result(folder: Path) -> Row | None:
    return json.loads((folder / _RESULT).read_bytes()) if (folder / _RESULT).exists() else None


def complete(spec: RunSpec, folder: Path) -> None:
    """Trains the spec, or resumes it, and measures it."""
    config, train = spec.config, spec.splits.train
    if config.keep_labels and (spec.labelled_only or spec.probe):
        train = keep_labels(train, config.keep_labels, config.seed)
    labelled = train.take(train.targets.known) if spec.labelled_only or spec.probe else train
    model = Estimator.from_config(config)
    model.fit(labelled if spec.labelled_only else train, out=folder, resume=(folder / MANIFEST).exists(), report=False)
    row = {"data": spec.splits.name, "method": config.method, "preset": config.preset, "seed": config.seed}
    row |= {name: model.summary_[name] for name in ("labelled", "images", "steps", "seconds")}
    row |= {"width": config.width, "parameters": sum(each.numel() for each in model.module_.parameters())}
    row |= _measures(model, spec.splits.test, load(spec.judge, device=config.device) if spec.judge else None)
    if spec.probe:
        row["probe_error"] = _probe_error(model, labelled, spec.splits.test)
    write_atomically(folder / _RESULT, json.dumps(row, indent=1).encode())
    log.info(f"Finished {folder.name}.")


def _measures(model: Estimator, test: Dataset, judge: Estimator | None) -> Row:
    found = model.evaluate(test, likelihood_images=_LIKELIHOOD_IMAGES, judge=judge)
    if model.model_.config.method == "evae":
        rows = np.random.default_rng(0).permutation(len(test))
        found |= coupling.diagnose(model.model_, test.images[rows[:1000]])
        found |= {"kernel": model.module_.recipe.coupling.kernel, "alpha_given": alpha_text(model.alpha)}
        some = rows[: min(_PAIRS, max(2, model.summary_["steps"]))]  # A run of a few steps only tries the code.
        pairs = zip(some, np.roll(some, 1), strict=True)
        distances = [interpolation_distance(model, test.images[a], test.images[b]) for a, b in pairs]
        found["interpolation_distance"] = float(np.mean(distances))
    row: Row = {}
    for name, value in found.items():
        if name in _UNRECORDED or name.endswith("_interval"):
            continue
        if isinstance(value, dict):
            row |= {f"{name}_{role}": each for role, each in value.items()}
        else:
            row[name] = value
    return row


def interpolation_distance(model: Estimator, a: np.ndarray, b: np.ndarray) -> float:
    """The squared distance between the two decoders' images, in intensities of 0-1, averaged along the way."""
    base, scaffold = model.interpolate(a, b, _STEPS, "both")
    prep = model.model_.preprocessing
    return float(np.square((base - scaffold) / (prep.high - prep.low)).sum() / _STEPS)


def _probe_error(model: Estimator, labelled: Dataset, test: Dataset) -> float:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    base = slice(model.module_.recipe.vae.latent_dim)
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    probe.fit(model.transform(labelled)[:, base], np.array(labelled.classes)[labelled.labels])
    return float(1 - probe.score(model.transform(test)[:, base], np.array(test.classes)[test.labels]))
