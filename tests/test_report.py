import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import bars, labels_by_id, save_image

import evae

NAMES = ['<b id="injected">&', "=1+1", "$\\frac$ 肺炎"]
TINY = {"steps": 3, "batch_size": 8, "width": 0.1}


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A folder with awkward names, a sheet of labels, and a run."""
    folder, (x, y) = tmp_path_factory.mktemp("reported"), bars(100)
    for number, image in enumerate(x):
        save_image(folder / f"scans/-{number} <i>,'.png", image)
    (folder / "scans/torn.png").write_bytes(next(folder.glob("scans/*")).read_bytes()[:60])
    rows = [f'"-{n} <i>,\'.png","{NAMES[y[n]].replace(chr(34), 2 * chr(34))}"\n' for n in range(60)]
    (folder / "labels.csv").write_text("id,label\n" + "".join(rows), encoding="utf-8-sig")
    data = evae.read(folder / "scans", labels=folder / "labels.csv")
    return evae.EVAE(steps=40, batch_size=16, width=0.25).fit(data, out=folder / "run"), folder


def test_the_report_in_a_browser(reported, browser):
    model, folder = reported
    page, problems = browser.new_page(), []
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request.url)
    )
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.goto((folder / "run/report.html").as_uri())
    assert f"{model.estimate_['balanced_accuracy'][0]:.1%}" == page.inner_text("#verdict .headline b")
    assert "12 images held out" in page.inner_text("#verdict") and "too little time" in page.inner_text("#comparison")
    assert page.locator("#classes tr > th:first-child").all_inner_texts()[1:] == model.classes_.tolist()
    assert not page.locator("#injected").count() and "torn.png" in page.inner_text("#skipped")
    assert page.evaluate("[...document.images].every(image => !image.src || image.naturalWidth)")

    page.click("#odd .zoom >> nth=0")
    assert page.inner_text("#large span") == page.inner_text("#odd .id >> nth=0")
    page.keyboard.press("Escape")

    page.focus("#dots")
    visited = []
    for key in ("ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
        visited.append(page.inner_text("#tip .id"))
    assert len({*visited}) == 2
    dot = page.locator("circle").last
    dot.hover()
    assert page.inner_text("#tip .id") == dot.get_attribute("data-id") and page.is_visible("#tip div")
    before = page.get_attribute(".frames img:visible", "src")
    page.fill("#slider", "0")
    assert (
        page.locator(".frames img:visible").count() == 2 and page.get_attribute(".frames img:visible", "src") != before
    )

    assert page.is_disabled("#download")
    for number, name in enumerate(NAMES):
        page.locator("#suggested select").nth(number).select_option(name)
    for move in (page.reload, lambda: (page.goto("about:blank"), page.go_back())):
        move()
        assert page.inner_text("#picked").startswith("3 of") and page.is_enabled("#download")
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(folder / "new.csv")
    assert '"=' not in (folder / "new.csv").read_text() and '"-' not in (folder / "new.csv").read_text()
    labels = labels_by_id(evae.read(folder / "scans", labels=[folder / "labels.csv", folder / "new.csv"]))
    assert [labels[id] for id in page.locator("#suggested .id").all_inner_texts()[:4]] == [*NAMES, None]

    assert not problems


def test_the_report_on_a_phone_and_in_print(reported, browser):
    page = browser.new_page(viewport={"width": 360, "height": 800}, has_touch=True, is_mobile=True)
    page.goto((reported[1] / "run/report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("circle").last.tap()
    assert page.is_visible("#tip div") and page.inner_text("#tip .id").endswith(".png")

    page.set_viewport_size({"width": 700, "height": 1000})  # A4, within its margins.
    page.emulate_media(media="print")
    assert page.locator(".legend button:visible").all_inner_texts() == reported[0].classes_.tolist()
    assert page.locator("#classes th:visible").count() == 9 and page.evaluate("document.body.scrollWidth") <= 700
    assert page.pdf(format="A4").startswith(b"%PDF")


def test_the_report_is_rewritten_from_the_run_alone(reported, run_cli, tmp_path):
    run = shutil.copytree(reported[1] / "run", tmp_path / "run")
    first = (run / "report.html").read_bytes()
    (run / "report.html").unlink()
    run_cli("report", run)
    assert (run / "report.html").read_bytes() == first


def test_the_same_results_as_data_frames_and_figures(reported, trained):
    model = reported[0]
    table = model.per_class()
    assert table["class"].tolist() == model.classes_.tolist() and table.images.sum() == 12
    assert ((table.recall_low <= table.recall + 1e-9) & (table.recall <= table.recall_high + 1e-9)).all()
    figures = trained[0].figures(*bars(30, seed=1))
    assert set(figures) == {"confusion", "reliability", "roc", "precision-recall", "training", "map"}
    figures["map"].savefig(content := io.BytesIO(), format="png")
    assert content.tell() > 1000
    with pytest.raises(evae.EvaeError, match="held no labels out"):
        trained[0].per_class()


def test_results_on_other_images_leave_out_those_that_were_taught(trained, tmp_path):
    assert trained[0].per_class(*bars(150)).images.sum() == 120
    trained[0].report(tmp_path / "test.html", *bars(150))
    assert "120 images whose labels it was never given" in (tmp_path / "test.html").read_text()


@pytest.mark.parametrize(
    ("options", "shape", "count", "words"),
    [
        ({"keep_labels": 0}, (12, 12), 40, "cannot classify"),
        ({"method": "bnn"}, (12, 12, 3), 40, "has not been measured"),
        ({}, (8, 9, 10), 3, "Every image has a label"),
    ],
)
def test_every_kind_of_run_gets_a_report(options, shape, count, words, tmp_path):
    evae.Baseline(**{"method": "evae"} | options, **TINY).fit(*bars(count, shape), out=tmp_path)
    assert words in (tmp_path / "report.html").read_text()


def test_a_run_of_format_1_gets_a_report_and_outliers(tmp_path):
    folder = Path(__file__).parent / "released/1-grey"
    model, images = evae.load(folder), np.load(folder / "expected.npz")["images"]
    model.report(tmp_path / "report.html")
    assert "holds no look at single images" in (tmp_path / "report.html").read_text()
    assert np.isfinite(model.outliers(images).score).all()


def test_the_report_of_a_replaced_run_does_not_stay(trained, tmp_path):
    run = shutil.copytree(trained[1], tmp_path / "run")
    evae.Baseline("vae", **TINY).fit(bars(9)[0]).save(run, overwrite=True)
    assert not (run / "report.html").exists()


def test_test_images_are_never_offered_for_labelling(tmp_path, run_cli):
    (x, y), (test_x, test_y) = bars(40), bars(30, seed=1)
    np.savez("bars.npz", x_train=x, y_train=y, x_test=test_x, y_test=test_y)
    run_cli("fit", "bars.npz", "--keep-labels", 9, "--steps", 3, "--width", 0.1, "--out", "run")
    run_cli("report", "run", "bars.npz", "--out", "test.html")
    assert "<select" in Path("run/report.html").read_text() and "<select" not in Path("test.html").read_text()
    assert "Wrote 31 images" in run_cli("suggest", "run", "bars.npz", "-n", 99, "--out", "next.csv")


def test_a_report_on_images_without_labels(trained, tmp_path):
    trained[0].report(tmp_path / "new.html", bars(30, seed=1)[0])
    assert "None was checked" in (tmp_path / "new.html").read_text()
