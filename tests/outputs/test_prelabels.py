import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import frame_of, tabulated, write
from PIL import Image
from pycocotools.coco import COCO

import detect
from detect.outputs.prelabels import rank_for_labelling


def test_doubt_and_disagreement_rank_first_and_patients_take_turns():
    rows = [("a1", 0.5, 0.5), ("a2", 0.5, 0.5), ("b1", 0.3, 0.3), ("c1", 0.01, 0.01), ("d1", 0.9, 0.1)]
    images = pd.DataFrame(rows, columns=["image_id", "detector_probability", "classifier_probability"])
    ranked = rank_for_labelling(images.assign(group=images["image_id"].str[0], result="negative"))
    assert ranked["image_id"].tolist() == ["d1", "a1", "b1", "a2", "c1"]
    assert ranked["priority"].tolist() == pytest.approx([1.8, 1, 0.8813, 0.5, 0.0808], abs=1e-4)


def accepted(tasks):
    """As Label Studio exports them once each prediction has been submitted."""
    return [task | {"annotations": [{"completed_by": 1, "result": task["predictions"][0]["result"]}]} for task in tasks]


@pytest.mark.parametrize("kind", ["pictures", "dicom and a volume"])
def test_prelabels_come_back_as_the_same_boxes_on_the_original_files(study, ct_study, tmp_path, kind):
    images = tmp_path / "in"
    if kind == "pictures":
        images.mkdir()
        for name in ("p00_0", "p01_1", "p02_2"):
            shutil.copy(study / f"images/{name}.png", images / f"{name} é#.png")
            Image.open(study / f"images/{name}.png").save(images / f"{name} é#.jpg")
    else:
        series = shutil.copytree(min((ct_study / "phantom/train_images").iterdir()), images / "s")
        (series / "1.dcm").rename(series / "IM1")
        voxels = np.dstack([frame_of(series / f"{number}.dcm").pixels for number in (2, 3)])
        nib.save(nib.Nifti1Image(voxels, np.eye(4)), images / "v.nii.gz")
    run, threshold = (study, None) if kind == "pictures" else (ct_study, 0.02)
    found = detect.predict(run / "run", images, tmp_path / "out", threshold=threshold, overlays="none", prelabels=99)
    folder = tmp_path / "out/prelabels"
    coco = COCO(folder / "annotations/instances_default.json")
    assert len(coco.anns) == len(found.boxes) > 0
    for image in coco.imgs.values():
        assert Image.open(folder / "images/default" / image["file_name"]).size == (image["width"], image["height"])

    tasks = write(tmp_path / "export.json", json.dumps(accepted(json.loads((folder / "tasks.json").read_text()))))
    columns = ["image_id", "class", "x1", "y1", "x2", "y2"]
    for labels in (folder / "annotations/instances_default.json", tasks):
        dataset = tabulated(images, labels).dataset
        assert set(dataset.images["status"]) <= {"boxed", "negative"}
        ours, theirs = (
            table[columns].round(2).sort_values(columns, ignore_index=True) for table in (found.boxes, dataset.boxes)
        )
        pd.testing.assert_frame_equal(ours, theirs, atol=0.0101, check_dtype=False)
