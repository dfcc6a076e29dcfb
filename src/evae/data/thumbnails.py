"""Images and volumes as small pictures to look at."""

import numpy as np

from evae.data import axes


def tiles(images: np.ndarray, low: float, high: float, longest: int | None = None) -> np.ndarray:
    """8-bit pictures, (N, height, width, 1 or 3), of (N, *space, C). A volume shows its three middle planes."""
    if images.ndim == 5:
        planes = [images.take(images.shape[axis] // 2, axis) for axis in (1, 2, 3)]
        planes = [planes[0], planes[1][:, ::-1], planes[2][:, ::-1]]  # The head up.
        height = max(plane.shape[1] for plane in planes)
        images = np.concatenate(
            [np.pad(p, ((0, 0), (0, height - p.shape[1]), (0, 0), (0, 0)), constant_values=low) for p in planes], 2
        )
    images = images[..., :3] if images.shape[-1] >= 3 else images[..., :1]
    images = images.clip(low, high) if images.dtype.kind == "f" else images
    if longest and max(images.shape[1:3]) > longest:
        images = axes.resize(images, axes.fitted(images.shape[1:3], longest))
    return ((images.astype(np.float32) - low) * (255 / ((high - low) or 1))).clip(0, 255).round().astype(np.uint8)
