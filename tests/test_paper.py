import json
import shutil

import numpy as np
import pytest
from helpers import read_csv, slow
from PIL import Image
from scipy import stats

import evae
from evae import cli
from evae.experiments import EXPERIMENTS, runs


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    options = f"--alpha 0,0.125,diverse --steps 3 --width 0.1 --keep-labels 20 --out {out}"
    assert cli.run(["sweep", "digits", *options.split()]) == 0
    return out


def check_against_its_run(row, results):
    folders = {json.loads(path.read_text())["seconds"]: path.parent for path in results.glob("runs/*/result.json")}
    (folder,) = (each for seconds, each in folders.items() if f"{seconds:.7g}" == row["seconds"])
    again = evae.load(folder).evaluate(evae.read("digits", split="test"), likelihood_images=500)
    expected = {"error": again.get("error"), "elbo_base": again.get("elbo", {}).get("base")}
    expected = {key: value for key, value in expected.items() if value is not None}
    assert expected and {key: float(row[key]) for key in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", [name if name == "training-time" else slow(name) for name in EXPERIMENTS])
def test_each_experiment_writes_numbers_and_a_picture_and_skips_finished_cells(run_cli, results, name, monkeypatch):
    printed = run_cli("reproduce", name, "--quick", "--out", results)
    rows = read_csv(results / f"{name}.csv")
    assert len(rows) >= 3 and np.ptp(Image.open(results / f"{name}.png")) > 200
    if name == "training-time":  # Its rows are training curves, which rise.
        assert float(rows[-1]["elbo"]) > float(next(row for row in rows if row["model"] == rows[-1]["model"])["elbo"])
    else:
        check_against_its_run(rows[-1], results)
        assert all(float(row["nll_base"]) <= -float(row["elbo_base"]) for row in rows if row.get("elbo_base"))
    monkeypatch.delattr(runs, "complete")
    assert run_cli("reproduce", name, "--quick", "--out", results) == printed
    assert name in run_cli("reproduce", "--help").replace("-\n", "-").replace(" ", "")


def test_a_sweep_compares_its_runs_and_does_not_reuse_another_sweeps(run_cli, swept):
    rows = read_csv(swept / "sweep.csv")
    assert [row["alpha_given"] for row in rows] == ["0", "0.125", "diverse"]
    assert (swept / "index.html").read_text().count("data:image/png") == 6
    run_cli("sweep", "digits", "--alpha", "0", "--steps", 2, "--width", 0.1, "--out", shutil.copytree(swept, "again"))
    assert read_csv(type(swept)("again/sweep.csv"))[0]["steps"] == "2"


def test_the_study_from_page_to_anova(run_cli, swept, tmp_path, browser):
    run_cli("study", "build", swept, "--pairs", 2)
    html, key = (tmp_path / "study.html").read_text(), json.loads((tmp_path / "study.key.json").read_text())
    assert "diverse" not in html and "0.125" not in html
    assert "already exists" in run_cli("study", "build", swept, fails=True)
    given, orders, requests = {alpha: [] for alpha in key.values()}, set(), []
    for number, rater in enumerate(['=A "1", x', "Zoë", "third", "fourth"]):
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.clock.install()
        page.goto((tmp_path / "study.html").as_uri())
        page.fill("#rater", rater)
        page.click("text=Start")
        page.clock.fast_forward(500)
        page.dblclick("[data-rating='5']")
        page.reload()
        assert page.inner_text("#count").startswith("2 of")
        page.click("#back")
        order, scores = page.evaluate("order.map(number => every[number].code)"), {alpha: [] for alpha in given}
        for position, code in enumerate(order):
            assert page.get_attribute("#pair", "src") == page.evaluate(f"every[order[{position}]].picture")
            page.clock.fast_forward(500)
            scores[key[code]].append(1 + list(given).index(key[code]) + number % 3)
            page.click(f"[data-rating='{scores[key[code]][-1]}']")
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / f"{number}.csv")
        assert download.value.suggested_filename in page.inner_text("#saved")
        orders.add(tuple(order))
        for alpha, each in scores.items():
            given[alpha].append(np.mean(each))
    assert len(orders) > 1 and all(url.startswith(("file:", "data:", "blob:")) for url in requests)
    assert "\"'=A" in (tmp_path / "0.csv").read_text()
    found = json.loads(run_cli("study", "analyse", *(f"{number}.csv" for number in (0, 1, 2, 3, 3)), "--json"))
    assert found["by_alpha"] == {alpha: {"mean": np.mean(each), "raters": 4} for alpha, each in given.items()}
    assert found["anova"]["F"] == pytest.approx(stats.f_oneway(*given.values()).statistic)


@pytest.mark.parametrize(
    ("line", "message"), [("b,x,6", "from 1 to 5"), ("b,z,1", "another study"), ("a,x,2", "twice")]
)
def test_bad_ratings_are_named(run_cli, tmp_path, line, message):
    (tmp_path / "study.key.json").write_text('{"x": "0"}')
    (tmp_path / "r.csv").write_text(f"rater,item,rating\na,x,1\n{line}\n")
    error = run_cli("study", "analyse", "r.csv", fails=True)
    assert message in error and "line 3" in error
