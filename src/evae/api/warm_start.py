"""What a run takes over from the one that it continues: options, labels, networks and weights."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from evae.config import Config
from evae.data import splits
from evae.data.conversion import matched
from evae.data.dataset import Dataset
from evae.data.names import counterparts
from evae.data.statistics import DataSample
from evae.data.targets import Targets, positions
from evae.errors import EvaeError, some
from evae.inference.model import Model, label_type
from evae.methods import method_named
from evae.methods.method import Method
from evae.nets.whitening import VoxelWhitening
from evae.progress import log
from evae.recipes.recipe import Recipe

_PER_SITTING = ("minutes", "steps", "seed", "keep_labels", "device")
_FIXED_OPTIONS = (
    "method", "preset", "backbone", "latent_dim", "likelihood", "sigmoid", "binarise", "size", "width", "residual",
    "registered",
)  # fmt: skip
_BY_CLASS = ("head.weight", "head.bias", "offsets", "products")  # Endings of the weights that have a row per class.
_LEARNED_ANEW = ("pseudo_labeller", "ensemble", "relevance", "two_views")


def options(parent: Config, asked: Config, named: Collection[str]) -> Config:
    """The parent's, but for those that the user has `named`."""
    old = asdict(parent)
    given = {name: value for name, value in asdict(asked).items() if name in (*named, *_PER_SITTING)}
    if clashes := [f"{name}={old[name]}" for name in _FIXED_OPTIONS if given.get(name, old[name]) != old[name]]:
        raise EvaeError(f"The run to continue has {some(clashes)}, which its networks depend on. Drop that option.")
    if not method_named(parent.method).warm_starts:
        raise EvaeError(f"A run of {parent.method} cannot be continued. Train it again on all the labels.")
    return replace(parent, **given)


def inherited(data: Dataset, parent: Model, config: Config) -> Dataset:
    data = _without_withheld(data, parent)
    return _with_earlier_labels(data, parent) if config.keep_labels is None else data


def _without_withheld(data: Dataset, parent: Model) -> Dataset:
    """What the parent held out stays out, even if no sheet says so now."""
    rows = splits.withheld_rows(data, np.frombuffer(parent.data.withheld_digests, "<u8"))
    if not rows.any():
        return data
    if rows.all():
        raise EvaeError("The run to continue held all these images out for testing. Train without --init to use them.")
    names = some(id for id, out in zip(data.ids, rows, strict=True) if out)
    kept = replace(data.take(~rows), skipped=data.skipped, withheld=np.union1d(data.withheld, data.digests[rows]))
    return kept.noting(f"Left out {rows.sum():,} images that the earlier run held out, or of their groups: {names}.")


def _with_earlier_labels(data: Dataset, parent: Model) -> Dataset:
    """An image that has no label now keeps the one that the parent was given."""
    task = parent.task.labels.task
    kept = np.frombuffer(parent.data.labels or b"", label_type(task))
    given = (kept.reshape(-1, len(parent.classes)) if task == "multilabel" else kept).tolist()
    earlier = dict(zip(np.frombuffer(parent.data.labelled_digests, "<u8").tolist(), given, strict=False))
    digests, seen = data.digests.tolist(), set(data.digests[data.targets.known].tolist())
    rows = []
    for row, digest in enumerate(digests):
        if digest in earlier and digest not in seen:  # Of several copies, one takes the label.
            seen.add(digest)
            rows.append(row)
    if not rows:
        return data
    log.info(f"Kept {len(rows):,} labels of the earlier run, for images that have none now.")
    if task in ("multilabel", "regression"):
        new = [
            name
            for name, row in zip(data.classes, counterparts(data.classes, parent.classes), strict=True)
            if row is None
        ]
        names = [*parent.classes, *(new if task == "multilabel" else ())]
        shape = (len(data), len(names)) if task == "multilabel" else len(data)
        now = (
            matched(data.targets, names)
            if data.classes
            else Targets(np.zeros(shape, kept.dtype), names, task).without(np.arange(len(data)))
        )
        values = now.values.copy()
        values[(rows, slice(len(parent.classes)))[: values.ndim]] = [earlier[digests[row]] for row in rows]
        return data.with_targets(Targets(values, names, task))
    own = counterparts(parent.classes, data.classes)
    names = [*data.classes, *(name for name, row in zip(parent.classes, own, strict=True) if row is None)]
    if len({type(name) for name in names}) > 1:
        names = [*map(str, names)]
    labels = np.array([*names, None], object)[data.labels]
    in_names = counterparts(parent.classes, names)
    labels[rows] = [names[in_names[earlier[digests[row]]] or 0] for row in rows]
    return data.with_targets(Targets(positions(labels.tolist(), sorted(names)), sorted(names)))


def with_networks_of(parent: Recipe, recipe: Recipe) -> Recipe:
    kept = {name: getattr(parent.vae, name) for name in ("kind", "latent_dim", "likelihood", "sigmoid")}
    vae = replace(recipe.vae, clusters=0 if recipe.classes else parent.vae.clusters, **kept)
    return replace(recipe, classifier=parent.classifier, vae=vae)


def copy_weights(parent: Model, method: Method, classes: list[Any], sample: DataSample) -> None:
    """Classes are matched by name. A new class's weights stay as they were initialised."""
    now = [0] if parent.task.labels.task == "regression" else counterparts(parent.classes, classes)
    rows = {new: old for old, new in enumerate(now) if new is not None}
    if dropped := [name for name, new in zip(parent.classes, now, strict=True) if new is None]:
        log.warning(f"No image is labelled {some(dropped)} now, so the new run has no such class.")
    weights = parent.method.state_dict()
    for name, tensor in method.state_dict().items():
        if name not in weights or set(name.split(".")).intersection(_LEARNED_ANEW):
            continue
        if name.endswith(_BY_CLASS) and method.task.labels.task != "regression" and (classes or parent.classes):
            tensor[list(rows)] = weights[name].cpu()[list(rows.values())]
        elif tensor.shape == weights[name].shape:
            tensor.copy_(weights[name])
    for module in method.modules():
        if isinstance(module, VoxelWhitening):
            module.adapt_to_labels(sample.labelled, sample.labels)
