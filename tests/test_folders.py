"""Folders of pictures, as people keep them."""

import os

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import bars, image_folder, labels_by_id, noise, same_weights, save_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import evae
from evae.data import axes, images, limits, storage
from evae.data.io import decoding, stacking, survey


@pytest.mark.parametrize("wrapper", ["", "archive/"])
def test_class_and_split_folders(tmp_path, wrapper):
    names = ["train/cat/a.JPG", "train/dog/p1/ü.png", "Test/cat/c.png", "unlabeled/p2/d.png", "train/unlabelled/e.png"]
    image_folder(tmp_path / wrapper, names)
    for litter in (".DS_Store", "train/cat/._a.JPG", "train/cat/Thumbs.db", "notes.txt", "__MACOSX/x.png"):
        (tmp_path / litter).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / litter).write_text("litter")
    data = evae.read(tmp_path)
    expected = {names[0]: "cat", names[1]: "dog", names[4]: None, names[3]: None}
    assert labels_by_id(data) == {wrapper + name: label for name, label in expected.items()}
    assert data.ids == sorted(data.ids) and not data.skipped
    assert labels_by_id(evae.read(tmp_path, split="test")) == {wrapper + names[2]: "cat"}


def test_a_link_back_up_the_tree_and_a_broken_one(tmp_path):
    image_folder(tmp_path, ["a/1.png"])
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "a/gone.png").symlink_to(tmp_path / "nothing")
    data = evae.read(tmp_path)
    assert data.ids == ["a/1.png"] and list(data.skipped) == ["a/gone.png"]


def test_mixed_modes_and_sizes_become_one(tmp_path):
    red = Image.new("RGB", (12, 8), (255, 0, 0))
    red.save(tmp_path / "1.png")
    red.resize((30, 40)).convert("P").save(tmp_path / "2.png")
    red.convert("CMYK").save(tmp_path / "3.tif")
    Image.new("L", (12, 8), 90).save(tmp_path / "4.bmp")
    Image.new("RGBA", (6, 4), (0, 0, 0, 0)).save(tmp_path / "5.png")
    images = evae.read(tmp_path).images
    assert images.shape == (5, 8, 12, 3)
    assert images[:, 3, 3].tolist() == [[255, 0, 0]] * 3 + [[90] * 3, [255] * 3]


def test_grey_saved_as_rgb_is_grey(tmp_path):
    save_image(tmp_path / "a.png", np.stack([noise()] * 3, -1))
    np.testing.assert_array_equal(evae.read(tmp_path).images[0], noise())


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", noise(dtype=np.uint16, high=4096)),
        ("a.png", noise((8, 8, 3), dtype=np.uint16, high=4096)),
        ("a.tif", noise(dtype=">u2", high=65536)),
        ("a.tif", noise((8, 8, 3), dtype=np.uint16, high=65536)),
        ("a.tif", noise(dtype=np.int16, high=4000) - 1000),
        ("a.tif", noise(dtype=np.float32) / 7 - 3),
        ("a.tif", noise((6, 8, 9))),
    ],
)
def test_deep_images_keep_their_values(tmp_path, name, pixels):
    if name.endswith("png"):
        (tmp_path / name).write_bytes(imagecodecs.png_encode(pixels))
    else:
        tifffile.imwrite(
            tmp_path / name, pixels, compression="lzw", photometric="rgb" if pixels.shape[-1] == 3 else "minisblack"
        )
    np.testing.assert_array_equal(evae.read(tmp_path).images[0], pixels)


def test_a_tiff_with_pages_of_several_sizes_says_what_was_read(tmp_path):
    pages = [Image.new("P", (side, side), (0, 128, 0)) for side in (8, 8, 20)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    data = evae.read(tmp_path)
    assert data.images.shape == (1, 2, 8, 8, 3) and data.images[0, 1, 0, 0].tolist() == [0, 128, 0]
    assert "a.tif" in data.notes[0]


@pytest.mark.parametrize(
    ("suffix", "dtype"), [("jpg", np.uint8), ("png", np.uint8), ("tif", np.uint8), ("tif", np.uint16)]
)
def test_all_eight_orientations_come_out_upright(tmp_path, suffix, dtype):
    upright = noise((2, 3), dtype=dtype).repeat(8, 0).repeat(8, 1)
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [upright.T, np.rot90(upright), upright[::-1, ::-1].T, np.rot90(upright, -1)]
    for orientation, pixels in enumerate(stored, start=1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        save_image(tmp_path / f"{orientation}.{suffix}", np.ascontiguousarray(pixels), exif=exif)
    np.testing.assert_allclose(evae.read(tmp_path).images, [upright] * 8, atol=2)


def test_unreadable_files_are_named_and_passed(tmp_path):
    image_folder(tmp_path, ["a.png", "b.jpg", "c.png"])
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:-30])
    tifffile.imwrite(tmp_path / "d.tif", np.full((8, 8), np.nan, np.float32))
    data = evae.read(tmp_path)
    assert data.ids == ["a.png", "c.png"] and data.images.dtype == np.uint8
    assert "truncated" in data.skipped["b.jpg"] and "NaN" in data.skipped["d.tif"]


def test_new_files_are_decoded_as_the_training_files_were(tmp_path):
    for number, (image, label) in enumerate(zip(*bars(9), strict=True)):
        save_image(tmp_path / f"old/{label}/{number}.png", image)
    save_image(tmp_path / "old/0/large.png", noise((300, 500, 3))[..., [0, 0, 0]])
    save_image(tmp_path / "new/large.png", noise((300, 500, 3))[..., [0, 0, 0]])
    old = evae.read(tmp_path / "old")
    model = evae.EVAE(steps=2, width=0.1, batch_size=4).fit(old)
    expected = model.transform(old.images[[old.ids.index("0/large.png")]])
    np.testing.assert_array_equal(model.transform(evae.read(tmp_path / "new")), expected)


def test_the_cache_is_used_and_notices_changes(tmp_path, monkeypatch):
    image_folder(tmp_path, [f"{number % 2}/{number:03}.png" for number in range(600)])
    first = evae.read(tmp_path)
    np.testing.assert_array_equal(first.images[first.ids.index("1/599.png")], noise(seed=599))
    with monkeypatch.context() as patch:
        patch.delattr(decoding, "decode_all")
        assert isinstance(evae.read(tmp_path).images, np.memmap)
    before = (tmp_path / "0/000.png").stat()
    save_image(tmp_path / "0/000.png", noise(seed=1000))
    os.utime(tmp_path / "0/000.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(evae.read(tmp_path).images[0], noise(seed=1000))
    (tmp_path / "0/000.png").rename(tmp_path / "1/000.png")
    assert labels_by_id(evae.read(tmp_path))["1/000.png"] == "1"
    assert len(list(storage.cache_folder("decoded").iterdir())) == 1


def test_training_from_disk_equals_training_from_memory(tmp_path, monkeypatch):
    for number, (image, label) in enumerate(zip(*bars(12), strict=True)):
        save_image(tmp_path / f"{label}/{number}.png", image)
    (tmp_path / "1/bad.png").touch()
    options = {"steps": 3, "width": 0.1, "batch_size": 4, "size": 8}
    in_memory = evae.EVAE(**options).fit(evae.read(tmp_path))
    monkeypatch.setattr(storage, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(stacking, "_CACHED_FROM_FILES", 0)
    assert isinstance(evae.read(tmp_path).images, np.memmap)
    assert same_weights(evae.EVAE(**options).fit(evae.read(tmp_path)), in_memory)


@pytest.mark.parametrize("limit", ["FILES", "PIXELS", "UNPACKED_BYTES", "CLASSES"])
def test_limits_are_named(tmp_path, monkeypatch, limit):
    image_folder(tmp_path, ["a/1.png", "b/2.png", "c/3.png"])
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(evae.EvaeError, match="past the limit of 2"):
        evae.read(tmp_path)


@given(st.tuples(*[st.integers(1, 30)] * 4))
def test_resizing_agrees_with_pillow(sides):
    pixels = noise(sides[:2], dtype=np.float32)
    expected = Image.fromarray(pixels).resize(sides[:1:-1], Image.Resampling.BILINEAR)
    np.testing.assert_allclose(axes.resize(pixels[None, ..., None], sides[2:])[0, ..., 0], expected, atol=1e-3)


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 20)), min_size=2, max_size=3), st.sampled_from([1, 3]))
def test_the_networks_see_images_resized_as_the_readers_would(sides, channels):
    old, new = map(list, zip(*sides, strict=True))
    pixels = noise((3, *old, channels))
    np.testing.assert_allclose(images._resized(pixels, new, None), axes.resize(pixels, new), atol=1e-3)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_reads_nearly_as_its_own_pixels_do(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise((12, 9, 3))).resize((1001, 1403)).save(tmp_path / "a.jpg", exif=exif, quality=95)
    ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")).save(tmp_path / "b.png")
    reduced, whole = evae.read(tmp_path, size=128).images.astype(float)
    assert 0 < np.abs(reduced - whole).mean() < 2


@pytest.mark.parametrize(("values", "side"), [(300**2, 220), (151**2 - 1, 150), (1, 112)])
def test_a_large_set_is_stored_at_the_largest_size_that_fits(tmp_path, monkeypatch, values, side):
    monkeypatch.setattr(survey, "_COMFORTABLE_VALUES", values)
    for seed in range(2):
        save_image(tmp_path / f"{seed}.png", noise((220, 220), seed=seed))
    assert evae.read(tmp_path).images.shape == (2, side, side)
