import dataclasses
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from helpers import bars, noise, read_csv, save_image, write_sheet
from scans import VOLUME, nifti, series

import evae
from evae.config import Config

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "code",
    re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide.md").read_text(), re.DOTALL),
    ids=lambda code: str(len(code)),
)
def test_the_guides_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code.replace("steps=300", "steps=30"), names)
    assert names["model"].summary_["finished"]


def test_the_readmes_example_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    images = bars(16)[0]
    names = {"images": images, "y": np.arange(16) % 5 - 1, "new_images": images}
    exec(code.replace("minutes=2", "steps=3"), names)
    assert names["model"].summary_["finished"]


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_manuals_commands_run(page, run_cli, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["file", "label", "patient", "site"])
    for number, (image, label) in enumerate(zip(*bars(50), strict=True)):
        save_image(tmp_path / f"scans/{number:04}.png", image)
        if number < 12:
            book.active.append([f"{number:04}.png", "pneumonia" if label else "normal", f"A{number // 2}", number % 2])
    book.save(tmp_path / "labels.xlsx")
    write_sheet(
        tmp_path / "test.csv",
        "file,label",
        [(f"{n:04}.png", ["normal", "pneumonia"][n % 3 > 0]) for n in range(40, 50)],
    )
    shutil.copytree(tmp_path / "scans", tmp_path / "photos/a", ignore=shutil.ignore_patterns("00[1-4]*"))
    shutil.copytree(tmp_path / "scans", tmp_path / "photos/b", ignore=shutil.ignore_patterns("00[02-4]*"))
    for number in range(4):
        series(tmp_path / f"ct/A{number}", VOLUME + number // 2 - VOLUME // (2 + number), PatientID=str(number))
    nifti(tmp_path / "bold.nii.gz", noise((8, 8, 5, 24), dtype=np.int16))
    nifti(tmp_path / "mask.nii.gz", np.ones((8, 8, 5), np.uint8))
    volumes = [(t, ["rest", "a", "b"][t % 3], t // 8, "test" if t > 15 else "train") for t in range(24)]
    sheets = {
        "ct/": ("id,label", [(f"A{n}", "ab"[n % 2]) for n in range(4)]),
        "bold.nii.gz": ("volume,label,run,split", volumes),
    }
    backbone = str(ROOT / "tests/released/4-backbone/backbone")
    lines = re.findall(r"^evae .*", (ROOT / page).read_text(), re.MULTILINE)
    for line in (line for line in lines if not re.search("--devices|evae label", line)):  # Other files test those.
        words = shlex.split(line.replace("--minutes 5", "").replace("dinov2-small", backbone), comments=True)[1:]
        if words[1] in sheets:
            write_sheet(tmp_path / "labels.csv", *sheets[words[1]])
        if words[0] == "fit" and words[-1] == "run":  # Each example starts anew.
            shutil.rmtree("run", ignore_errors=True)
        if "--resume" in words:
            run_cli(*words[:-1], "--overwrite", "--steps", 3, "--width", 0.1)
        run_cli(*words, *(["--steps", 3, "--width", 0.1] if words[0] in ("fit", "sweep", "crossval") else []))
    assert evae.load("run").classes_.tolist() == ["normal", "pneumonia"]
    assert {row["label"] for row in read_csv(tmp_path / "predictions.csv")} <= {"normal", "pneumonia"}
    assert len(read_csv(tmp_path / "predictions.csv")) == 50


@pytest.mark.slow
def test_the_example_script_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, names = (ROOT / "examples/label_in_rounds.py").read_text(), {}
    exec(code.replace("STEPS = 400", "STEPS = 60"), names)
    assert names["model"].summary_["labelled"] == 60 and names["accuracies"][-1] > 0.7


def test_links_within_the_manual_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}, (
                page,
                anchor,
            )


def test_the_reference_names_every_option():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [
        field.name for field in dataclasses.fields(Config) if f"`--{field.name.replace('_', '-')}`" not in reference
    ] == []
