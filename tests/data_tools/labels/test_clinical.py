"""Labels in the patient's space. The series has three 40×30 slices, and a cyst on the middle one."""

import highdicom
import nibabel as nib
import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK
from helpers import SHARED, box_rows, dicom, item, needs_shared, noise, noted, statuses, tabulated
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.sr.codedict import codes

from data_tools.catalogue.entry import Entry
from data_tools.errors import UserError
from data_tools.pixels.read import read_headers
from detect.outputs.dicom_sr import write_reports

CYST = [["ct/1.dcm", "cyst", 4, 6, 14, 18]]
SPACING, ORIGIN = (0.5, 0.5, 3), (-20, 7, 100)
MASK = np.zeros((3, 30, 40), np.uint8)
MASK[1, 6:18, 4:14] = 1
BLANK = dict.fromkeys(
    ["PatientName", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"], ""
)


def series(folder, number=1):
    tags = {
        "StudyInstanceUID": f"1.{number}",
        "SeriesInstanceUID": f"1.{number}.1",
        "FrameOfReferenceUID": f"1.{number}.2",
    }
    tags |= {"Modality": "CT", "PatientID": f"P{number}", "PixelSpacing": [0.5, 0.5], "SliceThickness": 3, **BLANK}
    tags |= {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    paths = [
        dicom(
            folder / f"{z}.dcm",
            noise(z + 3 * number).astype(np.uint16),
            ImagePositionPatient=[-20, 7, 100 + 3 * z],
            **tags,
        )
        for z in range(3)
    ]
    return list(map(pydicom.dcmread, paths))


def seg(path, sources, kind="BINARY"):
    tissue = codes.SCT.Tissue
    segment = highdicom.seg.SegmentDescription(1, "cyst", tissue, tissue, "MANUAL")
    pixels = MASK * 0.8 + 0.1 if kind == "FRACTIONAL" else MASK
    about = highdicom.UID(), 2, highdicom.UID(), 1, "m", "m", "1", "1"
    highdicom.seg.Segmentation(sources, pixels, kind, [segment], *about).save_as(path)


def square(left, top, right, bottom, z=1):
    """Along the edges of those pixels."""
    corners = np.array([(left, top, z), (right, top, z), (right, bottom, z), (left, bottom, z)]) - (0.5, 0.5, 0)
    return item(ContourGeometricType="CLOSED_PLANAR", ContourData=(corners * SPACING + ORIGIN).ravel().tolist())


def rtstruct(path, sources):
    data = pydicom.Dataset()
    data.file_meta = pydicom.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    data.SOPClassUID, data.SOPInstanceUID = pydicom.uid.RTStructureSetStorage, "1.9"
    data.ReferencedFrameOfReferenceSequence = item(FrameOfReferenceUID=sources[0].FrameOfReferenceUID)
    data.StructureSetROISequence = item(ROINumber=1, ROIName="BODY") + item(ROINumber=2, ROIName="cyst")
    data.ROIContourSequence = item(ReferencedROINumber=1, ContourSequence=square(1, 1, 39, 29, z=0))
    data.ROIContourSequence += item(ReferencedROINumber=2, ContourSequence=square(4, 6, 14, 18) + square(7, 9, 11, 14))
    data.save_as(path, enforce_file_format=True)


def report(path, sources):
    root = path.parents[1] / "in"
    boxes = pd.DataFrame(CYST, columns=["image_id", "class", "x1", "y1", "x2", "y2"]).assign(score=0.5, finding=1)
    write_reports(path.with_name("sr"), boxes, root, [Entry("ct/1.dcm", *read_headers(root / "ct/1.dcm"))], "1")
    (path.with_name("sr") / "study-1.dcm").rename(path)


WRITERS = {
    "seg": seg,
    "fractional": lambda *given: seg(*given, "FRACTIONAL"),
    "label map": lambda *given: seg(*given, "LABELMAP"),
    "rtstruct": rtstruct,
    "report": report,
}


def labelled(tmp_path, kind, name="labels.dcm"):
    (tmp_path / "labels").mkdir(exist_ok=True)
    WRITERS[kind](tmp_path / "labels" / name, series(tmp_path / "in/ct"))
    return tmp_path / "labels" / name


@pytest.mark.parametrize(("kind", "name"), [*((kind, "labels.dcm") for kind in WRITERS), ("rtstruct", "1.2.840.7")])
def test_each_gives_the_same_box_named_or_found(tmp_path, kind, name):
    path = labelled(tmp_path, kind, name)
    series(tmp_path / "in/other", 2)
    for labels in (path, path.parent):
        built = tabulated(tmp_path / "in", labels, unlabelled="skip")
        assert box_rows(built) == CYST
        assert statuses(built)["ct/0.dcm"] == ("unknown" if kind == "report" else "negative")
        assert statuses(built)["other/1.dcm"] == "unknown"
    if kind != "report":
        path.rename(tmp_path / "in/ct" / name)
        assert box_rows(tabulated(tmp_path / "in")) == CYST


def test_the_body_is_no_finding_unless_it_is_asked_for(tmp_path):
    path = labelled(tmp_path, "rtstruct")
    assert noted(tabulated(tmp_path / "in", path), "structures skipped") == ["labels.dcm, BODY"]
    built = tabulated(tmp_path / "in", path, class_names={"BODY": "body", "cyst": "background"})
    assert box_rows(built) == [["ct/0.dcm", "body", 1, 1, 39, 29]]


@pytest.mark.parametrize("kind", ["seg", "rtstruct"])
@pytest.mark.parametrize("absent", [(1,), (1, 2)])
def test_a_finding_on_an_absent_slice_is_neither_lost_nor_put_on_a_neighbour(tmp_path, kind, absent):
    path = labelled(tmp_path, kind)
    for number in absent:
        (tmp_path / f"in/ct/{number}.dcm").unlink()
    with pytest.raises(UserError, match="100% of what it marks lies outside"):
        tabulated(tmp_path / "in", path)


@pytest.mark.parametrize("kind", ["seg", "rtstruct", "report"])
@settings(max_examples=settings().max_examples // 4)
@given(edits=st.lists(st.tuples(st.floats(0.1, 1), st.binary(max_size=4)), min_size=1, max_size=3))
def test_any_damaged_object_gives_a_dataset_or_a_message(tmp_path_factory, kind, edits):
    path = labelled(folder := tmp_path_factory.mktemp("fuzz"), kind)
    content = bytearray(path.read_bytes())
    for where, junk in edits:
        content[int(where * len(content)) : int(where * len(content)) + max(1, len(junk))] = junk
    path.write_bytes(content)
    try:
        assert all(tabulated(folder / "in", path, unlabelled="skip").dataset.checks().values())
    except UserError as error:
        assert len(str(error)) > 20


def test_a_slicer_segmentation_with_layers_on_a_series_and_on_a_volume(tmp_path):
    series(tmp_path / "in/case1")
    series(tmp_path / "in/case2", 2)
    stone = np.roll(MASK, 3, axis=2) * 2
    cropped = SimpleITK.GetImageFromArray(np.stack([MASK, stone], 3)[:, 2:, 1:], isVector=True)
    cropped.SetSpacing(SPACING)
    cropped.SetOrigin((-19.5, 8, 100))
    for number, name in enumerate(["cyst", "stone"]):
        for key, value in {"Name": name, "Layer": number, "LabelValue": number + 1}.items():
            cropped.SetMetaData(f"Segment{number}_{key}", str(value))
    (tmp_path / "batch1").mkdir()  # whose 1 does not mean case1
    mask = tmp_path / "batch1/case2.seg.nrrd"
    SimpleITK.WriteImage(cropped, mask)
    expected = [["cyst", 4, 6, 14, 18], ["stone", 7, 6, 17, 18]]
    built = tabulated(tmp_path / "in", mask)
    assert box_rows(built) == [["case2/1.dcm", *box] for box in expected]

    (tmp_path / "volumes").mkdir()
    affine = nib.affines.from_matvec(np.diag([-0.5, -0.5, 3]), (20, -7, 100))
    nib.save(nib.Nifti1Image(np.dstack([noise(z).T for z in range(3)]), affine), tmp_path / "volumes/case2.nii")
    mask.rename(tmp_path / "volumes/case2.seg.nrrd")
    assert box_rows(tabulated(tmp_path / "volumes")) == [["case2.nii#1", *box] for box in expected]


@needs_shared
def test_a_liver_as_seg_and_as_nrrd():
    root = SHARED / "formats/dicom-seg"
    by_seg, by_nrrd = (box_rows(tabulated(root / "ct-3slice", root / name)) for name in ("liver.dcm", "liver_seg.nrrd"))
    assert len({row[0] for row in by_seg}) == 3
    assert [[row[0], *row[2:]] for row in by_seg] == [[row[0], *row[2:]] for row in by_nrrd]


@needs_shared
def test_sarcomas_as_rtstruct_and_as_nifti():
    def findings(kind):
        dataset = tabulated(SHARED / "formats/sarcoma" / kind, group=r"(STS_\d+)").dataset
        images = dataset.images.assign(slice=dataset.images.groupby("group")["position"].rank())
        return dataset.boxes.merge(images).sort_values(["group", "slice", "x1"])[
            ["group", "slice", "x1", "y1", "x2", "y2"]
        ]

    by_contours, by_masks = findings("dicom"), findings("nifti")
    assert len(by_contours) == 30
    assert by_contours.to_numpy().tolist() == by_masks.to_numpy().tolist()
