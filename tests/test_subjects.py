"""Which files are images, which of them make up one subject, and what their folders mean."""

import json
import shutil

import numpy as np
import pytest
from helpers import image_folder, labels_by_id, noise, read_csv, save_image, write_sheet
from scans import VOLUME, dicom, nifti, series

import evae

MASK = (noise() > 128).astype(np.uint8) * 255


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{c}/case ({n}).png", "{c}/case ({n})_mask_1.png"),
        ("{c}/ISIC_{n}.jpg", "{c}/ISIC_{n}_segmentation.png"),
        ("{c}/images/{n}.jpg", "{c}/masks/{n}.png"),
        ("{c}/{n}.png", "Ground Truth/{n}.png"),
        ("{c}/image_{n}.png", "{c}/label_{n}.png"),
        ("{c}/{n}.jpg", "{c}/{n}.png"),
    ],
)
def test_masks_that_pair_with_images_are_left_out_and_counted(tmp_path, image, mask):
    names = [image.format(c="ab"[n % 2], n=n) for n in range(6)]
    image_folder(tmp_path, names)
    for n in range(6):
        save_image(tmp_path / mask.format(c="ab"[n % 2], n=n), MASK)
    data = evae.read(tmp_path)
    assert labels_by_id(data) == {name: name[0] for name in names} and "6 segmentation masks" in data.notes[0]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("imagesTr/liver_{}_0000", "labelsTr/liver_{}"),
        ("volume-{}", "segmentation-{}"),
        ("k{}/imaging", "k{}/segmentation"),
    ],
)
def test_segmented_volumes(tmp_path, image, mask):
    for n in range(3):
        nifti(tmp_path / f"{image.format(n)}.nii.gz", VOLUME + n)
        nifti(tmp_path / f"{mask.format(n)}.nii.gz", VOLUME // 2000)
    assert evae.read(tmp_path).ids == [f"{image.format(n)}.nii.gz" for n in range(3)]


def test_a_class_called_mask_and_a_set_of_shapes_are_images(tmp_path):
    image_folder(tmp_path / "faces", [f"{name}/{n}.png" for name in ("mask", "bare") for n in range(3)])
    assert evae.read(tmp_path / "faces").classes == ["bare", "mask"]
    for n in range(4):
        save_image(tmp_path / f"shapes/{'ab'[n % 2]}/gland{n}_mask.png", np.roll(MASK, n))
    assert len(evae.read(tmp_path / "shapes")) == 4


@pytest.mark.parametrize(
    ("name", "contrasts"),
    [
        ("s{n}/s{n}_{c}.nii.gz", ["FLAIR", "T1", "T1ce"]),
        ("s{n}/{c}.nii", ["adc", "t2w"]),
        ("s{n}_{c}.nii.gz", ["0000", "0001"]),
        ("s{n}/anat/s{n}_{c}.nii", ["T1w", "T2w"]),
    ],
)
def test_a_subjects_contrasts_are_its_channels(tmp_path, name, contrasts):
    for n in range(4):
        for channel, contrast in enumerate(contrasts[: 1 if n == 3 else None]):
            nifti(tmp_path / "scans" / name.format(n=n, c=contrast), VOLUME + 100 * channel + n)
    sheet = write_sheet(tmp_path / "l.csv", "subject,grade", [(f"s{n}", "ab"[n % 2]) for n in range(4)])
    data = evae.read(tmp_path / "scans", labels=sheet)
    assert data.labels.tolist() == [0, 1, 0] and "lacks the contrast" in next(iter(data.skipped.values()))
    expected = np.add.outer(np.arange(3), 100 * np.arange(len(contrasts))) + VOLUME.min()
    np.testing.assert_array_equal(data.images.min((1, 2, 3)), expected)


def test_stains_in_files_of_their_own_unless_the_sheet_labels_each(tmp_path):
    names = [f"w{n}x_{stain}.png" for n in range(3) for stain in ("dapi", "gfp")]
    image_folder(tmp_path / "cells", names)
    assert evae.read(tmp_path / "cells").images.shape == (3, 8, 8, 2)
    sheet = write_sheet(tmp_path / "l.csv", "file,label", [(name, name[4:-4]) for name in names])
    assert labels_by_id(evae.read(tmp_path / "cells", labels=sheet)) == {name: name[4:-4] for name in names}


def test_contrasts_as_classes_and_points_in_time_stay_apart(tmp_path):
    image_folder(tmp_path / "a", [f"{c}/{n}_{c}.png" for c in ("T1", "T2") for n in range(2)])
    image_folder(tmp_path / "b", [f"cell{n}_t{t}.png" for n in range(2) for t in range(1, 5)])
    assert evae.read(tmp_path / "a").classes == ["T1", "T2"] and len(evae.read(tmp_path / "b")) == 8


def test_a_short_fourth_axis_is_channels(tmp_path):
    for n in range(2):
        nifti(tmp_path / f"{n}.nii", np.stack([VOLUME + n, VOLUME + 500, VOLUME + 900], -1))
    data = evae.read(tmp_path)
    assert data.images.shape == (2, 10, 8, 6, 3) and not data.registered
    assert (data.images[1].min((0, 1, 2)) - VOLUME.min()).tolist() == [1, 500, 900]


@pytest.mark.parametrize(
    ("other", "voxels"),
    [
        ("func/{}_bold.nii", noise((6, 8, 10, 9), dtype=np.int16)),
        ("dwi/{}_dwi.nii", VOLUME),
        ("anat/{}_T2w.nii", VOLUME[:5]),
    ],
)
def test_several_kinds_of_scan_ask_for_match(tmp_path, run_cli, other, voxels):
    for n in range(4):
        nifti(tmp_path / f"study/sub-{n}/anat/sub-{n}_T1w.nii", VOLUME + n)
        nifti(tmp_path / f"study/sub-{n}" / other.format(f"sub-{n}"), voxels)
    assert "--match" in run_cli("check", "study", fails=True)
    found = json.loads(run_cli("check", "study", "--match", "*_t1w.nii", "--json"))
    assert (found["images"], found["groups"], found["classes"]) == (4, 4, {})
    assert "No image" in run_cli("check", "study", "--match", "*.png", fails=True)


def test_class_folders_inside_patient_folders_ask_for_the_level(tmp_path):
    image_folder(
        tmp_path, [f"{patient}/{name}/{n}.png" for patient in range(90, 94) for name in "xy" for n in range(2)]
    )
    with pytest.raises(evae.EvaeError, match=r"--class-level 1 for 90.*--class-level 2 for x, y"):
        evae.read(tmp_path)
    data = evae.read(tmp_path, class_level=2)
    assert data.classes == ["x", "y"] and len(set(data.groups)) == 4
    assert len(evae.read(tmp_path, class_level=1).classes) == 4


@pytest.mark.parametrize(
    ("folders", "classes", "tested"),
    [
        (["valid", "forged", "test"], ["forged", "test", "valid"], 0),
        (["seg_train/a", "seg_train/b", "seg_test/a"], ["a", "b"], 1),
        (["Training set/a", "Training set/b", "Hold-out/b"], ["a", "b"], 1),
        (["a/train", "b/train", "b/test", "lost+found"], ["a", "b"], 1),
        (["train_station", "bus_stop"], ["bus_stop", "train_station"], 0),
        (["train", "bus", "ship"], ["bus", "ship", "train"], 0),
    ],
)
def test_a_folder_is_a_split_only_beside_its_counterpart(tmp_path, folders, classes, tested):
    image_folder(tmp_path, [f"{folder}/1.png" for folder in folders])
    data = evae.read(tmp_path, split="all")
    assert data.classes == classes and (data.splits == "test").sum() == tested


def test_a_test_folder_with_the_classes_that_lie_beside_it_is_a_question(tmp_path):
    image_folder(tmp_path, ["cat/1.png", "dog/1.png", "test/cat/1.png", "test/dog/1.png"])
    with pytest.raises(evae.EvaeError, match="called train"):
        evae.read(tmp_path)


@pytest.mark.parametrize("command", ["predict", "outliers", "embed"])
@pytest.mark.parametrize("home", ["", "train/"])
def test_commands_answer_for_all_of_a_folder(trained, run_cli, tmp_path, command, home):
    image_folder(tmp_path / "new", [*(f"{home}{n}.png" for n in range(5)), "test/9.png"])
    run_cli(command, trained[1], "new", "--out", "out.csv")
    assert len(read_csv(tmp_path / "out.csv")) == 6


def test_archives_are_to_be_unpacked(tmp_path):
    shutil.make_archive(tmp_path / "in/scans", "zip", image_folder(tmp_path / "x", ["a/1.png"]))
    for source in (tmp_path / "in", tmp_path / "in/scans.zip"):
        with pytest.raises(evae.EvaeError, match="Unpack"):
            evae.read(source)


def test_evaes_own_outputs_inside_the_data_are_passed_over(trained, run_cli, tmp_path):
    before = labels_by_id(evae.read(image_folder(tmp_path / "scans", ["a/1.png", "b/2.png"])))
    for name in ("scans/grid.png", "scans/a/grid.jpg", "scans/made", "scans/b/made.nii.gz"):
        run_cli("sample", trained[1], "--out", name, "-n", 5)
    run_cli("interpolate", trained[1], "scans", "--start", "1", "--end", "2", "--out", "scans/i.gif")
    run_cli("check", "scans", "--out", "scans/look.png")
    data = evae.read("scans")
    assert labels_by_id(data) == before and data.images.shape == (2, 8, 8) and not data.skipped


def copied(folder, header):
    shutil.copy(folder / "a", folder / "a (1)")


def echoed(folder, header):
    series(folder, VOLUME[::-1], prefix="0", **header | {"EchoNumbers": 2})


def localised(folder, header):
    dicom(
        folder / "scout", **header | {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1], "ImagePositionPatient": [0, 0, 0]}
    )


def scouted(folder, header):
    for n in range(9):
        dicom(folder / f"survey/{n}", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], PatientID=header["PatientID"])


def dosed(folder, header):
    dicom(folder / "dose", VOLUME, Modality="RTDOSE")


@pytest.mark.parametrize("spoil", [copied, echoed, localised, scouted, dosed])
@pytest.mark.parametrize("spoilt", [1, 3])
def test_what_does_not_belong_to_a_series_is_left_out_and_named(tmp_path, spoil, spoilt):
    for n in range(3):
        header = series(tmp_path / f"{'ab'[n % 2]}/{n}", VOLUME + n // 2, PatientID=str(n), EchoNumbers=1)
        if n < spoilt:
            spoil(tmp_path / f"{'ab'[n % 2]}/{n}", header)
    data = evae.read(tmp_path)
    assert labels_by_id(data) == {"a/0": "a", "a/2": "a", "b/1": "b"} and "a/0/" in data.notes[0]
    np.testing.assert_array_equal(data.images, [VOLUME, VOLUME + 1, VOLUME])


def test_uneven_gaps_keep_their_proportions(tmp_path):
    heights = [0, 2, 4, 6, 12, 14]
    series(tmp_path / "scan", np.array([np.full((8, 10), 100 * height, np.uint16) for height in heights]), heights)
    data = evae.read(tmp_path)
    assert data.images[0, :, 0, 0].tolist() == list(range(0, 1500, 200)) and data.spacing == (2, 1, 2)


@pytest.mark.parametrize("cosines", [[-1, 0, 0, 0, -1, 0], [-1, 0, 0, 0, 1, 0], [0, 1, 0, 1, 0, 0]])
def test_slices_lie_as_in_their_volume_and_stay_in_its_group(tmp_path, cosines):
    series(tmp_path / "one", ImageOrientationPatient=cosines, PatientID="")
    series(tmp_path / "two", VOLUME // 2, ImageOrientationPatient=cosines, PatientID="")
    volume, slices = evae.read(tmp_path).images[0], evae.read(tmp_path, slices=True)
    np.testing.assert_array_equal(slices.images[[slices.ids.index(f"one/{name}") for name in "cafbed"]], volume)
    assert len(set(slices.groups[:6])) == 1 and len(set(slices.groups)) == 2


def test_one_series_among_radiographs_leaves_them_as_they_are(tmp_path):
    for n in range(4):
        dicom(tmp_path / f"{n}.dcm", VOLUME[n], Modality="DX")
    before = evae.read(tmp_path).images
    series(tmp_path, Modality="DX", PatientID="another")
    np.testing.assert_array_equal(evae.read(tmp_path).images[:4], before)


def test_a_patient_with_two_series_in_one_folder_keeps_the_sheets_label(tmp_path):
    for n in range(3):
        series(tmp_path / f"ct/x{n}", VOLUME + n // 2, PatientID=str(n))
    series(tmp_path / "ct/x0", VOLUME // 2, prefix="later-", PatientID="0")
    sheet = write_sheet(tmp_path / "l.csv", "id,label", [("x0", "a"), ("x1", "b"), ("x2", "b")])
    assert evae.read(tmp_path / "ct", labels=sheet).labels.tolist() == [0, 0, 1, 1]
