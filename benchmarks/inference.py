"""Files to boxes beside Ultralytics YOLO26n, one image from the shell, and a 600-slice synthetic DICOM series.

python benchmarks/inference.py RUN IMAGES [--yolo-python YOLO_ENV/bin/python] [--ct-run RUN]

RUN has both models, and its dataset is in place. Rates leave out the loading of a model, for every tool. Without
--ct-run, a run for the series is trained on a phantom first.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pydicom
import torch
from common import show_rates, timed, torchvision_detector
from imagecodecs import jpeg8_encode
from PIL import Image
from pydicom.encaps import encapsulate
from torchvision.transforms.functional import to_tensor

import detect
from data_tools.console import console
from data_tools.phantom import draw_phantom
from data_tools.pixels.preprocessing import DEFAULT_WINDOWS
from detect.inference.engines import load_engine
from detect.inference.scoring import predict_rows
from detect.training.validation import accuracy

FEW = 600  # images, for the slower rows
SLICES = 600
REPEATS = 5  # from the shell


def linked(paths, folder):
    folder.mkdir()
    for path in paths:
        (folder / path.name).symlink_to(path.resolve())
    return folder


def our_rate(run, images, out, only="detector", overlays="none", precision=None):
    detect.load(run, only=only, precision=precision).predict(next(images.iterdir()))  # imports
    loading = timed(detect.load, run, only=only, precision=precision)
    taken = timed(detect.predict, run, images, out, overlays=overlays, only=only, precision=precision)
    shutil.rmtree(out)
    return len(list(images.iterdir())) / (taken - loading)


def yolo_rates(options, images, size, folder):
    arguments = [Path(__file__).with_name("yolo_peer.py"), "rates", options.yolo_weights, images, str(size), folder]
    return json.loads(subprocess.check_output([options.yolo_python, *arguments]).splitlines()[-1])


@torch.inference_mode()
def torchvision_rate(paths, size):
    model = torchvision_detector(size).eval()
    return len(paths) / sum(timed(lambda path: model([to_tensor(Image.open(path).convert("RGB"))]), p) for p in paths)


def rates(options, paths, size, folder):
    every = linked(paths, folder / "every")
    few = linked(paths[:FEW], folder / "few")
    out = folder / "out"
    found = {"detect, the detector": our_rate(options.run, every, out)}
    if options.yolo_python:
        found |= yolo_rates(options, linked(paths[: min(2 * FEW, len(paths) // 8 * 8)], folder / "yolo"), size, folder)
    # The better of two, as the peer's rates are.
    found["detect, the detector"] = max(found["detect, the detector"], our_rate(options.run, every, out))
    return found | {
        "detect, both models": our_rate(options.run, every, out, only=None),
        "detect, both models and all overlays": our_rate(options.run, few, out, only=None, overlays="all"),
        "detect, the detector in torch": our_rate(options.run, few, out, precision=precision_of(options.run)),
        "torchvision's Faster R-CNN": torchvision_rate(paths[:10], size),
    }


def precision_of(run):
    return detect.Run.load(run).description.plan.precision


def validation(run):
    """The default engine beside torch in fp32, on the whole validation split."""
    dataset = run.dataset()
    description = run.description
    rows = dataset.rows("val")
    default, exact = (
        predict_rows(load_engine(run, precision=precision), dataset, description, rows) for precision in (None, "fp32")
    )
    table = {}
    for model, metric in (("detector", "val_ap50"), ("classifier", "val_auroc")):
        ours, theirs = (found.images[f"{model}_score"] for found in (default, exact))
        threshold = run.operating().points["image"][f"{model}_score"].threshold
        table[f"{model}, {metric}"] = {
            "default": accuracy(dataset, rows, default, description.task, model)[metric],
            "torch fp32": accuracy(dataset, rows, exact, description.task, model)[metric],
            "mean difference": (ours - theirs).abs().mean(),
            "largest": (ours - theirs).abs().max(),
            "decisions changed": ((ours >= threshold) != (theirs >= threshold)).sum(),
            "of": len(rows),
            "int8 layers": description.graphs[model].int8_layers if description.graphs else 0,
        }
    return pd.DataFrame(table).T


def from_the_shell(run, inputs, out, repeats):
    """The median, start-up included, with every option at its default and with bytecode cached."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(out.with_name("bytecode"))}
    command = [sys.executable, "-m", "detect", "predict", run, inputs, "--out", out]
    seconds = []
    for _ in range(repeats):
        seconds.append(timed(subprocess.run, command, check=True, env=environment, stdout=subprocess.DEVNULL))
        shutil.rmtree(out)
    return statistics.median_low(seconds)


def ct_run(folder, plan):
    """The run's backbone and size, on three slices in three windows. One epoch is enough to time them."""
    draw_phantom(folder / "phantom", patients=40, slices=10, size=512)
    detect.prepare(folder / "phantom", folder / "ct", config="rsna-cspine")
    settings = {"windows": DEFAULT_WINDOWS, "crop": 0}
    return detect.train(
        folder / "ct", folder / "ct-run", epochs=1, size=plan.size[0], backbone=plan.backbone, set=settings
    ).path


def long_series(folder):
    """One plain, and the same in lossless JPEG, as most archives send it."""
    draw_phantom(folder / "long", patients=1, slices=SLICES, size=512)
    (plain,) = (folder / "long/train_images").iterdir()
    compressed = folder / "compressed"
    compressed.mkdir()
    for path in plain.iterdir():
        data = pydicom.dcmread(path)
        data.PixelData = encapsulate([jpeg8_encode(data.pixel_array.view("u2"), lossless=True, bitspersample=16)])
        data["PixelData"].VR = "OB"
        data.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
        data.save_as(compressed / path.name, implicit_vr=False, little_endian=True)
    return plain, compressed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, help="of the images; by default all")
    parser.add_argument("--ct-run")
    parser.add_argument("--yolo-python")
    parser.add_argument("--yolo-weights", default="yolo26n.yaml")
    options = parser.parse_args()
    run = detect.Run.load(options.run)
    size = run.description.plan.size[0]
    paths = sorted(options.images.iterdir())[: options.count]
    console.quiet = True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        show_rates(rates(options, paths, size, folder))
        print(f"\n{validation(run).round(4).to_string()}\n", flush=True)
        print(f"One image from the shell: {from_the_shell(run.path, paths[0], folder / 'out', REPEATS):.2f} s")
        for_ct = options.ct_run or ct_run(folder, run.description.plan)
        layers = {model: graph.int8_layers for model, graph in detect.Run.load(for_ct).description.graphs.items()}
        for kind, series in zip(("plain", "lossless JPEG"), long_series(folder), strict=True):
            seconds = from_the_shell(for_ct, series, folder / "out", 2)
            print(f"{SLICES} DICOM slices, {kind}, from the shell: {seconds:.1f} s (int8 layers: {layers})")


if __name__ == "__main__":
    main()
