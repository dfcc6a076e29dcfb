"""What a practical user would do instead: DINOv2-small's class token, standardised, into scikit-learn."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from evae.data.storage import cache_folder
from evae.training.precision import lowest_dtype

NAME = "facebook/dinov2-small"


def features(images: Sequence[Path] | np.ndarray) -> np.ndarray:
    """With the model's own preprocessing, in bfloat16 where the processor has it. They are kept beside evae's cache."""
    content = images.tobytes() if isinstance(images, np.ndarray) else repr(images).encode()
    kept = cache_folder("peer") / f"{hashlib.sha256(content).hexdigest()[:16]}.npy"
    if not kept.exists():
        from transformers import AutoImageProcessor, AutoModel

        dtype = lowest_dtype(torch.device("cpu"))
        processor, model = AutoImageProcessor.from_pretrained(NAME), AutoModel.from_pretrained(NAME).to(dtype)
        found, opened = [], Image.fromarray if isinstance(images, np.ndarray) else Image.open
        for start in range(0, len(images), 4):
            batch = processor([opened(each).convert("RGB") for each in images[start : start + 4]], return_tensors="pt")
            with torch.no_grad():
                found.append(model(batch.pixel_values.to(dtype)).pooler_output.float().numpy())
        np.save(kept, np.concatenate(found))
    return np.load(kept)


def classifier() -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))


def regressor() -> Pipeline:
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 5, 25)))
