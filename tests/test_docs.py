import dataclasses
import re
import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from helpers import bars, save_image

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
    exec(code, names)
    assert names["model"].summary_["finished"]


def test_the_readmes_example_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    images = bars(16)[0]
    names = {"images": images, "y": np.arange(16) % 5 - 1, "new_images": images}
    exec(code.replace("minutes=2", "steps=3"), names)
    assert names["model"].summary_["finished"]


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_commands_on_a_folder_of_scans_run(page, run_cli, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["file", "label", "patient"])
    for number, (image, label) in enumerate(zip(*bars(50), strict=True)):
        save_image(tmp_path / f"scans/{number:04}.png", image)
        if number < 12:
            book.active.append([f"{number:04}.png", "pneumonia" if label else "normal", f"A{number // 2}"])
    book.save(tmp_path / "labels.xlsx")
    lines = re.findall(r"^evae (?:\w+ (?:run )?scans/|sample run --label).*", (ROOT / page).read_text(), re.MULTILINE)
    for line in (line for line in lines if "--devices" not in line and "sweep" not in line):
        words = shlex.split(line.replace("--minutes 5", ""), comments=True)[1:]
        run_cli(*words, *(["--steps", 3, "--width", 0.1] if words[0] == "fit" else []))
    assert evae.load("run").classes_.tolist() == ["normal", "pneumonia"] and (tmp_path / "samples.png").exists()


def test_links_within_the_manual_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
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
