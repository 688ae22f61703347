"""Every label is used, or counted with a reason, or stops `prepare`."""

import numpy as np
import pytest
from helpers import box_rows, dicom, noise, noted, pictures, statuses, tabulated, write

from data_tools.errors import UserError


@pytest.fixture
def images(tmp_path):
    return pictures(tmp_path / "images", *(f"{name}.png" for name in "abcdefgh"))


def from_table(images, *lines, **settings):
    return tabulated(images, write(images.parent / "labels.csv", "\n".join(lines)), **settings)


def status_of(built, names):
    return [statuses(built)[f"{name}.png"] for name in names]


def boxed(tail=""):
    return [f"{name},1,2,3,4{tail}" for name in "abcd"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["image,label,coordX,coordY", "a,1,3,4", "b,0,,"], "coordX, coordY look like"),
        (["image,label,EncodedPixels", "a,1,3 4 50 6", "b,0,"], "EncodedPixels look like"),
        (["image,x1,y1,x2,y2,x3,y3,x4,y4", "a,1,1,5,1,5,5,1,5"], "x3, y3, x4, y4 look like"),
        (
            ["image,x,y,w,h,Befund", "a,1,2,3,4,Zyste", "b,1,2,3,4,Zyste", "c,1,2,3,4,Stein", "d,1,2,3,4,Stein", "e"],
            "Befund",
        ),
        (["image,x,y,w,h,lesion_class", "a,1,2,3,4,1", "b,1,2,3,4,2", "c"], "lesion_class .* looks like the class"),
        (["image,x,y,w,h,cancer", *boxed(",1"), "e,,,,,1", "f,,,,,0"], "row 6: cancer is 1"),
        (["image,x,y,w,h,grade", *boxed(",B"), "e,,,,,B"], "rows without a box have a grade too"),
        (["image,label", 'a,"{""kind"": 1}"', "b,normal"], "row 2: the class .* is JSON"),
        (["image,label", "a,cyst 1 4 6 14 18", "b,normal"], "row 2: the class .* list of numbers"),
        (["image,label", "a,1", "b,-1"], "-1 may mean no finding or uncertain"),
        (["image,label", "a,cyst", "b,normal", "c,Uncertain"], "row 4: is 'Uncertain' a finding"),
        (["image,x,y,w,h", "a,30,25,40,40", "b,35,9,40,40", "c,9,25,40,40", "d,1,1,9,9", "e"], "resized"),
        (["image,x1,y1,x2,y2", "a,9,9,3,4", "b,9,9,3,14", "c,9,9,13,4", "d,1,1,9,9", "e"], "box_format=xywh"),
        (
            ["image,x,y,w,h,class", *boxed(",negative"), "e,1,2,3,4,positive"],
            "4 boxes are drawn for the class 'negative'",
        ),
        (["image,x,y,w,h,class", *boxed(",glioma"), "e,1,2,3,4,No Tumor"], "drawn for the class 'No Tumor'"),
        (["image,x,y,w,h,class", *boxed(",cyst"), "e,,,,,No effusion", "f"], "No effusion never has a box"),
        (["image,label", "a,1", "b,0", "c_,1", "d_,0", "e_,0"], "3 labels match no image"),
        (["image,cyst,mass", "a,1,0", "b,0,1"], r"class_columns=\[cyst, mass\]"),
    ],
)
def test_what_would_be_left_unused_stops_prepare(images, lines, message):
    with pytest.raises(UserError, match=message):
        from_table(images, *lines)


def test_each_question_has_an_answer_that_works(images):
    lines = ["image,x,y,w,h,cancer", *boxed(",1"), "e,,,,,1", "f,,,,,0"]
    assert status_of(from_table(images, *lines, columns={"present": "cancer"}), "ef") == ["positive", "negative"]
    assert status_of(from_table(images, *lines, extra_columns="cancer"), "ef") == ["negative", "negative"]

    lines = ["image,x,y,w,h,class", "a,1,2,3,4,negative", "b,1,2,3,4,negative", "b,5,5,3,4,positive", "c"]
    assert len(box_rows(from_table(images, *lines, negative="none"))) == 3
    assert status_of(from_table(images, *lines, negative="negative"), "ab") == ["negative", "boxed"]

    for column in ("label", "target"):
        lines = [f"image,{column}", "a,1", "b,-1"]
        assert status_of(from_table(images, *lines, negative="-1"), "ab") == ["positive", "negative"]
        built = from_table(images, *lines, unknown_labels="-1", unlabelled="negative")
        assert status_of(built, "abc") == ["positive", "unknown", "negative"]

    lines = ["image,x1,y1,x2,y2", "a,9,9,3,4", "b"]
    assert box_rows(from_table(images, *lines, box_format="corners"))[0][2:] == [3, 4, 9, 9]
    assert box_rows(from_table(images, *lines, box_format="xywh"))[0][2:] == [9, 9, 12, 13]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["image,level,x,y,w,h", "a,C3,1,2,3,4", "b,C3,,,,"], ["boxed", "negative"]),
        (["image,x,y,w,h", "a,1,2,3,4", "b,0,0,0,0"], ["boxed", "negative"]),
        (["image,label", "a,1", "b,0", "Total,1234"], ["positive", "negative"]),
        (["image,label", "a,1.0", "b,-1.0", "c,0.0"], ["positive", "unknown"]),
        (["image,label", "a,Fractured", "b,Non_fractured"], ["positive", "negative"]),
        (["image,label", "a,glioma", "b,notumor", "c,meningioma"], ["positive", "negative"]),
        (["image,label", "a,small cell", "b,non-mass", "c,normal"], ["positive", "positive"]),
        (["image,Epidural,No_Hemorrhage", "a,1,0", "b,0,1"], ["positive", "negative"]),
        (["image_id,file_name,label", "1,a.png,1", "2,b.png,0"], ["positive", "negative"]),
        (
            ["Image Index,Finding Labels,OriginalImagePixelSpacing[x,y]", "a,Mass,1,1", "b,No Finding,1,1"],
            ["positive", "negative"],
        ),
    ],
)
def test_tables_with_one_reading(images, lines, expected):
    assert status_of(from_table(images, *lines), "ab") == expected


def test_a_misspelled_column_is_refused(images):
    with pytest.raises(UserError, match="No table has the column Befund"):
        from_table(images, "image,label", "a,1", "b,0", columns={"class": "Befund"})


def test_a_clinical_column_that_starts_with_no_is_no_label(images):
    clinic = write(images.parent / "clinic.csv", "image,No_Insurance,smoker\na,1,1\nb,0,0")
    built = tabulated(images, clinic, write(images.parent / "t.csv", "image,label\na,1\nb,0"))
    assert status_of(built, "ab") == ["positive", "negative"]


def test_a_comma_separates_only_classes_that_also_occur_alone(images):
    built = from_table(images, "image;label", "a;cyst, mass", "b;cyst", "c;mass", "d;cyst, large", "e;normal")
    assert built.dataset.images["label"][:4].tolist() == ["cyst|mass", "cyst", "mass", "cyst, large"]


def test_a_totals_row_is_named_and_decimal_commas_become_points(images):
    built = from_table(images, "image;label;age;beds", "a;1;41,5;1,234", "b;0;7;12", "Sum;1;48,5;")
    assert built.dataset.images[["age", "beds"]][:2].to_numpy().tolist() == [["41.5", "1,234"], ["7", "12"]]
    assert noted(built, "rows skipped") == [f"{images.parent / 'labels.csv'}, row 4"]


def test_a_misnamed_finding_never_leaves_its_image_negative(images):
    lines = ["image,x,y,w,h", "a,1,2,3,4", "b (1),1,2,3,4"]
    with pytest.raises(UserError, match=r"row 3: .*b \(1\).* would be called negative"):
        from_table(images, *lines, unlabelled="negative")
    assert status_of(from_table(images, *lines, unlabelled="negative", skip_unmatched=True), "b") == ["negative"]
    for name in ("a", "b_"):
        write(images.parent / f"labels/{name}.txt", "0 0.5 0.5 0.2 0.2")
    with pytest.raises(UserError, match="would be called negative"):
        tabulated(images, images.parent / "labels")


def test_lost_leading_zeros_are_restored_but_never_join_two_names(tmp_path):
    images = pictures(tmp_path / "images", "007.png", "08.png", "9.png")
    built = from_table(images, "image,label", "7,1", "08,0", "8,1", "009,0")
    assert list(statuses(built).values()) == ["positive", "negative", "negative"]
    assert noted(built, "labels without an image") == ["8"]


@pytest.mark.parametrize("group", [None, r"(p\d)/"])
def test_a_patient_whose_only_finding_is_on_an_unreadable_slice_stays_ill(tmp_path, group):
    for number, name in enumerate(["p1/1", "p1/2", "p2/1", "p3/1"]):
        dicom(tmp_path / f"images/{name}.dcm", noise(number), PatientID=name[:2])
    write(tmp_path / "images/p1/2.dcm", "")
    lines = ["image,x,y,w,h", "p1/2.dcm,1,2,3,4", "p2/1.dcm,1,2,3,4"]
    built = from_table(tmp_path / "images", *lines, group=group, unlabelled="negative", skip_unreadable=True)
    assert built.dataset.patients["status"].tolist() == ["positive", "boxed", "negative"]


def test_nobody_is_negative_who_may_own_an_unreadable_image_with_a_finding(tmp_path):
    for number, patient in enumerate("ABC"):
        dicom(tmp_path / f"images/{number}.dcm", noise(number), PatientID=patient)
    write(tmp_path / "images/3.dcm", "")
    lines = ["image,x,y,w,h", "0,1,2,3,4", "3,1,2,3,4"]
    built = from_table(tmp_path / "images", *lines, group=None, unlabelled="negative", skip_unreadable=True)
    assert built.dataset.patients["status"].tolist() == ["boxed", "unknown", "unknown"]


def test_a_box_on_the_second_copy_of_a_slice_is_kept(tmp_path):
    for name, number in [("1", 1), ("2", 2), ("2 copy", 2)]:
        tags = {"ImagePositionPatient": [0, 0, number], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        dicom(tmp_path / f"images/{name}.dcm", noise(number), PatientID="p", SeriesInstanceUID="1.2", **tags)
    for name in ("2", "2 copy"):
        built = from_table(tmp_path / "images", "image,x,y,w,h", f"{name},1,2,3,4", unlabelled="negative")
        assert sorted(statuses(built).values()) == ["boxed", "negative"]


@pytest.mark.parametrize("prefix", ["", "default/", "images/default/"])
def test_labels_on_pictures_that_were_made_for_a_tool(tmp_path, prefix):
    images = pictures(tmp_path / "images", "p1/1.png", "p2/1.png")
    dicom(images / "p3/1.dcm", noise(3))
    dicom(images / "p4/IM1", noise(4))
    dicom(images / "v.dcm", np.stack([noise(5), noise(6)]))
    names = ["p2/1.png", "p3/1.dcm", "p4/IM1", "v.dcm#1"]
    built = from_table(images, "image,x,y,w,h", *(f"{prefix}{name}.png,1,2,3,4" for name in names), unlabelled="skip")
    assert sorted(row[0] for row in box_rows(built)) == names


def test_a_damaged_file_among_label_files_is_not_passed_over(images):
    write(images.parent / "labels/a.txt", "0 0.5 0.5 0.2 0.2")
    write(images.parent / "labels/notes.txt", "Drawn in May.")
    assert len(noted(tabulated(images, images.parent / "labels"), "label files passed over")) == 1
    write(images.parent / "labels/b.txt", "0,0.5,0.5,0.2,0.2")
    with pytest.raises(UserError, match="b.txt, line 1"):
        tabulated(images, images.parent / "labels")
