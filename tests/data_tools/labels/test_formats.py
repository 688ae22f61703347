"""Each format, as its tool writes it. The images are 40×30."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from helpers import box_rows, pictures, statuses, tabulated, write
from hypothesis import given, settings
from hypothesis import strategies as st

from data_tools.errors import UserError
from data_tools.labels.formats import FORMATS


@pytest.fixture
def images(tmp_path):
    return pictures(tmp_path / "images", "a.png", "b.png", "c.png")


def as_csv(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def studio_task(name, *annotations, **more):
    done = [{"id": 1, "completed_by": 7, "was_cancelled": False, "result": result} for result in annotations]
    return {"id": 1, "data": {"image": name}, "annotations": done, **more}


def studio_result(**value):
    return {"id": "r", "original_width": 40, "original_height": 30, "value": value}


def via_region(**shape):
    return {"shape_attributes": shape, "region_attributes": {"kind": "cyst"}}


def via_file(*regions):
    return {"a.png9": {"filename": "a.png", "regions": list(regions)}, "b.png9": {"filename": "b.png", "regions": []}}


def cvat(shapes):
    return (
        f'<annotations><version>1.1</version><image id="0" name="a.png" width="40" height="30">{shapes}</image>'
        '<image id="1" name="b.png" width="40" height="30"></image></annotations>'
    )


def labelme(*shapes):
    return json.dumps({"flags": {}, "shapes": shapes, "imagePath": "old.png", "imageWidth": 40, "imageHeight": 30})


def voc(*objects):
    tags = "<object><name>cyst</name><difficult>{}</difficult><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax>"
    tags += "<ymax>{}</ymax></bndbox></object>"
    return f"<annotation>{''.join(tags.format(*values) for values in objects)}</annotation>"


PERCENT = {"x": 10, "y": 20, "width": 25, "height": 40, "rotation": 0, "rectanglelabels": ["cyst"]}
FLAT = [PERCENT | {"original_width": 40, "original_height": 30}]
RECT = {"name": "rect", "x": 4, "y": 6, "width": 10, "height": 12}
COCO = {
    "images": [{"id": 0, "file_name": "a.png"}, {"id": 1, "file_name": "b.png"}],
    "annotations": [{"id": 0, "image_id": 0, "category_id": 0, "bbox": [4, 6, 10, 12]}],
    "categories": [{"id": 0, "name": "cyst"}],
}
# Each says that a.png has a cyst from (4, 6) to (14, 18). The first file of each is the one that is damaged below.
SAMPLES = {
    "coco": {"coco.json": json.dumps(COCO)},
    "coco of label studio": {"result.json": json.dumps(COCO).replace("a.png", "images/3/0a1b2c3d-a.png")},
    "voc": {"a.xml": voc((0, 4, 6, 14, 18)), "b.xml": voc()},
    "cvat": {"annotations.xml": cvat('<box label="cyst" xtl="4" ytl="6" xbr="14" ybr="18"/>')},
    "labelme": {
        "a.json": labelme({"label": "cyst", "shape_type": "rectangle", "points": [[14, 18], [4, 6]]}),
        "b.json": labelme(),
    },
    "yolo": {"a.txt": "0 0.225 0.4 0.25 0.4\n", "b.txt": "", "classes.txt": "cyst\n"},
    "yolo project": {"data.yaml": "train: images\nnames:\n  0: cyst\n", "a.txt": "0 0.225 0.4 0.25 0.4\n"},
    "label-studio": {
        "export.json": json.dumps(
            [studio_task("/data/upload/3/0a1b2c3d-a.png", [studio_result(**PERCENT)]), studio_task("s3://x/b.png", [])]
        )
    },
    "label-studio min": {
        "export.json": json.dumps(
            [
                {"image": "/data/local-files/?d=set%2Fa.png", "id": 1, "box": FLAT, "annotator": 1, "annotation_id": 1},
                {"image": "b.png", "id": 2, "annotator": 1, "annotation_id": 2},
            ]
        )
    },
    "label-studio csv": {
        "export.csv": as_csv(
            ["annotation_id", "annotator", "id", "image", "label", "lead_time"],
            [1, 1, 1, "/data/upload/3/0a1b2c3d-a.png", json.dumps(FLAT), 2.5],
            [2, 1, 2, "/data/upload/3/4e5f6a7b-b.png", "", 1.5],
        )
    },
    "via": {"via.json": json.dumps({"_via_settings": {}, "_via_img_metadata": via_file(via_region(**RECT))})},
    "via csv": {
        "via.csv": as_csv(
            ["#filename", "file_attributes", "region_shape_attributes", "region_attributes"],
            ["a.png", "{}", json.dumps(RECT), '{"kind": {"cyst": true}}'],
            ["b.png", "{}", "{}", "{}"],
        )
    },
    "headerless": {"annotations.csv": "a.png,4,6,14,18,cyst\nb.png,,,,,\n"},
    "table": {"t.csv": "image,patient_id,slice,class,x,y,w,h,split\na.png,p,0,cyst,4,6,10,12,train\nb,q,0,,,,,,test\n"},
    "table of records": {
        "t.csv": as_csv(
            ["id", "boxes", "label"],
            ["a_image", "[{'x': 4, 'y': 6, 'width': 10, 'height': 12}]", "cyst 1 4 6 14 18"],
            ["b_image", "", "none 1 0 0 1 1"],
        )
    },
    "table of lists": {"t.tsv": "image\tbbox_xyxy\tlabels\na\t[[4, 6, 14, 18]]\t['cyst']\nb\t[]\t[]\n"},
}


def read(images, files, **settings):
    for name, text in files.items():
        write(images.parent / "labels" / name, text)
    return tabulated(images, images.parent / "labels", **settings)


def test_every_format_has_a_sample():
    assert {
        kind.name for kind in FORMATS if kind.suffixes != (".dcm",)
    } <= SAMPLES.keys()  # test_clinical has the others


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_gives_the_same_box_named_or_found(images, name):
    for built in (read(images, SAMPLES[name]), tabulated(images)):
        assert box_rows(built) == [["a.png", "cyst", 4, 6, 14, 18]]
        assert statuses(built)["b.png"] == "negative"


JUNK = st.sampled_from(
    [*",;\t\n\"'|#<>[]{}:-./\\ \x000", "", "1e999", "nan", "null", "-1", "a", "b.png", "=1+1", "é", "9" * 30, "true"]
)


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=settings().max_examples // 2)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), JUNK), min_size=1, max_size=3))
def test_any_damaged_label_file_gives_a_dataset_or_a_message(images, name, edits):
    file, text = next(iter(SAMPLES[name].items()))
    for where, length, junk in edits:
        start = int(where * len(text))
        text = text[:start] + junk + text[start + length :]
    try:
        built = read(images, SAMPLES[name] | {file: text}, unlabelled="skip")
    except UserError as error:
        assert len(str(error)) > 20
    else:
        assert all(built.dataset.checks().values())
        assert np.isfinite(built.dataset.boxes[["x1", "y1", "x2", "y2"]].to_numpy(float)).all()


def studio(**value):
    return json.dumps([studio_task("a.png", [studio_result(labels=["cyst"], **value)])])


@pytest.mark.parametrize(
    ("file", "text", "box"),
    [
        ("l.xml", cvat('<box label="cyst" xtl="10" ytl="10" xbr="20" ybr="14" rotation="90"/>'), [13, 7, 17, 17]),
        ("l.xml", cvat('<ellipse label="cyst" cx="20" cy="15" rx="8" ry="2" rotation="90"/>'), [18, 7, 22, 23]),
        ("l.xml", cvat('<polygon label="cyst" points="1,2;9,4;5,8"/>'), [1, 2, 9, 8]),
        ("l.xml", cvat('<mask label="cyst" rle="0, 12" left="3" top="4" width="4" height="3"/>'), [3, 4, 7, 7]),
        ("a.json", labelme({"label": "cyst", "shape_type": "circle", "points": [[10, 10], [13, 14]]}), [5, 5, 15, 15]),
        ("l.json", json.dumps(via_file(via_region(name="circle", cx=9, cy=8, r=3))), [6, 5, 12, 11]),
        (
            "l.json",
            json.dumps(via_file(via_region(name="polygon", all_points_x=[1, 9], all_points_y=[8, 2]))),
            [1, 2, 9, 8],
        ),
        # 10×6 pixels, turned clockwise about their corner at (20, 3)
        ("l.json", studio(x=50, y=10, width=25, height=20, rotation=90), [14, 3, 20, 13]),
        ("l.json", studio(x=50, y=50, radiusX=10, radiusY=20), [16, 9, 24, 21]),
        ("l.json", studio(points=[[10, 10], [50, 20], [25, 50]]), [4, 3, 20, 15]),
        ("l.csv", "cyst,4,6,10,12,a.png,40,30\n", [4, 6, 14, 18]),
        ("l.csv", "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncyst,4,6,10,12,a.png\n", [4, 6, 14, 18]),
        ("l.csv", "image,class,x0,y0,x1,y1\na,cyst,4,6,14,18\n", [4, 6, 14, 18]),
    ],
)
def test_shapes_give_the_box_around_them(images, file, text, box):
    assert box_rows(read(images, {file: text}, unlabelled="skip")) == [["a.png", "cyst", *box]]


def test_a_task_that_nobody_completed_is_unlabelled(images):
    predicted = studio_task("b.png", predictions=[{"result": [studio_result(**PERCENT)]}])
    skipped = studio_task("c.png", [])
    skipped["annotations"][0]["was_cancelled"] = True
    files = {"l.json": json.dumps([studio_task("a.png", [studio_result(**PERCENT)]), predicted, skipped])}
    assert list(statuses(read(images, files, unlabelled="skip")).values()) == ["boxed", "unknown", "unknown"]
    with pytest.raises(UserError, match="--unlabelled"):
        read(images, files)


def test_choices_beside_boxes_are_classes_or_extra_as_declared(images):
    choice = {"from_name": "quality", "value": {"choices": ["Blurred"]}}
    tasks = [studio_task("a.png", [studio_result(**PERCENT)]), studio_task("b.png", [choice]), studio_task("c.png", [])]
    files = {"l.json": json.dumps(tasks)}
    assert read(images, files, columns={"class": "quality"}).dataset.images["label"].tolist() == ["cyst", "Blurred", ""]
    table = read(images, files, extra_columns="quality").dataset.images
    assert table.loc[1, ["status", "quality"]].tolist() == ["negative", "Blurred"]


def test_an_entry_without_a_name_is_not_about_every_image(images):
    with pytest.raises(UserError, match="names no image"):
        read(images, {"l.json": json.dumps([studio_task("", [])])})


def test_accents_match_however_they_are_stored(tmp_path):
    images = pictures(tmp_path / "images", "e\u0301.png", "b.png")
    built = read(images, {"t.csv": "image,label\n\u00e9,fe\u0302lure\nb,normal"})
    assert built.dataset.images["label"].tolist() == ["normal", "f\u00ealure"]


def test_an_upload_is_matched_under_the_name_that_it_had(tmp_path):
    images = pictures(tmp_path / "images", "scan (1).png", "scan (2).png")
    tasks = [studio_task("/data/upload/1/0a1b2c3d-scan_2.png", [studio_result(**PERCENT)])]
    assert box_rows(read(images, {"l.json": json.dumps(tasks)}, unlabelled="skip"))[0][0] == "scan (2).png"


def test_crowds_and_difficult_objects_are_ignored_and_their_images_positive(images):
    crowd = COCO | {"annotations": [COCO["annotations"][0] | {"iscrowd": 1}]}
    built = tabulated(images, write(images.parent / "coco.json", json.dumps(crowd)))
    assert built.dataset.ignored.to_numpy().tolist() == [["a.png", "cyst", 4, 6, 14, 18, 1]]
    assert (box_rows(built), statuses(built)["a.png"]) == ([], "positive")

    built = read(
        images,
        {
            "a.xml": voc((1, 1, 1, 5, 5)),
            "b.xml": voc((1, 1, 1, 5, 5), (0, 9, 9, 6, 6), (0, 2, 2, 3, 3)),
            "c.xml": voc(),
        },
    )
    assert built.dataset.ignored["crowd"].tolist() == [0, 0]
    assert box_rows(built) == [["b.png", "cyst", 6, 6, 9, 9], ["b.png", "cyst", 2, 2, 3, 3]]
    assert list(statuses(built).values()) == ["positive", "boxed", "negative"]


@pytest.mark.parametrize(
    ("points", "project"),
    [
        ("0.9 0.9 2 0.1 0.1 1", ""),
        ("0.9 0.9 1", ""),
        ("0.9 0.9 0.1 0.1", "kpt_shape: [2, 2]"),
        ("0.45 0.5 0.55 0.6", ""),
    ],
)
def test_key_points_do_not_widen_the_box(images, points, project):
    files = {"a.txt": f"0 0.5 0.5 0.25 0.4 {points}", "data.yaml": f"names: [cyst]\n{project}"}
    assert box_rows(read(images, files)) == [["a.png", "cyst", 15, 9, 25, 21]]


def test_several_boxes_in_one_cell(images):
    text = as_csv(["image", "labels", "boxes"], ["a", "['cyst', 'mass']", "1 2 3 4;5 6 7 8"], ["b", "", "no_box"])
    built = read(images, {"t.csv": text}, box_format="xywh")
    assert box_rows(built) == [["a.png", "cyst", 1, 2, 4, 6], ["a.png", "mass", 5, 6, 12, 14]]


@pytest.mark.parametrize(("name", "encoding"), [("t.csv", "cp1252"), ("t.txt", "utf-16"), ("t.csv", "utf-8")])
def test_text_as_excel_saves_it(images, name, encoding):
    path = images.parent / name
    path.write_text("image\tclass\tx\ty\tw\th\r\na\tfêlure à côté\t4\t6\t10\t12\r\nb\r\n", encoding)
    assert box_rows(tabulated(images, path)) == [["a.png", "fêlure à côté", 4, 6, 14, 18]]


def test_every_sheet_of_a_workbook_is_read(images):
    with pd.ExcelWriter(images.parent / "t.xlsx") as book:
        pd.DataFrame({"About": ["Made up"]}).to_excel(book, sheet_name="About", index=False)
        boxes = pd.DataFrame({"image": ["a", "b"], "x": [4.5, None], "y": [6, None], "w": [9.5, None], "h": [12, None]})
        boxes.to_excel(book, sheet_name="Boxes", index=False, startrow=2)
        pd.DataFrame({"image": ["a"], "ward": ["007"]}).to_excel(book, sheet_name="Clinic", index=False)
    built = tabulated(images, images.parent / "t.xlsx")
    assert box_rows(built) == [["a.png", "finding", 4.5, 6, 14, 18]]
    assert built.dataset.images["ward"].tolist() == ["007", "", ""]
    with pytest.raises(UserError, match="not a readable .xlsx"):
        tabulated(images, write(images.parent / "t.xlsx", "image,class"))
