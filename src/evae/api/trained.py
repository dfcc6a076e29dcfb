"""All that can be done with a trained model. It does without scikit-learn, whose import would slow every command."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evae import marks
from evae.analysis import metrics
from evae.analysis.outliers import ODD
from evae.api.opening import as_trained, open_model
from evae.checkpoint import run as runs
from evae.data.dataset import Dataset, as_dataset
from evae.errors import EvaeError, check_range
from evae.inference import generation, likelihood, outliers, outputs, review, verdict
from evae.inference.model import Findings, Model
from evae.progress import log
from evae.recipes.networks import Custom
from evae.report import tables
from evae.report.files import Output
from evae.report.tables import Table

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
    def open(path: PathLike, device: str, own: tuple[Custom, Custom] = (None, None)) -> "Trained":
        trained = Trained()
        trained.model_ = model = open_model(Path(path), device, own)
        trained.random_state, state = model.config.seed, model.snapshot.state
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
        """How training ended: its length, α's regime, and the comparison on held-out labels."""
        model, state = self._model, self._model.snapshot.state
        return {
            "method": model.config.method,
            "images": model.data.images,
            "labelled": model.data.labelled,
            "classes": len(model.classes),
            "backbones": [{"name": each.name, "size": each.side} for each in model.backbones],
            "notes": model.data.notes,
            "steps": state.step,
            "seconds": state.seconds,
            "finished": state.finished,
            **model.coupling,
            **({"comparison": verdict.comparison(model)} if model.classes else {}),
        }

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._model.probabilities(self._data(X).images)

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.classes_[self._model.recipe.task.decided(self.predict_proba(X))])

    def predictions(self, X: Any) -> "DataFrame":
        """What `evae predict` writes: `id`, `label`, `confidence`, `unsure` and each class's probability."""
        return self.prediction_table(X).frame()

    def prediction_table(self, X: Any) -> Table:
        model, data = self._model, X if isinstance(X, Dataset) and not len(X) else self._data(X)
        probabilities, odd = np.empty((0, len(model.classes))), np.empty(0, bool)
        if len(data):
            inputs = model.prepare(data.images)
            probabilities, odd = model.probabilities(inputs), outliers.pixel_scores(model, inputs) > ODD
        return tables.predictions(data, model.recipe.task.columns(probabilities, model.classes, odd))

    def outliers(self, X: Any) -> "DataFrame":
        """`id`, `score` and `reason` for every image, oddest first."""
        data = X if isinstance(X, Dataset) and not len(X) else self._data(X)
        return Table(outliers.ranked(self._model, data)).frame()

    def suggest(self, X: Any, y: Any = None, n: int = 20) -> "DataFrame":
        """The `n` images whose labels would help most: `id`, and an empty `label`."""
        data = self._data(X, y)
        ids = [data.ids[row] for row in outputs.suggestions(self._model, data, n)]
        return Table({"id": ids, "label": [""] * len(ids)}).frame()

    def doubtful_labels(self, X: Any, y: Any = None) -> "DataFrame":
        """Labels that look wrong, the most doubtful first: `id`, `given`, `likelier` and `doubt`."""
        return Table(outputs.doubtful_labels(self._model, self._data(X, y))).frame()

    def per_class(self, X: Any = None, y: Any = None) -> "DataFrame":
        """Each class's recall with its 95% interval, precision and AUC: on `X`, or on the held-out labels."""
        model, data = self._model, None if X is None else self._data(X, y)
        if data is None:
            results, lack = verdict.held_out_results(model), "This run held no labels out."
        else:
            results, lack = review.results_on(model, data, model.prepare(data.images)), "No label here is new to it."
        if results is None:
            raise EvaeError(f"{lack} Give images with labels that the model was not trained on.")
        return tables.per_class(results).frame()

    def figures(self, X: Any = None, y: Any = None) -> "dict[str, Figure]":
        """The report's charts by name: `confusion`, `reliability`, `training` and `map`, as far as there are any."""
        from evae.report import charts

        return charts.every_figure(self._model, self._findings(X, y))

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
        """Accuracy on the images that have a label."""
        data = self._data(X, y)
        rows = np.flatnonzero(data.targets.known)
        if not len(rows):
            raise EvaeError("There are no labels to score against.")
        labelled = data.take(rows)
        decided = self._model.recipe.task.decided(self.predict_proba(labelled))
        right = decided == metrics.matched(self._model.classes, labelled)[1]
        return float(np.average(right, weights=None if sample_weight is None else np.asarray(sample_weight)[rows]))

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
        """Latents come from Gaussians fitted to each class's training images, or with `prior` from the prior."""
        seed = seed_from(self.random_state if random_state is None else random_state)
        return generation.sample(self._model, n, label, decoder, prior=prior, seed=seed)

    def interpolate(self, a: Any, b: Any, steps: int = 9, decoder: str = "base") -> np.ndarray:
        """From image `a` to image `b`. With `decoder="both"` the result has one row for each."""
        shape = self._model.preprocessing.given_shape
        ends = [np.reshape(end, shape) if np.shape(end) == (1, *shape) else end for end in (a, b)]
        return generation.interpolate(self._model, self._data(ends).images, steps, decoder)

    def evaluate(
        self, X: Any, y: Any = None, *, samples: int = 50, likelihood_images: int = 1000, judge: "Trained | None" = None
    ) -> dict[str, Any]:
        """Every figure that the model and the data allow.

        Likelihoods use a fixed random choice of `likelihood_images` images. `judge` is a separately trained
        classifier, in whose features samples from the prior are compared with the images.
        """
        check_range("likelihood_images", likelihood_images, 0, 10**9)
        model, data = self._model, self._data(X, y)
        results: dict[str, Any] = {"images": len(data), "skipped": len(data.skipped)}
        if model.classes and data.targets.known.any():
            labelled = data.take(data.targets.known)
            results |= outputs.results(model, self.predict_proba(labelled), labelled)
            results["labelled_in_training"] = seen = int(model.was_labelled(labelled).sum())
            if seen:
                log.warning(f"The model was trained on the labels of {seen:,} of these images, which flatters it.")
        elif not model.method.vaes:
            raise EvaeError("There are no labels to evaluate against. Use class folders or a label sheet.")
        order = np.random.default_rng(0).permutation(len(data))
        if model.method.vaes and likelihood_images:
            results |= likelihood.measure(model, data.take(np.sort(order[:likelihood_images])).images, samples)
        if judge is not None:
            from evae.analysis import sample_quality as quality

            real = data.images[np.sort(order[:_JUDGED_IMAGES])]
            check_range("The number of images to judge against", len(real), quality.NEIGHBOURS + 1, _JUDGED_IMAGES)
            results |= quality.measure(judge.transform(real), judge.transform(self.sample(len(real), prior=True)))
        return results

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        run = self._model.to_run()
        with runs.claim(Path(path), overwrite=overwrite):
            runs.save(Path(path), run)

    @property
    def _model(self) -> Model:
        return self.model_

    def _data(self, X: Any, y: Any = None) -> Dataset:
        data = as_trained(as_dataset(X, y), self._model)
        if not len(data):
            raise EvaeError("None of the images can be read.")
        return data


def seed_from(random_state: int | np.random.RandomState | None) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random.RandomState()).randint(2**31))
    return random_state
