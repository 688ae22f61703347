"""Masks of every kind. The images are 40×30."""

import json

import cv2
import nibabel as nib
import numpy as np
import pytest
from helpers import box_rows, noise, noted, pictures, save, statuses, tabulated, write
from PIL import Image

from data_tools.errors import UserError
from data_tools.labels.masks.regions import find_regions

LEFT = [2, 5, 12, 15]
RIGHT = [12, 5, 22, 15]


@pytest.fixture
def images(tmp_path):
    return pictures(tmp_path / "images", "a.png", "b.png")


def touching(left, right):
    pixels = np.zeros((30, 40, *np.shape(left)), np.uint8)
    pixels[5:15, 2:12] = left
    pixels[5:15, 12:22] = right
    return pixels


def read(images, pixels, **settings):
    save(images.parent / "masks/a.png", pixels)
    save(images.parent / "masks/b.png", np.zeros_like(pixels))
    return [row[1:] for row in box_rows(tabulated(images, images.parent / "masks", **settings))]


def test_a_palette_keeps_its_values(images):
    mask = Image.fromarray(touching(1, 2))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    mask.save(images / "a_mask.png")
    assert [row[1:] for row in box_rows(tabulated(images, unlabelled="skip"))] == [["1", *LEFT], ["2", *RIGHT]]
    built = tabulated(images, unlabelled="skip", class_names={"1": "background", "2": "cyst"})
    assert box_rows(built) == [["a.png", "cyst", *RIGHT]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncyst:128,0,0::\nstone:0,128,0::\n"),
        ("label_colors.txt", "0 0 0 Void\n128 0 0\tcyst\n0 128 0\tstone\n"),
        ("class_dict.csv", "name,r,g,b\nbackground,0,0,0\ncyst,128,0,0\nstone,0,128,0\n"),
    ],
)
def test_colours_are_named_by_their_label_map(images, name, text):
    write(images.parent / name, text)
    assert sorted(read(images, touching((128, 0, 0), (0, 128, 0)))) == [["cyst", *LEFT], ["stone", *RIGHT]]
    assert read(images, touching(1, 2)) == [["cyst", *LEFT], ["stone", *RIGHT]]
    with pytest.raises(UserError, match="has the value #000080"):
        read(images, touching((128, 0, 0), (0, 0, 128)))


@pytest.mark.parametrize("pattern", ["{}/a.png", "a_{}_mask.png"])
def test_a_mask_for_each_class(images, pattern):
    save(images.parent / "masks" / pattern.format("cyst"), touching(255, 0))
    save(images.parent / "masks" / pattern.format("stone"), touching(0, 255))
    for built in (tabulated(images, images.parent / "masks", unlabelled="skip"), tabulated(images, unlabelled="skip")):
        assert [row[1:] for row in box_rows(built)] == [["cyst", *LEFT], ["stone", *RIGHT]]


def test_every_instance_gets_a_box(images):
    pixels = np.zeros((30, 40), np.uint8)
    pixels[5:12] = np.repeat(np.arange(25, 251, 25), 4)
    assert read(images, pixels) == [["finding", x, 5, x + 4, 12] for x in range(0, 40, 4)]


@pytest.mark.parametrize("kind", ["jpeg", "blurred"])
def test_soft_edges_give_one_box_a_region_however_faint(kind):
    pixels = np.zeros((80, 80), np.uint8)
    pixels[5:21, 3:19] = 255
    pixels[50:66, 45:61] = 90
    if kind == "jpeg":
        pixels = cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], 0)
    else:
        pixels = cv2.GaussianBlur(pixels, (0, 0), 1.5)
    regions = find_regions(pixels[..., None], lossy=kind == "jpeg")
    assert [region.box for region in regions] == [(3, 5, 19, 21), (45, 50, 61, 66)]


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (touching((0, 0, 0, 255), (0, 0, 0, 255)), "every mask is empty"),
        (255 - touching(255, 255), "reaches all four edges"),
    ],
)
def test_masks_that_would_lose_their_findings_are_refused(images, pixels, message):
    with pytest.raises(UserError, match=message):
        read(images, pixels)


def test_images_given_as_labels_are_refused(images):
    with pytest.raises(UserError, match="is a picture"):
        tabulated(images, pictures(images.parent / "copies", "a.png", "b.png"))


def test_masks_give_the_boxes_and_a_table_the_classes(tmp_path):
    images = pictures(tmp_path / "scans", *(f"049/brain/{number}.png" for number in (1, 2, 3)), "050/brain/1.png")
    save(images / "049/brain/1_HGE_Seg.jpg", touching(255, 0))
    save(images / "049/brain/2_HGE_Seg.jpg", touching(0, 0))
    table = write(
        tmp_path / "t.csv", "PatientNumber,SliceNumber,Epidural,No_Hemorrhage\n49,1,1,0\n49,2,1,0\n49,3,0,1\n50,1,0,1"
    )
    for built in (tabulated(images, table, group=None), tabulated(tmp_path, group=None)):
        assert [row[1:] for row in box_rows(built)] == [["Hemorrhage", *LEFT]]
        assert list(statuses(built).values()) == ["boxed", "positive", "negative", "negative"]
        assert built.dataset.patients["group"].tolist() == ["049", "050"]

    boxes = write(tmp_path / "boxes.csv", "image,x,y,w,h\n049/brain/1,1,1,5,5\n049/brain/3")
    assert len(noted(tabulated(images, boxes), "masks skipped")) == 2
    with pytest.raises(UserError, match="both boxes .* and masks"):
        tabulated(tmp_path)


@pytest.mark.parametrize("labels", [{"background": 0, "cyst": 1}, {"0": "background", "1": "cyst"}])
@pytest.mark.parametrize("root", [".", "imagesTr"])
def test_nnunet_and_decathlon(tmp_path, root, labels):
    def volume(name, *slices):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nib.save(nib.Nifti1Image(np.dstack([plane.T for plane in slices]), np.diag([-1, -1, 3, 1])), tmp_path / name)

    volume("imagesTr/case_1_0000.nii.gz", noise(1), noise(2))
    volume("labelsTr/case_1.nii.gz", touching(0, 0), touching(1, 0))
    write(tmp_path / "dataset.json", json.dumps({"labels": labels}))
    built = tabulated(tmp_path / root)
    assert [row[1:] for row in box_rows(built)] == [["cyst", *LEFT]]
    assert list(statuses(built).values()) == ["negative", "boxed"]
