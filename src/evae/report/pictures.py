"""Images laid out for looking at, and saved one by one."""

import io
import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from evae.data.dataset import Dataset
from evae.data.images import Images
from evae.data.preprocessing import Preprocessing
from evae.data.thumbnails import tiles
from evae.errors import EvaeError
from evae.report import files

_TILE = 56  # Small images are enlarged to at least this many pixels.
_GAP = 2
NIFTI = (".nii", ".nii.gz")


def grid(pictures: np.ndarray, columns: int | None = None) -> Image.Image:
    columns = columns or math.ceil(math.sqrt(len(pictures)))
    zoom = math.ceil(_TILE / max(pictures.shape[1:3]))
    height, width = (side * zoom + _GAP for side in pictures.shape[1:3])
    sheet = Image.new("RGB", (columns * width + _GAP, math.ceil(len(pictures) / columns) * height + _GAP), "white")
    for number, pixels in enumerate(pictures):
        row, column = divmod(number, columns)
        sheet.paste(image_of(pixels.repeat(zoom, 0).repeat(zoom, 1)), (column * width + _GAP, row * height + _GAP))
    return sheet


def png(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "png", optimize=True)
    return content.getvalue()


def write_samples(path: Path, images: np.ndarray, prep: Preprocessing) -> None:
    """By the suffix: a grid, an array, NIfTI, or with none a folder of files in the input's units."""
    if path.suffix:
        _write_together(path, images[None], prep, None)
        return
    volumes, depth = len(prep.input_shape) == 4, prep.input_shape[-1]
    eight_bit = prep.white in (1, 255) and depth in (1, 3)
    suffix = ".nii.gz" if volumes else ".png" if eight_bit else ".tif"
    paths = [path / f"sample-{number:0{len(str(len(images) - 1))}}{suffix}" for number in range(len(images))]
    if taken := next((each for each in paths if each.exists()), None):
        raise EvaeError(f"{taken} already exists. Choose another folder for the samples.")
    for target, image in zip(paths, images, strict=True):
        if volumes:
            _write_nifti(target, image[None], prep)
        elif eight_bit:
            files.write(target, png(image_of(tiles(image[None], 0, prep.white or 1)[0])))
        else:
            import tifffile

            path.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(target, image, photometric="rgb" if depth == 3 else "minisblack")


def write_interpolation(path: Path, rows: np.ndarray, prep: Preprocessing) -> None:
    """`rows` is (decoders, steps, ...). A GIF plays the steps there and back."""
    if path.suffix.lower() != ".gif":
        _write_together(path, rows, prep, rows.shape[1])
        return
    frames = [grid(tiles(step, prep.low, prep.high), 1) for step in rows.swapaxes(0, 1)]
    content = io.BytesIO()
    frames[0].save(content, "gif", save_all=True, append_images=frames[1:] + frames[-2:0:-1], duration=120, loop=0)
    files.write(path, content.getvalue())


def contact_sheet(data: Dataset, prep: Preprocessing, columns: int = 10, most_rows: int = 24) -> Image.Image:
    """A row for each class and one for the unlabelled images, as the networks get them."""
    strips, random = [], np.random.default_rng(0)
    names = dict(enumerate(data.classes[:most_rows])) | {-1: "unlabelled"}
    for label, name in names.items():
        rows = np.sort(random.permutation(np.flatnonzero(data.labels == label))[:columns])
        if len(rows):
            seen = Images(data.images[rows], prep, torch.device("cpu"))[np.arange(len(rows))]
            caption = f"{name} ({(data.labels == label).sum():,})"
            strips.append((caption, grid(tiles(seen.movedim(1, -1).numpy(), 0, 1), columns)))
    line = 20
    width, height = strips[0][1].width, strips[0][1].height + line
    sheet = Image.new("RGB", (width, height * len(strips)), "white")
    for number, (caption, strip) in enumerate(strips):
        ImageDraw.Draw(sheet).text((_GAP, number * height + 4), caption, "black", font_size=13)
        sheet.paste(strip, (0, number * height + line))
    return sheet


def _write_together(path: Path, rows: np.ndarray, prep: Preprocessing, columns: int | None) -> None:
    images, content = rows.reshape(-1, *rows.shape[2:]), io.BytesIO()
    if path.name.lower().endswith(NIFTI):
        _write_nifti(path, images, prep)
        return
    if path.suffix.lower() == ".npy":
        np.save(content, rows if columns else images)
    elif path.suffix.lower() in (".png", ".jpg", ".jpeg"):
        kind = "png" if path.suffix.lower() == ".png" else "jpeg"
        grid(tiles(images, prep.low, prep.high), columns).save(content, kind)
    else:
        raise EvaeError(f"Cannot write {path.name!r}. End it in .png, .jpg, {'.gif, ' * bool(columns)}.npy or .nii.gz.")
    files.write(path, content.getvalue())


def _write_nifti(path: Path, images: np.ndarray, prep: Preprocessing) -> None:
    from evae.data.formats import nifti

    if prep.input_shape[-1] != 1:
        raise EvaeError("NIfTI holds one channel, and these images have several. Write .npy instead.")
    path.parent.mkdir(parents=True, exist_ok=True)
    nifti.write(path, images.reshape(len(images), *(1, *prep.input_shape[:-1])[-3:]), prep.spacing)


def image_of(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
