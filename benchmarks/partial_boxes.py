"""Do positive images without boxes help the detector? Three in four training patients lose their boxes.

python benchmarks/partial_boxes.py DATASET [--minutes 2]
"""

import argparse
import tempfile
from pathlib import Path

import detect

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("--minutes", type=float, default=2)
options = parser.parse_args()
dataset = detect.Dataset.load(options.dataset)
table = dataset.images[["image_id", "group", "split"]].merge(dataset.boxes, how="left")
patients = dataset.patients.query("split == 'train'")["group"].sample(frac=0.75, random_state=0)
unboxed = table["group"].isin(patients)
table.loc[unboxed, ["x1", "y1", "x2", "y2"]] = None

for name, labels in {"as positive": table, "left out": table[~unboxed]}.items():
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        labels.to_csv(folder / "labels.csv", index=False)
        detect.prepare(dataset.root, folder / "data", labels=folder / "labels.csv")
        detect.train(folder / "data", folder / "run", only="detector", size=256, minutes=options.minutes)
        metrics = detect.compare(folder / "run", folder / "results").metrics
        print(
            name,
            metrics.query("metric in ['ap50', 'ap']")[["metric", "value", "low", "high"]].round(3).to_numpy().tolist(),
        )
