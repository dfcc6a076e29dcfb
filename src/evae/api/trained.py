"""All that can be done with a trained model. It does without scikit-learn, whose import would slow every command."""

from __future__ import annotations  # So that signatures can be inspected before pandas is imported.

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evae import marks
from evae.analysis.outliers import ODD
from evae.api.opening import as_trained, open_model, task_of
from evae.checkpoint import run as runs
from evae.data.dataset import Dataset, as_dataset
from evae.data.targets import PICKED, Targets
from evae.errors import EvaeError, check_range
from evae.inference import estimation, evaluation, generation, likelihood, outliers, outputs, review, verdict
from evae.inference.evaluation import Predictions
from evae.inference.heat_maps import heat_maps
from evae.inference.model import Findings, Model
from evae.progress import log
from evae.recipes.networks import Custom
from evae.report import results as files
from evae.report import tables
from evae.report.files import Output
from evae.report.tables import Table
from evae.tasks.regression import COVERAGE, Regression

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

PathLike = str | os.PathLike[str]
_JUDGED_IMAGES = 2000


class Trained:
    """NumPy goes in and comes out, channels last. Wherever images are taken, so is a `Dataset`."""

    model_: Model
    random_state: int | None

    @staticmethod
    def open(path: PathLike, device: str, own: tuple[Custom, Custom] = (None, None)) -> Trained:
        trained = Trained()
        trained.model_ = model = open_model(Path(path), device, own)
        trained.random_state, state = model.config.seed, model.position
        if not state.finished:
            log.warning(f"The run in {path} stopped at {state.progress:.0%} of its budget. Resume it to finish.")
        return trained

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._model.classes)

    @property
    def module_(self) -> Any:
        """The trained `torch.nn.Module`. An EVAE's has `base`, `scaffold` and `coupling`."""
        return self._model.method

    @property
    def history_(self) -> list[dict[str, float]]:
        """The step, the seconds and each loss's mean, for every hundredth of the budget."""
        return self._model.snapshot.history

    @property
    def summary_(self) -> dict[str, Any]:
        """How training ended: its length, α's regime, the estimate, and the results on any test split."""
        model, state, flow = self._model, self._model.snapshot.state, self._model.drawing_flow
        return {
            "method": model.config.method,
            "images": model.data.images,
            "labelled": model.data.labelled,
            **({"task": model.task.labels.task} if model.classes else {}),
            "classes": len(model.classes),
            "backbones": [{"name": each.name, "size": each.side} for each in model.backbones],
            "notes": model.data.notes,
            "steps": state.step,
            "seconds": state.seconds,
            "finished": model.position.finished,
            "generator": flow.summary if flow else None,
            **model.coupling,
            **({"comparison": verdict.comparison(model)} if model.classes else {}),
            "estimate": self.estimate_,
            "test": model.test and files.without_plots(model.test),
        }

    @property
    def estimate_(self) -> dict[str, tuple[float, float, float]]:
        """What to expect on new images, as (value, low, high) by name. No test label has a part in it."""
        return estimation.estimate(self._model)

    def predict_proba(self, X: Any) -> np.ndarray:
        if self._model.task.labels.task == "regression":
            raise EvaeError("A number has no probabilities. Use predict or predict_interval.")
        return self._outputs(X)

    def predict(self, X: Any) -> np.ndarray:
        """Classes or grades; rows of 1 and 0 for findings; or numbers."""
        model = self._model
        answers = Targets(model.task.decided(self._outputs(X)), model.classes, model.task.labels.task)
        return np.asarray(self.classes_[answers.values]) if answers.has_classes else answers.values

    def predict_interval(self, X: Any, coverage: float = COVERAGE) -> np.ndarray:
        """For a number: the low and the high end for each image, (N, 2)."""
        check_range("coverage", coverage, 0.01, 0.999)
        if not isinstance(task := self._model.task, Regression):
            raise EvaeError("Only a number has an interval. Use predict_proba.")
        return np.stack(task.interval(self._outputs(X), self._model.operating, coverage), 1)

    def predictions(self, X: Any, *, per_group: bool = False, groups: Any = None) -> DataFrame:
        """What `evae predict` writes."""
        return self.prediction_table(X, per_group=per_group, groups=groups).frame()

    def prediction_table(self, X: Any, *, per_group: bool = False, groups: Any = None) -> Table:
        model, data = self._model, X if isinstance(X, Dataset) and not len(X) else self._data(X, None, groups)
        probabilities, odd = np.empty((0, len(model.classes))), np.empty(0, bool)
        if per_group:
            evaluation.check_grouped(data)
        if len(data):
            inputs = model.prepare(data.images)
            probabilities, odd = model.probabilities(inputs), outliers.pixel_scores(model, inputs) > ODD
        if not per_group:
            return tables.predictions(data, model.task.columns(probabilities, model.classes, odd, model.operating))
        members, pooled = evaluation.pooled(model, probabilities, data)
        odd = np.array([odd[rows].mean() > 0.5 for rows in members])
        return tables.of_groups(data, members, model.task.columns(pooled, model.classes, odd, model.operating))

    def explain(self, X: Any, label: Any = None) -> np.ndarray:
        """Heat maps in 0-1, of the images' height and width or the volumes' shape: for `label`, or for each answer."""
        return heat_maps(self._model, self._data(X).images, label)

    def outliers(self, X: Any) -> DataFrame:
        """`id`, `score` and `reason` for every image, oddest first."""
        data = X if isinstance(X, Dataset) and not len(X) else self._data(X)
        return Table(outliers.ranked(self._model, data)).frame()

    def suggest(self, X: Any, y: Any = None, n: int = 20) -> DataFrame:
        """The `n` images to label next: `id`, an empty `label`, and how it was `picked`."""
        data = self._data(X, y)
        rows, picked = outputs.suggestions(self._model, data, n)
        return Table({"id": [data.ids[row] for row in rows], "label": [""] * len(rows), PICKED: picked}).frame()

    def doubtful_labels(self, X: Any, y: Any = None) -> DataFrame:
        """Labels that look wrong, the most doubtful first: `id`, `given`, `likelier` and `doubt`."""
        return Table(outputs.doubtful_labels(self._model, self._data(X, y))).frame()

    def per_class(self, X: Any = None, y: Any = None) -> DataFrame:
        """Each class's or finding's figures with their 95% intervals: on `X`, or on the run's own unseen labels."""
        found = estimation.unseen(self._model) if X is None else self._predicted(self._data(X, y), new=True)
        if found is None:
            raise EvaeError("This run held no labels out. Give images with labels that it was not trained on.")
        if "per_class" not in (results := found.results()):
            raise EvaeError("A number has no classes. Use evaluate.")
        return tables.per_class(results).frame()

    def figures(self, X: Any = None, y: Any = None) -> dict[str, Figure]:
        """The report's charts by name: those of `docs/reference.md` that apply to this run."""
        from evae.report.page import every_figure

        return every_figure(self._model, self._findings(X, y))

    def report(self, path: PathLike, X: Any = None, y: Any = None, *, overwrite: bool = False) -> None:
        """Write the HTML report: on `X`, or on the training images as `fit` found them."""
        from evae.report.page import write_report

        write_report(Output(Path(path), marks.REPORT, overwrite).check(), self._model, self._findings(X, y))

    def export(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a run for sharing, which holds no pixels or ids; or, to an `.onnx` file, the classifier and encoder."""
        target = Path(path)
        if target.suffix.lower() == ".onnx":
            from evae.inference.onnx import as_onnx

            out = Output(target, "a model", overwrite).check()
            out.write(as_onnx(self._model, out.mark))
        elif target.suffix[1:].isalpha() and not target.is_dir():
            raise EvaeError(f"The output's name must end in .onnx or be a folder's, not {target.name!r}.")
        else:
            with runs.claim(target, overwrite=overwrite or runs.is_export(target)):
                runs.save(target, self._model.to_export())

    def _findings(self, X: Any, y: Any) -> Findings:
        return self._model.findings if X is None else review.of_other_images(self._model, self._data(X, y))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """On the images that have a label: the share that are wholly right or, for a number, R²."""
        data = self._data(X, y)
        found = self._predicted(data)
        weights = None if sample_weight is None else np.asarray(sample_weight)[data.targets.known]
        misses = found.task.misses(found.probabilities, found.targets)
        if not isinstance(found.task, Regression):
            return float(np.average(misses == 0, weights=weights))
        spread = np.square(found.targets - np.average(found.targets, weights=weights))
        return float(1 - np.average(misses**2, weights=weights) / np.average(spread, weights=weights))

    def transform(self, X: Any) -> np.ndarray:
        """Embeddings: the base's posterior mean and then the scaffold's, or a classifier's last features."""
        return self._model.embed(self._data(X).images)

    def score_samples(self, X: Any, samples: int = 50) -> np.ndarray:
        """Importance-sampled log-likelihood in nats, under the even mixture of the VAEs, of intensities in 0-1."""
        return likelihood.of_mixture(likelihood.estimates(self._model, self._data(X).images, samples)[1])

    def reconstruct(self, X: Any, decoder: str = "base") -> np.ndarray:
        """With `decoder="both"` the result has one more axis in front, for the decoders."""
        return generation.reconstruct(self._model, self._data(X).images, decoder)

    def sample(
        self,
        n: int = 16,
        label: Any = None,
        decoder: str = "both",
        *,
        prior: bool = False,
        random_state: int | None = None,
    ) -> np.ndarray:
        """Latents come from Gaussians fitted to each class's training images, or with `prior` from the prior.

        Near copies of training images are drawn again.
        """
        seed = seed_from(self.random_state if random_state is None else random_state)
        return generation.sample(self._model, n, label, decoder, prior=prior, seed=seed)

    def interpolate(self, a: Any, b: Any, steps: int = 9, decoder: str = "base") -> np.ndarray:
        """From image `a` to image `b`. With `decoder="both"` the result has one row for each."""
        shape = self._model.preprocessing.given_shape
        ends = [np.reshape(end, shape) if np.shape(end) == (1, *shape) else end for end in (a, b)]
        return generation.interpolate(self._model, self._data(ends).images, steps, decoder)

    def counterfactual(self, X: Any, label: Any) -> np.ndarray:
        """The images as the model thinks they would be with this label. All else in them stays as it is."""
        return generation.counterfactual(self._model, self._data(X).images, label)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        per_group: bool = False,
        by: Any = None,
        sensitivity: float | None = None,
        specificity: float | None = None,
        samples: int = 50,
        likelihood_images: int = 1000,
        judge: Trained | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Every figure that the model and the data allow. `out` is a folder for them as tables and charts.

        `by` is a column of the sheet, or a value for each image. Likelihoods use a fixed random choice of
        `likelihood_images` images. `judge` is a separately trained classifier, in whose features samples from the
        prior are compared with the images.
        """
        check_range("likelihood_images", likelihood_images, 0, 10**9)
        folder = None if out is None else files.Folder(Path(out), overwrite).check()
        model, data = self._model, self._data(X, y, groups)
        results: dict[str, Any] = {"images": len(data), "skipped": len(data.skipped)}
        wanted = {"sensitivity": sensitivity, "specificity": specificity}
        if (
            (model.classes and data.targets.known.any())
            or not model.method.vaes
            or folder
            or per_group
            or by is not None
        ):
            if per_group:
                evaluation.check_grouped(data)
            cells = None if by is None else evaluation.column_of(data, by)[data.targets.known]
            results |= evaluation.in_full(
                self._predicted(data), estimation.unseen(model), per_group, cells, wanted, bool(folder)
            )
            results["labelled_in_training"] = seen = int((model.was_labelled(data) & data.targets.known).sum())
            if seen:
                log.warning(f"The model was trained on the labels of {seen:,} of these images, which flatters it.")
            if folder:
                folder.write(results)
            results = files.without_plots(results)
        order = np.random.default_rng(0).permutation(len(data))
        if model.method.vaes and likelihood_images:
            results |= likelihood.measure(model, data.take(np.sort(order[:likelihood_images])).images, samples)
        if judge is not None:
            from evae.analysis import sample_quality as quality

            real = data.images[np.sort(order[:_JUDGED_IMAGES])]
            check_range("The number of images to judge against", len(real), quality.NEIGHBOURS + 1, _JUDGED_IMAGES)
            unchecked, seed = (
                replace(model, hashes=None),
                seed_from(self.random_state),
            )  # Copies count, and are not kept.
            drawn = generation.sample(unchecked, len(real), None, "both", prior=True, seed=seed)
            results |= quality.measure(judge.transform(real), judge.transform(drawn))
        return results

    def compare(
        self, other: Trained, X: Any, y: Any = None, *, groups: Any = None, per_group: bool = False
    ) -> dict[str, Any]:
        """This model's headline figure less the other's, on the labels that neither was given, with its interval."""
        models, sets = (self, other), [each._data(X, y, groups) for each in (self, other)]
        if len({each._model.task.headline for each in models}) > 1:
            raise EvaeError("The two runs have different tasks, so they have no figure in common.")
        if sets[0].ids != sets[1].ids:
            raise EvaeError("The two runs read these files as different images, so they cannot be paired.")
        if per_group:
            evaluation.check_grouped(sets[0])
        new = ~np.logical_or(*(each._model.was_labelled(data) for each, data in zip(models, sets, strict=True)))
        found = [each._predicted(data.take(new)) for each, data in zip(models, sets, strict=True)]
        return evaluation.difference(*(each.per_group() if per_group else each for each in found))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        run = self._model.to_run()
        with runs.claim(Path(path), overwrite=overwrite):
            runs.save(Path(path), run)

    @property
    def _model(self) -> Model:
        return self.model_

    def _outputs(self, X: Any) -> np.ndarray:
        return self._model.probabilities(self._data(X).images)

    def _predicted(self, data: Dataset, *, new: bool = False) -> Predictions:
        """For the images that have a label or, with `new`, one that the model was not given."""
        labelled = data.take(data.targets.known & ~self._model.was_labelled(data) if new else data.targets.known)
        if not len(labelled):
            raise EvaeError(
                "There are no labels to evaluate against, or none that is new to the model. Give them with --labels."
            )
        return Predictions.by(self._model, self._model.probabilities(labelled.images), labelled)

    def _data(self, X: Any, y: Any = None, groups: Any = None) -> Dataset:
        data = as_trained(as_dataset(X, y, task_of(self._model.task.labels), groups), self._model)
        if not len(data):
            raise EvaeError("None of the images can be read.")
        return data


def seed_from(random_state: int | np.random.RandomState | None) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random.RandomState()).randint(2**31))
    return random_state
