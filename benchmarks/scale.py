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

from data_tools.dataset.build import tabulate
from data_tools.labels.apply import read_all_labels
from data_tools.labels.inputs import Inputs
from data_tools.notes import Notes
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


def without_pixels(folder, patients, slices, boxed, **settings):
    """A dataset in the RSNA layout, from a made-up result of decoding."""
    studies = [f"1.2.826.0.1.3680043.{n}" for n in range(patients)]
    table = pd.DataFrame({"patient": np.repeat(studies, slices), "position": np.tile(np.arange(slices), patients)})
    files = "train_images/" + table["patient"] + "/" + table["position"].astype(str) + ".dcm"
    scanned = table.assign(
        file=files, problem="", is_image=True, checksum="c0", frame=-1, width=512, height=512, channels=1,
        units="hounsfield", turn="", series=table["patient"], pixel_hash="p" + table.index.astype(str),
        sketch=[row.tobytes() for row in RANDOM.integers(0, 255, (len(table), 256), np.uint8)],
    )  # fmt: skip
    boxes = table[(table.index // slices % 2 == 0) & (table["position"] < boxed)].set_axis(
        ["StudyInstanceUID", "slice_number"], axis=1
    )
    boxes.assign(x=100, y=100, width=40, height=40).to_csv(folder / "boxes.csv", index=False)
    pd.DataFrame({"StudyInstanceUID": studies, "patient_overall": 1 - np.arange(patients) % 2}).to_csv(
        folder / "train.csv", index=False
    )
    (folder / files[0]).parent.mkdir(parents=True)
    (folder / files[0]).touch()

    started, config, notes = time.perf_counter(), make_config(None, "rsna-cspine", settings), Notes()
    inputs = Inputs(folder, files.tolist(), [folder / "boxes.csv", folder / "train.csv"], None)
    dataset = tabulate(inputs, folder, scanned, read_all_labels(inputs, config, notes), config, notes).dataset
    dataset.save(folder, "")
    return dataset, time.perf_counter() - started


def rows(folder):
    for patients, slices in [(202, 352), (20_000, 10), (2019, 352)]:
        (folder / str(patients)).mkdir()
        dataset, seconds = without_pixels(folder / str(patients), patients, slices, 7)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"tables for {len(dataset.images):,} images, {patients:,} patients {seconds:6.1f} s {peak:6.0f} MiB")


def statistics(folder):
    """Ten boxes an image, one of them near the truth; a fifth of the images are positive."""
    for patients, slices in [(500, 20), (500, 200), (20_000, 5)]:
        (here := folder / f"{patients}x{slices}").mkdir()
        dataset, _ = without_pixels(here, patients * 11 // 10, slices, slices * 0.4, fractions=(0, 1 / 11, 10 / 11))
        for split, images in dataset.images.groupby("split"):
            boxed = (images["status"] == "boxed").to_numpy()
            corner, scores = (RANDOM.uniform(0, 400, (len(images), 10, 2)), RANDOM.beta(1, 8, (len(images), 10)))
            corner[boxed, 0], scores[boxed, 0] = (
                RANDOM.normal(100, 5, (boxed.sum(), 2)),
                RANDOM.beta(3, 2, boxed.sum()),
            )
            boxes = pd.DataFrame(
                np.dstack([corner, corner + 40, scores]).reshape(-1, 5).round(5),
                columns=["x1", "y1", "x2", "y2", "score"],
            )
            (here / split).mkdir()
            boxes.assign(image_id=images["image_id"].repeat(10).to_numpy(), **{"class": "fracture"}).to_csv(
                here / split / "boxes.csv", index=False
            )
            table = images[["image_id"]].assign(
                detector_score=scores.max(1), classifier_score=RANDOM.beta(1 + 3 * boxed, 3)
            )
            table.to_csv(here / split / "images.csv", index=False)
        run(
            f"{patients * slices:,} images, {patients:,} patients",
            "compare",
            "--dataset",
            here,
            "--predictions",
            f"x={here}",
            "--out",
            here / "out",
        )


def pictures(folder, count, side, boxes, classes):
    """Every other image has `boxes` bright squares."""
    (folder / "images").mkdir(parents=True)
    labels, size = [], max(10, side // 100)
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
    run(
        title,
        "prepare",
        folder / "images",
        "--labels",
        folder / "labels.csv",
        "--unlabelled",
        "negative",
        "--group",
        "image",
        "--out",
        folder / "data",
    )
    run(title, "train", folder / "data", "--out", folder / "run", "--only", "detector", *QUICK, *training)
    run(title, "compare", folder / "run", "--out", folder / "results")
    run(title, "predict", folder / "run", folder / "images", "--out", folder / "new", "--overlays", "none")


def memory(folder):
    for count in (3500, 35_000):
        every_command(
            f"{count:,} images of 64 px",
            pictures(folder / str(count), count, 64, 1, 1),
            "--backbone",
            "test_resnet",
            "--set",
            "batch_size=64",
            "--set",
            "width=16",
        )


def shapes(folder):
    every_command("40 X-rays of 3,000 px", pictures(folder / "large", 40, 3000, 1, 1))
    every_command("60 images, 100 boxes, 15 classes", pictures(folder / "crowded", 60, 256, 100, 15))
    every_command("3 volumes of 600 slices", volumes(folder / "long", 3, 600), "--size", 128)


if __name__ == "__main__":
    # `rows` comes last, since a child process inherits the peak memory of its parent.
    for case in (memory, shapes, statistics, rows):
        if case.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as name:
                case(Path(name))
