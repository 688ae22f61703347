"""Files as their publishers ship them."""

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared, noted, tabulated

from data_tools.errors import UserError
from data_tools.labels.label_file import Context
from data_tools.labels.matching import Matcher
from data_tools.labels.read import read_file
from data_tools.notes import Notes
from data_tools.phantom import write_ct_slice
from data_tools.settings import DataSettings

pytestmark = needs_shared
FORMATS = SHARED / "formats"


def counts(built):
    return built.dataset.images["status"].value_counts().to_dict(), len(built.dataset.boxes)


def test_fracatlas_in_three_formats():
    root, tables = FORMATS / "fracatlas", []
    for labels in ("coco.json", "PASCAL VOC", "YOLO"):
        built = tabulated(root / "images", root / labels, unlabelled="negative" if "coco" in labels else None)
        assert counts(built) == ({"boxed": 11, "negative": 6}, 18)
        tables.append(built.dataset.boxes.sort_values(["image_id", "x1"], ignore_index=True))
        pd.testing.assert_frame_equal(tables[0], tables[-1], atol=1.01, check_dtype=False)
    with pytest.raises(UserError, match="--unlabelled"):
        tabulated(root / "images", root / "coco.json")


def test_rsna_pneumonia():
    root = FORMATS / "rsna-pneumonia"
    built = tabulated(root / "stage_2_train_images", root / "stage_2_train_labels.csv", group=None)
    assert counts(built) == ({"boxed": 10, "negative": 14}, 19)


def test_bccd():
    built = tabulated(FORMATS / "bccd/JPEGImages", FORMATS / "bccd/Annotations")
    assert counts(built) == ({"boxed": 45}, 640)
    assert (len(noted(built, "boxes dropped")), built.dataset.task.findings) == (2, ["Platelets", "RBC", "WBC"])


def test_busi():
    built = tabulated(FORMATS / "busi")
    assert counts(built) == ({"boxed": 5, "negative": 2}, 7)
    assert built.dataset.task.findings == ["benign", "malignant"]


@pytest.mark.parametrize(
    ("name", "rows", "boxes"),
    [
        ("nih-BBox_List_2017", 199, 199),
        ("deeplesion-DL_info", 59, 59),
        ("vindr-cxr", 399, 399),
        ("rsna-pneumonia-semicolon", 199, None),
    ],
)
def test_tables_without_pixels(name, rows, boxes):
    path = FORMATS / "tables" / f"{name}.csv"
    found = read_file(path, Context(FORMATS / "none", Matcher([]), DataSettings(), Notes())).rows
    raw = pd.read_csv(path, sep=None, engine="python")
    drawn = found[found["state"] == "box"]
    assert (len(found), len(drawn)) == (rows, boxes or raw["Target"].sum())
    assert ((drawn["x2"] > drawn["x1"]) & (drawn["y2"] > drawn["y1"])).all()
    if "x_max" in raw:
        assert (found["x2"] == raw["x_max"]).all()
        assert (found["stated_width"] == raw["width"]).all()
    if "Train_Val_Test" in raw:
        assert (found["split"] == raw["Train_Val_Test"].map({1: "train", 2: "val", 3: "test"})).all()


def test_the_rsna_cspine_recipe_under_the_real_tables(tmp_path):
    tables = FORMATS / "tables/rsna-cspine"
    studies = pd.read_csv(tables / "train.csv", index_col=0)["patient_overall"]
    boxes = pd.read_csv(tables / "train_bounding_boxes.csv").groupby("StudyInstanceUID").head(2)
    boxed = boxes["StudyInstanceUID"].unique()
    assert (len(boxed), studies.sum() - len(boxed)) == (235, 726)
    chosen = {
        "boxed": boxed[:3],
        "unboxed": studies.index[(studies == 1) & ~studies.index.isin(boxed)][:3],
        "well": studies.index[studies == 0][:3],
    }
    boxes, random = boxes[boxes["StudyInstanceUID"].isin(chosen["boxed"])], np.random.default_rng(0)
    for study in np.concatenate(list(chosen.values())):
        for number in [1, 2, 3, 4, *boxes["slice_number"][boxes["StudyInstanceUID"] == study]]:
            side = 768 if study == chosen["well"][0] and number == 1 else 512
            path = tmp_path / "train_images" / study / f"{number}.dcm"
            write_ct_slice(path, random.normal(0, 99, (side, side)), study, index=number - 1)
    for table in tables.iterdir():
        (tmp_path / table.name).symlink_to(table)

    recipe = {"config": "rsna-cspine", "group": "([^/]+)/[^/]+$"}
    for root in (tmp_path, tmp_path / "train_images"):
        built = tabulated(root, **recipe)
        assert counts(built) == ({"boxed": len(boxes), "negative": 24, "unknown": 12}, len(boxes))
    patients = built.dataset.patients.set_index("group")
    assert (patients["status"][chosen["unboxed"]] == "positive").all()
    assert patients.groupby("status")["split"].nunique().tolist() == [3, 3, 3]
    np.testing.assert_allclose(sorted(built.dataset.boxes["x2"]), sorted(boxes["x"] + boxes["width"]), atol=1e-3)

    earlier = tabulated(tmp_path, **recipe, keep_size=(512, 512), fixed_negatives=3).dataset.images
    by_split = pd.crosstab(earlier["split"], earlier["status"])
    assert (by_split["negative"] == 3 * by_split["boxed"]).all()
    assert (earlier["width"] == 512).all()
