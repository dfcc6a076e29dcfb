"""Images laid out for looking at, and saved one by one."""

import io
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, PngImagePlugin

from evae.data.dataset import Dataset
from evae.data.images import Images
from evae.data.preprocessing import Preprocessing
from evae.data.targets import NO_FINDING, Targets
from evae.data.thumbnails import difference, tiles, with_heat
from evae.errors import EvaeError
from evae.report import captions
from evae.report.files import Output

_TILE = 56  # Small images are enlarged to at least this many pixels.
_GAP = 2
_PICTURES = (".png", ".jpg", ".jpeg")
NIFTI = (".nii", ".nii.gz")


def grid(pictures: np.ndarray, columns: int | None = None) -> Image.Image:
    columns = columns or math.ceil(math.sqrt(len(pictures)))
    zoom = math.ceil(_TILE / max(pictures.shape[1:3]))
    height, width = (side * zoom + _GAP for side in pictures.shape[1:3])
    sheet = Image.new("RGB", (columns * width + _GAP, math.ceil(len(pictures) / columns) * height + _GAP), "white")
    for number, pixels in enumerate(pictures):
        row, column = divmod(number, columns)
        tile = image_of(pixels).resize((width - _GAP, height - _GAP), Image.Resampling.NEAREST)
        sheet.paste(tile, (column * width + _GAP, row * height + _GAP))
    return sheet


def write_picture(out: Output, image: Image.Image, *frames: Image.Image) -> None:
    content, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text("comment", out.mark)
    film: dict[str, Any] = {"save_all": True, "append_images": frames, "duration": 120, "loop": 0} if frames else {}
    kind = Image.registered_extensions()[out.suffix]
    image.save(content, kind, pnginfo=notes, comment=out.mark, compress_level=1, **film)
    out.write(content.getvalue())


def tiles_of(images: np.ndarray, prep: Preprocessing, longest: int | None = None) -> np.ndarray:
    """Of images in the user's shape and units."""
    return tiles(prep.channels_last(images), prep.low, prep.high, longest)


def write_samples(out: Output, images: np.ndarray, prep: Preprocessing) -> None:
    """By the suffix: a grid, an array, NIfTI, or with none a folder of files in the input's units."""
    if out.suffix:
        _write_together(out, images[None], prep, None)
        return
    volumes, depth = len(prep.input_shape) == 4, prep.input_shape[-1]
    eight_bit = prep.white in (1, 255) and depth in (1, 3)
    suffix = ".nii.gz" if volumes else ".png" if eight_bit else ".tif"
    files = [(out / f"sample-{number:0{len(str(len(images) - 1))}}{suffix}").check() for number in range(len(images))]
    for file, image in zip(files, prep.channels_last(images), strict=True):
        if volumes:
            _write_nifti(file, image[None], prep)
        elif eight_bit:
            write_picture(file, image_of(tiles(image[None], 0, prep.white or 1)[0]))
        else:
            import tifffile

            content, kind = io.BytesIO(), "rgb" if depth == 3 else "minisblack"
            pixels, layout = (image, "contig") if depth > 1 else (image[..., 0], None)
            tifffile.imwrite(content, pixels, photometric=kind, planarconfig=layout, software=file.mark)
            file.write(content.getvalue())


def write_interpolation(out: Output, rows: np.ndarray, prep: Preprocessing) -> None:
    """`rows` is (decoders, steps, ...). A GIF plays the steps there and back."""
    if out.suffix != ".gif":
        _write_together(out, rows, prep, rows.shape[1])
        return
    frames = [grid(tiles_of(step, prep), 1) for step in rows.swapaxes(0, 1)]
    write_picture(out, *frames, *frames[-2:0:-1])


def write_counterfactual(out: Output, before: np.ndarray, after: np.ndarray, prep: Preprocessing) -> None:
    """Of one image. An array holds the image, its counterfactual and their difference, in its units."""
    if out.suffix not in _PICTURES:
        _write_together(out, np.concatenate([before, after, after - before])[None], prep, None)
        return
    change = difference(prep.channels_last(before), prep.channels_last(after))
    pair = (np.broadcast_to(tiles_of(each, prep), change.shape) for each in (before, after))
    write_picture(out, grid(np.concatenate([*pair, change]), 3 if len(prep.input_shape) == 3 else 1))


def contact_sheet(data: Dataset, prep: Preprocessing, columns: int = 10, most_rows: int = 24) -> Image.Image:
    """A row for each class and one for the unlabelled images, as the networks get them."""
    strips, random = [], np.random.default_rng(0)
    for name, members in [*_kinds(data.targets)[:most_rows], ("unlabelled", ~data.targets.known)]:
        rows = np.sort(random.permutation(np.flatnonzero(members & data.showable))[:columns])
        if members.any():
            shown = rows if len(rows) else np.flatnonzero(members)[:1]
            seen = Images(data.images[shown], prep, torch.device("cpu"))[np.arange(len(rows))]
            strips.append((f"{name} ({members.sum():,})", grid(tiles(seen.movedim(1, -1).numpy(), 0, 1), columns)))
    line = 20
    width, height = strips[0][1].width, max(strip.height for _, strip in strips) + line
    sheet = Image.new("RGB", (width, height * len(strips)), "white")
    for number, (caption, strip) in enumerate(strips):
        captions.draw(ImageDraw.Draw(sheet), (_GAP, number * height + 2), caption)
        sheet.paste(strip, (0, number * height + line))
    return sheet


def _kinds(targets: Targets) -> list[tuple[Any, np.ndarray]]:
    """Each class, finding or range of numbers, with a mask of its images."""
    if targets.task == "multilabel":
        present = targets.values == 1
        return [*zip(targets.names, present.T, strict=True), (NO_FINDING, targets.known & ~present.any(1))]
    masks = [targets.strata == each for each in range(min(targets.strata.max() + 1, 100))]
    if targets.has_classes:
        return [*zip(targets.names, masks, strict=False)]
    return [(f"{targets.values[mask].min():g} to {targets.values[mask].max():g}", mask) for mask in masks]


def write_heat_maps(folder: Output, data: Dataset, maps: np.ndarray, prep: Preprocessing) -> None:
    """A picture for each image, named by its id; and for a volume its map as NIfTI too."""

    def write(row: int, file: Output) -> None:
        image = data.channels_last[row : row + 1]
        shown = image if data.showable[row] else np.full_like(image, prep.low)
        heat = with_heat(shown, maps[row : row + 1], prep.low, prep.high)
        plain = [np.broadcast_to(tiles(shown, prep.low, prep.high), heat.shape)] if maps.ndim == 3 else []
        write_picture(file, grid(np.concatenate([*plain, heat]), 1 + len(plain)))
        if maps.ndim == 4:
            from evae.data.io.formats import nifti

            replace(file, path=file.path.with_suffix(".nii.gz")).write(
                nifti.encode(maps[row : row + 1], prep.reading.spacing, file.mark)
            )

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # Compression takes most of the time.
        list(pool.map(write, range(len(data)), heat_map_files(folder, data)))


def heat_map_files(folder: Output, data: Dataset) -> list[Output]:
    return [(folder / f"{id}.png").check() for id in data.ids]


def _write_together(out: Output, rows: np.ndarray, prep: Preprocessing, columns: int | None) -> None:
    images = rows.reshape(-1, *rows.shape[2:])
    if out.suffix in NIFTI:
        _write_nifti(out, images, prep)
    elif out.suffix == ".npy":
        out.write_array(rows if columns else images)
    elif out.suffix in _PICTURES:
        write_picture(out, grid(tiles_of(images, prep), columns))
    else:
        kinds = f".png, .jpg, {'.gif, ' * bool(columns)}.npy or .nii.gz"
        raise EvaeError(f"Cannot write {out.path.name!r}. End it in {kinds}.")


def _write_nifti(out: Output, images: np.ndarray, prep: Preprocessing) -> None:
    from evae.data.io.formats import nifti

    channels, space = prep.input_shape[-1], (1, *prep.input_shape[:-1])[-3:]
    if channels > 1 and len(images) > 1:
        raise EvaeError(
            "One NIfTI file cannot hold several images of several channels. Write .npy or a folder instead."
        )
    volumes = np.moveaxis(prep.channels_last(images), -1, 1).reshape(-1, *space)
    out.write(nifti.encode(volumes, prep.reading.spacing, out.mark))


def image_of(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
