"""DICOM, NIfTI and fMRI."""

import itertools

import nibabel
import numpy as np
import pydicom
import pytest
from helpers import labels_by_id, noise, read_csv
from pydicom import uid
from scans import STORED, VOLUME, dicom, nifti, series

import evae

TINY = ("--steps", 2, "--batch-size", 4, "--width", 0.1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, STORED),
        ({"syntax": uid.RLELossless}, STORED),
        ({"RescaleSlope": 2, "RescaleIntercept": -1024}, STORED * 2.0 - 1024),
        ({"photometric": "MONOCHROME1"}, 4095 - STORED),
    ],
)
@pytest.mark.parametrize("name", ["a.dcm", "IM0001", "1.2.840.5"])
def test_dicom_intensities(tmp_path, name, options, expected):
    dicom(tmp_path / name, **options)
    np.testing.assert_array_equal(evae.read(tmp_path).images[0], expected)


def test_dicom_colour(tmp_path):
    dicom(tmp_path / "1.dcm", np.full((8, 8, 3), (76, 85, 255), np.uint8), "YBR_FULL")
    tables = {f"{colour}PaletteColorLookupTableDescriptor": [2, 0, 16] for colour in ("Red", "Green", "Blue")}
    for colour, top in (("Red", 65535), ("Green", 0), ("Blue", 0)):
        tables[f"{colour}PaletteColorLookupTableData"] = np.array([0, top], "<u2").tobytes()
    dicom(tmp_path / "2.dcm", np.ones((8, 8), np.uint8), "PALETTE COLOR", **tables)
    np.testing.assert_allclose(evae.read(tmp_path).images[:, 0, 0], [[255, 0, 0]] * 2, atol=2)


def test_series_and_frames_are_ordered_by_position_and_agree_with_nifti(tmp_path):
    series(tmp_path / "one/scan")
    order, frames = [3, 0, 5, 1, 4, 2], []
    for height in order:
        frames.append(pydicom.Dataset())
        frames[-1].PlanePositionSequence = [pydicom.Dataset()]
        frames[-1].PlanePositionSequence[0].ImagePositionPatient = [0, 0, height]
    dicom(tmp_path / "two/frames.dcm", VOLUME[order], PerFrameFunctionalGroupsSequence=frames)
    nifti(tmp_path / "two/same.nii", VOLUME.T, np.diag([-2, -1, 3, 1]))
    data = evae.read(tmp_path)
    assert labels_by_id(data) == {"one/scan": "one", "two/frames.dcm": "two", "two/same.nii": "two"}
    np.testing.assert_array_equal(data.images, [VOLUME] * 3)
    assert evae.read(tmp_path / "one").spacing == evae.read(tmp_path / "two/same.nii").spacing == (3, 1, 2)


def test_a_series_can_be_labelled_whole_or_slice_by_slice(tmp_path):
    series(tmp_path / "scans/p1")
    (tmp_path / "whole.csv").write_text("id,label\np1,ill\n")
    (tmp_path / "slices.csv").write_text("id,label\np1/a,ill\np1/c,well\n")
    assert labels_by_id(evae.read(tmp_path / "scans", labels=tmp_path / "whole.csv")) == {"p1": "ill"}
    assert evae.read(tmp_path / "scans", labels=tmp_path / "whole.csv", slices=True).labels.tolist() == [0] * 6
    assert evae.read(tmp_path / "scans", labels=tmp_path / "slices.csv").labels.tolist() == [0, -1, 1, -1, -1, -1]


def test_a_patient_stays_on_one_side_and_out_of_the_run(tmp_path, run_cli):
    for number, folder in enumerate(["train/a", "train/a", "train/b", "train/b", "test/a"]):
        dicom(tmp_path / f"scans/{folder}/{number}.dcm", VOLUME[number], PatientID=f"secret-{number % 4}")
    assert evae.read("scans").ids == ["train/a/1.dcm", "train/b/2.dcm", "train/b/3.dcm"]
    run_cli("fit", "scans", "--out", "run", *TINY)
    assert not any(b"secret" in path.read_bytes().lower() for path in (tmp_path / "run").iterdir())


def test_one_anonymous_id_on_every_file_is_no_group(tmp_path):
    for number, folder in enumerate(["train/a", "train/b", "test/a"]):
        dicom(tmp_path / f"{folder}/{number}.dcm", VOLUME[number])
    assert len(evae.read(tmp_path)) == 2


def test_no_orientation_of_a_nifti_file_mirrors_the_patient(tmp_path):
    original = nibabel.Nifti1Image(VOLUME.T, np.diag([-1, -1, 1, 1]))
    for number, (order, signs) in enumerate(
        itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
    ):
        nibabel.save(original.as_reoriented(np.array([order, signs]).T), tmp_path / f"{number}.nii.gz")
    np.testing.assert_array_equal(evae.read(tmp_path).images, [VOLUME] * 48)


def test_volumes_train_whole_or_as_slices_and_are_written_as_nifti(tmp_path, run_cli):
    for number in range(4):
        nifti(tmp_path / f"scans/{number % 2}/{number}.nii", noise((10, 8, 6), number, np.int16), np.diag([1, 2, 3, 1]))
    run_cli("fit", "scans", "--out", "run", *TINY)
    run_cli("sample", "run", "--out", "samples", "-n", 2)
    written = evae.read("samples")
    np.testing.assert_array_equal(written.images, evae.load("run").sample(2))
    assert written.spacing == (3, 2, 1)
    run_cli("interpolate", "run", "scans", "--start", "0/0.nii", "--end", "1", "--out", "i.nii.gz")
    assert nibabel.load("i.nii.gz").shape == (10, 8, 6, 18)
    run_cli("fit", "scans", "--out", "flat", "--slices", *TINY)
    run_cli("predict", "flat", "scans", "--out", "p.csv")
    assert [row["id"] for row in read_csv(tmp_path / "p.csv")][5:7] == ["0/0.nii#5", "0/2.nii#0"]


def test_fmri(tmp_path, run_cli):
    """The class is only a position, under offsets and drifts that differ from run to run and dwarf it."""
    random, time = np.random.default_rng(0), np.arange(120)
    runs, labels = time // 30, np.array(["rest", "left", "right"])[time % 3]
    bold = (
        1000
        + random.normal(size=(120, 8, 8, 5))
        + 50 * random.normal(size=(4, 8, 8, 5))[runs] * (1 + time / 99)[:, None, None, None]
    )
    bold[labels == "left", 1:3, 2:6] += 3
    bold[labels == "right", 5:7, 2:6] += 3
    nifti(tmp_path / "bold.nii.gz", np.moveaxis(bold, 0, -1).astype(np.float32))
    nifti(tmp_path / "mask.nii.gz", np.pad(np.ones((6, 6, 3), np.uint8), 1))
    given = np.where((runs % 3 == 0) | (labels == "rest"), labels, "")
    lines = [f"{t},{given[t]},{runs[t]},{'test' if runs[t] == 3 else 'train'}" for t in time]
    (tmp_path / "labels.csv").write_text("\n".join(["volume,label,run,split", *lines]))
    source = ("bold.nii.gz", "--labels", "labels.csv", "--group", "run", "--ignore", "rest")
    run_cli("fit", *source, "--mask", "mask.nii.gz", "--out", "run", "--steps", 100, "--batch-size", 16, "--width", 0.1)
    run_cli("predict", "run", *source, "--out", "p.csv")
    rows, model = read_csv(tmp_path / "p.csv"), evae.load("run")
    assert len(rows) == 20 and all(row["label"] == labels[int(row["id"])] for row in rows)
    assert model.summary_["images"] == 60 and model.module_.recipe.augmentation.shift == 0
    x = random.normal(size=(2, 5, 8, 8))
    x[1, 1:-1, 1:-1, 1:-1] = x[0, 1:-1, 1:-1, 1:-1]
    np.testing.assert_allclose(*model.transform(x), atol=1e-5)


def test_a_time_series_is_left_as_it_is_unless_its_runs_are_known_and_mix_classes(tmp_path):
    for number in range(2):
        nifti(tmp_path / f"{number}/bold.nii", noise((8, 8, 5, 6), number, np.int16))
    assert evae.read(tmp_path / "0/bold.nii").images.max() == evae.read(tmp_path).images.max() == 255
    np.testing.assert_allclose(evae.read(tmp_path, standardise=True).images[:6].std(0), 1, rtol=1e-5)


def test_hidden_labels_do_not_decide_whether_runs_are_standardised(tmp_path):
    for number in range(2):
        nifti(tmp_path / f"{number}.nii", noise((8, 8, 5, 6), number, np.int16))
    rows = [f"{run}.nii#{volume},{'ab'[run]}" for run in range(2) for volume in range(6)]
    results = set()
    for hidden in ("0.nii#0,b", "0.nii#0,a"):  # Only this label would make a run hold two classes.
        (tmp_path / "labels.csv").write_text("\n".join(["id,label", hidden, *rows[1:]]))
        data = evae.read(tmp_path, labels=tmp_path / "labels.csv")
        model = evae.Baseline("supervised", keep_labels=2, steps=1, batch_size=4).fit(data).model_
        assert not model.was_labelled(data.reread(model.preprocessing.reading))[0]
        results.add((data.reading.standardise, model.preprocessing.reading.standardise))
    assert results == {(True, False), (False, False)}
