"""What a setting, or a change of code, does to accuracy: paired with the default, over sets and seeds.

python benchmarks/accuracy.py DATA NAME [--set KEY=VALUE]... [--epochs N | --minutes N] [--sets ct-ich] [--seeds 3]

The test split is never scored. Where validation has few ill patients, the training split is scored out of fold.
Finished runs are kept in benchmarks/results/accuracy and interrupted ones go on, so a queue is a shell loop. The
baseline is NAME `default` at the same budget: delete its folders when the default changes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

import detect
from data_tools.status import has_finding
from data_tools.tables import CORNERS
from detect.evaluation.cohort import Cohort
from detect.evaluation.intervals import OverSeeds
from detect.evaluation.measure import measure
from detect.evaluation.tables import Predictions
from detect.inference.engines import load_engine
from detect.inference.scoring import predict_rows

RESULTS = Path(__file__).parent / "results/accuracy"
BASELINE = "default"
ENOUGH_ILL_PATIENTS = 10  # in validation
FOLDS = 3
RESAMPLES = 1000
LOOSE_IOU = 0.25
METRICS = [
    ("detector", "box", "ap50"),
    ("detector", "box", "ap"),
    ("detector", "image", "auroc"),
    ("classifier", "image", "auroc"),
]


def arguments_of_prepare(data):
    return {
        "head-ct": {
            "images": data / "head-ct/images",
            "labels": data / "head-ct/labels.csv",
            "splits": data / "head-ct/splits.csv",
        },
        "ct-ich": {
            "images": data / "ct-ich/Patients_CT",
            "labels": data / "ct-ich/boxes.csv",
            "splits": data / "ct-ich/splits.csv",
            "set": {"series": r"(\d+)/brain/(\d+)"},
        },
        "fracatlas": {
            "images": data / "fracatlas/images",
            "labels": data / "fracatlas/labels",
            "splits": data / "fracatlas/splits.csv",
            "group": r"(IMG\d{6})",
        },
        "bccd": {"images": data / "formats/bccd", "group": "image"},
    }


def folds_for(dataset):
    patients = dataset.patients[dataset.patients["split"] == "val"]
    return FOLDS if has_finding(patients["status"]).sum() < ENOUGH_ILL_PATIENTS else None


def held_out_scores(run, dataset):
    description = run.description
    if description.config.folds:
        fold_of_rows = run.fold_of_rows()
        parts = {fold: np.flatnonzero(fold_of_rows == fold) for fold in range(FOLDS)}
    else:
        parts = {None: dataset.rows("val")}
    scored = [predict_rows(load_engine(run, fold=fold), dataset, description, rows) for fold, rows in parts.items()]
    return Predictions.join(scored)


def results_of(dataset, folder, seed, budget, settings):
    """Of one seed, which is trained and scored only if that has not been done."""
    asked = folder / "settings.json"
    if asked.exists() and json.loads(asked.read_text()) != settings:
        raise SystemExit(f"{folder} was run with {asked.read_text()}. Choose another NAME.")
    folder.mkdir(parents=True, exist_ok=True)
    asked.write_text(json.dumps(settings))
    run_folder = folder / f"seed-{seed}"
    scores = folder / f"seed-{seed}-scores"
    if not (scores / "boxes.csv").exists():
        run = detect.train(
            dataset.path, run_folder, seed=seed, folds=folds_for(dataset), resume=True, set=settings, **budget
        )
        held_out_scores(run, dataset).save(scores)
    images = pd.read_csv(scores / "images.csv", dtype={"image_id": str})
    boxes = pd.read_csv(scores / "boxes.csv", dtype={"image_id": str, "class": str} | dict.fromkeys(CORNERS, float))
    run = detect.Run.load(run_folder)
    rows = np.flatnonzero(dataset.images["image_id"].isin(images["image_id"]))
    cohort = Cohort.of(dataset, rows, run.description.task, RESAMPLES)  # the same draws for every run
    return measure(cohort, Predictions(images, boxes), run.operating(), LOOSE_IOU).results


def table_rows(set_name, ours, baseline):
    for key in METRICS:
        if not all(key in results and np.isfinite(results[key].value) for results in ours + baseline):
            continue
        differences = [one[key] - other[key] for one, other in zip(ours, baseline, strict=True)]
        difference = OverSeeds.of(differences) if len(differences) > 1 else differences[0]
        low, high = difference.interval
        yield {
            "set": set_name,
            "metric": f"{key[0]} {key[2]}",
            BASELINE: np.mean([results[key].value for results in baseline]),
            "this": np.mean([results[key].value for results in ours]),
            "difference": difference.value,
            "low": low,
            "high": high,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public sets")
    parser.add_argument("name")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--sets", nargs="+", choices=list(arguments_of_prepare(Path())))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="the one budget that holds on a busy machine")
    parser.add_argument("--minutes", type=float, default=5)
    options = parser.parse_args()
    budget = {"epochs": options.epochs} if options.epochs else {"minutes": options.minutes}
    budget_name = "-".join(f"{value:g}-{unit}" for unit, value in budget.items())

    rows = []
    sets = arguments_of_prepare(options.data)
    for set_name in options.sets or sets:
        dataset = detect.prepare(out=RESULTS / set_name / "dataset", **sets[set_name])
        folder = RESULTS / set_name / budget_name
        seeds = range(options.seeds)
        baseline = [results_of(dataset, folder / BASELINE, seed, budget, []) for seed in seeds]
        ours = [results_of(dataset, folder / options.name, seed, budget, options.set) for seed in seeds]
        rows += table_rows(set_name, ours, baseline)
    print(f"\n{options.name} minus {BASELINE}: {budget_name}, mean of {options.seeds} seeds, with 95% intervals")
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
