"""Folders as they are downloaded, with no --labels."""

import json

import pytest
from helpers import box_rows, noted, pictures, statuses, tabulated, write

from data_tools.errors import UserError

LINE = "1 0.5 0.5 0.25 0.4\n"
BOX = ["cyst", 15, 9, 25, 21]
VOC = (
    "<annotation><object><name>cyst</name><bndbox><xmin>15</xmin><ymin>9</ymin><xmax>25</xmax><ymax>21</ymax>"
    "</bndbox></object></annotation>"
)


@pytest.fixture
def roboflow(tmp_path):
    pictures(tmp_path, *(f"{split}/images/{name}.png" for split in ("train", "valid", "test") for name in "ab"))
    for split in ("train", "valid", "test"):
        write(tmp_path / split / "labels/a.txt", LINE)
    write(tmp_path / "README.roboflow.txt", "This set has 6 images.\n")
    write(tmp_path / "data.yaml", "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['mass', 'cyst']\n")
    return tmp_path


@pytest.mark.parametrize("labels", [[], ["data.yaml"], ["."], ["train/labels", "valid/labels", "test/labels"]])
def test_a_roboflow_download(roboflow, labels):
    built = tabulated(roboflow, *(roboflow / path for path in labels))
    assert box_rows(built) == [[f"{split}/images/a.png", *BOX] for split in ("test", "train", "valid")]
    assert list(statuses(built).values()) == ["boxed", "negative"] * 3


def test_a_split_whose_labels_were_not_given_is_not_background(roboflow):
    built = tabulated(roboflow, roboflow / "train/labels", roboflow / "valid/labels")
    assert statuses(built)["test/images/a.png"] == "unknown"


@pytest.mark.parametrize(("root", "labels"), [(".", []), ("images", []), ("images", ["set.yaml"])])
def test_ultralytics_takes_its_splits_from_the_project(tmp_path, root, labels, capsys):
    pictures(tmp_path / "images", "first/a.png", "first/b.png", "second/c.png", "second/d.png")
    write(tmp_path / "labels/first/a.txt", LINE)
    write(tmp_path / "labels/second/c.txt", LINE)
    write(tmp_path / "held.txt", "./images/second/c.png\n./images/second/d.png\n")
    write(tmp_path / "set.yaml", "path: /elsewhere\ntrain: images/first\ntest: held.txt\nnames: {0: mass, 1: cyst}\n")
    built = tabulated(tmp_path / root, *(tmp_path / path for path in labels), fractions=(0.5, 0, 0.5))
    assert [row[1:] for row in box_rows(built)] == [BOX, BOX]
    assert built.dataset.images["split"].tolist() == ["train", "train", "test", "test"]
    assert "Found labels for 2 images" in capsys.readouterr().out


def test_one_coco_file_for_each_split(tmp_path):
    pictures(tmp_path, "train/a.png", "test/a.png")
    for split, count in [("train", 1), ("test", 0)]:
        annotations = [{"image_id": 0, "bbox": [1, 2, 3, 4]}] * count
        document = {"images": [{"id": 0, "file_name": "a.png"}], "annotations": annotations}
        write(tmp_path / split / "_annotations.coco.json", json.dumps(document))
    assert statuses(tabulated(tmp_path)) == {"test/a.png": "negative", "train/a.png": "boxed"}


def test_two_readings_are_asked_about(tmp_path):
    pictures(tmp_path / "JPEGImages", "a.png", "b.png")
    write(tmp_path / "Annotations/a.xml", VOC)
    assert box_rows(tabulated(tmp_path, unlabelled="negative")) == [["JPEGImages/a.png", *BOX]]
    write(tmp_path / "Annotations/a.txt", LINE)
    for labels in ([], [tmp_path / "Annotations"]):
        with pytest.raises(UserError, match="is given boxes both by"):
            tabulated(tmp_path, *labels)
        assert box_rows(tabulated(tmp_path, *labels, label_format="yolo"))[0][1] == "1"


def test_results_splits_and_strangers_are_passed_over(tmp_path):
    pictures(tmp_path / "scans", "a.png", "b.png")
    write(tmp_path / "labels.csv", "image,label\na,1\nb,0")
    write(tmp_path / "clinic.csv", "image,sex\na,F\nb,M")
    write(tmp_path / "sample_submission.csv", "image,label\na,0\nb,0")
    write(tmp_path / "other.csv", "image,label\nz,1")
    write(tmp_path / "splits.csv", "group,split\na,test")
    write(tmp_path / "earlier/images.csv", "image_id,label\na,\nb,mass")
    write(tmp_path / "earlier/boxes.csv", "image_id,class,x1,y1,x2,y2\nb,mass,1,1,5,5")
    built = tabulated(tmp_path)
    assert built.dataset.images[["status", "sex"]].to_numpy().tolist() == [["positive", "F"], ["negative", "M"]]
    assert len(noted(built, "label files passed over")) == 5


def test_a_clinical_table_adds_columns_to_class_folders(tmp_path):
    images = pictures(tmp_path / "images", "benign/a.png", "malignant/b.png")
    table = write(tmp_path / "clinic.csv", "image,age\na,40\nb,50")
    built = tabulated(images, table, negative="benign")
    assert built.dataset.images[["label", "age"]].to_numpy().tolist() == [["benign", "40"], ["malignant", "50"]]


def test_a_table_that_contradicts_the_folders_is_asked_about(tmp_path):
    pictures(tmp_path, "normal/a.png", "ill/b.png")
    write(tmp_path / "views.csv", "image,label\na,1\nb,0")
    with pytest.raises(UserError, match="label_format"):
        tabulated(tmp_path)
    assert statuses(tabulated(tmp_path, label_format="folders"))["normal/a.png"] == "negative"


def test_the_folders_of_patients_are_not_classes(tmp_path):
    pictures(tmp_path, *(f"{patient}/{number}.png" for patient in ("ann", "bo", "cy") for number in (1, 2)))
    with pytest.raises(UserError, match="each hold one patient"):
        tabulated(tmp_path, group="(.*)/")
