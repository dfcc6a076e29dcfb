"""`evae label`, in a browser."""

import errno
from pathlib import Path

import numpy as np
import pytest
from helpers import bars, labels_by_id, read_csv, save_image, slow
from labelling import NAMES, folder_of_bars, labelling
from playwright.sync_api import expect
from scans import dicom, series

import evae

CLASSES = ("--classes", ",".join(NAMES))
PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}
DOUBLE_CLICK = 420
expect.set_options(timeout=20_000)


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return folder_of_bars(tmp_path / "scans", 40)


def opened(browser, url, **options):
    """It fails on an error in the page, and on a request to any other place."""
    page, problems = browser.new_context(**options).new_page(), []
    page.on("request", lambda request: request.url.startswith((url, "data:")) or problems.append(request.url))
    page.on("pageerror", problems.append)
    page.goto(url)
    page.problems = problems
    expect(page.locator("#stage canvas")).to_be_visible()
    return page


def shown(page):
    expect(page.locator("#stage canvas")).to_be_visible()
    return page.inner_text("#id")


def press(page, *keys):
    """Returns the image that was on screen, once what the keys did is saved."""
    id = shown(page)
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#saved")).to_contain_text("Saved in")
    return id


def sheet():
    return {row["id"]: row["label"] for row in read_csv(Path("labels.csv")) if row["label"]}


@pytest.mark.parametrize(("kind", "touch"), [("pictures", False), slow("dicom", True), slow("volumes", True)])
def test_from_an_empty_sheet_to_predictions(tmp_path, monkeypatch, browser, kind, touch):
    monkeypatch.chdir(tmp_path)
    images, names = bars(15)[0], ['<b id="injected">', "upright", "square"]
    for number, image in enumerate(images):
        if kind == "pictures":
            save_image(Path(f"scans/{number} <i>.png"), image)
        elif kind == "dicom":
            dicom(Path(f"scans/{number} cr.dcm"), image.astype(np.uint16) * 9, PatientID=str(number))
        else:
            series(Path(f"scans/{number} ct"), np.stack([image.astype(np.uint16) * n for n in range(1, 7)]))
    with labelling(monkeypatch, "scans", "--labels", "labels.csv", "--steps", 2, "--width", 0.1) as client:
        page, given = opened(browser, client.url, **PHONE if touch else {}), {}
        for name in names:
            page.tap("#add input") if touch else page.keyboard.press("n")
            page.keyboard.type(name)
            page.tap("#add button") if touch else page.keyboard.press("Enter")
        expect(page.locator("#choices button")).to_have_count(3)
        if kind == "volumes":
            before = page.evaluate("document.querySelector('canvas').toDataURL()")
            page.tap("#slice", position={"x": 2, "y": 8}) if touch else page.keyboard.press("ArrowDown")
            expect(page.locator("#slice + output")).to_have_text("1/6" if touch else "3/6")
            assert page.evaluate("document.querySelector('canvas').toDataURL()") != before
        for _ in range(6):
            number = int((id := shown(page)).split()[0]) % 3
            given[id] = names[number]
            page.locator("#choices button").nth(number).tap() if touch else page.keyboard.press(str(number + 1))
            page.wait_for_timeout(DOUBLE_CLICK * touch)
        expect(page.locator("#count")).to_contain_text("6 of 15")
        page.tap("#train") if touch else page.keyboard.press("t")
        expect(page.locator("#predictions")).to_be_visible(timeout=120_000)
        with page.expect_download() as download:
            page.click("#predictions")
        rows = read_csv(Path(download.value.path()))
        assert len(rows) == 15 and {row["label"] for row in rows} <= {*names}
        assert "6 of them labelled" in client.fetch(page.get_attribute("#report", "href"))[2].decode()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not page.locator("#injected").count() and not page.problems
    labels = labels_by_id(evae.read("scans", labels="labels.csv"))
    assert {id.strip(): label for id, label in labels.items() if label} == {
        id.strip(): each for id, each in given.items()
    }


def test_reload_back_two_tabs_a_double_click_a_full_disk_and_a_stopped_server(truth, monkeypatch, browser):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with labelling(monkeypatch, "scans", "--labels", "labels.csv", *CLASSES) as client:
        page = opened(browser, client.url)
        expected = {press(page, "1"): "level", press(page, "c"): "?"}
        skipped, undone = press(page, "s"), press(page, "2")
        press(page, "u")
        expect(page.locator("#id")).to_have_text(undone)
        page.dblclick("#choices button >> nth=2")
        expected[undone] = "square"
        expect(page.locator("#count")).to_contain_text("2 of 40")
        assert {row["picked"] for row in read_csv(Path("labels.csv"))} <= {"random", "model"}
        for move in (page.reload, lambda: (page.goto("about:blank"), page.go_back())):
            move()
            assert shown(page) not in (skipped, *expected) and sheet() == expected
        page.keyboard.press("r")
        expect(page.locator(".tile")).to_have_count(3)
        page.go_back()
        assert shown(page) and not page.problems

        other = opened(browser, client.url + "#label")
        for each in (page, other):  # Both open the same image.
            each.keyboard.press("r")
            each.click(f"[aria-label='Open {undone}']")
            expect(each.locator("#id")).to_have_text(undone)
        expected[press(other, "2")] = "upright"
        page.keyboard.press("1")
        expect(page.locator("#error")).to_contain_text(f"Not saved: {undone}. {undone} was labelled upright in another")

        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", full)
            lost = shown(page)
            page.keyboard.press("1")
            expect(page.locator("#error")).to_contain_text(f"Not saved: {lost}. labels.csv cannot be written: No space")
        expected[press(page, "3")] = "square"
        expect(page.locator("#error")).to_be_hidden()
        lost = shown(page)
    page.keyboard.press("1")
    expect(page.locator("#error")).to_contain_text(f"Not saved: {lost}. evae does not answer")
    assert sheet() == expected and page.inner_text("#saved") == "Not saved"


def test_a_grid_of_look_alikes_is_confirmed_and_corrected(truth, monkeypatch, browser):
    with labelling(monkeypatch, "scans", "--labels", "labels.csv", *CLASSES) as client:
        page = opened(browser, client.url)
        first = press(page, "1")
        client.until(lambda state: state["advised"] == state["version"])
        page.keyboard.press("g")
        expect(page.locator(".tile")).to_have_count(18)
        ids = [each.get_attribute("title") for each in page.locator(".pick").all()]
        page.click(".pick >> nth=0")
        page.keyboard.press("Enter")
        expect(page.locator("#count")).to_contain_text("18 of 40")
        page.click(".pick >> nth=0")
        page.keyboard.press("3")
        expect(page.locator("#count")).to_contain_text("19 of 40")
        assert sheet() == dict.fromkeys([first, *ids], "level") | {ids[0]: "square"} and not page.problems


def test_zoom_and_the_window_change_the_picture(truth, monkeypatch, browser):
    corner = "document.querySelector('canvas').getContext('2d').getImageData(0, 0, 1, 1).data[0]"
    with labelling(monkeypatch, "scans", "--labels", "labels.csv") as client:
        page = opened(browser, client.url)
        dark, width = page.evaluate(corner), page.locator("canvas").bounding_box()["width"]
        for _ in range(2):
            page.keyboard.press("+")
        page.fill("#level", "0")
        assert page.locator("canvas").bounding_box()["width"] == pytest.approx(2 * width, 0.01)
        assert page.evaluate(corner) == pytest.approx(dark + 127.5, abs=1)
        page.keyboard.press("v")
        assert page.evaluate(corner) == dark


@pytest.mark.parametrize(
    ("options", "keys", "labels"),
    [
        (("--task", "multilabel", *CLASSES), [["3", "1", "Enter"], ["Enter"]], ["level|square", "No Finding"]),
        (("--task", "regression"), [[*"-1,5", "Enter"], [*"20", "Enter"]], ["-1.5", "20"]),
        (("--order", "mild,bad"), [["2"], ["1"]], ["bad", "mild"]),
    ],
)
def test_findings_numbers_and_grades(truth, monkeypatch, browser, options, keys, labels):
    with labelling(monkeypatch, "scans", "--labels", "labels.csv", *options) as client:
        page = opened(browser, client.url)
        ids, task = [press(page, *each) for each in keys], client.get()["task"]
        state = client.until(lambda state: state["advised"] == state["version"] or state["notes"])
        assert sheet() == dict(zip(ids, labels, strict=True)) and not page.problems and not state["notes"]
    with labelling(monkeypatch, "scans", "--labels", "labels.csv") as again:
        assert (again.get()["task"], again.get()["classes"]) == (task, state["classes"])
