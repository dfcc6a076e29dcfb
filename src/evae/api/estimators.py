"""The estimators, by scikit-learn's conventions."""

import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from evae.api.fit import Fit
from evae.api.trained import PathLike, Trained, seed_from
from evae.config import Config, Options, is_given
from evae.data.dataset import as_dataset
from evae.inference.model import Model
from evae.recipes.networks import Custom


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(Options, Trained, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`docs/reference.md` describes the keywords."""

    random_state: int | None = Config.seed
    encoder: Custom = None
    decoder: Custom = None

    @staticmethod
    def from_config(config: Config, encoder: Custom = None, decoder: Custom = None) -> "Estimator":
        options = asdict(config) | {"encoder": encoder, "decoder": decoder}
        if config.method == "evae":
            del options["method"]
        return Estimator.from_options(options)

    @staticmethod
    def from_options(options: dict[str, Any]) -> "Estimator":
        """By the names of the flags."""
        keywords = {"random_state" if name == "seed" else name: value for name, value in options.items()}
        return Baseline(**keywords) if "method" in keywords else EVAE(**keywords)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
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
        options = self.get_params(deep=False)
        own = options.pop("encoder"), options.pop("decoder")
        options["seed"] = options.pop("random_state")
        named = frozenset(name for name, value in options.items() if is_given(value))
        named |= {"backbone"} if options["backbone"] is None else set()
        config = Config(**options | {"seed": seed_from(options["seed"])})
        folder, parent = (None if path is None else Path(path) for path in (out, init))
        fit = Fit(config, named, own, started or time.monotonic(), folder, resume, overwrite, parent, report)
        try:
            fit.run(as_dataset(X, y))
        except KeyboardInterrupt:
            if fit.model is not None:
                self.model_ = fit.model
            raise
        assert fit.model is not None
        self.model_ = fit.model
        return self

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> np.ndarray:
        return self.fit(X, y, **options).transform(X)

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_


@dataclass(eq=False, repr=False)
class EVAE(Estimator):
    """Two coupled VAEs that generate images and classify them from few labels."""


@dataclass(eq=False, repr=False)
class Baseline(Estimator):
    """Any other method, by its name, with the same surface."""

    method: str = "supervised"


def load(path: PathLike, *, device: str = Config.device, encoder: Custom = None, decoder: Custom = None) -> Estimator:
    """Open a saved run. One that was trained with networks of your own needs them again, trained or not."""
    model = Trained.open(path, device, (encoder, decoder)).model_
    estimator = Estimator.from_config(model.config, encoder, decoder).set_params(device=device)
    estimator.model_ = model
    return cast(Estimator, estimator)
