"""Bit depths, extreme pixels, channels and proportions: each file is read as it would be without the others."""

import shutil

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from helpers import bars, noise, read_csv, save_image
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from scans import STORED, VOLUME, dicom, nifti

import evae
from evae.data import intensity

RAMP = np.linspace(0, 1, 80).reshape(8, 10)
TINY = {"steps": 30, "batch_size": 8, "width": 0.1}


def at_depth(bits):
    return (
        RAMP.astype(np.float32)
        if bits == "float"
        else (RAMP * (2**bits - 1)).round().astype("u1" if bits == 8 else "u2")
    )


@pytest.mark.parametrize(
    ("usual", "odd"), [(8, 12), (8, 16), (8, "float"), (12, 8), (12, 16), (16, 8), ("float", 8), ("float", 16)]
)
def test_one_file_of_another_depth_changes_no_other(tmp_path, usual, odd):
    for number in range(6):
        tifffile.imwrite(tmp_path / f"{number}.tif", at_depth(usual))
    tifffile.imwrite(tmp_path / "odd.tif", at_depth(odd))
    data = evae.read(tmp_path)
    np.testing.assert_array_equal(data.images[:6], [at_depth(usual)] * 6)
    np.testing.assert_allclose(data.images[6], at_depth(usual), atol=at_depth(usual).max() / 200)
    assert "odd.tif" in data.notes[0]


def test_a_picture_among_ct_numbers_is_named_and_not_guessed_at(tmp_path):
    for number in range(3):
        dicom(tmp_path / f"{number}.dcm", VOLUME[number], RescaleSlope=1, RescaleIntercept=-1024)
    save_image(tmp_path / "screenshot.png", noise((8, 10)))
    assert "picture" in evae.read(tmp_path).skipped["screenshot.png"]


@pytest.mark.parametrize("code", [-9999, -3.4e38, 65535, 9.97e36])
@pytest.mark.parametrize("as_files", [True, False])
def test_an_extreme_pixel_changes_neither_the_range_nor_its_neighbours(tmp_path, code, as_files):
    x, y = bars(12, (24, 24))
    clean = x.astype(np.float32) / 255
    spoilt = clean.copy()
    spoilt[0, 3, 3] = code
    for number, image in enumerate(spoilt):
        tifffile.imwrite(tmp_path / f"{number:02}.tif", image)
    given = evae.read(tmp_path) if as_files else spoilt
    model = evae.EVAE(size=12, **TINY).fit(given, y)
    assert (model.model_.preprocessing.low, model.model_.preprocessing.high) == (0, 1)
    seen = model.model_.prepare(np.stack([given.images[0] if as_files else given[0], clean[0]]))[np.arange(2)][1]
    assert (seen[0] - seen[1]).abs().max() < 0.15


def test_a_no_data_border_in_every_image_stays_out_of_the_range():
    x = np.pad(noise((9, 8, 8), dtype=np.float32), ((0, 0), (4, 0), (0, 0)), constant_values=-9999)
    assert intensity.value_range(x) == (0, 255)


def test_sparse_bright_spots_and_a_black_ground_are_signal():
    x = 100 + noise((9, 64, 64), dtype=np.uint16, high=10)
    x[:, 5:7, 5:7], x[:, :, -9:] = 4000, 0
    assert intensity.value_range(x) == (0, 4000)


def test_nan_around_a_brain_is_background_and_nan_within_it_is_named(tmp_path):
    brain = np.pad(VOLUME.astype(np.float32), 2, constant_values=np.nan)
    nifti(tmp_path / "masked.nii", brain)
    nifti(tmp_path / "plain.nii", np.nan_to_num(brain))
    holed = np.nan_to_num(brain)
    holed[4, 4, 4] = np.nan
    nifti(tmp_path / "holed.nii", holed)
    np.save(tmp_path / "all.npy", [brain, np.nan_to_num(brain), holed])
    for data in (evae.read(tmp_path), evae.read(tmp_path / "all.npy")):
        np.testing.assert_array_equal(*data.images)
        assert len(data.skipped) == 1


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("form", ["plain", "window", "inverted", "inverted window", "rescaled window", "lut"])
def test_radiographs_are_read_as_a_viewer_shows_them(tmp_path, bits, form):
    top, inverted = 2**bits - 1, "inverted" in form
    shown, header = 1 - RAMP if inverted else RAMP, {}
    stored = shown * top
    if "window" in form:
        stored, header = (
            (0.1 + 0.5 * shown) * top,
            {"WindowCenter": [round(0.35 * top), 1], "WindowWidth": [top // 2, 9]},
        )
    if "rescaled" in form:
        header = {
            "RescaleSlope": 2,
            "RescaleIntercept": -100,
            "WindowCenter": round(0.7 * top) - 100,
            "WindowWidth": top,
        }
    if form == "lut":
        table = pydicom.Dataset()
        table.add_new("LUTDescriptor", "US", [512, 5, 12])
        table.add_new("LUTData", "US", np.linspace(0, 4095, 512).round().astype(int).tolist())
        stored, header = 5 + 511 * shown, {"VOILUTSequence": [table]}
    pixels = stored.round().astype(np.uint16)
    dicom(tmp_path / "a.dcm", pixels, f"MONOCHROME{2 - inverted}", bits=bits, Modality="DX", **header)
    np.testing.assert_allclose(evae.read(tmp_path).images[0] / 65535, RAMP, atol=0.005)


@pytest.mark.parametrize(
    "tags", [{"PixelPaddingValue": -2000}, {"PixelPaddingValue": -2000, "PixelPaddingRangeLimit": -1900}]
)
def test_ct_keeps_its_numbers_and_loses_its_padding(tmp_path, tags):
    stored = STORED.astype(np.int16) // 2
    padded = np.pad(stored, 1, constant_values=tags.get("PixelPaddingRangeLimit", -2000))
    dicom(
        tmp_path / "a.dcm",
        padded,
        Modality="CT",
        RescaleIntercept=-1024,
        RescaleSlope=1,
        WindowCenter=40,
        WindowWidth=80,
        **tags,
    )
    image = evae.read(tmp_path).images[0]
    np.testing.assert_array_equal(image[1:-1, 1:-1], stored - 1024)
    assert image.min() == stored.min() - 1024


@pytest.mark.parametrize(
    ("syntax", "encode", "error"),
    [
        (uid.JPEGLosslessSV1, lambda x: imagecodecs.jpeg8_encode(x, lossless=True, bitspersample=12), 0),
        (uid.JPEGLossless, lambda x: imagecodecs.ljpeg_encode(x, bitspersample=16), 0),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode, 0),
        (uid.JPEGExtended12Bit, lambda x: imagecodecs.jpeg8_encode(x, 100, bitspersample=12), 4),
        (uid.HTJ2KLossless, lambda x: imagecodecs.htj2k_encode(x, reversible=True), 0),
        (uid.JPEG2000Lossless, lambda x: imagecodecs.jpeg2k_encode(x, codecformat="j2k", reversible=True), 0),
    ],
    ids=lambda value: getattr(value, "keyword", ""),
)
def test_compressed_dicom_needs_nothing_more_installed(tmp_path, syntax, encode, error):
    pixels = STORED.repeat(4, 0).repeat(4, 1)
    dicom(tmp_path / "a.dcm", pixels)
    file = pydicom.dcmread(tmp_path / "a.dcm")
    file.file_meta.TransferSyntaxUID, file.PixelData = syntax, pydicom.encaps.encapsulate([bytes(encode(pixels))])
    file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
    file.save_as(tmp_path / "a.dcm")
    np.testing.assert_allclose(evae.read(tmp_path).images[0].astype(int), pixels, atol=error)
    file.PixelData = pydicom.encaps.encapsulate([b"not a picture."])
    file.save_as(tmp_path / "a.dcm")
    with pytest.raises(evae.EvaeError, match="damaged"):
        evae.read(tmp_path)


@pytest.mark.parametrize("implicit", [True, False])
def test_dicom_with_neither_preamble_nor_extension(tmp_path, implicit):
    dicom(tmp_path / "IM1")
    bare = pydicom.Dataset(pydicom.dcmread(tmp_path / "IM1"))
    pydicom.dcmwrite(tmp_path / "IM1", bare, implicit_vr=implicit, little_endian=True)
    assert b"DICM" not in (tmp_path / "IM1").read_bytes()
    np.testing.assert_array_equal(evae.read(tmp_path).images[0], STORED)


@pytest.mark.parametrize("channels", range(2, 9))
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("form", ["plain", "planes", "imagej"])
def test_every_stain_of_a_tiff_is_kept(tmp_path, channels, dtype, form):
    pixels = noise((12, 14, channels), dtype=dtype, high=250)
    if form == "plain":
        tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb" if channels in (3, 4) else None)
    elif form == "planes":
        tifffile.imwrite(
            tmp_path / "a.tif", np.moveaxis(pixels, -1, 0), photometric="minisblack", planarconfig="separate"
        )
    else:
        tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(pixels, -1, 0), imagej=True, metadata={"axes": "CYX"})
    np.testing.assert_array_equal(evae.read(tmp_path).images[0], pixels)


def test_six_stains_go_through_every_command(tmp_path, run_cli):
    for number in range(8):
        (tmp_path / f"cells/{number % 2}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / f"cells/{number % 2}/{number}.tif", noise((12, 14, 6), number, np.uint16, 3000))
    assert "[12, 14, 6]" in run_cli("check", "cells")
    run_cli("fit", "cells", "--out", "run", "--steps", 2, "--width", 0.1, "--batch-size", 4)
    run_cli("predict", "run", "cells", "--out", "p.csv")
    run_cli("sample", "run", "--out", "samples", "-n", 2)
    run_cli("interpolate", "run", "cells", "--start", "0/0.tif", "--end", "1/1.tif", "--out", "i.gif")
    model = evae.load("run")
    assert model.module_.recipe.data.shape == (6, 12, 14) and len(read_csv(tmp_path / "p.csv")) == 8
    np.testing.assert_array_equal(evae.read("samples").images, model.sample(2))


def test_true_transparency_in_a_float_tiff_is_laid_on_white(tmp_path):
    pixels = noise((8, 8, 4), dtype=np.float32) / 255
    pixels[..., 3] = np.arange(8) > 1
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    np.testing.assert_allclose(evae.read(tmp_path).images[0], np.where(pixels[..., 3:], pixels[..., :3], 1))


@pytest.mark.parametrize("compression", ["jpeg2000", "jpegxl", "lerc"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_tiffs_newer_compressions(tmp_path, compression, dtype):
    pixels = noise((32, 32, 3), dtype=dtype, high=np.iinfo(dtype).max)
    options = {"jpeg2000": {"reversible": True}, "jpegxl": {"lossless": True}, "lerc": {}}[compression]
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", compression=compression, compressionargs=options)
    np.testing.assert_array_equal(evae.read(tmp_path).images[0], pixels)


def test_deep_colour_in_jp2_and_ppm(tmp_path):
    pixels = noise((32, 36, 3), dtype=np.uint16, high=4096)
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(pixels, codecformat="jp2", reversible=True))
    (tmp_path / "b.ppm").write_bytes(b"P6\n# scanner\n36 32\n65535\n" + pixels.astype(">u2").tobytes())
    np.testing.assert_array_equal(evae.read(tmp_path).images, [pixels] * 2)


def test_long_and_square_images_keep_their_proportions(tmp_path):
    for number, (height, width) in enumerate([(40, 40), (40, 40), (40, 40), (40, 160), (120, 40)]):
        rows, columns = np.ogrid[:height, :width]
        disc = np.hypot(rows - height / 2, columns - width / 2) < 16
        save_image(tmp_path / f"{number}.png", np.where(disc, 20, 230).astype(np.uint8))
    for image in evae.read(tmp_path).images:
        assert abs((image < 125).any(0).sum() - (image < 125).any(1).sum()) <= 1 and image[0, 0] == 230


@pytest.fixture(scope="module", params=[np.uint8, np.uint16], ids=["8-bit", "12-bit"])
def run_and_folder(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("alone")
    for number, (image, label) in enumerate(zip(*bars(9), strict=True)):
        save_image(
            root / f"scans/{label}/{number}.png", image.astype(request.param) * (1 if request.param == np.uint8 else 16)
        )
    others = root / "others"
    save_image(others / "deep.png", noise((12, 12), dtype=np.uint16, high=65536))
    save_image(others / "twelve.png", noise((30, 12), dtype=np.uint16, high=4096))
    save_image(others / "test/colour.jpg", noise((50, 40, 3)))
    save_image(others / "train/blank.png", np.zeros((12, 12), np.uint8))
    tifffile.imwrite(others / "float.tif", np.where(RAMP == 0, -9999, RAMP).astype(np.float32))
    tifffile.imwrite(others / "huge.tif", 1e12 * (RAMP - 0.5).astype(np.float32))
    dicom(others / "xray.dcm", Modality="CR")
    nifti(others / "volume.nii", VOLUME)
    (others / "broken.png").write_text("no")
    return evae.EVAE(**TINY).fit(evae.read(root / "scans")), root


@settings(max_examples=15)
@given(st.data())
def test_a_prediction_is_the_same_whatever_else_is_in_the_folder(run_and_folder, tmp_path_factory, data):
    from evae.cli.options import Source

    model, root = run_and_folder
    files = sorted(path for path in root.rglob("*") if path.is_file())
    chosen = data.draw(st.lists(st.sampled_from(files), min_size=2, unique=True))
    tables = []
    for paths in (chosen[:1], chosen):
        folder = tmp_path_factory.mktemp("folder")
        for path in paths:
            (folder / path.parent.name).mkdir(exist_ok=True)
            shutil.copy(path, folder / path.parent.name)
        read = Source().read(str(folder), model.model_.preprocessing.reading, ("test", "all"), whole=True)
        tables.append(model.predictions(read).set_index("id"))
    alone, among = tables[0], tables[1].loc[tables[0].index]
    assert alone.label.tolist() == among.label.tolist()
    np.testing.assert_allclose(alone.filter(like="p_").astype(float), among.filter(like="p_").astype(float), atol=1e-5)
