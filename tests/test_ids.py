"""Which files a sheet's rows mean, and what its other columns say."""

import tracemalloc

import openpyxl
import pytest
from helpers import image_folder, labels_by_id, write_sheet

import evae

NUMBERED = [f"{n}.png" for n in range(1, 7)]


@pytest.fixture
def read(tmp_path):
    def read(names, header, rows, **options):
        image_folder(tmp_path / "site/scans", names)
        return evae.read(tmp_path / "site/scans", labels=write_sheet(tmp_path / "l.csv", header, rows), **options)

    return read


def known(data):
    return {id: label for id, label in labels_by_id(data).items() if label}


def test_ids_that_fit_folders_exactly_win_over_files_that_fit_loosely(read):
    names = [f"{n // 2 + 1:02}/{n + 1:04}.png" for n in range(6)]
    data = read(names, "id,label", [("01", "a"), ("02", "b"), ("03", "a")])
    assert data.labels.tolist() == [0, 0, 1, 1, 0, 0] and len(set(data.groups)) == 3
    with pytest.raises(evae.EvaeError, match="both files and folders"):
        read(names, "id,label", [(1, "a"), (2, "b"), (3, "a")])


@pytest.mark.parametrize("title", ["", "id", "index", "No."])
def test_a_row_counter_never_outranks_a_column_that_names_images(read, title):
    assert known(read(NUMBERED, f"{title},image,label", [(1, "6", "a"), (2, "4", "b")])) == {"6.png": "a", "4.png": "b"}
    with pytest.raises(evae.EvaeError, match=r"No (row|column)"):
        read(NUMBERED, f"{title},name,label", [(1, "x.png", "a"), (2, "y.png", "b")])


def test_a_row_counter_loses_to_patients_folders(read):
    names = ["007/1.png", "007/2.png", "009/3.png"]
    assert list(known(read(names, "id,patient,label", [(1, 9, "a"), (2, 7, "b")])).values()) == ["b", "b", "a"]


def test_an_untitled_counter_beside_unknown_ids_is_a_question(read):
    with pytest.raises(evae.EvaeError, match="--id-column"):
        read(NUMBERED, ",accession,label", [(1, "A77", "a"), (2, "A12", "b")])


def test_ids_that_are_a_run_of_numbers_still_name_numbered_files(read):
    assert known(read(NUMBERED, "id,age,label", [(1, 5, "a"), (2, 3, "b")])) == {"1.png": "a", "2.png": "b"}


@pytest.mark.parametrize("path", ["other/2.png", "C:\\data\\old\\2.png", "/x/elsewhere/scans/2.png"])
def test_a_row_that_names_another_folder_matches_nothing(read, path):
    data = read(NUMBERED, "file,label", [("/x/site/scans/1.png", "a"), (path, "b")])
    assert known(data) == {"1.png": "a"} and "1 rows of l.csv match no image" in data.notes[0]


@pytest.mark.parametrize(
    "cell", ["/data/upload/12/0a1b2c3d-my_scan_1.png", "/data/local-files/?d=scans/my%20scan%20(1).png"]
)
def test_label_studios_names(read, cell):
    assert known(read(["my scan (1).png", *NUMBERED], "id,image,choice", [(1, cell, "a")])) == {"my scan (1).png": "a"}


def test_a_patients_id_may_be_the_start_of_the_files_names(read):
    data = read(["A1_l.png", "A1_r.png", "A12_l.png", "A3_l.png"], "patient,label", [("A1", "x"), ("A12", "y")])
    assert known(data) == {"A12_l.png": "y", "A1_l.png": "x", "A1_r.png": "x"} and data.groups[1] == data.groups[2]


def test_words_for_no_label_and_codes(read):
    cells = ["n/a", "?", "Unlabelled", "038", "250.10", "NA"]
    data = read(NUMBERED, "file,label", zip(NUMBERED, cells, strict=True))
    assert list(labels_by_id(data).values()) == [None, None, None, "038", "250.10", "NA"]
    assert read(NUMBERED, "file,label", [("1.png", "1.0"), ("2.png", "0.0")]).classes == ["0", "1"]


@pytest.mark.parametrize("title", ["patient", "Patient ID", "subject", "participant_id", "lesion_id"])
def test_a_column_of_patients_is_the_group(read, title):
    data = read(
        NUMBERED,
        f"file,{title},outcome",
        [(name, ["p", "q", "n/a"][n // 2], "ab"[n % 2]) for n, name in enumerate(NUMBERED)],
    )
    assert data.groups.tolist() == ["p", "p", "q", "q", "", ""] and data.classes == ["a", "b"]
    assert title in data.notes[0]


@pytest.mark.parametrize(
    ("title", "train", "test"),
    [
        ("Data split", "", "holdout"),
        ("usage", "Training set", "Test set"),
        ("cohort", "train", "Held-out"),
        ("set", "", "TEST"),
    ],
)
def test_a_split_column_under_any_title(read, title, train, test):
    rows = [(name, "ab"[n % 2], test if n > 3 else train) for n, name in enumerate(NUMBERED)]
    assert read(NUMBERED, f"file,outcome,{title}", rows).ids == NUMBERED[:4]


@pytest.mark.parametrize(
    ("title", "cells"),
    [("split", "01"), ("is_test", ["TRUE", "FALSE"]), ("partition", "AB"), ("use", ["train", "test", "drop"])],
)
def test_a_split_that_is_not_plain_is_a_question(read, title, cells):
    with pytest.raises(evae.EvaeError, match=r"train(, val)? and test"):
        read(NUMBERED, f"file,label,{title}", [(name, "a", cells[n % len(cells)]) for n, name in enumerate(NUMBERED)])


def test_the_column_called_split_wins_and_folds_are_mentioned(read):
    rows = [("1.png", "a", "test", "train", 3), ("2.png", "b", "train", "test", 4)]
    data = read(NUMBERED[:2], "file,label,source_split,split,fold", rows)
    assert data.ids == ["1.png"] and "'fold'" in data.notes[0]


@pytest.mark.parametrize("later", ["", '"fine"'])
@pytest.mark.parametrize("line", [3, 5])
def test_an_open_quote_is_named_by_its_line(tmp_path, line, later):
    image_folder(tmp_path / "scans", NUMBERED)
    notes = ['"see report' if number == line else later * (number > line) for number in range(2, 6)]
    (tmp_path / "l.csv").write_text(
        "\n".join(["file,label,notes", *(f"{n + 1}.png,a,{note}" for n, note in enumerate(notes))])
    )
    with pytest.raises(evae.EvaeError, match=f"line {line} "):
        evae.read(tmp_path / "scans", labels=tmp_path / "l.csv")


def test_a_stray_space_far_down_a_workbook_is_not_held_row_by_row(tmp_path):
    book = openpyxl.Workbook()
    book.active["B2"], book.active["C2"], book.active["B3"], book.active["C3"] = "file", "label", "1.png", "a"
    book.active["C4"], book.active["B4"], book.active["D100000"] = "b", "ghost.png", " "
    book.active["B5"] = "2.png"
    book.active.merge_cells("C4:C5")
    book.save(tmp_path / "l.xlsx")
    image_folder(tmp_path / "scans", NUMBERED)
    evae.read(tmp_path / "scans", labels=tmp_path / "l.xlsx")
    tracemalloc.start()
    data = evae.read(tmp_path / "scans", labels=tmp_path / "l.xlsx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert known(data) == {"1.png": "a", "2.png": "b"} and "(line 4)" in data.notes[0] and peak < 2e6
