"""Files to boxes, beside Ultralytics YOLO26n and torchvision's Faster R-CNN. Loading a model is not timed.

python benchmarks/inference.py RUN IMAGES [--yolo-python YOLO_ENV/bin/python --yolo-weights FILE]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import torch
from common import show_rates, timed, torchvision_detector
from PIL import Image
from torchvision.transforms.functional import to_tensor

import detect

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run")
parser.add_argument("images", type=Path)
parser.add_argument("--count", type=int, default=1500)
parser.add_argument("--yolo-python")
parser.add_argument("--yolo-weights", default="yolo26n.yaml")
options = parser.parse_args()
size = detect.Run.load(options.run).description.plan.size[0]

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    paths = sorted(options.images.iterdir())[: options.count]
    (folder / "in").mkdir()
    for path in paths:
        (folder / "in" / path.name).symlink_to(path.resolve())
    exported = detect.export(options.run, folder / "int8", int8=True)

    def ours(run, overlays="none", only="detector"):
        loading = timed(detect.load, run, only=only)
        taken = timed(detect.predict, run, folder / "in", folder / "out", overlays=overlays, only=only, overwrite=True)
        return len(paths) / (taken - loading)

    rates = {
        "detect, export --int8": ours(exported),
        "detect, export --int8, overlays for positives": ours(exported, "positive"),
        "detect, run": ours(options.run),
        "detect, run, both models": ours(options.run, only=None),
    }
    if options.yolo_python:
        arguments = [Path(__file__).with_name("yolo_peer.py"), "rate", options.yolo_weights, folder / "in", str(size)]
        rates["YOLO26n"] = float(subprocess.check_output([options.yolo_python, *arguments]).split()[-1])
    with torch.inference_mode():
        model = torchvision_detector(size).eval()

        def reference(path):
            return model([to_tensor(Image.open(path).convert("RGB"))])

        few = paths[:20]  # it is slow
        rates["torchvision Faster R-CNN"] = len(few) / sum(timed(reference, path) for path in few)
    show_rates(rates)
