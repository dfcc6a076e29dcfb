"""A pretrained model's own preprocessing, as tensor operations that ONNX can hold."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from evae.errors import some

_USUAL_SIDE = 224
_STEPS = {"resize", "center_crop", "rescale", "normalize", "flip_channel_order", "convert_rgb", "reduce_labels"}


@dataclass(frozen=True)
class Transform:
    """A model's own preprocessing, from intensities in 0-1."""

    size: int | tuple[int, int]  # The shortest side, or height and width.
    crop: tuple[int, int] | None = None
    bicubic: bool = True
    scale: float = 1.0
    mean: float | list[float] = 0.0
    deviation: float | list[float] = 1.0
    bgr: bool = False

    @classmethod
    def of(cls, processor: dict[str, Any]) -> Transform:
        """From the settings of transformers' image processor."""
        unknown = [key for key, on in processor.items() if key.startswith("do_") and on and key[3:] not in _STEPS]
        if unknown := unknown + [key for key in ("rescale_offset", "include_top") if processor.get(key)]:
            raise ValueError(f"its preprocessing has steps that evae lacks: {some(unknown)}")
        crop = _sides(processor.get("crop_size")) if processor.get("do_center_crop", "size" not in processor) else None
        given = processor.get("size") if processor.get("do_resize", True) else None
        shortest = given.get("shortest_edge") if isinstance(given, dict) else given
        size: int | tuple[int, int] = shortest if shortest and crop else _sides(given) or crop or _sides(_USUAL_SIDE)
        if processor.get("crop_pct") and shortest and shortest < 384:  # ConvNeXt's rule, which ResNet shares.
            size, crop = int(shortest / processor["crop_pct"]), crop or _sides(shortest)
        bare = "image_processor_type" not in processor  # Then no class has filled in its defaults.
        normalises = processor.get("do_normalize", bare and "image_mean" in processor)
        return cls(
            size,
            crop,
            processor.get("resample", 3) != 2,
            255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1),
            processor.get("image_mean", 0.5) if normalises else 0.0,
            processor.get("image_std", 0.5) if normalises else 1.0,
            bool(processor.get("do_flip_channel_order")),
        )

    @classmethod
    def stretching(cls, processor: dict[str, Any]) -> Transform:
        """What runs of formats 2 to 4 were trained with."""
        size = processor.get("crop_size") or processor.get("size") or _USUAL_SIDE
        side = size if isinstance(size, int) else min(size.values())
        return cls((side, side), mean=processor.get("image_mean", 0.5), deviation=processor.get("image_std", 0.5))

    def whole(self, side: int | None) -> Transform:
        """With a `side`, the same intensities from the uncropped image, resized to that square."""
        return replace(self, size=(side, side), crop=None) if side else self

    def __call__(self, x: Tensor) -> Tensor:
        x = x[:, :3] if x.shape[1] >= 3 else x[:, :1].expand(-1, 3, -1, -1)
        sides, size = x.shape[2:], self.size
        new = size if isinstance(size, tuple) else tuple(int(side * size / min(sides)) for side in sides)
        shrinks = any(old > side for old, side in zip(sides, new, strict=True))
        x = nn.functional.interpolate(x, new, mode="bicubic" if self.bicubic else "bilinear", antialias=shrinks)
        if self.crop:
            rows, columns = new[0] - self.crop[0], new[1] - self.crop[1]
            x = nn.functional.pad(x, (-(columns // 2), -columns // 2, -(rows // 2), -rows // 2))
        mean, deviation = (x.new_tensor(each).view(-1, 1, 1) for each in (self.mean, self.deviation))
        x = (x.clamp(0, 1) * self.scale - mean) / deviation
        return x.flip(1) if self.bgr else x


def _sides(size: Any) -> Any:
    if isinstance(size, dict):
        return (size["height"], size["width"]) if size.get("height") else _sides(size.get("shortest_edge"))
    return size and (size, size)
