import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, blobs, noise, save, write

import detect
from data_tools.errors import UserError
from detect.evaluation.evidence import Evidence

FEW = {"resamples": 50}


def by_name(metrics):
    return metrics.set_index(["model", "level", "metric"])["value"].sort_index()


def test_the_files_follow_the_contract(study):
    metrics = pd.read_csv(study / "results/metrics.csv")
    assert list(metrics)[:6] == ["model", "level", "metric", "value", "low", "high"]
    assert (set(metrics["model"]), set(metrics["level"])) == (
        {"detector", "classifier", "fused"},
        {"box", "image", "patient"},
    )
    assert metrics["note"][metrics["value"].isna()].notna().all()
    images, boxes = (pd.read_csv(study / f"results/predictions/test/{name}.csv") for name in ("images", "boxes"))
    assert list(images) == [
        "image_id",
        *(f"{m}_{k}" for m in ("detector", "classifier", "fused") for k in ("score", "probability", "positive")),
    ]
    assert (
        images["detector_score"] == images["image_id"].map(boxes.groupby("image_id")["score"].max()).fillna(0)
    ).all()
    subgroups = pd.read_csv(study / "results/subgroups.csv").query(
        "model == 'detector' and level == 'image' and metric == 'tp'"
    )
    assert (subgroups["subgroup"].tolist(), subgroups["value"].sum()) == (
        ["A", "B"],
        by_name(metrics)["detector", "image", "tp"],
    )
    baseline = by_name(pd.read_csv(study / "results/baseline.csv"))["always positive", "image"]
    assert (baseline["sensitivity"], baseline["auroc"]) == (1, 0.5)


def test_saved_predictions_and_coco_results_score_as_the_run_does(study, tmp_path):
    saved = study / "results/predictions"
    boxes = pd.concat(pd.read_csv(saved / split / "boxes.csv") for split in ("val", "test"))
    results = [
        {
            "image_id": b.image_id[:-4],
            "category_id": 1,
            "bbox": [b.x1, b.y1, b.x2 - b.x1, b.y2 - b.y1],
            "score": b.score,
        }
        for b in boxes.itertuples()
    ]
    (tmp_path / "coco.json").write_text(json.dumps(results))
    given = [f"again={saved}", f"coco={tmp_path / 'coco.json'}"]
    metrics = detect.compare(out=tmp_path / "out", dataset=study / "data", predictions=given, set=FEW).metrics
    values, expected = by_name(metrics), by_name(pd.read_csv(study / "results/metrics.csv"))
    for name in ("again/detector", "again/classifier", "again/fused", "coco/detector"):
        pd.testing.assert_series_equal(values[name], expected[name.partition("/")[2]], atol=1e-6)


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda t: t[1:], "missing 1 images"), (lambda t: t.assign(detector_score=np.nan), "value is missing")],
)
def test_a_missing_score_is_an_error(study, tmp_path, damage, message):
    path = shutil.copytree(study / "results/predictions", tmp_path / "theirs") / "test/images.csv"
    damage(pd.read_csv(path)).to_csv(path, index=False)
    with pytest.raises(UserError, match=message):
        detect.compare(out=tmp_path / "out", dataset=study / "data", predictions={"x": tmp_path / "theirs"})


def test_test_labels_change_no_threshold_calibration_or_fusion(study, tmp_path):
    images = detect.Dataset.load(study / "data").images
    labels = pd.read_csv(study / "labels.csv").assign(split=images["split"])
    test, columns = labels["split"] == "test", ["class", "x", "y", "width", "height"]
    labels.loc[test, columns] = labels.loc[test, columns].shift(1)
    labels.to_csv(tmp_path / "labels.csv", index=False)
    detect.prepare(
        study / "images", tmp_path / "data", labels=tmp_path / "labels.csv", set={"fractions": (0.9, 0.1, 0)}
    )
    first, second = (
        detect.compare(
            out=tmp_path / name, dataset=data / "data", predictions={"x": study / "results/predictions"}, set=FEW
        )
        for name, data in [("a", study), ("b", tmp_path)]
    )
    assert first.sources[0].operating == second.sources[0].operating
    assert first.measured[0].predictions.images.equals(second.measured[0].predictions.images)
    assert not first.metrics.equals(second.metrics)
    runs = [
        detect.train(data / "data", tmp_path / f"run{n}", epochs=1, set=TINY)
        for n, data in enumerate([study, tmp_path])
    ]
    assert runs[0].description.operating == runs[1].description.operating


def test_on_external_data_an_endpoints_threshold_is_that_of_the_runs_validation(study, tmp_path):
    folder = blobs(tmp_path, patients=6, seed=7)
    detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv")
    found = detect.compare(study / "run", tmp_path / "out", dataset=folder / "data", endpoint="spot", set=FEW)
    stored = detect.Run.load(study / "run").description.operating.points["image"]
    points = found.sources[0].endpoint.points["image"]
    assert {name.removesuffix(":endpoint"): point for name, point in points.items()} == stored
    assert "It was chosen after training, in place of any finding" in (tmp_path / "out/report.html").read_text()


def test_the_model_card_has_the_counts_and_no_path_or_patient(study):
    card = (study / "run/model-card.md").read_text()
    images = detect.Dataset.load(study / "data").images
    assert f"The training set had {(images['split'] == 'train').sum()} images" in card
    assert re.search(r"\| any finding \(\d+ positive, \d+ negative\) \| detector \|", card)
    assert not {study.name, *images["group"]} & set(re.findall(r"\w+", card))


def test_a_dataset_changed_since_training_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))  # or another test's equal dataset would be found
    folder = blobs(tmp_path, patients=12)
    detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv")
    detect.train(folder / "data", folder / "run", epochs=1, only="classifier", set=TINY)
    detect.prepare(
        folder / "images", folder / "data", labels=folder / "labels.csv", set=["split_seed=1"], overwrite=True
    )
    with pytest.raises(UserError, match="has changed since"):
        detect.compare(folder / "run", folder / "out")


def test_runs_of_several_seeds_are_pooled(study, tmp_path):
    runs = [detect.train(study / "data", tmp_path / f"s{seed}", epochs=1, seed=seed, set=TINY).path for seed in (1, 2)]
    found = detect.compare(runs, tmp_path / "out", threshold="sensitivity:0.9", set=FEW)
    auroc = by_name(found.metrics)[:, "image", "auroc"]
    assert auroc["pooled/detector"] == pytest.approx((auroc["s1/detector"] + auroc["s2/detector"]) / 2)
    assert found.verdict.startswith("Over runs of 2 seeds")
    assert "s1/detector minus s2/detector" in set(found.differences["model"])


def test_cross_validation_sets_thresholds_on_the_average_of_its_folds(study, tmp_path):
    run = detect.train(study / "data", tmp_path / "run", epochs=1, folds=3, set=TINY)
    images = run.dataset().images.assign(fold=run.fold_of_rows())
    assert ((images["fold"] < 0) == (images["split"] != "train")).all()
    assert images.groupby("group")["fold"].nunique().max() == 1
    assert set(images["fold"][images["status"] == "boxed"]) == {-1, 0, 1, 2}
    found = detect.compare(run.path, tmp_path / "out", set=FEW)
    assert "out-of-fold scores were pooled" in (tmp_path / "out/for-paper/methods.tex").read_text()
    counts = by_name(found.out_of_fold)["classifier", "image"][["tp", "fp", "fn", "tn"]]
    assert counts.sum() == (images["split"] == "train").sum()
    assert found.out_of_fold_verdict.startswith("Out of fold: ")
    aurocs = by_name(found.out_of_fold)[:, "image", "auroc"]
    gap = by_name(found.out_of_fold_differences)["detector minus classifier", "image", "auroc"]
    assert gap == pytest.approx(aurocs["detector"] - aurocs["classifier"])
    averaged = found.sources[0].val.images["classifier_score"]
    assert Evidence.load(run.evidence_file).scores["classifier_score"] == pytest.approx(averaged.to_numpy(), abs=1e-5)
    first = found.measured[0].predictions.images.iloc[0]
    (result,) = detect.load(run.path).predict(study / "images" / first["image_id"])
    assert result.decision("fused").score == pytest.approx(first["fused_score"], abs=1e-4)
    with pytest.raises(UserError, match="--folds 40 needs at least"):
        detect.train(study / "data", tmp_path / "many", folds=40)


@pytest.fixture
def numbered(tmp_path):
    """A dataset from one COCO file a split, each numbering its images from 0, and perfect results for it."""
    results = {}
    for part, split in enumerate(["train", "val", "test"]):
        images = [{"id": number, "file_name": f"{split}{number}.png"} for number in range(6)]
        for image in images:
            save(tmp_path / "images" / split / image["file_name"], noise(10 * part + image["id"]))
        results[split] = [
            {"image_id": number, "category_id": 1, "bbox": [10 * part, 2, 8, 8], "score": 0.9}
            for number in range(6 if split == "val" else 3)  # validation has no negative image
        ]
        content = {"images": images, "annotations": results[split], "categories": [{"id": 1, "name": "spot"}]}
        write(tmp_path / f"images/{split}/labels.json", json.dumps(content))
    labels = [tmp_path / f"images/{split}/labels.json" for split in results]
    return detect.prepare(tmp_path / "images", tmp_path / "data", labels=labels, group="image"), results


def test_coco_results_numbered_by_split_are_read_by_split_or_refused(numbered, tmp_path):
    dataset, results = numbered
    both = write(tmp_path / "both.json", json.dumps(results["val"] + results["test"]))
    with pytest.raises(UserError, match=r"val\.json and test\.json"):
        detect.compare(out=tmp_path / "out", dataset=dataset.path, predictions={"x": both})

    inverted = {"image_id": 0.0, "category_id": 1, "bbox": [28, 10, -8, -8], "score": 0.9}
    write(tmp_path / "theirs/val.json", json.dumps(results["val"]))
    write(tmp_path / "theirs/test.json", json.dumps([*results["test"], inverted]))
    found = detect.compare(out=tmp_path / "out", dataset=dataset.path, predictions={"x": tmp_path / "theirs"}, set=FEW)
    values = by_name(found.metrics)["x/detector"]
    assert [values["box", "recall"], values["box", "precision"], values["image", "accuracy"]] == [1, 0.75, 1]
    page = " ".join((tmp_path / "out/report.html").read_text().split())
    assert "split by image, not by patient" in page
    assert "validation has no negative image" in page
