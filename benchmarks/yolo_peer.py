"""Ultralytics YOLO26n as a peer. It is AGPL, so it runs in an environment of its own and imports none of detect.

python yolo_peer.py train FOLDER SIZE MINUTES WEIGHTS
python yolo_peer.py rates WEIGHTS IMAGES SIZE FOLDER
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "False", "YOLO_VERBOSE": "False"}
sys.modules["openvino_telemetry"] = None  # or its export would report to a server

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


def rate(model, images, size, batches):
    """Files to boxes, at the fastest of these batch sizes."""
    found = []
    for batch in batches:
        model.predict([next(Path(images).iterdir())] * batch, imgsz=size, batch=batch)
        torch.set_num_threads(CORES)
        started = time.perf_counter()
        count = sum(1 for _ in model.predict(images, imgsz=size, batch=batch, stream=True))
        found.append(count / (time.perf_counter() - started))
    return max(found)


def rates(weights, images, size, folder):
    """Its own predict, and that of its OpenVINO export, which uses bf16 where the CPU has it."""
    size = int(size)
    found = {"YOLO26n": rate(YOLO(weights), images, size, (4, 16))}
    saved = Path(folder) / "yolo.pt"
    YOLO(weights).save(saved)
    exported = []
    for batch in (1, 8):
        path = YOLO(saved).export(format="openvino", imgsz=size, batch=batch)
        exported.append(rate(YOLO(path, task="detect"), images, size, [batch]))
    print(json.dumps(found | {"YOLO26n, exported to OpenVINO": max(exported)}))


if __name__ == "__main__":
    {"train": train, "rates": rates}[sys.argv[1]](*sys.argv[2:])
