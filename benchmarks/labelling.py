"""`evae label`: what its picks are worth, how soon it answers, and what a kill costs. Timings need chromium."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

import numpy as np
import pandas as pd
from scan_sets import SEEDS, ScanSet, main, quickly

import evae

_LABELS, _PRESSES = 100, 150
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def served(data: Path, sheet: Path, *options: object, **variables: str) -> Iterator[tuple[str, subprocess.Popen]]:
    command = [sys.executable, "-m", "evae", "label", data, "--labels", sheet, "--no-browser", *options]
    with subprocess.Popen(
        [*map(str, command)], stdout=subprocess.PIPE, text=True, env=os.environ | variables
    ) as server:
        try:
            yield server.stdout.readline().split()[-1], server
        finally:
            server.kill()


def ask(url: str, **command: object) -> dict:
    path, body = ("command", json.dumps(command).encode()) if command else ("state", None)
    with _OPENER.open(url + path, body) as response:
        found = json.load(response)
    return found.get("state", found)


def caught_up(url: str) -> dict:
    while (state := ask(url))["advised"] < state["version"]:
        time.sleep(0.02)
    return state


def emptied(scans: ScanSet, folder: str) -> tuple[Path, dict[str, str]]:
    """The set's sheet without its labels, and those."""
    sheet = pd.read_csv(scans.folder / "labels.csv")
    sheet.filter(["file", "split", "patient"]).assign(label="").to_csv(path := Path(folder, "labels.csv"), index=False)
    return path, dict(zip(sheet.file, sheet.label, strict=True))


def picks(sets: list[ScanSet]) -> None:
    """With cached features. The script answers four images at a time, and then lets the model catch up."""
    means = []
    for scans in sets:
        found = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                (sheet, truth), classes = emptied(scans, folder), ",".join(scans.train.classes)
                with served(scans.folder / "images", sheet, "--classes", classes, "--seed", seed) as (url, _):
                    _OPENER.open(url + "plane/0").close()
                    for _ in range(_LABELS // 4):
                        for pick in caught_up(url)["picks"]:
                            ask(url, do="label", seen={pick["row"]: ""}, label=truth[pick["id"]], picked=pick["picked"])
                picked = evae.read(scans.folder / "images", labels=sheet)
            hidden = np.random.default_rng(seed).permutation(len(picked))[_LABELS:]
            drawn = scans.train.with_targets(scans.train.targets.without(hidden))
            results = (quickly(each).evaluate(scans.test, likelihood_images=0) for each in (picked, drawn))
            found.append([100 * each["balanced_accuracy"] for each in results])
        means.append(np.mean(found, 0))
        print(f"{scans.folder.name}: picked {means[-1][0]:.1f}, random {means[-1][1]:.1f}", flush=True)
    print("Mean: picked {:.1f}, random {:.1f}".format(*np.mean(means, 0)))


# From a key press until a frame has been drawn with another image in it.
_WATCH = """() => {
    window.delays = [];
    let pressed;
    addEventListener("keydown", event => pressed = event.timeStamp, true);
    new MutationObserver(() => {
        const since = pressed;
        if (!since || !document.querySelector("#stage canvas")) return;
        pressed = undefined;
        requestAnimationFrame(() => setTimeout(() => delays.push(performance.now() - since)));
    }).observe(document.querySelector("#stage"), { childList: true });
}"""


def speed(sets: list[ScanSet]) -> None:
    """From an empty cache, on the first set's images and on 100,000 crops of them, at a label every half second."""
    from playwright.sync_api import sync_playwright

    scans = sets[0]
    for count in (None, 100_000):
        with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
            (sheet, truth), data, classes = emptied(scans, folder), scans.folder / "images", scans.train.classes
            sheet.unlink()
            if count:
                truth = scans.enlarged(data := Path(folder, "images"), count)
                pd.DataFrame({"file": [*truth], "label": ""}).to_csv(sheet, index=False)
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            began, waits = time.monotonic(), []
            with served(data, sheet, "--classes", ",".join(classes), EVAE_CACHE=f"{folder}/cache") as (url, _):
                page.goto(url)
                page.wait_for_selector("#stage canvas")
                first = time.monotonic() - began
                page.evaluate(_WATCH)
                for number in range(_PRESSES):
                    page.wait_for_selector("#stage canvas")
                    page.keyboard.press(str(1 + classes.index(truth[page.inner_text("#id")])))
                    pressed = time.monotonic()
                    if number > 50 and number % 5 == 0:
                        page.wait_for_selector("#saved:not(.pending)")
                        caught_up(url)
                        waits.append(time.monotonic() - pressed)
                    page.wait_for_timeout(500)
                state, delays = ask(url), page.evaluate("delays")
            print(
                f"{state['images']:,} images: the first after {first:.1f} s;"
                f" key to image {np.quantile(delays, 0.95):.0f} ms at the 95th percentile;"
                f" new picks after {np.median(waits):.2f} s, at most {max(waits):.2f};"
                f" {state['labelled']} labels, {state['seen']:,} images seen",
                flush=True,
            )


def kills(sets: list[ScanSet]) -> None:
    scans, saved = sets[0], {}
    with tempfile.TemporaryDirectory() as folder:
        (sheet, truth), classes, lost = emptied(scans, folder), ",".join(scans.train.classes), 0
        for seed in range(50):
            with served(scans.folder / "images", sheet, "--classes", classes) as (url, server):
                state = ask(url)
                threading.Timer(random.Random(seed).uniform(0, 0.2), server.kill).start()
                with suppress(OSError, HTTPException, ValueError):
                    while pick := state["picks"][0]:
                        state = ask(url, do="label", seen={pick["row"]: ""}, label=truth[pick["id"]])
                        saved[pick["id"]] = truth[pick["id"]]
            data = evae.read(scans.folder / "images", labels=sheet)
            read = {data.ids[row]: data.targets.text(row) for row in np.flatnonzero(data.targets.known)}
            lost += len(saved.items() - read.items())
    print(f"50 kills: {lost} of {len(saved):,} saved labels were lost")


if __name__ == "__main__":
    main(__doc__, picks, speed, kills)
