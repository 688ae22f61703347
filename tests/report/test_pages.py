"""The three pages, as the commands write them."""

import shutil

import numpy as np
import pandas as pd
from helpers import SHARED, TINY, blobs, needs_shared, write
from PIL import Image
from playwright.sync_api import expect

import detect

FEW = {"resamples": 50}


def listed(page):
    """The names in the open list, read by going through it."""
    return page.eval_on_selector(
        "#entries",
        """list => Array.from({length: list.querySelector(".entry").ariaSetSize}, () => {
            const name = list.querySelector("[aria-selected=true] .name").textContent;
            list.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowDown", bubbles: true}));
            return name;
        })""",
    )


def test_the_comparison_and_the_audit_are_single_files(study, visit, tmp_path):
    page = visit(shutil.copy(study / "results/report.html", tmp_path / "results.html"))
    page.click("summary")
    assert page.inner_text("#verdict").startswith("For these two trained models")
    text = page.inner_text("body")
    assert all(words in text for words in ("Brier score", "always positive", "FROC", "site: A", "Before you send"))
    assert page.locator(".figures img").count() >= len(list((study / "results/figures").glob("*.svg"))) >= 11
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    page = visit(shutil.copy(study / "data/report.html", tmp_path / "audit.html"))
    text = page.inner_text("body")
    assert "No patient is in two splits" in text
    assert text.count("positive") == 1  # where it explains images.csv
    sample = page.locator(".gallery a").nth(3)
    sample.click()
    expect(page.locator("#pane .pixels")).to_have_attribute("alt", sample.get_attribute("title"))
    expect(page.locator("#pane .marks text")).to_have_text("true: spot")


def test_the_comparison_lists_every_mistake_and_disagreement(study, visit, tmp_path):
    images = detect.Dataset.load(study / "data").images
    ill = images["status"] == "boxed"
    random = np.random.default_rng(0)
    scores = images[["image_id"]].assign(
        detector_score=0.3 * ill + 0.7 * random.random(len(ill)),
        classifier_score=0.3 * ill + 0.7 * random.random(len(ill)),
    )
    for split in ("val", "test"):
        write(tmp_path / f"other/{split}/images.csv", scores[images["split"] == split].to_csv(index=False))
    other = {"other": tmp_path / "other"}
    detect.compare(out=tmp_path / "out", dataset=study / "data", predictions=other, threshold=0.5, set=FEW)

    page = visit(tmp_path / "out/report.html")
    flagged = {model: scores[f"{model}_score"] >= 0.5 for model in ("detector", "classifier")}
    expected = {"other/detector-against-other/classifier": flagged["detector"] != flagged["classifier"]}
    for model, called in flagged.items():
        expected |= {f"other/{model}-misses": ill & ~called, f"other/{model}-false-alarms": ~ill & called}
    for name, chosen in expected.items():
        ids = images["image_id"][chosen & (images["split"] == "test")]
        link = page.locator(f"a[href='#list={name.replace('/', '%2F')}']")
        expect(link).to_have_text(str(len(ids)))
        link.click()
        expect(page.locator("#list")).to_have_value(name)
        names = listed(page)
        assert sorted(names) == sorted(ids)
        expect(page.locator("#pane .pixels")).to_have_attribute("alt", names[-1])


def test_the_audit_shows_duplicates_side_by_side_and_conflicts_first(tmp_path, visit):
    folder = blobs(tmp_path, patients=9)
    shutil.copy(folder / "images/p00_0.png", folder / "images/p03_0.png")
    shutil.copy(folder / "images/p04_1.png", folder / "images/p06_3.png")  # boxed, and negative
    dataset = detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv")
    split = dataset.images.set_index("image_id")["split"]["p04_1.png"]
    page = visit(folder / "data/report.html")
    page.click("li.look:has-text('conflict') >> text=See 1 pair")
    expect(page.locator(".entry .badge")).to_have_text(["exact, labels conflict"])
    page.click("text=See 2 pairs side by side")
    expect(page.locator(".entry .badge")).to_have_text(["exact, labels conflict", "exact"])
    expect(page.locator("#panes figcaption")).to_have_text(
        [f"p04_1.png {split} truth: spot", f"p06_3.png {split} truth: no finding"]
    )
    expect(page.locator("#panes .pixels")).to_have_count(2)


def test_several_classes_with_names_that_look_like_code(tmp_path, visit):
    names = ("<script>alert(1)</script>", "=1+$x^$")
    odd = "=<img src=x onerror=alert(1)>#?.png"
    folder = blobs(tmp_path, patients=24, classes=names)
    table = pd.read_csv(folder / "labels.csv").assign(patient_id=lambda t: "../../" + t["patient_id"])
    (folder / "images/p00_1.png").rename(folder / "images" / odd)
    table.loc[1, "image"] = odd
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
    for report in ("data/report.html", "out/report.html"):
        expect(visit(folder / report).locator("body")).to_contain_text(names[0])
    page = visit(folder / "new/index.html")
    page.fill("#search", "<img")
    expect(page.locator("#pane .pixels")).to_have_attribute("alt", odd)


def test_ct_has_the_models_windows_and_an_unread_slice_leaves_its_patient_undecided(ct_study, tmp_path, visit):
    dataset = detect.Dataset.load(ct_study / "data")
    series = dataset.root / "train_images" / dataset.patients.query("split == 'test'")["group"].iloc[0]
    folder = shutil.copytree(series, tmp_path / "in")
    write(folder / "7.dcm", "cut short")
    found = detect.predict(ct_study / "run", folder, tmp_path / "out", threshold=2)
    assert found.patients["detector_positive"].isna().all()

    page = visit(tmp_path / "out/index.html", "#image=2.dcm")
    expect(page.locator("#pane figcaption")).to_contain_text("2.dcm slice 2 of")
    expect(page.locator(".entry .badge").first).to_have_text("incomplete")
    assert "negative" not in page.inner_text("body")
    preprocessing = detect.Run.load(ct_study / "run").description.preprocessing
    expect(page.locator("#window option")).to_have_text(preprocessing.windows)
    clean = np.asarray(Image.open(tmp_path / "out" / page.get_attribute("#pane .pixels", "src")), float)
    assert np.abs(clean - np.asarray(Image.open(tmp_path / "out/overlays/2.dcm.png"))).mean() < 2


@needs_shared
def test_a_short_run_on_real_x_rays(tmp_path, visit):
    source = SHARED / "fracatlas"
    boxed = sorted(path.stem for path in (source / "labels").glob("IMG*.txt") if path.stat().st_size)[:24]
    others = [path.stem for path in sorted((source / "images").iterdir())[:60] if path.stem not in boxed][:24]
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for name in boxed + others:
        shutil.copy(source / f"images/{name}.jpg", tmp_path / "images")
    for name in boxed:
        shutil.copy(source / f"labels/{name}.txt", tmp_path / "labels")
    dataset = detect.prepare(tmp_path / "images", tmp_path / "data", labels=tmp_path / "labels", group="image")
    detect.train(tmp_path / "data", tmp_path / "run", epochs=1, set=TINY)
    found = detect.predict(tmp_path / "run", tmp_path / "images", tmp_path / "out", truth=tmp_path / "data")

    page = visit(tmp_path / "out/index.html")
    page.select_option("#list", "images")
    flagged = found.images["image_id"][found.images["result"] != "negative"]
    hits = set(flagged) & set(dataset.boxes["image_id"])
    page.select_option("#filter-outcome", "hit")
    names = listed(page)
    assert set(names) == hits
    expect(page.locator("#pane .pixels")).to_have_attribute("alt", names[-1])
    for kind, boxes in {"predicted": found.boxes, "true": dataset.boxes}.items():
        expect(page.locator(f"#pane .marks g.{kind}")).to_have_count(list(boxes["image_id"]).count(names[-1]))


def test_images_left_out_to_prevent_a_leak_can_be_seen(tmp_path, visit):
    folder = blobs(tmp_path, patients=9)
    shutil.copy(folder / "images/p08_1.png", folder / "images/p00_0.png")
    rows = [f"p{number:02},{('train', 'val', 'test')[number // 3]}" for number in range(9)]
    splits = write(folder / "splits.csv", "\n".join(["group,split", *rows]))
    detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv", splits=splits)
    page = visit(folder / "data/report.html")
    expect(page.locator("#panes figcaption")).to_contain_text(
        ["p00_0.png left out truth: no finding", "p08_1.png test truth: spot"]
    )
    page.click("li.look:has-text('left out') >> a")
    expect(page.locator("#pane .pixels")).to_have_attribute("alt", "p00_0.png")
    expect(page.locator(".entry .name")).to_have_text([f"p00_{number}.png" for number in range(4)])


def test_warnings_about_boxes_and_patients_link_to_their_images(tmp_path, visit):
    folder = blobs(tmp_path, patients=9)
    table = pd.read_csv(folder / "labels.csv")
    table.loc[table["image"] == "p04_1.png", "x"] = -1
    table.to_csv(folder / "labels.csv", index=False)
    write(folder / "images/p02_2.png", "cut short")
    settings = {"series": r"(p\d+)_(\d+)", "skip_unreadable": True}
    detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv", set=settings)
    page = visit(folder / "data/report.html")
    assert str(tmp_path) not in page.content()
    linked = {"boxes clipped": ["p04_1.png"], "incomplete patients": ["p02_0.png", "p02_1.png", "p02_3.png"]}
    for what, names in linked.items():
        page.click(f"tr:has-text('{what}') a")
        expect(page.locator(".entry .name")).to_have_text(names)
