"""Label sheets, as people and their programs save them."""

import csv
import io
import unicodedata

import numpy as np
import openpyxl
import pytest
from helpers import image_folder, labels_by_id, noise
from hypothesis import given
from hypothesis import strategies as st

import evae
from evae.data import names
from evae.data.sheets.tables import read_tables
from evae.report import spreadsheets

EXPECTED = {
    "p1/007.png": "Tumor",
    "p1/scan b.png": "None",
    "p2/Müller.PNG": "Tumor",
    "p2/x.png": None,
    "p3/y.png": None,
}
ROWS = [["p1/007.png", "Tumor"], ["p1/scan b.png", "None"], ["p2/Müller.PNG", "Tumor"], ["p2/x.png", ""]]
HEADER = ["file", "label"]


@pytest.fixture
def read(tmp_path):
    image_folder(tmp_path / "scans", EXPECTED)

    def read(content, name="labels.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return evae.read(tmp_path / "scans", labels=tmp_path / name, **options)

    return read


def text(rows, **dialect):
    content = io.StringIO()
    csv.writer(content, **dialect).writerows(rows)
    return content.getvalue()


def workbook(*sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_forms(read, encoding, delimiter, line_end):
    rows = [["Labels, second round; final"], [], HEADER, ROWS[0], ["", ""], *ROWS[1:]]
    assert labels_by_id(read(text(rows, delimiter=delimiter, lineterminator=line_end).encode(encoding))) == EXPECTED


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [["Datei", "Befund"], *ROWS],
        [[" Filename ", "Class"], *ROWS, HEADER],
        [["diagnosis", "notes", "image_id"], *([label, "seen, twice", id] for id, label in ROWS)],
        [["", "id", "path", "label"], *([number, number + 5, *row] for number, row in enumerate(ROWS))],
        [["Study:", "Class of 2026"], ["Date", "today"], HEADER, *ROWS],
        [HEADER, *ROWS, *ROWS],
    ],
)
@pytest.mark.parametrize("name", ["labels.csv", "labels.xlsx"])
def test_layouts(read, rows, name):
    content = text(rows) if name.endswith("csv") else workbook([["About this file"]], rows)
    assert labels_by_id(read(content, name)) == EXPECTED


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "scan b", "Müller", "x"],
        [7, " SCAN B.png ", unicodedata.normalize("NFD", "müller.png"), "x.png"],
        ["7.0", "p1\\scan b.png", "C:\\data\\scans\\p2\\Müller.PNG", "./p2/x.png"],
    ],
)
def test_ids_are_matched_where_only_one_file_fits(read, ids):
    rows = [HEADER, *([id, label] for id, (_, label) in zip(ids, ROWS, strict=True))]
    assert labels_by_id(read(text(rows))) == labels_by_id(read(workbook(rows), "labels.xlsx")) == EXPECTED


def test_classes(read):
    data = read("file,label\n007,1\nscan b,1.0\nMüller,NA\nx,0\n")
    assert list(labels_by_id(data).values()) == ["1", "1", "NA", "0", None]
    data = read("file,label\n007,Tumor\nscan b,tumor \nMüller,Tumor\nghost,cyst\n")
    assert data.classes == ["Tumor"]
    assert (
        "one class" in " ".join(data.notes) and "1 rows of labels.csv match no image: 'ghost' (line 5)" in data.notes[0]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\n007,a\np1/007.png,b\n", "two labels: 'a' on line 2 and 'b' on line 3"),
        ("file,label,diagnosis\n007,a,b\n", "--label-column"),
        ("file,image,label\nx.png,y.png,a\n", "--id-column"),
        ("file,label\nghost,a\n", "No row"),
        ("file,label\nx,mass, benign\n", "line 2 has more cells"),
        ('file,label\nx,"a\ny,b\n', "quotation mark"),
        ("file,label\nx,#N/A\ny,b\n", "spreadsheet error"),
        ("file,label,split\nx,a,train\ny,b,tset\n", "not 'tset'"),
        ("", "no table"),
    ],
)
def test_what_is_ambiguous_is_an_error(read, content, message):
    with pytest.raises(evae.EvaeError, match=message):
        read(content)


def test_an_id_that_fits_two_files_is_an_error(read, tmp_path):
    image_folder(tmp_path / "scans", ["p3/x.png"])
    with pytest.raises(evae.EvaeError, match=r"could mean p2/x.png, p3/x.png"):
        read("file,label\nx.png,a\n")


def test_a_merged_cell_labels_all_its_rows(read):
    book, content = openpyxl.load_workbook(io.BytesIO(workbook([HEADER, ["x", "a"], ["y"], ["007"]]))), io.BytesIO()
    book.worksheets[1].merge_cells("B2:B3")
    book.save(content)
    assert list(labels_by_id(read(content.getvalue(), "labels.xlsx")).values()) == [None, None, None, "a", "a"]


def test_a_sheet_may_label_whole_folders(read):
    assert list(labels_by_id(read("patient,label\np1,a\nP3,b\n")).values()) == ["a", "a", None, None, "b"]


def test_columns_can_be_named(read):
    assert labels_by_id(read("a,b,label,mine\nx,y,p,q\n", id_column="b", label_column="Mine"))["p3/y.png"] == "q"


def test_no_group_is_on_both_sides_of_a_split(read):
    sheet = "file,label,patient,split\n007,a,1,train\nscan b,b,01,test\nx,a,2,train\n"
    assert read(sheet, group="patient").ids == ["p2/Müller.PNG", "p2/x.png", "p3/y.png"]
    assert read(sheet, group="patient", split="test").ids == ["p1/scan b.png"]


def test_a_sheet_for_an_array(tmp_path):
    np.save(tmp_path / "a.npy", noise((3, 8, 8)))

    def read(content):
        (tmp_path / "labels.csv").write_text(content)
        return list(labels_by_id(evae.read(tmp_path / "a.npy", labels=tmp_path / "labels.csv")).values())

    assert read("id,label\n2,b\n0,a\n") == ["a", None, "b"]
    assert read("label\n2\n0\n1\n") == read("label,run\n2,a\n0,a\n1,b\n") == ["2", "0", "1"]
    with pytest.raises(evae.EvaeError, match="count from 0"):
        read("id,label\n1,a\n2,b\n3,a\n")


@given(st.text(st.characters(codec="utf-8"), max_size=12))
def test_written_cells_never_run_as_formulas_and_read_back_the_same(name):
    cell = spreadsheets.cell(name)
    assert not cell.lstrip(" ").startswith(names.FORMULA_STARTS) or names.as_number(cell) is not None
    assert names.folded(cell) == names.folded(name)


def test_a_byte_order_mark_is_believed_whatever_the_text(read):
    rows = [["id", "label"], *([name, "$\\frac$ 肺炎 <&>"] for name in EXPECTED)] + [["-(1) <>,'", "=1+1"]] * 50
    assert read(text(rows).encode("utf-8-sig")).classes == ["$\\frac$ 肺炎 <&>"]


@given(st.text(st.characters(categories=["L", "N", "S"]), min_size=1, max_size=6), st.sampled_from([0, 3, 300]))
def test_utf8_needs_no_byte_order_mark(tmp_path_factory, name, before):
    rows = [HEADER, *([f"a/b/IM-{number}.png", "normal"] for number in range(before)), ["last.png", name]]
    path = tmp_path_factory.mktemp("sheet") / "labels.csv"
    path.write_bytes(text(rows).encode())
    assert [*next(read_tables(path)).values()] == rows


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_long_sheets_only_accent_counts(tmp_path, encoding):
    rows = [HEADER, *([f"scan-{number}.png", "normal"] for number in range(12_000)), ["last.png", "lésion"]]
    (tmp_path / "labels.csv").write_bytes(text(rows).encode(encoding))
    assert [*next(read_tables(tmp_path / "labels.csv")).values()] == rows


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("niño", "cp1252"),
        ("épanchement", "cp1252"),
        ("größe", "cp1252"),
        ("пневмония", "cp1251"),
        ("肺炎あり", "cp932"),
    ],
)
def test_an_older_encoding_is_guessed_and_named(read, caplog, name, encoding):
    assert read(text([HEADER, ["p1/007.png", name], ["p2/x.png", name]]).encode(encoding)).classes == [name]
    assert "was read as" in caplog.text
