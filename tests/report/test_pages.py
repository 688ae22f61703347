import shutil

import pandas as pd
from helpers import TINY, blobs, write

import detect

FEW = {"resamples": 50}


def test_the_report_in_a_browser(study, browser):
    def read(page):
        page.click("summary")
        return page.inner_text("#verdict"), page.inner_text("body"), page.locator("img").count()

    verdict, text, pictures = browser(study / "results/report.html", read)
    assert "no clear difference" in verdict
    assert all(
        words in text for words in ("Brier score", "always positive", "FROC", "resamples of patients", "site: A")
    )
    assert pictures >= len(list((study / "results/figures").glob("*.svg"))) >= 11
    assert "No patient is in two splits" in browser(study / "data/report.html", lambda page: page.inner_text("body"))


def test_several_classes_with_names_that_look_like_code(tmp_path, browser):
    names = ("<script>alert(1)</script>", "=1+$x^$")
    folder = blobs(tmp_path, patients=24, classes=names)
    table = pd.read_csv(folder / "labels.csv").assign(patient_id=lambda t: "../../" + t["patient_id"])
    table.loc[1, "image"] = (
        (folder / "images/p00_1.png").rename(folder / "images/=<img src=x onerror=alert(1)>#?.png").name
    )
    table.to_csv(folder / "labels.csv", index=False)
    detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv")
    assert set(detect.Dataset.load(folder / "data").boxes["class"]) == set(names)
    detect.train(folder / "data", folder / "run", epochs=1, set=TINY)
    found = detect.compare(folder / "run", folder / "out", set=FEW)
    assert {"auroc", "macro_auroc", *(f"{m}:{name}" for name in names for m in ("auroc", "ap50"))} <= set(
        found.metrics["metric"]
    )
    detect.predict(folder / "run", folder / "images", folder / "new", threshold=0.001)
    for path in folder.glob("*/**/*.csv"):
        assert not pd.read_csv(path, dtype=str, header=None).stack().str.match("[=+@]").any()
    for page in ("data/report.html", "out/report.html"):
        assert names[0] in browser(folder / page, lambda page: page.text_content("body"))
    assert "=<img src=x" in browser(
        folder / "new/index.html", lambda page: (page.click("#more"), page.inner_text("body"))[1]
    )


def series_of(ct_study):
    dataset = detect.Dataset.load(ct_study / "data")
    return dataset.root / "train_images" / dataset.patients.query("split == 'test'")["group"].iloc[0]


def test_a_series_can_be_stepped_through_and_an_unread_slice_leaves_its_patient_undecided(ct_study, tmp_path, browser):
    folder = shutil.copytree(series_of(ct_study), tmp_path / "in")
    write(folder / "7.dcm", "cut short")
    found = detect.predict(ct_study / "run", folder, tmp_path / "out", threshold=2)
    assert (found.patients["images"][0], found.patients["incomplete"][0]) == (6, 1)
    assert found.patients["detector_positive"].isna().all()

    def step(page):
        page.focus("input")
        page.keyboard.press("Home")
        page.keyboard.press("ArrowRight")
        return page.inner_text("figcaption"), page.get_attribute("img", "src")

    caption, source = browser(tmp_path / "out/index.html", step)
    assert ("2.dcm (slice 2 of 6)" in caption, source) == (True, "overlays/2.dcm.png")
