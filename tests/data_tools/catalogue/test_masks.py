import cv2
import nibabel as nib
import numpy as np
import pytest
from helpers import SHARED, needs_shared, noise, save

from data_tools.catalogue.files import list_files
from data_tools.catalogue.masks import find_masks


def region(number, value=255):
    pixels = np.zeros((30, 40), np.uint8)
    pixels[5:20, number : number + 14] = value * (number % 3 > 0)
    return pixels


def store(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    if ".nii" in path.name:
        nib.save(nib.Nifti1Image(np.dstack([pixels] * 2), np.eye(4)), path)
    else:
        save(path, pixels)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("p{0}/brain/7.jpg", "p{0}/brain/7_HGE_Seg.jpg"),
        ("scan ({0}).png", "scan ({0})_mask_1.png"),
        ("scan{0}.jpg", "scan{0}-drawn.png"),
        ("scan{0}.jpg", "scan{0}.png"),
        ("scan{0}.png", "outline_scan{0}.png"),
        ("pictures/{0}.png", "regions/{0}.png"),
        ("p{0}/images/1.png", "p{0}/gt/1.png"),
        ("img_{0:03}.tif", "tumour_{0}.tif"),
        ("Task1-2_Input/ISIC_{0}.jpg", "Task1_GroundTruth/ISIC_{0}_segmentation.png"),
        ("volume-{0}.nii", "lesions-{0}.nii"),
        ("{1}/ct.nii.gz", "{1}/liver.nii.gz"),
        ("{1}/image.png", "{1}/outline.png"),
        ("p{0}/4 t2_tse.nii", "p{0}/Segmentation.nii"),
        ("p{0}/4 t2_tse.nii", "p{0}/tumour.nii"),
        ("s{0}/ct.nii.gz", "s{0}/segmentations/kidney_cyst.nii.gz"),
        ("{1}/images/{1}.png", "{1}/masks/x{1}y.png"),
        ("images/{0}/{0}_10{0}_t2w.nii", "labels/{0}_10{0}.nii"),
        ("images/{1}.png", "masks/{1}.png"),
        ("imagesTr/case_{0}_0000.nii.gz", "labelsTr/case_{0}.nii.gz"),
    ],
)
def test_masks_are_known_by_what_they_are(tmp_path, image, mask):
    expected = {}
    for number, letter in enumerate("abcdef", 1):
        store(tmp_path / image.format(number, letter), noise(number))
        store(tmp_path / mask.format(number, letter), region(number, 255 if "jpg" in mask else 1))
        expected[mask.format(number, letter)] = [image.format(number, letter)]
    assert find_masks(tmp_path, list_files(tmp_path)) == expected


def test_images_that_are_only_named_or_shaped_like_masks_are_images(tmp_path):
    for number in range(1, 7):
        save(tmp_path / f"ill/{number}.png", noise(number))
        save(tmp_path / f"ill/{number}_lateral.png", noise(number + 10))
        save(tmp_path / f"normal/{number}.png", region(0))
        save(tmp_path / f"oxygen_mask/x{number + 20}.png", noise(number + 20))
        save(tmp_path / f"series/p_{number + 40}.png", region(1) if number == 6 else noise(number + 30))
    assert find_masks(tmp_path, list_files(tmp_path)) == {}


@pytest.mark.parametrize("word", ["HGE_Seg", "drawn"])
@pytest.mark.parametrize("thickness", [2, 3, 5])
def test_thin_masks_that_were_resized_and_compressed_are_masks(tmp_path, word, thickness):
    for number in range(1, 5):
        arc = cv2.ellipse(np.zeros((130, 130), np.uint8), (65, 65), (50, 40), 0, 0, 30 * number, 255, thickness)
        save(tmp_path / f"{number}.jpg", noise(number))
        save(tmp_path / f"{number}_{word}.jpg", cv2.resize(arc, (102, 102), interpolation=cv2.INTER_AREA))
    assert find_masks(tmp_path, list_files(tmp_path)) == {f"{n}_{word}.jpg": [f"{n}.jpg"] for n in range(1, 5)}


def test_one_odd_mask_does_not_make_images_of_the_rest(tmp_path):
    for number in (1, 2, 4, 5):
        save(tmp_path / f"{number}.png", noise(number))
        save(tmp_path / f"{number}_seg.png", noise(9) if number == 2 else region(number))
    assert sorted(find_masks(tmp_path, list_files(tmp_path))) == [f"{number}_seg.png" for number in (1, 2, 4, 5)]


@needs_shared
def test_each_patient_of_ct_ich_alone_has_the_same_masks():
    for folder in (SHARED / "ct-ich/Patients_CT").glob("*/brain"):
        files = list_files(folder)
        assert sorted(find_masks(folder, files)) == sorted(file for file in files if "_HGE_Seg" in file), folder


@needs_shared
def test_the_masks_of_ct_ich():
    files = list_files(SHARED / "ct-ich/Patients_CT")
    expected = {file: [file.replace("_HGE_Seg", "")] for file in files if "_HGE_Seg" in file}
    assert find_masks(SHARED / "ct-ich/Patients_CT", files) == expected
    assert len(files) - len(expected) == 2501


@pytest.mark.parametrize(
    ("image", "masks"),
    [
        ("p1/1.png", ["p1/2_mask.png"]),
        ("images/a.png", ["masks/a.png", "masks/b.png"]),
        ("p1/ct.nii", ["p1/seg.nii", "p2/seg.nii"]),
    ],
)
def test_a_mask_that_lost_its_image_takes_no_other(tmp_path, image, masks):
    store(tmp_path / image, noise(0))
    for mask in masks:
        store(tmp_path / mask, region(1))
    assert find_masks(tmp_path, list_files(tmp_path))[masks[-1]] == []
