"""No command changes a file that it did not write."""

import contextlib
import io
import stat

import numpy as np
import openpyxl
import pytest
from helpers import bars, read_csv, save_image
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import evae
from evae import cli

COMMANDS = {
    "predict RUN DATA": (".csv", ".xlsx"),
    "outliers RUN DATA": (".csv", ".xlsx"),
    "embed RUN DATA": (".csv", ".xlsx", ".npz"),
    "suggest RUN DATA -n 2": (".csv", ".xlsx"),
    "sample RUN -n 2": (".png", ".jpg", ".npy", ".nii.gz", ".nii", ""),
    "interpolate RUN DATA --start 0 --end 1": (".png", ".gif", ".npy", ".nii.gz"),
    "check DATA": (".png",),
    "report RUN": (".html",),
}
JOBS = [(command, suffix) for command, suffixes in COMMANDS.items() for suffix in suffixes]


@pytest.fixture(scope="module")
def command(trained, tmp_path_factory):
    scans = tmp_path_factory.mktemp("scans")
    for number, image in enumerate(bars(6, seed=3)[0]):
        save_image(scans / f"{number}.png", image)
    save_image(scans / "=1+1.png", image[::-1])

    def run(text, out, *more):
        words = [{"RUN": str(trained[1]), "DATA": str(scans)}.get(word, word) for word in text.split()]
        with contextlib.redirect_stdout(io.StringIO()):
            return cli.run([*words, "--out", str(out), *more])

    return run


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("text", "suffix"), JOBS)
def test_a_command_replaces_its_own_output_and_another_file_only_if_asked(command, tmp_path, text, suffix):
    out = tmp_path / f"out{suffix}"
    assert command(text, out) == 0
    file = out if suffix else next(out.iterdir())
    file.chmod(0o640)
    assert command(text, out) == 0 and stat.S_IMODE(file.stat().st_mode) == 0o640
    file.write_text("id,label\na.png,mine\n")
    before = snapshot(tmp_path)
    assert command(text, out) == 2 and snapshot(tmp_path) == before
    file.chmod(0o440)
    assert command(text, out, "--overwrite") == 2 and snapshot(tmp_path) == before
    file.chmod(0o640)
    assert command(text, out, "--overwrite") == 0 and snapshot(tmp_path) != before


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from(JOBS), st.sampled_from(["mine", "free"])), max_size=4))
@example([(("predict RUN DATA", ".csv"), "free"), (("outliers RUN DATA", ".csv"), "free")])
@example([(("sample RUN -n 2", ".png"), "free"), (("check DATA", ".png"), "free")])
def test_no_command_changes_a_file_that_it_did_not_write(command, tmp_path_factory, jobs):
    folder = tmp_path_factory.mktemp("work")
    openpyxl.Workbook().save(folder / "mine.xlsx")
    np.save(folder / "mine.npy", np.arange(3))
    for name in ("mine.png", "mine.jpg", "mine.gif", "mine/sample-0.png"):
        save_image(folder / name, bars(1)[0][0])
    for name in ("mine.csv", "mine.html", "mine.npz", "mine.nii", "mine.nii.gz", "free.csv.unfinished"):
        (folder / name).write_text("id,label\na.png,x\n")
    writers = {}
    for (text, suffix), name in jobs:
        before = snapshot(folder)
        command(text, folder / f"{name}{suffix}")
        after = snapshot(folder)
        assert all(after.get(path) == content for path, content in before.items() if writers.get(path) != text)
        writers |= dict.fromkeys(after.keys() - before.keys(), text)


def test_predictions_that_were_corrected_by_hand_are_kept(command, tmp_path):
    command("predict RUN DATA", out := tmp_path / "p.csv")
    first = read_csv(out)[0]
    out.write_text(out.read_text().replace(f"0.png,{first['label']},", f"0.png,{(int(first['label']) + 1) % 3},"))
    assert command("predict RUN DATA", out) == 2


def test_an_xlsx_output_is_a_workbook_in_which_names_are_text(command, tmp_path):
    for name in ("p.csv", "p.xlsx"):
        command("predict RUN DATA", tmp_path / name)
    header, *rows = openpyxl.load_workbook(tmp_path / "p.xlsx").active.rows
    expected = read_csv(tmp_path / "p.csv")
    assert [cell.value for cell in header] == list(expected[0])
    assert [row[2].value for row in rows] == pytest.approx([float(row["confidence"]) for row in expected])
    assert (rows[-1][0].value, rows[-1][0].data_type) == ("=1+1.png", "s")
    assert command("predict RUN DATA", tmp_path / "p.ods") == 2


def test_an_unrelated_report_outlives_fit_and_save(trained, tmp_path):
    (tmp_path / "report.html").write_text("My thesis")
    with pytest.raises(evae.EvaeError, match="--overwrite"):
        evae.EVAE(steps=1).fit(*bars(9), out=tmp_path)
    trained[0].save(tmp_path)
    with pytest.raises(evae.EvaeError, match="--overwrite"):
        trained[0].report(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == "My thesis"


def test_a_sweep_leaves_a_users_page_alone(run_cli, tmp_path):
    (tmp_path / "index.html").write_text("My site")
    assert "--overwrite" in run_cli("sweep", "digits", "--alpha", 0, "--steps", 1, "--out", ".", fails=True)
    assert [path.name for path in tmp_path.iterdir()] == ["index.html"]


def test_the_contact_sheet_tells_non_latin_names_apart(run_cli, tmp_path):
    captions = set()
    for name in ("肺炎", "正常", "рак", "шум", "\U00016a40", "\U00016a41"):
        save_image(tmp_path / f"{name}/{name}/1.png", bars(1)[0][0])
        run_cli("check", name)
        captions.add(np.asarray(Image.open("evae-check.png"))[:20].tobytes())
    assert len(captions) == 6
