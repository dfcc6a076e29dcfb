"""`evae label`, through its server: the sheet, the picks, and who gets in."""

import errno
import json
import random
import sqlite3
import subprocess
import sys
import threading
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import numpy as np
import pytest
from helpers import bars, labels_by_id, noise, read_csv, save_image, write_sheet
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from labelling import NAMES, Client, folder_of_bars, labelling
from scans import VOLUME, series

import evae
from evae.app.labels import Labels
from evae.data.dataset import Reading
from evae.data.reading import Request

CLASSES = ("--classes", ",".join(NAMES))


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return folder_of_bars(tmp_path / "scans")


@pytest.fixture
def page(truth, monkeypatch):
    with labelling(monkeypatch, "scans", "--labels", "labels.csv", *CLASSES) as client:
        yield client


def as_fit_reads(*sheets, **options):
    found = labels_by_id(evae.read("scans", labels=sheets or "labels.csv", **options))
    return {id: label for id, label in found.items() if label is not None}


@pytest.mark.parametrize(
    ("before", "encoding", "after"),
    [
        (
            'My study\r\n\r\nfile;note;Diagnosis\r\n000;"a;b\nc";level\r\n001; é ;\r\ngone.png;x;square',
            "utf-8-sig",
            'My study\r\n\r\nfile;note;Diagnosis;picked\r\n000;"a;b\nc";level;\r\n001; é ;upright;random\r\n'
            "gone.png;x;square;\r\n002.png;;square;random\r\n",
        ),
        (
            "image\tgrade\n000.png\tlevel\n",
            "utf-16",
            "image\tgrade\tpicked\n000.png\tlevel\t\n001.png\tupright\trandom\n002.png\tsquare\trandom\n",
        ),
        ("000.png,level\n", "ascii", "000.png,level\n001.png,upright\n002.png,square\n"),
        (
            "id,patient\n000.png,a\n001.png,b\n",
            "ascii",
            "id,patient,label,picked\n000.png,a,level,random\n001.png,b,upright,random\n002.png,,square,random\n",
        ),
        (
            "id,level,upright,square\n000.png,1.0,0.0,0.0\n",
            "ascii",
            "id,level,upright,square,picked\n000.png,1.0,0.0,0.0,\n001.png,0,1,0,random\n002.png,0,0,1,random\n",
        ),
    ],
)
def test_a_sheet_keeps_its_form_and_its_other_cells(truth, monkeypatch, before, encoding, after):
    Path("labels.csv").write_bytes(before.encode(encoding))
    with labelling(monkeypatch, "scans", "--labels", "labels.csv", *CLASSES) as page:
        assert not any(page.label(f"00{number}.png", name) for number, name in enumerate(NAMES))
    assert Path("labels.csv").read_bytes() == after.encode(encoding)
    assert as_fit_reads() == {id: truth[id] for id in ("000.png", "001.png", "002.png")}


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["", "?", "=A", 'b "x", y', "肺", "undo"])), max_size=8))
def test_after_any_labels_and_undos_fit_reads_what_the_page_shows(truth, tmp_path_factory, actions):
    sheet, states = tmp_path_factory.mktemp("sheet") / "labels.csv", [{}]
    with Labels(Request("scans", (sheet,)), Reading(), ("=A", 'b "x", y', "肺")) as labels:
        for row, label in actions:
            if label == "undo" and labels.undoable:
                labels.undo(labels.undoable)
                states.pop()
            elif label not in ("undo", states[-1].get(row, "")):
                labels.label({row: states[-1].get(row, "")}, label, "random")
                states.append({each: text for each, text in (states[-1] | {row: label}).items() if text})
            assert labels.texts == states[-1]
    assert as_fit_reads(sheet) == {f"{row:03}.png": text for row, text in states[-1].items() if text != "?"}
    with Labels(Request("scans", (sheet,)), Reading(), ()) as again:
        assert again.texts == states[-1] and not again.missing and ",=A" not in sheet.read_text()


def test_edits_outside_are_kept_and_win(page):
    page.label("000.png", "level")
    Path("labels.csv").write_text("id,note,label\n000.png,mine,square\n005.png,,Round\n")
    assert "labelled square in another tab or in the sheet" in page.label("000.png", "upright", "level")
    assert not page.label("001.png", "round")
    assert as_fit_reads(label_column="label") == {"000.png": "square", "001.png": "Round", "005.png": "Round"}
    assert read_csv(Path("labels.csv"))[0]["note"] == "mine"


def test_labels_that_an_older_copy_replaced_can_be_put_back(page):
    page.label("000.png", "level")
    older = Path("labels.csv").read_bytes()
    page.label("001.png", "upright")
    for command, count in (("restore", 2), ("forget", 1)):
        Path("labels.csv").write_bytes(older)
        assert page.get()["missing"] == 1 and page.send(command)["state"]["missing"] == 0
        assert len(as_fit_reads()) == count


def test_a_sheet_that_cannot_be_read_is_not_written_over(page):
    Path("labels.csv").write_text(broken := 'id,label\n000.png,"level\n001.png,upright\n')
    assert "quotation mark" in page.label("002.png", "square") and Path("labels.csv").read_text() == broken
    Path("labels.csv").write_text("id,label\n000.png,level\n")
    assert not page.label("002.png", "square") and not page.get()["notes"]
    Path("labels.csv").chmod(0o444)
    assert "read-only" in page.label("003.png", "level") and len(as_fit_reads()) == 2


@pytest.mark.parametrize("full", ["sheet", "history"])
def test_a_full_disk_is_reported_and_changes_nothing(page, monkeypatch, full):
    def fails(*_):
        raise OSError(errno.ENOSPC, "The disk is full") if full == "sheet" else sqlite3.OperationalError("disk is full")

    page.label("000.png", "level")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync" if full == "sheet" else "evae.app.history.History.add", fails)
        assert "disk is full" in page.label("001.png", "upright")
    assert page.get()["labelled"] == 1 and not page.get()["missing"] and not page.label("002.png", "square")
    assert as_fit_reads() == {"000.png": "level", "002.png": "square"}


def test_classes_are_renamed_and_merged_and_that_is_undone(page):
    for number, name in enumerate(NAMES):
        page.label(f"00{number}.png", name)
    page.send("rename", label="level", name="bar")
    state = page.send("rename", label="upright", name=" BAR ")["state"]
    assert state["classes"] == [{"name": "bar", "count": 2}, {"name": "square", "count": 1}]
    assert [*as_fit_reads().values()] == ["bar", "bar", "square"]
    page.undo()
    assert [each["name"] for each in page.undo()["state"]["classes"]] == [*as_fit_reads().values()] == NAMES
    assert all("error" in page.send("add", name=name) for name in ("n/a", "a|b", " "))


def test_test_patients_are_never_offered_even_if_held_out_meanwhile(truth, monkeypatch):
    def hold_out(patients):
        rows = [(id, n // 2, "test" * (n % 2 and n // 2 < patients), "") for n, id in enumerate(truth)]
        write_sheet(Path("labels.csv"), "id,patient,split,label", rows)

    hold_out(10)
    with labelling(monkeypatch, "scans", "--labels", "labels.csv", *CLASSES) as page:
        hold_out(20)
        assert "out for testing" in page.label("020.png", "square")
        while picks := page.get()["picks"]:
            page.label(picks[0]["id"], truth[picks[0]["id"]])
    assert [row["id"] for row in read_csv(Path("labels.csv")) if row["label"]] == [*truth][40:]


def test_another_sheets_labels_count_and_stay_there(truth, monkeypatch):
    write_sheet(Path("old.csv"), "id,label", [("000.png", "level")])
    with labelling(monkeypatch, "scans", "--labels", "old.csv", "--labels", "labels.csv", *CLASSES) as page:
        assert "another sheet" in page.label("000.png", "square", "level") and not page.label("001.png", "upright")
        assert page.get()["labelled"] == len(as_fit_reads("old.csv", "labels.csv")) == 2


def test_the_model_learns_and_finds_the_wrong_label(page, truth):
    page.fetch("plane/0")
    for _ in range(28):
        pick = page.until(lambda state: state["advised"] == state["version"])["picks"][0]
        assert pick["picked"] == "model" or pick["guess"] is None
        page.label(pick["id"], truth[pick["id"]], picked=pick["picked"])
    assert pick["guess"] in (None, truth[pick["id"]])
    assert [row["picked"] for row in read_csv(Path("labels.csv"))].count("random") == 7
    assert {truth[each["id"]] for each in page.get(f"look-alikes/{pick['row']}")[:3]} == {truth[pick["id"]]}
    assert page.until(lambda state: state["curve"] and state["curve"][-1][0] == 28)["curve"][-1][1] > 0.8
    wrong = NAMES[NAMES.index(truth[pick["id"]]) - 1]
    page.label(pick["id"], wrong, truth[pick["id"]])
    page.label(*next((each["id"], truth[each["id"]]) for each in page.get()["picks"]))
    page.until(lambda state: state["curve"][-1][0] == 29)
    assert {"id": pick["id"], "label": wrong, "guess": truth[pick["id"]]}.items() <= page.get("review")[0].items()


def test_images_come_at_their_files_own_size_and_depth(tmp_path, monkeypatch):
    save_image(tmp_path / "flat/large.png", large := noise((300, 500), dtype=np.uint16, high=4000))
    for number in range(3):
        save_image(tmp_path / f"flat/small{number}.png", noise((20, 20), number, np.uint16, 4000))
        series(tmp_path / f"ct/{number}", VOLUME + number)
    for folder, query, expected in (("flat", "", large), ("ct", "?position=4", VOLUME[4])):
        with labelling(monkeypatch, tmp_path / folder, "--labels", tmp_path / f"{folder}.csv") as page:
            _, headers, content = page.fetch(f"plane/0{query}")
        facts = json.loads(headers["X-Image"])
        values = np.frombuffer(content, "<u2").reshape(facts["height"], facts["width"]) / 65535
        np.testing.assert_allclose(facts["low"] + values * (facts["high"] - facts["low"]), expected, atol=0.1)
    assert (facts["depth"], facts["stretch"]) == (6, 0.5)


def test_arrays_with_splits_are_labelled_by_their_training_rows(tmp_path, monkeypatch):
    np.savez(path := tmp_path / "bars.npz", x_train=bars(9)[0], x_test=bars(5, seed=1)[0])
    for id in ("4", "7"):
        with labelling(monkeypatch, path, "--labels", tmp_path / "labels.csv", *CLASSES) as page:
            assert page.get()["images"] == 9 and not page.label(id, "level")
    assert np.flatnonzero(evae.read(path, labels=tmp_path / "labels.csv").labels >= 0).tolist() == [4, 7]


def test_only_the_holder_of_the_address_gets_in(page):
    root, body = page.url.rsplit("/", 2)[0], b'{"do": "add", "name": "x"}'
    assert root.startswith("http://127.0.0.1:") and page.fetch("state", Host="localhost:9000")[0] == 200
    assert {page.fetch(f"{root}/{path}")[0] for path in ("", "state", "wrong/state", "plane/0")} == {403}
    assert page.fetch("state", Host="example.test")[0] == 403
    assert {page.fetch("command", body, Origin=each)[0] for each in ("http://example.test", "null")} == {403}
    assert len(page.get()["classes"]) == 3 and page.fetch("command", body, Origin=root)[0] == 200
    for path in ("plane/000.png", "plane/60", "thumbnail/-1", "../labels.csv", "run/labels.csv", "plane/0?axis=x"):
        assert page.fetch(path)[0] in (404, 409)
    entry = f"{root}/{page.app.entry}"
    assert [page.fetch(entry)[0] for _ in range(2)] == [200, 403]


def test_mistakes_in_the_command_are_named(page, run_cli):
    assert "Another `evae label`" in run_cli("label", "scans", "--labels", "labels.csv", fails=True)
    assert "CSV file" in run_cli("label", "scans", "--labels", "labels.xlsx", fails=True)
    assert "--labels labels.csv" in run_cli("label", "scans", fails=True)
    port = page.url.split(":")[2].partition("/")[0]
    assert "Choose another" in run_cli("label", "scans", "--labels", "other.csv", "--port", port, fails=True)


def test_a_killed_server_loses_no_label_that_it_confirmed(truth):
    command, saved = [sys.executable, "-m", "evae", "label", "scans", "--labels", "labels.csv", *CLASSES], {}
    for seed in range(3):
        with subprocess.Popen([*command, "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
            page = Client(server.stdout.readline().split()[-1])
            state = page.get()
            threading.Timer(random.Random(seed).uniform(0.03, 0.08), server.kill).start()
            with suppress(OSError, HTTPException, ValueError):
                for _ in range(15):
                    pick = state["picks"][0]
                    state = page.send("label", seen={pick["row"]: ""}, label=truth[pick["id"]])["state"]
                    saved[pick["id"]] = truth[pick["id"]]
        assert saved.items() <= as_fit_reads().items() <= truth.items()
    assert saved
