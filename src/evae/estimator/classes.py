"""The estimators, by scikit-learn's conventions. NumPy goes in and comes out, channels last."""

import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from evae import run as runs
from evae.analysis import classification, generation, likelihood, quality
from evae.config import Config
from evae.data.dataset import Dataset, as_dataset
from evae.errors import EvaeError, check_range
from evae.estimator.fitting import Fit, as_trained, open_model
from evae.methods.generative import Generative
from evae.methods.model import Model
from evae.methods.networks import Custom
from evae.progress import log

PathLike = str | os.PathLike[str]
_JUDGED_IMAGES = 2000


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(ClassifierMixin, BaseEstimator):
    """`docs/reference.md` describes the keywords. Wherever images are taken, so is a `Dataset`."""

    preset: str = Config.preset
    minutes: float | None = Config.minutes
    steps: int | None = Config.steps
    random_state: int | None = Config.seed
    keep_labels: int | None = Config.keep_labels
    alpha: float | str = Config.alpha
    latent_dim: int | None = Config.latent_dim
    likelihood: str | None = Config.likelihood
    sigmoid: bool | None = Config.sigmoid
    sigma: float | None = Config.sigma
    kernel: str | None = Config.kernel
    update: str | None = Config.update
    samples: int = Config.samples
    binarise: str | None = Config.binarise
    batch_size: int | None = Config.batch_size
    size: int | None = Config.size
    width: float = Config.width
    registered: bool | None = Config.registered
    flip: bool | None = Config.flip
    consistency: bool | None = Config.consistency
    beta: float = Config.beta
    epsilon: float | None = Config.epsilon
    device: str = Config.device
    encoder: Custom = None
    decoder: Custom = None

    @staticmethod
    def from_config(config: Config, encoder: Custom = None, decoder: Custom = None) -> "Estimator":
        options: dict[str, Any] = asdict(config) | {"encoder": encoder, "decoder": decoder}
        method, options["random_state"] = options.pop("method"), options.pop("seed")
        return EVAE(**options) if method == "evae" else Baseline(method, **options)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        out: PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
        started: float | None = None,
    ) -> Self:
        """Train. In `y`, −1 marks an unlabelled image; without labels the EVAE trains unsupervised.

        With `out`, the run is saved there as it goes, and `resume` continues it. `started` is the reading of
        `time.monotonic` from which `minutes` count, if not from now.
        """
        options = self.get_params(deep=False)
        own = options.pop("encoder"), options.pop("decoder")
        config = Config(seed=_seed(options.pop("random_state")), **options)
        fit = Fit(config, own, None if out is None else Path(out), started or time.monotonic())
        try:
            fit.run(as_dataset(X, y), resume=resume, overwrite=overwrite)
        except KeyboardInterrupt:
            if fit.model is not None:
                self.model_ = fit.model
            raise
        assert fit.model is not None
        self.model_ = fit.model
        return self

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
        return self._model.state.history

    @property
    def summary_(self) -> dict[str, Any]:
        """How far training got and, for a finished EVAE, α, α_c and the regime that it is in."""
        model, saved = self._model, self._model.state.description
        return {
            "method": model.config.method,
            "images": model.data["images"],
            "labelled": model.data["labelled"],
            "classes": len(model.classes),
            "steps": saved["position"]["step"],
            "seconds": saved["position"]["seconds"],
            "finished": saved["position"]["finished"],
            **saved.get("summary", {}),
        }

    def predict_proba(self, X: Any) -> np.ndarray:
        if not self._model.classes:
            raise EvaeError("This model was trained without labels, so it cannot classify. It can embed and generate.")
        return self._model.map(self._model.method.probabilities, self._data(X).images)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(1)]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy on the images that have a label."""
        data = self._data(X, y)
        rows = np.flatnonzero(data.labels >= 0)
        if not len(rows):
            raise EvaeError("There are no labels to score against.")
        right = classification.correct(self.predict_proba(data.take(rows)), self._model.classes, data.take(rows))
        return float(np.average(right, weights=None if sample_weight is None else np.asarray(sample_weight)[rows]))

    def transform(self, X: Any) -> np.ndarray:
        """Embeddings: the base's posterior mean and then the scaffold's, or a classifier's last features."""
        return self._model.map(self._model.method.embed, self._data(X).images)

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> np.ndarray:
        return self.fit(X, y, **options).transform(X)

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
        seed = _seed(self.random_state if random_state is None else random_state)
        return generation.sample(self._model, n, label, decoder, prior=prior, seed=seed)

    def interpolate(self, a: Any, b: Any, steps: int = 9, decoder: str = "base") -> np.ndarray:
        """From image `a` to image `b`. With `decoder="both"` the result has one row for each."""
        shape = self._model.preprocessing.given_shape
        ends = [np.reshape(end, shape) if np.shape(end) == (1, *shape) else end for end in (a, b)]
        return generation.interpolate(self._model, self._data(ends).images, steps, decoder)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        samples: int = 50,
        likelihood_images: int = 1000,
        judge: "Estimator | None" = None,
    ) -> dict[str, Any]:
        """Every figure that the model and the data allow.

        Likelihoods use a fixed random choice of `likelihood_images` images. `judge` is a separately trained
        classifier, in whose features samples from the prior are compared with the images.
        """
        check_range("likelihood_images", likelihood_images, 0, 10**9)
        model, data = self._model, self._data(X, y)
        results: dict[str, Any] = {"images": len(data), "skipped": len(data.skipped)}
        if model.classes and (data.labels >= 0).any():
            labelled = data.take(data.labels >= 0)
            results |= classification.measure(self.predict_proba(labelled), model.classes, labelled)
            results["labelled_in_training"] = seen = int(model.taught(labelled).sum())
            if seen:
                log.warning(f"The model was trained on the labels of {seen:,} of these images, which flatters it.")
        elif not isinstance(model.method, Generative):
            raise EvaeError("There are no labels to evaluate against. Use class folders or a label sheet.")
        order = np.random.default_rng(0).permutation(len(data))
        if isinstance(model.method, Generative) and likelihood_images:
            results |= likelihood.measure(model, data.take(np.sort(order[:likelihood_images])).images, samples)
        if judge is not None:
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
        check_is_fitted(self)
        return self.model_

    def _data(self, X: Any, y: Any = None) -> Dataset:
        data = as_dataset(as_trained(X, self._model) if isinstance(X, Dataset) else X, y)
        if not len(data):
            raise EvaeError("None of the images can be read.")
        return data


@dataclass(eq=False, repr=False)
class EVAE(Estimator):
    """Two coupled VAEs that generate images and classify them from few labels."""


@dataclass(eq=False, repr=False)
class Baseline(Estimator):
    """Any other method, by its name, with the same surface."""

    method: str = "supervised"


def load(path: PathLike, *, device: str = Config.device, encoder: Custom = None, decoder: Custom = None) -> Estimator:
    """Open a saved run. One that was trained with networks of your own needs them again, trained or not."""
    model = open_model(Path(path), device, (encoder, decoder))
    estimator = Estimator.from_config(model.config, encoder, decoder).set_params(device=device)
    estimator.model_ = model
    position = model.state.description["position"]
    if not position["finished"]:
        log.warning(f"The run in {path} stopped at {position['progress']:.0%} of its budget. Resume it to finish.")
    return estimator


def _seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random.RandomState()).randint(2**31))
    return random_state
