"""Small inputs, built in code."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from data_tools.dataset.build import build
from data_tools.labels.inputs import Inputs
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.pixels.read import read_frames
from detect.config import make_config

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("DETECT_TEST_DATA", ROOT.parent / "shared" / "data"))
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are not here")

# A network small enough to train in a second, from random weights.
TINY = {"backbone": "test_resnet", "weights": "none", "size": 64, "width": 16, "precision": "fp32", "device": "cpu"}
TINY |= {"cpu_graph": "none"}  # building graphs takes longer than training such a run


def noise(seed, size=(40, 30)):
    return np.random.default_rng(seed).integers(0, 200, size[::-1], dtype=np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def pictures(folder, *names):
    """Distinct 40×30 images."""
    for number, name in enumerate(names):
        save(folder / name, noise(number))
    return folder


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def dicom(path, stored, photometric="MONOCHROME2", **tags):
    data = pydicom.Dataset()
    data.file_meta = pydicom.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    data.SOPClassUID, data.SOPInstanceUID = CTImageStorage, generate_uid()
    data.set_pixel_data(stored, photometric, stored.dtype.itemsize * 8)
    for name, value in tags.items():
        setattr(data, name, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def item(**tags):
    """A DICOM sequence of one item."""
    data = pydicom.Dataset()
    data.update(tags)
    return [data]


def frame_of(path):
    (frame,) = read_frames(path)
    return frame


def preprocessing_for(frame, canvas=None, **settings):
    described = pd.DataFrame(
        {"image_id": ["x"], "units": [frame.units], "channels": [frame.pixels.shape[2]], "turn": frame.header.turn}
    )
    return Preprocessing.choose(make_config(None, None, settings), described, canvas or frame.size)


def tabulated(images, *labels, splits=None, out=None, **settings):
    """What `prepare` builds, without writing it. A slow scan leaves its cache in `out`."""
    out = out or Path(tempfile.mkdtemp()) / "data"
    config = make_config(None, settings.pop("config", None), {"group": "image"} | settings)
    return build(Inputs.find(images, labels, splits, out, config), out, config)


def statuses(built):
    return dict(zip(built.dataset.images["image_id"], built.dataset.images["status"], strict=True))


def box_rows(built):
    return built.dataset.boxes.to_numpy().tolist()


def noted(built, what):
    return built.notes["item"][built.notes["what"] == what].tolist()


def blobs(folder, patients=30, slices=4, seed=0, classes=("spot",)):
    """Synthetic 80×64 slices. Two patients in three have a bright square (or a dark one) on two of them."""
    random, rows = np.random.default_rng(seed), []
    for patient in range(patients):
        for index in range(slices):
            pixels = random.integers(70, 130, (64, 80), dtype=np.uint8)
            row = {"image": f"p{patient:02}_{index}.png", "patient_id": f"p{patient:02}", "site": "AB"[patient % 2]}
            if patient % 3 and index in (1, 2):
                x, y, side = random.integers(4, 52), random.integers(4, 38), random.integers(16, 24)
                kind = patient % len(classes)
                pixels[y : y + side, x : x + side] = 0 if kind else 255
                row |= {"class": classes[kind], "x": x, "y": y, "width": side, "height": side}
            save(folder / "images" / row["image"], pixels)
            rows.append(row)
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    return folder


def command(*arguments):
    return [sys.executable, "-m", "detect", *map(str, arguments)]


def run_cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=200, **options)


def as_set(settings):
    return [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
