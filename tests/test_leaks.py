"""Test patients never reach training, and what is shared holds no patient."""

import itertools
import json

import numpy as np
import pytest
from helpers import bars, image_folder, noise, read_csv, save_image, write_sheet
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file
from scans import dicom, nifti

import evae
from evae.data import holdout

TINY = ("--steps", 3, "--batch-size", 8, "--width", 0.1)
SOME = st.sampled_from(["", "", "1", "2", "3", "4", "5"])


@given(
    st.lists(
        st.tuples(SOME, SOME, SOME, SOME, st.sampled_from([None, "", "train", "train", "val", "test"])),
        min_size=2,
        max_size=9,
    )
)
def test_no_group_is_on_both_sides_however_its_sources_are_combined(tmp_path_factory, files):
    root, rows, keys = tmp_path_factory.mktemp("sources"), [], {}
    for number, (folder, patient, scan, named, split) in enumerate(files):
        id = f"patient{folder}/{number}.dcm" if folder else f"{number}.dcm"
        dicom(root / "scans" / id, noise(seed=number), PatientID=patient, SeriesInstanceUID=scan and f"1.{scan}")
        keys[id] = [folder, patient, scan and (patient, scan), named if split is not None else ""]
        rows += [] if split is None else [(id, "a", named, split)]
    if not any(row[3] == "test" for row in rows):
        return
    sheet, sides = write_sheet(root / "l.csv", "file,label,who,split", rows), {}
    for split in ("train", "val", "test"):
        try:
            sides |= dict.fromkeys(evae.read(root / "scans", labels=sheet, group="who", split=split).ids, split)
        except evae.EvaeError as error:
            assert split != "test" and ("share a group" in str(error) or f"no {split} split" in str(error))
    telling = [source for source in range(4) if source == 3 or len({each[source] for each in keys.values()} - {""}) > 1]
    linked = {id: {id} for id in keys}
    for a, b in itertools.combinations(keys, 2):
        if any(keys[a][source] and keys[a][source] == keys[b][source] for source in telling):
            linked |= dict.fromkeys(linked[a] | linked[b], linked[a] | linked[b])
    assert all(len({sides[id] for id in group if id in sides}) <= 1 for group in linked.values())
    everything = evae.read(root / "scans", labels=sheet, group="who", split="all")
    units = dict(zip(everything.ids, holdout.independent_units(everything), strict=True))
    assert all(len({units[id] for id in group}) == 1 for group in linked.values())


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("x{p}/{n}.png", "file,label,patient,split"),
        ("x{p}/visit{n}/a.png", "file,label,patient,split"),
        ("x{p}/{n}.png", "file,label,other,split"),
        ("x{p}_{n}.png", "file,label,patient,split"),
    ],
)
def test_a_test_patients_unlisted_images_are_test_images(tmp_path, name, header):
    image_folder(tmp_path / "scans", [name.format(p=p, n=n) for p in range(4) for n in range(3)])
    rows = [(name.format(p=p, n=0), "ab"[p % 2], f"x{p}", "test" if p == 3 else "") for p in range(4)]
    sheet = write_sheet(tmp_path / "l.csv", header, rows)
    assert len(evae.read(tmp_path / "scans", labels=sheet)) == 9
    assert evae.read(tmp_path / "scans", labels=sheet, split="test").ids == [name.format(p=3, n=n) for n in range(3)]


def test_a_test_row_whose_file_is_missing_still_holds_its_patient_out(tmp_path):
    image_folder(tmp_path / "scans", ["a.png", "b.png"])
    rows = [("a.png", "x", "P", ""), ("b.png", "y", "Q", ""), ("gone.png", "y", "Q", "test")]
    assert evae.read(
        tmp_path / "scans", labels=write_sheet(tmp_path / "l.csv", "file,label,patient,split", rows)
    ).ids == ["a.png"]


def test_shards_are_not_patients(tmp_path):
    names = [f"images_{n % 6}/{n}.png" for n in range(24)]
    image_folder(tmp_path / "scans", names)
    rows = [(name, "ab"[n % 2], n // 2, "test" if n > 17 else "train") for n, name in enumerate(names)]
    data = evae.read(tmp_path / "scans", labels=write_sheet(tmp_path / "l.csv", "file,label,patient,split", rows))
    assert len(data) == 18 and len(set(data.groups)) == 9


def test_a_run_remembers_what_it_held_out(tmp_path, run_cli):
    x, y = bars(40)
    for number in range(36):
        save_image(tmp_path / f"scans/s{number}.png", x[number])
    rows = [(f"s{n}.png", y[n], f"q{n // 2}", "test" if n >= 24 else "") for n in (*range(6), *range(24, 36))]
    write_sheet(tmp_path / "first.csv", "file,label,patient,split", rows)
    run_cli("fit", "scans", "--labels", "first.csv", "--out", "run", *TINY)
    (tmp_path / "scans/s30.png").rename(tmp_path / "scans/renamed.png")
    save_image(tmp_path / "scans/later.png", x[39])
    write_sheet(
        tmp_path / "next.csv",
        "file,label,patient",
        [("s7.png", 1, "q3"), ("s25.png", 1, "q12"), ("later.png", 0, "q12")],
    )
    run_cli("fit", "scans", "--labels", "next.csv", "--init", "run", "--out", "second", *TINY)
    assert evae.load("second").summary_["images"] == 24
    run_cli("export", "second", "--out", "shared")
    for run in ("second", "shared"):
        run_cli("suggest", run, "scans", "-n", 99, "--out", "more.csv")
        assert {row["id"] for row in read_csv(tmp_path / "more.csv")} == {f"s{n}.png" for n in range(6, 24)} - {
            "s7.png"
        }


def test_an_export_predicts_and_samples_and_holds_no_name_or_pixel(tmp_path, run_cli):
    for number, (image, label) in enumerate(zip(*bars(12), strict=True)):
        save_image(tmp_path / f"scans/{label}/Smith-{number}.png", image)
    save_image(tmp_path / "scans/0/Smith-blank.png", 0 * image)
    (tmp_path / "scans/0/Smith-broken.png").write_text("no")
    run_cli("fit", "scans", "--out", "run", *TINY)
    for _ in range(2):
        run_cli("export", "run", "--out", "shared")
    assert "already holds a run" in run_cli("export", "shared", "--out", "run", fails=True)
    assert not any(b"Smith" in path.read_bytes() for path in (*tmp_path.glob("shared/*"), tmp_path / "run/run.json"))
    assert {path.name.split("-")[0] for path in tmp_path.glob("shared/[!.]*")} == {
        "run.json",
        "weights",
        "history",
        "anchors",
    }
    for path in (*tmp_path.glob("run/pictures-*"), *tmp_path.glob("run/findings-*"), *tmp_path.glob("run/records-*")):
        path.unlink()
    full, shared, x = evae.load("run"), evae.load("shared"), bars(5, seed=1)[0]
    assert full.predictions(x).equals(shared.predictions(x)) and np.array_equal(full.sample(2), shared.sample(2))
    run_cli("report", "shared")
    assert "features" not in load_file(next(tmp_path.glob("shared/anchors-*"))) and len(shared.outliers(x)) == 5


@pytest.mark.parametrize("marked", [4, 12])
def test_an_image_with_burned_in_text_is_never_pictured(tmp_path, run_cli, marked):
    for number in range(12):
        pixels = noise((12, 12), number, high=100)
        pixels[:4] = 255 if number < marked else 0
        dicom(
            tmp_path / f"scans/{number % 2}/{number}.dcm", pixels, BurnedInAnnotation="YES" if number < marked else "NO"
        )
    assert "burned in" in json.loads(run_cli("check", "scans", "--json"))["warnings"][0]
    assert not (np.asarray(Image.open("evae-check.png").convert("L"))[22:24, 2:62] == 255).all() or marked == 12
    run_cli("fit", "scans", "--out", "run", *TINY)
    pictures = load_file(next(tmp_path.glob("run/pictures-*")))
    originals = [pictures[name] for name in ("map", "odd", "suggested", "doubts", "ends") if name in pictures]
    originals += [pictures["reconstructions"][0]] if "reconstructions" in pictures else []
    assert len(pictures["map"]) == 12 and all(each.max(initial=0) < 200 for each in originals)
    assert "burned in" in run_cli(
        "interpolate", "run", "scans", "--start", "0/0", "--end", "1/11", "--out", "i.png", fails=True
    )


def test_fmri_without_its_runs_is_refused(tmp_path, run_cli):
    bold = noise((8, 8, 5, 24), dtype=np.int16)
    nifti(tmp_path / "bold.nii", bold)
    nifti(tmp_path / "last.nii", bold[..., 16:])
    write_sheet(tmp_path / "l.csv", "volume,label,run", [(t, "ab"[t % 2], t // 8) for t in range(24)])
    source = ("bold.nii", "--labels", "l.csv", "--group", "run")
    run_cli("fit", *source, "--out", "run", *TINY)
    for lacking in (source[:1], source[:3]):
        assert "--group" in run_cli("predict", "run", *lacking, "--out", "p.csv", fails=True)
    run_cli("predict", "run", *source, "--out", "p.csv")
    run_cli("predict", "run", "last.nii", "--out", "last.csv")
    whole, last = ([float(row["p_a"]) for row in read_csv(tmp_path / name)] for name in ("p.csv", "last.csv"))
    np.testing.assert_allclose(whole[16:], last, atol=1e-5)


def test_suggest_does_not_take_patients_folders_for_labels(tmp_path, run_cli):
    names = [f"x{p}/{side}/1.png" for p in range(5) for side in ("left", "right")]
    image_folder(tmp_path / "scans", names)
    write_sheet(tmp_path / "l.csv", "patient,label,split", [("x0", "a", ""), ("x1", "b", ""), ("x2", "a", "test")])
    run_cli("fit", "scans", "--labels", "l.csv", "--out", "run", *TINY)
    run_cli("suggest", "run", "scans", "--out", "next.csv")
    assert sorted(row["id"] for row in read_csv(tmp_path / "next.csv")) == names[6:]
