import gzip
import shutil
import struct
import zlib
from pathlib import Path

import cv2
import imagecodecs
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK
import tifffile
from helpers import box_rows, dicom, frame_of, item, noise, noted, pictures, preprocessing_for, save, tabulated, write
from PIL import Image
from pydicom.data import get_testdata_file
from pydicom.uid import ExplicitVRBigEndian, JPEG2000Lossless, JPEGLosslessSV1, JPEGLSLossless, RLELossless

from data_tools.catalogue.files import list_files
from data_tools.catalogue.scan import scan
from data_tools.errors import UserError
from data_tools.phantom import write_ct_slice
from data_tools.pixels.frame import Unreadable
from data_tools.pixels.read import checksum, read_frames, read_headers, read_mask, stamp

RAMP = np.arange(0, 4096, 16, dtype=np.uint16).reshape(16, 16)


def mapped(path, **settings):
    frame = frame_of(path)
    return preprocessing_for(frame, **settings).mapped(frame)


@pytest.mark.parametrize("intensity", ["auto", "minmax", "percentile"])
def test_monochrome1_and_monochrome2_give_the_same_tensor(tmp_path, intensity):
    tags = {"Modality": "DX", "WindowCenter": 2048, "WindowWidth": 3000}
    plain = dicom(tmp_path / "2.dcm", RAMP, **tags)
    inverted = dicom(tmp_path / "1.dcm", 4095 - RAMP, "MONOCHROME1", **tags)
    settings = {"intensity": intensity, "percentiles": (1, 99)}
    np.testing.assert_allclose(mapped(inverted, **settings), mapped(plain, **settings), atol=1e-5)
    assert mapped(inverted, **settings)[-1, -1] == 1


def test_rescale_comes_before_the_window_and_absent_tags_mean_identity(tmp_path):
    stored = np.full((4, 4), 128, np.uint16)
    path = dicom(tmp_path / "a.dcm", stored, Modality="CT", RescaleSlope=1, RescaleIntercept=-1024)
    assert (frame_of(path).pixels == -896).all()
    np.testing.assert_allclose(
        mapped(path, windows=["-896/100", "lung", "bone"])[0, 0], [0.5, 454 / 1500, 0], atol=1e-6
    )
    assert (frame_of(dicom(tmp_path / "b.dcm", stored, Modality="CT")).pixels == 128).all()


def test_enhanced_multi_frame_takes_rescale_and_position_from_functional_groups(tmp_path):
    shared = item(PixelValueTransformationSequence=item(RescaleSlope=2, RescaleIntercept=-1000))
    own = [item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]))[0] for z in (5, 3)]
    own[1].PixelValueTransformationSequence = item(RescaleSlope=1, RescaleIntercept=-500)
    groups = {"SharedFunctionalGroupsSequence": shared, "PerFrameFunctionalGroupsSequence": own}
    path = dicom(tmp_path / "a.dcm", np.full((2, 4, 4), 100, np.uint16), Modality="CT", **groups)
    assert [(f.index, f.pixels.max(), f.header.position) for f in read_frames(path)] == [(0, -800, 5), (1, -400, 3)]


def test_a_voi_lut_outranks_windows_and_the_first_window_the_rest(tmp_path):
    stored, windows = (np.array([[0, 1], [2, 3]], np.uint16), {"WindowCenter": [2, 100], "WindowWidth": [4, 10]})
    lut = item(LUTDescriptor=[4, 0, 8])
    lut[0].add_new("LUTData", "US", [255, 0, 51, 102])
    with_lut = dicom(tmp_path / "a.dcm", stored, Modality="DX", VOILUTSequence=lut, **windows)
    np.testing.assert_allclose(mapped(with_lut).ravel(), [1, 0, 0.2, 0.4], atol=1e-6)
    without = dicom(tmp_path / "b.dcm", stored, Modality="DX", **windows)
    np.testing.assert_allclose(mapped(without).ravel(), [0, 1 / 3, 2 / 3, 1], atol=1e-6)


def test_padding_is_masked_before_statistics_and_resizing(tmp_path):
    stored = np.array([[-2000, 100], [150, 200]], np.int16)
    path = dicom(tmp_path / "a.dcm", stored, Modality="CT")
    data = pydicom.dcmread(path)
    data.add_new("PixelPaddingValue", "US", 63536)  # -2000, written with the wrong sign type
    data.save_as(path)
    np.testing.assert_allclose(mapped(path, intensity="minmax").ravel(), [0, 0, 0.5, 1])
    frame = frame_of(path)
    assert preprocessing_for(frame, (32, 32), intensity="minmax").model_copy(update={"canvas": (1, 1)})(frame) == round(
        0.375 * 65535
    )


@pytest.mark.parametrize(
    "syntax", [JPEGLosslessSV1, JPEG2000Lossless, JPEGLSLossless, RLELossless, ExplicitVRBigEndian]
)
def test_compressed_and_big_endian_files_without_an_extension(tmp_path, syntax):
    plain = get_testdata_file("MR_small.dcm", download=False)
    names = {
        JPEG2000Lossless: "jp2klossless",
        JPEGLSLossless: "jpeg_ls_lossless",
        RLELossless: "RLE",
        ExplicitVRBigEndian: "bigendian",
    }
    if syntax in names:
        shutil.copy(get_testdata_file(f"MR_small_{names[syntax]}.dcm", download=False), tmp_path / "IM1")
    else:
        import gdcm

        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(plain)
        reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
        change.SetInput(reader.GetImage())
        change.Change()
        writer.SetFileName(str(tmp_path / "IM1"))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        writer.Write()
    assert pydicom.dcmread(tmp_path / "IM1").file_meta.TransferSyntaxUID == syntax
    np.testing.assert_array_equal(frame_of(tmp_path / "IM1").pixels[..., 0], pydicom.dcmread(plain).pixel_array)


def test_odd_names_are_read_and_other_files_are_skipped_and_counted(tmp_path):
    pictures(tmp_path, "normal/A.PNG", "ill/pôumon gauche.bmp", "ill/c.ppm")
    save(tmp_path / "ill/really-png.jpg", noise(9), format="PNG")
    write(tmp_path / "ill/.DS_Store", "x")
    write(tmp_path / "ill/notes.txt", "P1 was moved")
    shutil.copy(get_testdata_file("DICOMDIR", download=False), tmp_path / "ill")
    shutil.copy(get_testdata_file("test-SR.dcm", download=False), tmp_path / "ill")
    built = tabulated(tmp_path)
    assert len(built.dataset.images) == 4
    assert sorted(Path(item).name for item in built.notes["item"]) == ["DICOMDIR", "notes.txt", "test-SR.dcm"]


def test_slices_are_ordered_along_their_normal_and_boxes_stay_with_their_file(tmp_path):
    for name, x in [("1", 4), ("2", 0), ("10", 2)]:
        tags = {"ImagePositionPatient": [x, 0, -x], "ImageOrientationPatient": [0, 1, 0, 0, 0, 1], "InstanceNumber": 1}
        dicom(tmp_path / f"in/{name}.dcm", RAMP + x, SeriesInstanceUID="1.2", PatientID="P", **tags)
    built = tabulated(
        tmp_path / "in", write(tmp_path / "l.csv", "image,x1,y1,x2,y2\n10,1,2,3,4\n1,,,,\n2,,,,"), group=None
    )
    ids = built.dataset.images["image_id"].to_numpy()
    assert ids[built.dataset.neighbours[list(ids).index("10.dcm")]].tolist() == ["1.dcm", "10.dcm", "2.dcm"]
    assert box_rows(built) == [["10.dcm", "finding", 1, 2, 3, 4]]


@pytest.mark.parametrize("image_flipped", [False, True])
@pytest.mark.parametrize("mask_flipped", [False, True])
def test_nifti_as_ras_or_las_gives_the_same_boxes_on_the_same_pixels(tmp_path, image_flipped, mask_flipped):
    mask = np.zeros((20, 16, 3), np.uint8)
    mask[2:7, 3:9, 1] = 1
    for folder, values, flipped in [
        ("images", mask.astype(np.int16) * 1100 - 1000, image_flipped),
        ("masks", mask, mask_flipped),
    ]:
        affine = np.array([[-1, 0, 0, 19], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]]) if flipped else np.eye(4)
        (tmp_path / folder).mkdir()
        nib.save(nib.Nifti1Image(values[::-1] if flipped else values, affine), tmp_path / folder / "a.nii.gz")
    built = tabulated(tmp_path / "images", tmp_path / "masks")
    assert box_rows(built) == [["a.nii.gz#1", "finding", 13, 7, 18, 13]]
    assert built.dataset.images["status"].tolist() == ["negative", "boxed", "negative"]
    frame = list(read_frames(tmp_path / "images/a.nii.gz"))[1]
    assert frame.units == "hounsfield"
    assert (frame.pixels[7:13, 13:18] == 100).all()


@pytest.mark.parametrize("name", ["a.png", "a.tif", "lzw.tif", "a.ppm"])
@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_values_stay_distinct(tmp_path, name, channels):
    values = np.dstack([np.array([[0, 256], [257, 4095]], np.uint16) + c for c in range(channels)])
    path = tmp_path / (name.replace("ppm", "pgm") if channels == 1 else name)
    tifffile.imwrite(path, values.squeeze()) if name == "a.tif" else cv2.imwrite(str(path), values[..., ::-1])
    frame = frame_of(path)
    np.testing.assert_array_equal(frame.pixels, values)
    assert len(np.unique(preprocessing_for(frame).model_copy(update={"canvas": (2, 2)})(frame)[..., 0])) == 4


def test_exif_orientation_is_applied_and_a_stated_size_must_agree(tmp_path):
    pixels, exif = np.zeros((20, 40), np.uint8), Image.Exif()
    pixels[:8, :8], exif[274] = 255, 6
    frame = frame_of(save(tmp_path / "in/a.jpg", pixels, exif=exif))
    assert frame.size == (20, 40)
    assert frame.pixels[:8, 12:].min() > 200
    write(tmp_path / "voc/a.xml", "<annotation><size><width>40</width><height>20</height></size></annotation>")
    with pytest.raises(UserError, match="40×20, but a.jpg is 20×40"):
        tabulated(tmp_path / "in", tmp_path / "voc")


def test_three_mri_sequences_stay_three_channels(tmp_path):
    values = np.stack([RAMP, RAMP.T // 16, 4095 - RAMP])
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", planarconfig="separate")
    result = mapped(tmp_path / "a.tif", intensity="minmax")
    np.testing.assert_allclose(result, np.dstack([RAMP, RAMP.T, 4080 - RAMP]) / 4080, atol=1e-6)


@pytest.mark.parametrize("intensity", ["minmax", "percentile"])
def test_a_constant_image_maps_to_zeros(tmp_path, intensity):
    assert (mapped(save(tmp_path / "a.png", np.full((4, 4), 7, np.uint8)), intensity=intensity) == 0).all()


def test_unreadable_files_are_all_listed_or_skipped(tmp_path):
    pictures(tmp_path, "normal/a.png", "ill/b.png", "ill/cut.jpg")
    for path in (tmp_path / "ill/cut.jpg", dicom(tmp_path / "ill/cut.dcm", RAMP)):
        path.write_bytes(path.read_bytes()[:-200])
    write(tmp_path / "normal/empty.png", "")
    with pytest.raises(UserError, match=r"(?s)3 files.*cut.dcm.*cut.jpg.*empty.png.*--skip-unreadable"):
        tabulated(tmp_path)
    assert len(noted(tabulated(tmp_path, skip_unreadable=True), "unreadable files skipped")) == 3


def test_files_past_the_limits_are_refused_from_their_headers(tmp_path):
    png = bytearray(save(tmp_path / "a.png", noise(0)).read_bytes())
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    dicom(tmp_path / "a.dcm", RAMP, NumberOfFrames=10**6)
    header = nib.Nifti1Header()
    header.set_data_shape((30_000, 30_000, 2))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    for path in Path(tmp_path).iterdir():
        with pytest.raises(Unreadable, match="the limit is"):
            frame_of(path)


def test_ct_is_known_by_its_storage_class_alone(tmp_path):
    write_ct_slice(tmp_path / "a.dcm", np.full((4, 4), -100.0), "1.2.3", 0)
    assert not {"Modality", "SOPClassUID", "RescaleType"} & set(pydicom.dcmread(tmp_path / "a.dcm").dir())
    frame = frame_of(tmp_path / "a.dcm")
    assert (frame.units, frame.pixels.max()) == ("hounsfield", -100)


def test_a_jpeg_2000_stream_of_the_wrong_sign_and_12_bit_jpeg():
    mismatch = get_testdata_file("J2K_pixelrep_mismatch.dcm", download=False)
    assert frame_of(Path(mismatch)).pixels[0, 0] == -2000 + pydicom.dcmread(mismatch).get("RescaleIntercept", 0)
    # Values from pydicom's own tests of this file.
    extended = frame_of(Path(get_testdata_file("JPGExtended.dcm", download=False))).pixels[..., 0]
    np.testing.assert_allclose([extended[420, 140], extended[230, 120]], [244, 95], atol=1)


def test_high_throughput_jpeg_2000(tmp_path):
    stored = RAMP.astype(np.int16) - 2000
    data = pydicom.dcmread(dicom(tmp_path / "a.dcm", stored))
    data.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
    data.PixelData = pydicom.encaps.encapsulate([imagecodecs.htj2k_encode(stored, reversible=True)])
    data.save_as(tmp_path / "a.dcm")
    np.testing.assert_array_equal(frame_of(tmp_path / "a.dcm").pixels[..., 0], stored)


def test_palette_colour_is_8_bit_rgb():
    frame = frame_of(Path(get_testdata_file("examples_palette.dcm", download=False)))
    assert (frame.units, frame.pixels.shape[2], frame.pixels.max() > 200) == ("8-bit", 3, True)


def test_ct_in_a_volume_padded_far_below_air(tmp_path):
    voxels = np.random.default_rng(0).integers(-1000, 900, (12, 12, 2)).astype(np.int16)
    voxels[:3] = -8192
    nib.save(nib.Nifti1Image(voxels, np.eye(4)), tmp_path / "ct.nii")
    nib.save(nib.Nifti1Image(voxels.clip(-1000) * 8, np.eye(4)), tmp_path / "phase.nii")
    assert [next(read_frames(tmp_path / name)).units for name in ("ct.nii", "phase.nii")] == ["hounsfield", "deep"]


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.hdr"])
def test_other_volume_formats_give_the_slices_of_nifti(tmp_path, name):
    image = SimpleITK.GetImageFromArray(np.arange(60, dtype=np.int16).reshape(3, 4, 5))
    image.SetDirection((0, -1, 0, 1, 0, 0, 0, 0, -1))
    for file in (name, "b.nii.gz"):
        SimpleITK.WriteImage(image, tmp_path / file)
    ours, expected = ([frame.pixels for frame in read_frames(tmp_path / file)] for file in (name, "b.nii.gz"))
    np.testing.assert_array_equal(ours, expected)
    assert len(read_headers(tmp_path / name)) == 3


def placed(spacing, origin=(0, 0, 0)):
    return nib.affines.from_matvec(np.diag(spacing), origin)


@pytest.mark.parametrize("image_affine", [placed([-0.8, -0.8, 3], [90, 70, -300]), placed([0.8, 0.8, 2])])
def test_a_mask_saved_with_an_identity_affine_lies_on_its_images_voxels(tmp_path, image_affine):
    mask = np.zeros((20, 16, 3), np.uint8)
    mask[2:7, 3:9, 1] = 1
    nib.save(nib.Nifti1Image(mask, image_affine), tmp_path / "image.nii")
    nib.save(nib.Nifti1Image(mask, np.eye(4)), tmp_path / "mask.nii")
    laid = [frame.pixels for frame in read_mask(tmp_path / "mask.nii", tmp_path / "image.nii")]
    np.testing.assert_array_equal(laid, [frame.pixels for frame in read_frames(tmp_path / "image.nii")])


def test_a_thin_finding_survives_a_coarser_grid_and_one_elsewhere_is_refused(tmp_path):
    mask = np.zeros((8, 8, 15), np.uint8)
    mask[2:6, 2:6, 6] = 1
    nib.save(nib.Nifti1Image(np.zeros((8, 8, 3), np.uint8), placed([1, 1, 5])), tmp_path / "image.nii")
    nib.save(nib.Nifti1Image(mask, np.eye(4)), tmp_path / "mask.nii")
    assert [frame.pixels.sum() for frame in read_mask(tmp_path / "mask.nii", tmp_path / "image.nii")] == [0, 16, 0]
    nib.save(nib.Nifti1Image(mask, placed([1, 1, 1], [40, 0, 0])), tmp_path / "mask.nii")
    with pytest.raises(Unreadable, match="100% of its foreground lies outside image.nii"):
        list(read_mask(tmp_path / "mask.nii", tmp_path / "image.nii"))


def test_oblong_pixels_reach_the_model_in_their_true_proportions(tmp_path):
    stored = noise(0, (40, 10)).astype(np.uint16)
    dicom(tmp_path / "a.dcm", stored, Modality="MR", PixelSpacing=[2, 0.5])
    dicom(tmp_path / "b.dcm", stored, Modality="US", PixelAspectRatio=[4, 1])
    nib.save(nib.Nifti1Image(stored.T[..., None], placed([-0.5, -2, 9])), tmp_path / "c.nii")
    for path in tmp_path.iterdir():
        frame = frame_of(path)
        placement = preprocessing_for(frame, (64, 64)).placement(frame.size, frame.header.turn)
        assert (frame.size, placement.inner) == ((40, 10), (64, 64))
        assert placement.to_original(np.array([0, 0, 32, 32])).tolist() == [0, 0, 20, 5]


@pytest.mark.parametrize(
    ("names", "channels"),
    [
        (["imagesTr/case_0000", "imagesTr/case_0001"], [2]),
        (["p1/p1_flair", "p1/p1_t1", "p1/p1_t1ce", "p1/p1_t2"], [4]),
        (["scan_0000", "scan_0001"], [1, 1]),
    ],
)
def test_the_files_of_nnunet_and_brats_are_channels(tmp_path, names, channels):
    for number, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nib.save(
            nib.Nifti1Image(noise(number)[..., None].astype(np.int16), placed([-1, -1, 9])), tmp_path / f"{name}.nii.gz"
        )
    assert scan(tmp_path, list_files(tmp_path), tmp_path / "memo")["channels"].tolist() == channels
    first = tmp_path / f"{names[0]}.nii.gz"
    np.testing.assert_array_equal(frame_of(first).pixels[..., -1], noise(channels[0] - 1).T)
    before = stamp(first), checksum(first)
    write(tmp_path / f"{names[-1]}.nii.gz", "changed")
    assert [stamp(first) != before[0], checksum(first) != before[1]] == [channels[0] > 1] * 2
