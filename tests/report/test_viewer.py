"""The viewer, on predictions written out by hand."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import save
from PIL import Image
from playwright.sync_api import expect

from data_tools.pixels.drawing import Box, View
from data_tools.status import Status
from data_tools.task import Task
from detect.evaluation.operating import OperatingPoints, Point
from detect.outputs.pictures import Drawn, Pictures
from detect.outputs.truth import Truth
from detect.report.index import write_index
from detect.report.viewer import content

TASK = Task(findings=["bleed"], has_any=True, has_boxes=True)
POINTS = {"detector_score": Point(threshold=0.5)}
OPERATING = OperatingPoints(rule="0.5", points={"image": POINTS, "patient": POINTS})
SCRIPT = "</script><script>alert(1)</script>"
FAILED = np.nan
# Each patient's scores by slice, result, and true status. Ann's true box is on her second slice.
PATIENTS = {
    "well": ([0.1, 0.3], "negative", Status.NEGATIVE),
    "ann": ([0.1, 0.9, 0.6, 0.1, 0.1, 0.7], "positive", Status.BOXED),
    "cut": ([0.05, FAILED, 0.05], "incomplete", Status.NEGATIVE),
    "lost": ([FAILED], "failed", Status.NEGATIVE),
    "missed": ([0.2, 0.2], "negative", Status.POSITIVE),
    SCRIPT: ([0.8], "positive", Status.NEGATIVE),
}


def truth_of(name, number):
    status = PATIENTS[name][2]
    if (name, number) == ("ann", 2):
        return Truth(Status.BOXED, "bleed", "test", status, [Box("bleed", 42, 22, 60, 40)])
    return Truth(Status.UNKNOWN if status == Status.POSITIVE else Status.NEGATIVE, "", "val", status)


def decided(table, level):
    columns = OPERATING.apply({"detector_score": table["score"].fillna(0).to_numpy()}, TASK, level)
    return table.join(pd.DataFrame(columns).mask(table["score"].isna()))


def write_by_hand(folder):
    """Images are 200×100, and grey but for a white square in their boxes. `well` has no pictures."""
    pictures = Pictures(folder, "positive", None)
    pixels = np.full((100, 200), 100, np.uint8)
    pixels[20:40, 40:60] = 255
    rows = []
    for name, (scores, *_) in PATIENTS.items():
        for number, score in enumerate(scores, 1):
            image_id = f"{name}/{number}.dcm"
            rows.append({"image_id": image_id, "group": name, "series": name, "position": number, "score": score})
            if not np.isnan(score):
                pictures.truths[image_id] = truth_of(name, number)
            if not np.isnan(score) and name != "well":
                view = View(aspect=1.5, turned="Not the usual view") if name == SCRIPT else View()
                pictures.drawn[image_id] = Drawn(f"viewer/0/{len(rows)}", heat=name == "missed", view=view)
                save(folder / f"viewer/0/{len(rows)}-heat.png", np.full((8, 8, 4), 255, np.uint8))
                for window in (0, 1):
                    save(folder / f"viewer/0/{len(rows)}-{window}.jpg", pixels)
    images = decided(pd.DataFrame(rows[::-1]), "image").assign(width=200, height=100)
    images["result"] = np.select([images["score"].isna(), images["score"] > 0.5], ["failed", "positive"], "negative")
    images["error"] = np.where(images["score"].isna(), "the file is empty", "")
    boxes = images.query("score > 0.5")[["image_id", "score"]].assign(x1=40, y1=20, x2=60, y2=40, **{"class": "bleed"})
    boxes["finding"] = boxes["image_id"].replace({"ann/3.dcm": "ann/2.dcm"}).factorize()[0]
    patients = decided(images.groupby("group")["score"].max().reset_index(), "patient")
    patients["result"] = [PATIENTS[name][1] for name in patients["group"]]
    patients["incomplete"] = patients["group"].isin(["cut", "lost"]).astype(int)
    patients["problem"] = np.where(patients["incomplete"], "1 file failed", "")
    patients["detector_positive"] = patients["detector_positive"].mask(patients["incomplete"] == 1)
    preprocessing = SimpleNamespace(intensity="window", windows=["brain", "bone"])
    predictor = SimpleNamespace(
        description=SimpleNamespace(task=TASK, preprocessing=preprocessing), operating=OPERATING
    )
    write_index(folder, images, boxes, patients, predictor, pictures)
    return folder / "index.html"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return write_by_hand(tmp_path_factory.mktemp("viewer"))


def shows(page, text):
    expect(page.locator("#pane figcaption")).to_contain_text(text)


def lists(page, *names):
    expect(page.locator(".entry .name")).to_have_text(list(names))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_patients_are_listed_by_suspicion_and_the_undecided_before_any_negative(index, visit):
    page = visit(index)
    lists(page, "ann", SCRIPT, "cut", "lost", "well", "missed")
    expect(page.locator(".entry .badge")).to_have_text(
        ["positive", "positive", "incomplete", "failed", "negative", "negative"]
    )
    expect(page.locator(".entry .probability")).to_have_text(["0.90", "0.80", "≥ 0.05", "0.30", "0.20"])
    expect(page.locator("#listed")).to_contain_text("Probability of a finding (detector); threshold 0.50")
    shows(page, "ann/2.dcm slice 2 of 6")
    expect(page.locator(".entry .flagged").first).to_have_text("3/6 flagged")


def test_oblong_pixels_keep_their_shape_and_a_turned_scan_says_so(index, visit):
    page = visit(index, "#search=script")
    for selector, shape in {"#pane .pixels": 150 / 200, "#pane .marks rect >> nth=-1": 1.5}.items():
        drawn = page.locator(selector).bounding_box()
        assert drawn["height"] / drawn["width"] == pytest.approx(shape, rel=0.05)
    expect(page.locator("#pane .turned")).to_have_text("Not the usual view")
    page.fill("#search", "ann")
    expect(page.locator("#pane .turned")).to_be_hidden()


@pytest.mark.parametrize("patient", ["cut", "lost"])
def test_an_undecided_patient_never_reads_as_negative(index, visit, patient):
    page = visit(index, f"#search={patient}")
    for key in ("Home", "ArrowRight", "End"):
        press(page, key)
        page.wait_for_selector("#pane[aria-busy=false]")
        assert "negative" not in "".join(page.locator("#entries, .stage, .details").all_inner_texts())
    expect(page.locator("#undecided")).to_contain_text("1 incomplete patient, 1 failed patient, 2 failed files")
    page.select_option("#list", "images")
    page.select_option("#filter-result", "negative")
    page.fill("#search", patient)
    lists(page)


def test_search_and_filters(index, visit):
    page = visit(index)
    for outcome, name in {"hit": "ann", "false alarm": SCRIPT, "miss": "missed", "ill but unboxed": "missed"}.items():
        page.select_option("#filter-outcome", outcome)
        lists(page, name)
    page.select_option("#list", "images")
    page.select_option("#filter-outcome", "false alarm")
    lists(page, f"{SCRIPT}/1.dcm", "ann/6.dcm", "ann/3.dcm")
    page.select_option("#filter-outcome", "")
    page.select_option("#filter-split", "test")
    lists(page, "ann/2.dcm")
    page.select_option("#list", "patients")
    page.select_option("#filter-class", "bleed")
    lists(page, "ann", SCRIPT)
    page.fill("#search", "ÁNN")
    lists(page, "ann")
    page.fill("#search", "5.DCM")
    lists(page, "ann")
    shows(page, "ann/5.dcm")


def test_keys_wheel_and_strip_step_through_slices_findings_and_patients(index, visit):
    page = visit(index)
    for key, image in [
        ("ArrowRight", "ann/3"),
        ("Home", "ann/1"),
        ("n", "ann/2"),
        ("n", "ann/6"),  # the third slice shows the same finding as the second
        ("n", f"{SCRIPT}/1"),
        ("p", "ann/6"),
        ("j", f"{SCRIPT}/1"),
        ("k", "ann/2"),
    ]:
        press(page, key)
        shows(page, f"{image}.dcm")
    page.hover("#pane .frame")
    page.mouse.wheel(0, 120)
    shows(page, "slice 3 of 6")
    page.click("#strip", position={"x": 3, "y": 20})
    shows(page, "slice 1 of 6")


def test_the_address_keeps_the_place(index, visit):
    page = visit(index, "#image=ann/4.dcm")
    shows(page, "slice 4 of 6")
    press(page, "ArrowRight", "ArrowRight", "j")
    shows(page, SCRIPT)
    page.go_back()
    shows(page, "slice 6 of 6")
    page.click("text=2 failed files")
    lists(page, "lost/1.dcm", "cut/2.dcm")
    page.reload()
    lists(page, "lost/1.dcm", "cut/2.dcm")


def test_a_slice_without_a_picture_says_why(index, visit, tmp_path):
    for place, reason in {"#image=cut/2.dcm": "the file is empty", "#patient=well": "--overlays positive"}.items():
        expect(visit(index, place).locator("#pane .absent")).to_contain_text(reason)
    alone = shutil.copy(index, tmp_path / "index.html")
    expect(visit(alone).locator("#pane .absent")).to_contain_text("beside its viewer folder")


def screen(page, tmp_path):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.screenshot(path=tmp_path / "screen.png")
    return np.asarray(Image.open(tmp_path / "screen.png").convert("L"))


def test_boxes_stay_on_their_finding_and_labels_keep_their_size_under_zoom_and_pan(index, visit, tmp_path):
    page = visit(index, "#image=ann/3.dcm")
    sizes = []
    for keys in ([], ["z", "+", "Shift+ArrowLeft"]):
        press(page, *keys, "b")
        frame = page.locator("#pane .frame").bounding_box()
        left, top = round(frame["x"]), round(frame["y"])
        seen = screen(page, tmp_path)[top : top + int(frame["height"]), left : left + int(frame["width"])]
        rows, columns = np.nonzero(seen > 180)
        press(page, "b")
        outline = page.locator(".marks rect").last.evaluate("r => [r.x, r.y, r.width].map(a => a.baseVal.value)")
        assert outline == pytest.approx([columns.min() - 2, rows.min() - 2, np.ptp(columns) + 5], abs=2.5)
        sizes.append((outline[2], page.locator(".marks text").bounding_box()["height"]))
    (whole, label), (zoomed, zoomed_label) = sizes
    assert zoomed > 2 * whole
    assert zoomed_label == pytest.approx(label)


def test_brightness_contrast_windows_and_the_heat_map(index, visit, tmp_path):
    page = visit(index)
    frame = page.locator("#pane .frame").bounding_box()
    middle = int(frame["y"] + frame["height"] / 2), int(frame["x"] + frame["width"] * 0.75)
    # One press of ] moves the middle grey down by 0.05; five of . double the distance from it.
    for keys, grey in [([], 100), (["]"], 113), (["0", *"....."], 72), (["0"], 100)]:
        press(page, *keys)
        assert screen(page, tmp_path)[middle] == pytest.approx(grey, abs=2)
    press(page, "w")
    expect(page.locator("#pane .pixels")).to_have_attribute("src", "viewer/0/4-1.jpg")
    expect(page.locator("#window")).to_have_value("bone")
    page.fill("#search", "missed")
    expect(page.locator("#pane .heat")).to_be_visible()
    press(page, "Enter", "h")
    expect(page.locator("#pane .heat")).to_be_hidden()


def test_a_narrow_window_needs_no_sideways_scrolling(index, visit):
    page = visit(index, "#search=script")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#pane .frame").bounding_box()["width"] > 340
    assert page.locator("#pane .frame").bounding_box()["y"] < 200


def test_long_tables_are_packed_and_read_the_same(tmp_path, monkeypatch, visit):
    monkeypatch.setattr(content, "MOST_PLAIN", 0)
    index = write_by_hand(tmp_path)
    assert "ann/2.dcm" not in index.read_text(encoding="utf-8")
    lists(visit(index), "ann", SCRIPT, "cut", "lost", "well", "missed")
