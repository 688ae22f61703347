"""Ultralytics YOLO26n as a peer. It is AGPL, so it runs in an environment of its own and imports none of detect.

python yolo_peer.py train FOLDER SIZE MINUTES WEIGHTS
python yolo_peer.py rate WEIGHTS IMAGES SIZE
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "False", "YOLO_VERBOSE": "False"}

import torch  # noqa: E402
from ultralytics import YOLO  # noqa: E402

CORES = os.cpu_count()


def train(folder, size, minutes, weights):
    """Its own pipeline and defaults, bounded by its own clock. Writes COCO results for val and test."""
    folder = Path(folder)
    model = YOLO(weights)
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(CORES))  # it would leave a core idle
    model.train(
        data=folder / "data.yaml",
        imgsz=int(size),
        time=float(minutes) / 60,
        cache="ram",
        amp=False,  # its check of mixed precision downloads a model
        plots=False,
        project=folder,
        name="run",
        exist_ok=True,
    )
    model = YOLO(folder / "run/weights/best.pt")
    results = []
    ids = json.loads((folder / "ids.json").read_text())
    for split in ("val", "test"):
        for found in model.predict(folder / "images" / split, imgsz=int(size), conf=0.001, stream=True):
            for x1, y1, x2, y2, score, kind in found.boxes.data.tolist():
                box = [x1, y1, x2 - x1, y2 - y1]
                results.append(
                    {"image_id": ids[Path(found.path).stem], "category_id": int(kind) + 1, "bbox": box, "score": score}
                )
    (folder / "results.json").write_text(json.dumps(results))


def rate(weights, images, size):
    """Files to boxes, at the fastest of a few batch sizes."""
    model = YOLO(weights)
    rates = []
    model.predict(next(Path(images).iterdir()), imgsz=int(size))
    torch.set_num_threads(CORES)
    for batch in (4, 16):
        started = time.perf_counter()
        count = sum(1 for _ in model.predict(images, imgsz=int(size), batch=batch, stream=True))
        rates.append(count / (time.perf_counter() - started))
    print(max(rates))


if __name__ == "__main__":
    {"train": train, "rate": rate}[sys.argv[1]](*sys.argv[2:])
