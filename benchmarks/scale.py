"""Time and peak memory of each command as its input grows. All data here is synthetic.

python benchmarks/scale.py [rows] [statistics] [memory] [shapes]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pandas as pd

from data_tools.catalogue.scan import COLUMNS
from data_tools.dataset.build import tabulate
from data_tools.labels.apply import read_all_labels
from data_tools.labels.inputs import Inputs
from data_tools.notes import Notes
from data_tools.pixels.fingerprint import SIGNATURE, SKETCH_BYTES, Content
from data_tools.status import is_boxed
from data_tools.tables import CORNERS
from detect.config import make_config

RANDOM = np.random.default_rng(0)
QUICK = ["--set", "weights=none", "--epochs", 1]


def run(title, *arguments):
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "detect", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    print(
        f"{title:34} {arguments[0]:8} {time.perf_counter() - started:6.1f} s {usage.ru_maxrss / 1024:6.0f} MiB",
        flush=True,
    )


def made_up_sketches(count):
    """Those of windowed scans. One in ten is of a crowd whose outlines all agree, as slices of air do."""
    for start in range(0, count, 10_000):
        drawn = RANDOM.integers(0, 256, (min(10_000, count - start), SKETCH_BYTES), np.uint8)
        signatures = drawn.view(SIGNATURE)
        signatures["content"] = Content.TEXTURED
        signatures["small"] = False
        signatures["windowed"] = False, True
        signatures["outline"][::10] = 0
        signatures["key"][::10] //= 128
        yield from map(bytes, drawn)


def made_up_scan(studies, slices):
    table = pd.DataFrame({"patient": np.repeat(studies, slices), "position": np.tile(np.arange(slices), len(studies))})
    known = {
        "file": "train_images/" + table["patient"] + "/" + table["position"].astype(str) + ".dcm",
        "study": table["patient"],
        "series": table["patient"] + ".1",
        "plane": "axial",
        "checksum": "c0",
        "width": 512,
        "height": 512,
        "channels": 1,
        "units": "hounsfield",
        "pixel_hash": "p" + table.index.astype(str).str.zfill(20),
        "sketch": list(made_up_sketches(len(table))),
    }
    return table.assign(**{name: value for name, value in (COLUMNS | known).items() if name not in table})


def without_pixels(folder, patients, slices, boxed, **settings):
    """A dataset in the RSNA layout, from a made-up result of decoding, and the seconds that it took."""
    studies = [f"1.2.826.0.1.3680043.{n}" for n in range(patients)]
    scanned = made_up_scan(studies, slices)
    fractured = pd.DataFrame({"StudyInstanceUID": studies, "patient_overall": 1 - np.arange(patients) % 2})
    fractured.to_csv(folder / "train.csv", index=False)
    with_box = scanned[scanned["patient"].isin(studies[::2]) & (scanned["position"] < boxed)]
    boxes = pd.DataFrame({"StudyInstanceUID": with_box["patient"], "slice_number": with_box["position"]})
    boxes.assign(x=100, y=100, width=40, height=40).to_csv(folder / "boxes.csv", index=False)
    first = folder / scanned["file"][0]
    first.parent.mkdir(parents=True)
    first.touch()

    started = time.perf_counter()
    config = make_config(None, "rsna-cspine", settings)
    notes = Notes()
    inputs = Inputs(folder, scanned["file"].tolist(), [folder / "boxes.csv", folder / "train.csv"], None)
    built = tabulate(inputs, folder, scanned, read_all_labels(inputs, config, notes), config, notes)
    built.save(folder, "")
    return built.dataset, time.perf_counter() - started


def rows(folder):
    for patients, slices in [(202, 352), (20_000, 10), (2019, 352)]:
        (folder / str(patients)).mkdir()
        dataset, seconds = without_pixels(folder / str(patients), patients, slices, 7)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"tables for {len(dataset.images):,} images, {patients:,} patients {seconds:6.1f} s {peak:6.0f} MiB")


def write_predictions(folder, images):
    """Ten boxes an image, one of them near the truth."""
    boxed = is_boxed(images["status"]).to_numpy()
    corner = RANDOM.uniform(0, 400, (len(images), 10, 2))
    corner[boxed, 0] = RANDOM.normal(100, 5, (boxed.sum(), 2))
    scores = RANDOM.beta(1, 8, (len(images), 10))
    scores[boxed, 0] = RANDOM.beta(3, 2, boxed.sum())
    boxes = pd.DataFrame(np.dstack([corner, corner + 40, scores]).reshape(-1, 5).round(5), columns=[*CORNERS, "score"])
    boxes["image_id"] = images["image_id"].repeat(10).to_numpy()
    boxes["class"] = "fracture"
    folder.mkdir()
    boxes.to_csv(folder / "boxes.csv", index=False)
    table = images[["image_id"]].assign(detector_score=scores.max(1), classifier_score=RANDOM.beta(1 + 3 * boxed, 3))
    table.to_csv(folder / "images.csv", index=False)


def statistics(folder):
    """A fifth of the images have a finding."""
    for patients, slices in [(500, 20), (500, 200), (20_000, 5)]:
        here = folder / f"{patients}x{slices}"
        here.mkdir()
        dataset, _ = without_pixels(here, patients * 11 // 10, slices, slices * 0.4, fractions=(0, 1 / 11, 10 / 11))
        for split, images in dataset.images.groupby("split"):
            write_predictions(here / split, images)
        title = f"{patients * slices:,} images, {patients:,} patients"
        run(title, "compare", "--dataset", here, "--predictions", f"x={here}", "--out", here / "out")


def pictures(folder, count, side, boxes, classes):
    """Every other image has `boxes` bright squares."""
    (folder / "images").mkdir(parents=True)
    labels = []
    size = max(10, side // 100)
    for number in range(count):
        pixels = cv2.resize(RANDOM.integers(0, 200, (16, 16), np.uint8), (side, side))
        for x, y in RANDOM.integers(0, side - size, (boxes * (number % 2), 2)):
            pixels[y : y + size, x : x + size] = 255
            labels.append((f"{number}.png", f"c{RANDOM.integers(classes)}", x, y, size, size))
        cv2.imwrite(str(folder / f"images/{number}.png"), pixels)
    pd.DataFrame(labels, columns=["image", "class", "x", "y", "w", "h"]).to_csv(folder / "labels.csv", index=False)
    return folder


def volumes(folder, count, slices):
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        values = RANDOM.integers(-1000, 400, (256, 256, slices), np.int16)
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), folder / f"images/{number}.nii")
    labels = [(f"{number}.nii", index, 50, 50, 30, 30) for number in range(count) for index in range(slices // 20)]
    pd.DataFrame(labels, columns=["image", "slice", "x", "y", "w", "h"]).to_csv(folder / "labels.csv", index=False)
    return folder


def every_command(title, folder, *training):
    labelling = ["--labels", folder / "labels.csv", "--unlabelled", "negative", "--group", "image"]
    run(title, "prepare", folder / "images", *labelling, "--out", folder / "data")
    run(title, "train", folder / "data", "--out", folder / "run", "--only", "detector", *QUICK, *training)
    run(title, "compare", folder / "run", "--out", folder / "results")
    run(title, "predict", folder / "run", folder / "images", "--out", folder / "new", "--overlays", "none")


def memory(folder):
    tiny = ["--backbone", "test_resnet", "--set", "batch_size=64", "--set", "width=16"]
    for count in (3500, 35_000):
        made = pictures(folder / str(count), count=count, side=64, boxes=1, classes=1)
        every_command(f"{count:,} images of 64 px", made, *tiny)


def shapes(folder):
    every_command("40 X-rays of 3,000 px", pictures(folder / "large", count=40, side=3000, boxes=1, classes=1))
    crowded = pictures(folder / "crowded", count=60, side=256, boxes=100, classes=15)
    every_command("60 images, 100 boxes, 15 classes", crowded)
    every_command("3 volumes of 600 slices", volumes(folder / "long", count=3, slices=600), "--size", 128)


if __name__ == "__main__":
    # `rows` comes last, since a child process inherits the peak memory of its parent.
    for case in (memory, shapes, statistics, rows):
        if case.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as name:
                case(Path(name))
