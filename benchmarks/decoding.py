"""DICOM to the pixel cache, beside a plain one-process pydicom and OpenCV loop, on synthetic 512 px CT.

python benchmarks/decoding.py
"""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import pydicom
from common import show_rates, timed

import detect
from data_tools.dataset.cache import open_cache
from data_tools.phantom import draw_phantom
from data_tools.pixels.preprocessing import Preprocessing
from detect.config import make_config


def plain_loop(paths, out):
    cache = np.lib.format.open_memmap(out, "w+", np.uint16, (len(paths), 256, 256))
    for number, path in enumerate(paths):
        data = pydicom.dcmread(path)
        values = data.pixel_array.astype(np.float32) * float(data.RescaleSlope) + float(data.RescaleIntercept)
        cache[number] = cv2.resize(((values + 500) / 1800).clip(0, 1), (256, 256), interpolation=cv2.INTER_AREA) * 65535


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    draw_phantom(folder / "phantom", patients=50, slices=30, size=512)
    paths, arguments = (
        sorted(folder.rglob("*.dcm")),
        {"images": folder / "phantom", "out": folder / "data", "config": "rsna-cspine"},
    )
    prepared = [timed(detect.prepare, **arguments) for _ in range(2)]
    dataset = detect.Dataset.load(folder / "data")
    preprocessing = Preprocessing.choose(make_config(dataset.settings), dataset.images, (256, 256))
    filled = [timed(open_cache, dataset, preprocessing, np.arange(len(paths))) for _ in range(2)]
    seconds = {
        "filling the cache": filled[0],
        "plain loop": timed(plain_loop, paths, folder / "plain.npy"),
        "cache, unchanged": filled[1],
        "prepare, with its audit": prepared[0],
        "prepare, unchanged": prepared[1],
    }
    show_rates({name: len(paths) / taken for name, taken in seconds.items()})
