"""The estimators, by scikit-learn's conventions."""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from evae.api.crossval import crossval
from evae.api.fit import Fit
from evae.api.trained import PathLike, Trained, seed_from
from evae.config import Config, Options, grades, is_given
from evae.data.dataset import as_dataset
from evae.inference.model import Model
from evae.recipes.networks import Custom


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(Options, Trained, BaseEstimator):  # type: ignore[misc]
    """`docs/reference.md` describes the keywords."""

    random_state: int | None = Config.seed
    encoder: Custom = None
    decoder: Custom = None

    @staticmethod
    def from_config(config: Config, encoder: Custom = None, decoder: Custom = None) -> Estimator:
        options = asdict(config) | {"encoder": encoder, "decoder": decoder}
        if config.method == "evae":
            del options["method"]
        return Estimator.from_options(options)

    @staticmethod
    def from_options(options: dict[str, Any]) -> Estimator:
        """By the names of the flags."""
        keywords = {"random_state" if name == "seed" else name: value for name, value in options.items()}
        if "method" in keywords:
            return Baseline(**keywords)
        return EVAERegressor(**keywords) if keywords.get("task") == "regression" else EVAE(**keywords)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        out: PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
        init: PathLike | None = None,
        report: bool = True,
        started: float | None = None,
    ) -> Self:
        """Train. In `y`, −1 marks an unlabelled image; without labels the EVAE trains unsupervised.

        With `out`, the run is saved there as it goes, gets its `report` at the end, and can be continued with `resume`.
        `init` is a trained run to start from. `started` is the reading of `time.monotonic` from which `minutes` count,
        if not from now.
        """
        config, named, own = self._settings()
        folder, parent = (None if path is None else Path(path) for path in (out, init))
        fit = Fit(config, named, own, started or time.monotonic(), folder, resume, overwrite, parent, report)
        try:
            fit.run(as_dataset(X, y, config.task, groups).as_task(config.task, grades(config.order)))
        except KeyboardInterrupt:
            if fit.model is not None:
                self.model_ = fit.model
            raise
        assert fit.model is not None
        self.model_ = fit.model
        return self

    def crossval(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        folds: int = 5,
        out: PathLike | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Results of grouped cross-validation of the whole `fit`. `out` gets its report, tables and figures."""
        config, _, own = self._settings()
        return crossval(
            config, own, as_dataset(X, y, config.task, groups), folds, None if out is None else Path(out), overwrite
        )

    def _settings(self) -> tuple[Config, frozenset[str], tuple[Custom, Custom]]:
        """The options, the names of those that the user gave, and the user's own networks."""
        options = self.get_params(deep=False)
        own = options.pop("encoder"), options.pop("decoder")
        options["seed"] = options.pop("random_state")
        named = {name for name, value in options.items() if is_given(value) or (name, value) == ("backbone", None)}
        return Config(**options | {"seed": seed_from(options["seed"])}), frozenset(named), own

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.target_tags.required = False, True, False
        return tags

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> np.ndarray:
        return self.fit(X, y, **options).transform(X)

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_


class _Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    score = Trained.score  # scikit-learn's would count unlabelled images as wrong.


@dataclass(eq=False, repr=False)
class EVAE(_Classifier):
    """Two coupled VAEs that generate images and classify them from few labels."""


@dataclass(eq=False, repr=False, kw_only=True)
class EVAERegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """The same for a number. In `y`, NaN marks an unlabelled image."""

    task: str = "regression"
    score = Trained.score


@dataclass(eq=False, repr=False)
class Baseline(_Classifier):
    """Any other method, by its name, with the same surface."""

    method: str = "supervised"


def load(path: PathLike, *, device: str = Config.device, encoder: Custom = None, decoder: Custom = None) -> Estimator:
    """Open a saved run. One that was trained with networks of your own needs them again, trained or not."""
    model = Trained.open(path, device, (encoder, decoder)).model_
    config = replace(model.config, task="regression") if model.task.labels.task == "regression" else model.config
    estimator = Estimator.from_config(config, encoder, decoder).set_params(device=device)
    estimator.model_ = model
    return cast(Estimator, estimator)
