import json

import numpy as np
import pytest
from helpers import box_rows, dicom, noise, noted, pictures, save, statuses, tabulated, write

from data_tools.errors import UserError

BOX = [["a.png", "cyst", 1.5, 2, 11.5, 12]]


@pytest.fixture
def images(tmp_path):
    return pictures(tmp_path / "images", "a.png", "b.png", "c.png")


def from_table(images, text, **settings):
    return tabulated(images, write(images.parent / "labels.csv", text), **settings)


@pytest.mark.parametrize(
    "text",
    [
        "image,class,x,y,width,height\na.png,cyst,1.5,2,10,10\nb.png,,,,,\n",
        "image\tlabel\txmin\tymin\txmax\tymax\na\tcyst\t1.5\t2\t11.5\t12\nb\t\t\t\t\t\n",
        "\ufeffImage ID;Class;X;Y;W;H\r\nA.PNG;cyst;1,5;2;10;10\r\n;;;;;\r\n\r\nb.png;;NA;NA;NA;NA\r\n",
        "Findings, by image\n\nfile_name, class, cx, cy, w, h,,\n a.png , cyst, 6.5, 7, 10, 10,,\nb.png\n",
        'sep=,\nimage,class,x1,y1,x2,y2\nC:\\scans\\a.png,cyst,"1,5",2,11.5,12\nb.png,No Finding,0,0,1,1\n',
        "image,class,x_min,y_min,x_max,y_max,width,height\na,cyst,1.5,2,11.5,12,40,30\nb,,,,,,40,30\n",
        "image,class,x_min,y_min,x_max,y_max,width,height\na,cyst,1.5,2,11.5,12,10,10\nb,,,,,,,\n",
        'image,class,Bounding_boxes\na,cyst,"1.5, 2, 11.5, 12"\nb,,\n',
    ],
)
def test_tables_as_people_save_them(images, text):
    built = from_table(images, text)
    assert box_rows(built) == BOX
    assert statuses(built) == {"a.png": "boxed", "b.png": "negative", "c.png": "unknown"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,x,y,w,h\nb,,,,\na,1,2,,4", "row 3: some of the box's coordinates are blank"),
        ("image,x,y,w,h\na,1,2,3,four", "row 2, column h: 'four' is not a number"),
        ("image,x,y,w,h\na,1,2,3,inf", "not a number"),
        ('image,x,y,w,h\na,"1,234",2,3,4', "thousands separator"),
        ("image,x,y,w,h\na,1,5,2,3,4", "row 2: 6 cells under 5"),
        ('image,bbox\na,"[1, 2, 3, 4]"', "box_format"),
        ("image,x,y,w,h\na,0.1,0.2,0.3,0.4", "relative_boxes"),
        ("image,x1,y1,x2,y2\na,9,9,3,4\nb,,,,", "negative width"),
        ("image,x,y\na,1,2", "do not make a box"),
        ("image,x,y,w,h\nz,1,2,3,4", "no label matches an image"),
        ("image,x,y,w,h\na,1,2,3,4", "--unlabelled"),
        ("image,x,y,w,h\na,1,2,3,4\na,,,,", "no finding by .* row 3, and has one by .* row 2"),
        ("image,class\na,cat\nb,dog\nc,dog", "--negative"),
        ("image,site\na,A\nb,B", "no column holds a box or a class"),
        ("image,patient_id\na,A\nb,B", "no column holds a box or a class"),
        ("image,class,split\na,normal,later", "'later' is not a split"),
        ("Bild,Befund\na,1", "found no header"),
    ],
)
def test_an_unclear_table_gets_a_message_with_the_cause(images, text, message):
    with pytest.raises(UserError, match=message):
        from_table(images, text)


def test_columns_can_be_mapped(images):
    columns = {"image": "Bild", "class": "Befund", "box": "Rahmen"}
    built = from_table(images, "Bild;Befund;Rahmen\na;cyst;[1.5, 2, 10, 10]\nb;;", columns=columns, box_format="xywh")
    assert box_rows(built) == BOX


def test_ids_are_text(tmp_path):
    ids = ["007", "7", "1.10", "1.1", "NA"]
    images = pictures(tmp_path / "images", *(f"{n}.png" for n in range(5)))
    text = "image,patient_id,label\n" + "".join(f"{n},{name},{n % 2}\n" for n, name in enumerate(ids))
    assert from_table(images, text, group=None).dataset.images["group"].tolist() == ids


@pytest.mark.parametrize(("choice", "status"), [("negative", "negative"), ("skip", "unknown")])
def test_unlabelled(images, choice, status):
    assert statuses(from_table(images, "image,x,y,w,h\na,1,2,3,4", unlabelled=choice))["b.png"] == status


def test_boxes_are_clipped_or_dropped_and_an_image_without_its_box_stays_positive(images):
    built = from_table(images, "image,x1,y1,x2,y2\na,-5,20,10,99\nb,3,3,3,9\nc,50,1,60,9\ngone,1,1,2,2")
    assert box_rows(built) == [["a.png", "finding", 0, 20, 10, 30]]
    assert list(statuses(built).values()) == ["boxed", "positive", "positive"]
    assert (len(noted(built, "boxes clipped")), len(noted(built, "boxes dropped"))) == (1, 2)
    assert noted(built, "labels without an image") == ["gone"]


def test_readers_boxes_merge_but_one_readers_do_not(images):
    text = "image,rad_id,x1,y1,x2,y2\na,R1,0,0,10,10\na,R2,2,0,12,10\na,R3,,,,\nb,R1,0,0,10,10\nb,R1,1,0,11,10"
    assert [row[2:] for row in box_rows(from_table(images, text, merge_iou=0.4))] == [
        [1, 0, 11, 10],
        [0, 0, 10, 10],
        [1, 0, 11, 10],
    ]


def test_image_labels_beside_boxes(images):
    boxes = write(images.parent / "boxes.csv", "image,x,y,w,h\na,1.5,2,10,10")
    built = tabulated(
        images, boxes, write(images.parent / "all.csv", "image,label,sex\na,cyst,F\nb,Cyst.,M\nc,Normal,F\na,cyst,")
    )
    assert box_rows(built) == BOX
    assert built.dataset.images[["status", "label", "sex"]].to_numpy().tolist() == [
        ["boxed", "cyst", "F"], ["positive", "cyst", "M"], ["negative", "", "F"],
    ]  # fmt: skip


def test_one_column_for_each_class(images):
    built = from_table(images, "image,cyst,mass\na,1,1\nb,0,0\nc,,0", class_columns=["cyst", "mass"])
    assert built.dataset.images[["status", "label"]].to_numpy().tolist() == [
        ["positive", "cyst|mass"],
        ["negative", "negative"],
        ["unknown", ""],
    ]


@pytest.mark.parametrize(("inherit", "status"), [(False, "unknown"), (True, "positive")])
def test_a_patient_can_be_positive_while_every_slice_is_unknown(tmp_path, inherit, status):
    images = pictures(tmp_path / "images", "p1/1.png", "p1/2.png", "p2/1.png", "p2/2.png")
    built = from_table(images, "patient,label\np1,1\np2,0", group=None, inherit_labels=inherit, unlabelled="negative")
    assert list(statuses(built).values()) == [status, status, "negative", "negative"]
    assert built.dataset.patients["status"].tolist() == ["positive", "negative"]


def test_a_label_is_never_given_to_another_patients_slice_of_the_same_name(tmp_path):
    images = pictures(tmp_path / "images", "p1/1.png", "p1/2.png")
    built = from_table(images, "patient,slice,x,y,w,h\np1,1,1,1,5,5\np2,2,1,1,5,5", group=None, unlabelled="negative")
    assert statuses(built) == {"p1/1.png": "boxed", "p1/2.png": "negative"}
    pictures(images, "p1/1.png", "p1/2.png", "p2/1.png")
    with pytest.raises(UserError, match="fits several images"):
        from_table(images, "image,x,y,w,h\n1.png,1,1,5,5")


@pytest.mark.parametrize("text", ["image,slice,x,y,w,h\nv.dcm,2,1,1,5,5", "image,x,y,w,h\nv.dcm#2,1,1,5,5"])
def test_boxes_on_frames_of_a_volume(tmp_path, text):
    dicom(tmp_path / "images/v.dcm", np.stack([noise(n) for n in range(4)]))
    assert box_rows(from_table(tmp_path / "images", text, unlabelled="negative")) == [
        ["v.dcm#2", "finding", 1, 1, 6, 6]
    ]


COCO = {
    "images": [{"id": 0, "file_name": "a.png", "width": 40, "height": 30}, {"id": 1, "file_name": "b.png"}],
    "annotations": [{"id": 0, "image_id": 0, "category_id": 0, "bbox": [1.5, 2, 10, 10]}],
    "categories": [{"id": 0, "name": "cyst"}],
}
VOC = (
    "<annotation><filename>c.png</filename><object><name>cyst</name>"
    "<bndbox><xmin>1.5</xmin><ymin>2</ymin><xmax>11.5</xmax><ymax>12</ymax></bndbox></object></annotation>"
)


def test_coco_with_id_zero_and_no_info(images):
    built = tabulated(images, write(images.parent / "coco.json", json.dumps(COCO)))
    assert box_rows(built) == BOX
    assert list(statuses(built).values()) == ["boxed", "negative", "unknown"]


def test_voc_is_matched_by_its_own_name_and_entities_are_refused(images):
    folder = write(images.parent / "voc/a.xml", VOC).parent
    assert box_rows(tabulated(images, folder, unlabelled="skip")) == BOX
    write(folder / "a.xml", '<!DOCTYPE a [<!ENTITY e "cyst">]>' + VOC.replace("cyst", "&e;"))
    with pytest.raises(UserError, match="never expanded"):
        tabulated(images, folder)


def test_yolo_takes_a_missing_file_for_background(images):
    write(images.parent / "data.yaml", "names: [other, cyst]")
    write(images.parent / "labels/a.txt", f"1 {6.5 / 40} {7 / 30} 0.25 {1 / 3}\n\n")
    write(images.parent / "labels/b.txt", "0 0.1 0.1 0.5 0.2 0.3 0.5")
    built = tabulated(images, images.parent / "labels")
    assert box_rows(built) == [*BOX, ["b.png", "other", 4, 3, 20, 15]]
    assert statuses(built)["c.png"] == "negative"


def test_every_kind_of_mask(images):
    def mask(x, dtype, value):
        pixels = np.zeros((30, 40), dtype)
        pixels[5:10, x : x + 4] = value
        return pixels

    rgba = np.dstack([mask(2, np.uint8, 255)] * 3 + [np.full((30, 40), 255, np.uint8)])
    rgba[20, 20] = 255
    save(images / "a_mask.png", rgba)
    save(images / "a_mask_1.png", mask(10, bool, True))
    save(images / "a_mask_2.png", mask(0, np.uint8, 0))
    save(images / "b_mask.png", mask(2, np.uint8, 1) | mask(30, np.uint8, 1))
    save(images / "c_mask.png", mask(0, np.uint8, 0))
    built = tabulated(images)
    assert [(row[0], *row[2:]) for row in box_rows(built)] == [
        ("a.png", 2, 5, 6, 10), ("a.png", 10, 5, 14, 10), ("b.png", 2, 5, 6, 10), ("b.png", 30, 5, 34, 10),
    ]  # fmt: skip
    assert statuses(built)["c.png"] == "negative"
    assert noted(built, "mask specks ignored") == ["a_mask.png"]


@pytest.mark.parametrize(
    ("folders", "negative", "expected"),
    [
        (["Abscess", "NORMAL"], None, ["positive", "negative"]),
        (["benign", "malignant"], "Malignant", ["positive", "negative"]),
        (["benign", "malignant"], "none", ["positive", "positive"]),
        (["a", "b", "c"], None, ["positive"] * 3),
    ],
)
def test_the_negative_class_never_follows_the_alphabet(tmp_path, folders, negative, expected):
    built = tabulated(pictures(tmp_path, *(f"{name}/x.png" for name in folders)), negative=negative)
    assert list(statuses(built).values()) == expected
    assert built.dataset.task.has_any == ("negative" in expected)


def test_a_class_that_never_has_a_box_is_asked_about(images):
    text = "image,class,x,y,w,h\na,fracture,1,2,3,4\nb,intact,,,,\nc,intact,,,,"
    with pytest.raises(UserError, match="intact never has a box"):
        from_table(images, text)
    assert statuses(from_table(images, text, negative="intact"))["b.png"] == "negative"


def test_a_numbered_patient_is_not_the_slice_of_that_number(tmp_path):
    for number in range(1, 5):
        dicom(tmp_path / f"images/{number}.dcm", noise(number), PatientID="21"[number > 2])
    built = from_table(tmp_path / "images", "patient,label\n1,0\n2,1", group=None)
    assert list(statuses(built).values()) == ["unknown", "unknown", "negative", "negative"]


def test_a_table_of_patients_beside_class_folders(tmp_path):
    images = pictures(tmp_path / "images", "set/train/normal/a.png", "set/test/ill/b.png")
    built = from_table(images, "image,patient\na,P1\nb,p2", group=None).dataset.images
    assert built[["group", "label"]].to_numpy().tolist() == [["p2", "ill"], ["P1", "normal"]]
