import shutil

import pandas as pd
from helpers import TINY, blobs, noise, save
from PIL import Image

import detect
from detect.evaluation.tables import Predictions


def test_a_removed_box_heads_the_list_and_opens_in_the_viewer(study, visit, tmp_path):
    labels = pd.read_csv(study / "labels.csv")
    tested = detect.Dataset.load(study / "data").images.query("split == 'test' and status == 'boxed'")["image_id"]
    found = labels.dropna().rename(columns={"image": "image_id", "x": "x1", "y": "y1"})
    found = found.assign(x2=found["x1"] + found["width"], y2=found["y1"] + found["height"], score=0.9)
    found = found[["image_id", "class", "x1", "y1", "x2", "y2", "score"]]
    labels.loc[labels["image"] == tested.iloc[0], ["class", "x", "y", "width", "height"]] = None
    labels.to_csv(tmp_path / "labels.csv", index=False)
    dataset = detect.prepare(study / "images", tmp_path / "data", labels=tmp_path / "labels.csv", splits=study / "data")
    for split in ("val", "test"):
        images = dataset.images.iloc[dataset.rows(split)][["image_id"]]
        images["detector_score"] = 0.9 * images["image_id"].isin(found["image_id"])
        Predictions(images, found[found["image_id"].isin(images["image_id"])]).save(tmp_path / "tool" / split)
    out = tmp_path / "out"
    detect.compare(out=out, dataset=dataset.path, predictions={"tool": tmp_path / "tool"}, set={"resamples": 10})

    suspects = pd.read_csv(out / "suspects.csv")
    assert suspects[["image_id", "kind"]].to_numpy().tolist() == [[tested.iloc[0], "missing box"]]
    assert 'href="suspects.html"' in (out / "report.html").read_text()
    page = visit(shutil.copy(out / "suspects.html", tmp_path / "alone.html"))
    assert "The training split was not checked" in page.inner_text("#basis")
    assert all(words in page.inner_text(".entry") for words in (tested.iloc[0], "missing box"))
    assert page.locator("#pane .marks g.predicted").count() == 1


def test_an_unfamiliar_image_is_flagged_in_the_tables_and_the_viewer(study, visit, tmp_path):
    tested = detect.Dataset.load(study / "data").images.query("split == 'test'")["image_id"]
    (tmp_path / "new").mkdir()
    for name in tested.head(8):
        shutil.copy(study / "images" / name, tmp_path / "new")
    Image.radial_gradient("L").save(tmp_path / "new/ring.png")
    save(tmp_path / "new/static.png", noise(0, (80, 64)))
    predicted = detect.predict(study / "run", tmp_path / "new", tmp_path / "out", group="image")
    assert predicted.images.query("unfamiliar == 1")["image_id"].tolist() == ["ring.png", "static.png"]
    assert predicted.patients["unfamiliar"].sum() == 2

    page = visit(tmp_path / "out/index.html", "#list=images&result=unfamiliar")
    assert "2 of 10 images" in page.inner_text("#unfamiliar")
    assert page.locator(".entry").count() == 2
    assert "≥" not in page.inner_text("#entries")


def test_a_shortcut_reaches_the_model_card_the_report_and_the_methods(tmp_path):
    folder = blobs(tmp_path, patients=48, slices=2, classes=("cyst", "mass"))
    labels = pd.read_csv(folder / "labels.csv")
    is_ill = labels["class"].notna().groupby(labels["patient_id"]).transform("any")
    labels.assign(site=is_ill.map({True: "ward", False: "clinic"})).to_csv(folder / "labels.csv", index=False)
    dataset = detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv")
    detect.train(dataset.path, folder / "run", epochs=1, only="classifier", set=TINY | {"endpoint": "mass:cyst"})
    detect.compare(folder / "run", folder / "out", set={"resamples": 10})

    card = (folder / "run/model-card.md").read_text()
    assert "site alone predicted a finding" in card
    assert "site alone predicted a finding" in (folder / "out/for-paper/methods.tex").read_text()
    assert "Shortcut: site alone tells a finding" in (folder / "out/report.html").read_text()
    cases = dataset.images.query("split == 'val'")["label"].value_counts()
    assert f"| endpoint, mass against cyst ({cases['mass']} positive, {cases['cyst']} negative) |" in card
