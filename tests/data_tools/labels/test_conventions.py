"""What tools and published sets leave unsaid. The images are 40×30."""

import json
import re

import nibabel as nib
import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import box_rows, dicom, noise, noted, pictures, save, statuses, tabulated, write

from data_tools.catalogue.patients import suggestion
from data_tools.errors import UserError

BOX = [2, 5, 12, 15]
LINE = "0 0.5 0.5 0.25 0.4"


def marked(value, background=0):
    pixels = np.full((30, 40), background, np.uint8)
    pixels[5:15, 2:12] = value
    return pixels


def volume(path, plane, spacing=1, stored=None):
    image = nib.Nifti1Image(np.dstack([plane] * 2), np.diag([spacing, spacing, 1, 1]))
    image.set_data_dtype(stored or plane.dtype)
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)


def classes(built):
    return sorted(built.dataset.boxes["class"])


def splits(built):
    return built.dataset.images["split"].tolist()


@pytest.mark.parametrize(
    ("path", "patient"),
    [
        ("all_3m/TCGA_CS_49{0}_1996{1}/TCGA_CS_49{0}_1996{1}_7.tif", "TCGA_CS_490"),
        ("case_00{0}/imaging{1}.nii.gz", "case_000"),
        ("imagesTr/c_00{0}_000{1}.nii.gz", "c_000"),
        ("BraTS-GLI-00{0}-00{1}/t1c.nii.gz", "BraTS-GLI-000"),
        ("BraTS20_Training_00{0}/{1}.nii", "BraTS20_Training_000"),
        ("images_00{1}/images/0000{0}_00{1}.png", "00000"),
    ],
)
def test_the_suggested_pattern_reads_the_case(path, patient):
    files = pd.Series([path.format(case, visit) for case in range(4) for visit in range(3)])
    text = suggestion(files)
    assert re.search(re.search("--group '(.+?)'", text)[1], files[0])[1] == patient
    assert "gives 4 patients" in text


@pytest.mark.parametrize("folders", [["ill", "well"], ["GLI-00-000", "GLI-08-000", "GLI-08-001"]])
def test_no_pattern_is_suggested_for_two_patients_or_classes(folders):
    assert "--group '" not in suggestion(pd.Series([f"{folder}/scan{n}.png" for folder in folders for n in range(9)]))


def test_a_scaled_mask_has_whole_values(tmp_path):
    plane = marked(1).astype(np.float32)
    plane[20:25, 20:25] = 2
    volume(tmp_path / "c1.nii", noise(0))
    volume(tmp_path / "c1_seg.nii", plane, stored=np.int16)
    assert classes(tabulated(tmp_path)) == ["1", "1", "2", "2"]


def test_a_mask_labels_the_sequence_on_its_grid(tmp_path):
    volume(tmp_path / "images/1/1_10_adc.nii", noise(0, (20, 15)), spacing=2)
    volume(tmp_path / "images/1/1_10_t2w.nii", noise(1))
    volume(tmp_path / "labels/1_10.nii", marked(1))
    built = tabulated(tmp_path, unlabelled="skip")
    assert [row[0] for row in box_rows(built)] == ["images/1/1_10_t2w.nii#0", "images/1/1_10_t2w.nii#1"]


def test_instances_do_not_repeat_the_segmentation(tmp_path):
    volume(tmp_path / "case_0/imaging.nii", noise(0))
    for name in ("segmentation.nii", "instances/tumor_instance-1_annotation-1.nii"):
        volume(tmp_path / "case_0" / name, marked(1))
    built = tabulated(tmp_path)
    assert list(statuses(built)) == ["case_0/imaging.nii#0", "case_0/imaging.nii#1"]
    assert len(box_rows(built)) == 2


def test_each_labelme_folder_names_its_own_classes(tmp_path):
    for number, name in enumerate(["cyst", "stone"]):
        folder = tmp_path / f"a{number}_json"
        save(folder / "img.png", noise(number))
        save(folder / "label_viz.png", noise(number + 2))
        save(folder / "label.png", marked(1))
        write(folder / "label_names.txt", f"_background_\n{name}\n")
    built = tabulated(tmp_path)
    assert box_rows(built) == [["a0_json/img.png", "cyst", *BOX], ["a1_json/img.png", "stone", *BOX]]
    assert len(statuses(built)) == 2


@pytest.mark.parametrize(
    ("inner", "outer", "background", "names", "expected"),
    [
        (1, 255, 0, {}, ["finding"]),
        (1, 255, 0, {"255": "rim"}, ["1", "rim"]),
        (128, 255, 0, {}, ["128", "255"]),
        (0, 128, 255, {"255": "background", "128": "disc", "0": "cup"}, ["cup", "disc"]),
    ],
)
def test_outlines_and_backgrounds(tmp_path, inner, outer, background, names, expected):
    pixels = marked(outer, background)
    pixels[7:13, 4:10] = inner
    save(pictures(tmp_path, "a.png") / "a_mask.png", pixels)
    assert classes(tabulated(tmp_path, class_names=names)) == expected


def test_a_choice_beside_boxes_is_asked_about(tmp_path):
    quality = {"from_name": "quality", "value": {"choices": ["Good"]}}
    box = {"id": "r", "value": {"x": 10, "y": 10, "width": 50, "height": 50, "rectanglelabels": ["cyst"]}}
    results = {"a.png": [box, quality], "b.png": [quality], "c.png": []}
    tasks = [{"data": {"image": name}, "annotations": [{"result": result}]} for name, result in results.items()]
    write(pictures(tmp_path, *results) / "tasks.json", json.dumps(tasks))
    with pytest.raises(UserError, match=r"extra_columns=\[quality\]"):
        tabulated(tmp_path)
    assert list(statuses(tabulated(tmp_path, extra_columns="quality")).values()) == ["boxed", "negative", "negative"]
    assert statuses(tabulated(tmp_path, columns={"class": "quality"}))["b.png"] == "positive"


def coco(folder, annotation, **categories):
    annotation |= {"image_id": 1, "bbox": [2, 5, 10, 10]}
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [annotation], **categories}
    write(pictures(folder, "a.png") / "coco.json", json.dumps(document))


def test_brush_masks_that_are_called_crowds(tmp_path):
    coco(tmp_path, {"iscrowd": 1, "segmentation": {"counts": [], "size": [30, 40]}})
    with pytest.raises(UserError, match="crowds=keep"):
        tabulated(tmp_path)
    assert box_rows(tabulated(tmp_path, crowds="keep")) == [["a.png", "finding", *BOX]]
    assert box_rows(tabulated(tmp_path, crowds="ignore")) == []


def test_boxes_with_several_kinds_of_class(tmp_path):
    coco(tmp_path, {"category_id_1": 3, "category_id_2": 0}, categories_2=[{"id": 0, "name": "caries"}])
    with pytest.raises(UserError, match="category_id_1, category_id_2"):
        tabulated(tmp_path)
    assert classes(tabulated(tmp_path, columns={"class": "category_id_2"})) == ["caries"]


def test_dicom_slices_by_their_headers(tmp_path):
    for number in range(3):
        tags = {"PatientID": "p1", "SeriesInstanceUID": "1.2.3", "SOPInstanceUID": f"1.2.3.4.{number}"}
        dicom(tmp_path / f"p1/z{number}.dcm", noise(number), InstanceNumber=number + 1, **tags)

    def boxed(header, cells, **settings):
        write(tmp_path / "boxes.csv", f"{header},x1,y1,x2,y2\n{cells},2,5,12,15\n")
        return [row[0] for row in box_rows(tabulated(tmp_path, unlabelled="negative", **settings))]

    assert boxed("PatientID,InstanceNumber", "p1,2") == ["p1/z1.dcm"]
    assert boxed("SOPInstanceUID", "1.2.3.4.1") == ["p1/z1.dcm"]
    assert boxed("patient,slice", "p1,2", slice_numbers="instance") == ["p1/z1.dcm"]
    assert boxed("patient,slice", "p1,2", slice_numbers="file") == ["p1/z2.dcm"]
    with pytest.raises(UserError, match="has the InstanceNumber 3"):
        boxed("patient,slice", "p1,2")


def test_yolo_with_pictures_of_its_runs_and_confidences(tmp_path):
    pictures(tmp_path, "runs/train/batch.png", "train/images/a.png", "train/images/b.png")
    write(tmp_path / "train/labels/a.txt", f"{LINE} 0.9\n")
    write(tmp_path / "data.yaml", "train: train/images\nnames: [cyst]\n")
    with pytest.raises(UserError, match="extra_columns=confidence"):
        tabulated(tmp_path)
    assert list(statuses(tabulated(tmp_path, extra_columns="confidence")).values()) == ["unknown", "boxed", "negative"]


@pytest.mark.parametrize(
    ("files", "is_split"),
    [
        ({"train.csv": "image,label\na,0\nb,1\n", "test.csv": "image,label\nc,0\nd,1\n"}, True),
        ({"train.csv": "image,label\na,0\nb,1\n", "test.csv": "image,site\nc,A\nd,B\n"}, False),
        (
            {
                "labels.csv": "image,label\na,0\nb,1\nc,0\nd,1\n",
                "ImageSets/Main/trainval.txt": "a\nb\n",
                "ImageSets/Main/test.txt": "c\nd\n",
            },
            True,
        ),
    ],
)
def test_published_splits(tmp_path, files, is_split):
    pictures(tmp_path, "a.png", "b.png", "c.png", "d.png")
    for name, text in files.items():
        write(tmp_path / name, text)
    built = tabulated(tmp_path, fractions=(0.5, 0, 0.5))
    assert bool(noted(built, "splits supplied")) == is_split
    assert not is_split or splits(built) == ["train", "train", "test", "test"]


def test_an_open_workbook_with_merged_cells_and_its_own_name_for_images(tmp_path):
    pictures(tmp_path, "a.png", "b.png", "c.png")
    workbook = openpyxl.Workbook()
    for row in [[], ["Aufnahme", "patient", "label"], ["a", "P1", 0], ["b", None, 1], ["c", "P2", 0]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B3:B4")
    workbook.save(tmp_path / "labels.xlsx")
    write(tmp_path / "~$labels.xlsx", "owner")
    built = tabulated(tmp_path, group=None)
    assert built.dataset.images["group"].tolist() == ["P1", "P1", "P2"]
    assert list(statuses(built).values()) == ["negative", "positive", "negative"]
