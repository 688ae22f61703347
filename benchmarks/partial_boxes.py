"""What do patient labels buy? Only the first few ill training patients keep their boxes.

python benchmarks/partial_boxes.py DATASET OUT [--boxed 4] [--minutes 5] [--seeds 1] [--set KEY=VALUE]...

The other ill training patients are known only to be ill. Detectors with and without their labels get the same
time, and are scored on test.
"""

import argparse
from pathlib import Path

import detect
from data_tools.status import has_finding


def with_fewer_boxes(dataset, folder, boxed):
    patients = dataset.patients.sort_values("group")
    ill = patients[has_finding(patients["status"]) & (patients["split"] == "train")]
    unboxed = ill.iloc[boxed:]
    images = dataset.images[~dataset.images["group"].isin(unboxed["group"])]
    folder.mkdir(parents=True, exist_ok=True)
    images[["image_id", "group"]].merge(dataset.boxes, how="left").to_csv(folder / "boxes.csv", index=False)
    unboxed[["group", "label"]].to_csv(folder / "patients.csv", index=False)
    return detect.prepare(
        dataset.root,
        folder / "data",
        labels=[folder / "boxes.csv", folder / "patients.csv"],
        splits=dataset.path,
        set=dataset.settings,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "dataset", help="prepared with a --group pattern, which finds the patients of unlabelled images"
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("--boxed", type=int, default=4)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    dataset = with_fewer_boxes(detect.Dataset.load(options.dataset), options.out, options.boxed)
    for name, guess in {"with": True, "without": False}.items():
        settings = [*options.set, f"guess_labels={guess}", f"minutes={options.minutes}"]
        runs = [options.out / f"{name}-{seed}" for seed in range(options.seeds)]
        for seed, run in enumerate(runs):
            detect.train(dataset.path, run, only="detector", seed=seed, set=settings, resume=True)
        metrics = detect.compare(runs, options.out / f"{name}-results", overwrite=True).metrics
        shown = metrics.query("metric in ['ap50', 'ap', 'auroc']")
        print(f"\n{name} the patient labels")
        print(shown[["model", "level", "metric", "value", "low", "high"]].round(3).to_string(index=False))


if __name__ == "__main__":
    main()
