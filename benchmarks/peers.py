"""Accuracy against training time: detect, torchvision's Faster R-CNN and Ultralytics YOLO on one split.

python benchmarks/peers.py DATASET --yolo-python YOLO_ENV/bin/python [--minutes 1.25 5] [--size 256]

Each point is a separate training, whose schedule fits its budget. All are scored by `detect compare`.
Finished trainings in --out are kept, so the command can be repeated to add points.
"""

import argparse
import json
import subprocess
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import detect
from data_tools.status import has_box_truth
from data_tools.tables import CORNERS


def write_yolo_layout(dataset, folder):
    """The same images, boxes and splits. For single 8-bit files, which is what YOLO reads."""
    boxes = dict(list(dataset.boxes[["image_id", "class", *CORNERS]].groupby("image_id")))
    for row, image in dataset.images[has_box_truth(dataset.images["status"])].iterrows():
        source = dataset.root / image["image_id"]
        copy = folder / "images" / image["split"] / f"{row}{source.suffix}"
        label = folder / "labels" / image["split"] / f"{row}.txt"
        for path in (copy, label):
            path.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source.read_bytes())  # not a link, since it rewrites JPEG files that it finds damaged
        width, height = image[["width", "height"]]
        lines = []
        for _, name, x1, y1, x2, y2 in boxes.get(image["image_id"], dataset.boxes[:0]).itertuples(index=False):
            shares = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
            lines.append(" ".join(map(str, [dataset.task.findings.index(name), *shares])))
        label.write_text("\n".join(lines))
    layout = {"path": str(folder), "train": "images/train", "val": "images/val", "names": dataset.task.findings}
    (folder / "data.yaml").write_text(json.dumps(layout))
    (folder / "ids.json").write_text(dataset.images["image_id"].to_json())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results/peers"))
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--minutes", type=float, nargs="*", default=[0.5, 1.25, 5])
    parser.add_argument("--peer-minutes", type=float, nargs="*", default=[5])
    parser.add_argument("--yolo-python", help="the Python of an environment that has ultralytics")
    parser.add_argument("--yolo-weights", default="yolo26n.yaml", help="random weights; or the path of yolo26n.pt")
    options = parser.parse_args()
    dataset = detect.Dataset.load(options.dataset)
    out = options.out.resolve()
    runs = []
    predictions = {}
    common = {"only": "detector", "size": options.size, "resume": True}

    for minutes in options.peer_minutes:
        # Small batches suit a model that sees so few images.
        settings = {"architecture": "torchvision", "batch_size": 2, "backbone": "resnet18.tv_in1k"}
        runs.append(
            detect.train(dataset.path, out / f"torchvision@{minutes:g}", minutes=minutes, set=settings, **common).path
        )
        if options.yolo_python:
            folder = out / f"yolo@{minutes:g}"
            predictions[folder.name] = folder / "results.json"
            if not predictions[folder.name].exists():
                write_yolo_layout(dataset, folder)
                arguments = [
                    Path(__file__).with_name("yolo_peer.py"),
                    "train",
                    folder,
                    options.size,
                    minutes,
                    options.yolo_weights,
                ]
                subprocess.run([options.yolo_python, *map(str, arguments)], check=True)
    for minutes in options.minutes:
        runs.append(detect.train(dataset.path, out / f"detect@{minutes:g}", minutes=minutes, **common).path)

    metrics = detect.compare(runs, out / "results", predictions=predictions, overwrite=True).metrics
    metrics = metrics[(metrics["level"] != "patient") & metrics["metric"].isin(["ap50", "ap", "auroc"])]
    table = metrics.pivot(index="model", columns="metric", values="value")
    table.index = pd.MultiIndex.from_frame(
        table.index.str.extract(r"(?P<tool>.+)@(?P<minutes>[\d.]+)").astype({"minutes": float})
    )
    print(table.sort_index().round(3).to_string())
    axes = Figure().subplots()
    for tool, points in table.sort_index().reset_index().groupby("tool"):
        axes.plot(points["minutes"], points["ap50"], "o-", label=tool)
    axes.set(xlabel="Training time (minutes)", ylabel="AP50 on the test split", xlim=(0, None), ylim=(0, 1))
    axes.legend()
    axes.figure.savefig(out / "accuracy-against-time.svg")


if __name__ == "__main__":
    main()
