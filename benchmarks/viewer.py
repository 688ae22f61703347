"""What the viewer costs `predict`, and how quick its page is on 50,000 synthetic slices. It needs Chromium.

python benchmarks/viewer.py RUN IMAGES [--count 500] [--only detector] [--slices 50000]
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import detect
from data_tools.pixels.drawing import window_names
from data_tools.pixels.encoding import jpeg_bytes
from detect.evaluation.tables import Predictions
from detect.inference.result import reading_of
from detect.outputs.patients import patient_table
from detect.outputs.pictures import Drawn, Pictures
from detect.report.index import write_index

SLICES_A_PATIENT = 250
SIDE = 512
STEPS = 100

# From a key's press until the frame that shows its picture has been drawn.
TIME_KEY = """async key => {
    const frame = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    await frame();
    const started = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
    while (document.querySelector("#pane").ariaBusy === "true") await new Promise(done => setTimeout(done));
    await frame();
    return performance.now() - started;
}"""
TIME_CHANGE = """([selector, value]) => {
    const control = document.querySelector(selector);
    const started = performance.now();
    control.value = value;
    for (const kind of ["input", "change"]) control.dispatchEvent(new Event(kind));
    return new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now() - started))));
}"""


def seconds(work, *arguments, **options):
    """By the clock, and of CPU time."""
    clock = time.perf_counter()
    cpu = time.process_time()
    work(*arguments, **options)
    return np.array([time.perf_counter() - clock, time.process_time() - cpu])


def predict_rates(options, folder):
    paths = sorted(path for path in options.images.rglob("*") if path.is_file())[: options.count]

    def predict(overlays, chosen):
        out = Path(tempfile.mkdtemp(dir=folder))
        return seconds(detect.predict, options.run, chosen, out, overlays=overlays, only=options.only)

    predict("all", paths[:16])  # imports, and the first batch
    loading = seconds(detect.load, options.run, only=options.only)
    rates = {
        f"--overlays {kind}": len(paths) / (predict(kind, paths) - loading) for kind in ("none", "positive", "all")
    }
    table = pd.DataFrame(rates, ["images/s", "images/CPU s"]).T
    return table.join((table / table.iloc[0]).add_suffix(", share"))


def write_synthetic_page(predictor, count, folder):
    """Random scores. Every slice has picture files of its own, so that no step is helped by a cache."""
    random = np.random.default_rng(0)
    task = predictor.description.task
    rows = np.arange(count)
    groups = [f"1.2.826.0.1.3680043.{row // SLICES_A_PATIENT}" for row in rows]
    scores = {name: random.random(count) ** 30 for name in predictor.operating.points["image"] if "fused" not in name}
    images = pd.DataFrame(predictor.operating.apply(scores, task))
    images["result"] = [reading_of(row, task) for row in images.to_dict("records")]
    images["image_id"] = [f"{group}/{row % SLICES_A_PATIENT}.dcm" for row, group in enumerate(groups)]
    images = images.assign(group=groups, series=groups, position=rows, width=SIDE, height=SIDE, error="")
    boxed = images[images["result"] == "positive"] if "detector" in Predictions(images, None).models else images[:0]
    boxes = boxed[["image_id"]].assign(x1=200, y1=200, x2=260, y2=250, score=0.9, finding=boxed.index)
    boxes["class"] = task.findings[0]

    pictures = Pictures(folder, "all", None)
    noise = folder / "noise.jpg"
    noise.write_bytes(jpeg_bytes(random.integers(80, 120, (SIDE, SIDE), dtype=np.uint8), quality=95))
    for row, image_id in enumerate(images["image_id"]):
        pictures.drawn[image_id] = Drawn(str(row), heat=False)
        for window in range(len(window_names(predictor.description.preprocessing))):
            (folder / f"{row}-{window}.jpg").symlink_to(noise)
    patients = patient_table(images, {}, predictor.operating, task)
    return seconds(write_index, folder, images, boxes, patients, predictor, pictures)[0]


def page_times(file):
    """In milliseconds."""
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = chromium.new_page(viewport={"width": 1600, "height": 900})
        page.goto(file.as_uri())
        page.wait_for_selector("#pane .pixels")
        times = {"open, to the first picture": [page.evaluate("performance.now()")]}
        page.evaluate(TIME_KEY, "Home")
        for name, key in {"next slice": "ArrowRight", "next finding": "n", "next patient": "j"}.items():
            times[name] = [page.evaluate(TIME_KEY, key) for _ in range(STEPS)]
        times["list every image"] = [page.evaluate(TIME_CHANGE, ["#list", "images"])]
        times["next image in that list"] = [page.evaluate(TIME_KEY, "j") for _ in range(STEPS)]
        times["search it"] = [page.evaluate(TIME_CHANGE, ["#search", f"/{number}"]) for number in range(10)]
    percentiles = {name: np.percentile(taken, [50, 95]) for name, taken in times.items()}
    return pd.DataFrame(percentiles, ["median ms", "95th percentile"]).T


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run")
parser.add_argument("images", type=Path)
parser.add_argument("--count", type=int, default=500, help="of IMAGES; 0 times the page alone")
parser.add_argument("--only", choices=["detector", "classifier"])
parser.add_argument("--slices", type=int, default=50_000, help="0 times predict alone")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    if options.count:
        print(predict_rates(options, folder).round(2).to_string())
    if options.slices:
        writing = write_synthetic_page(detect.load(options.run), options.slices, folder)
        megabytes = (folder / "index.html").stat().st_size / 1e6
        print(
            f"\n{options.slices:,} synthetic slices: index.html takes {writing:.1f} s to write, and {megabytes:.1f} MB"
        )
        print(page_times(folder / "index.html").round().to_string())
