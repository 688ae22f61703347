"""A synthetic CT phantom, as DICOM in the layout of the RSNA cervical-spine data.

Each slice shows a neck with a ring of bone. A "fracture" is a gap in the ring with a bright fragment
in it, through a few slices. It shows that the software works, and nothing about real fractures.
"""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pydicom
from pydicom.uid import UID, CTImageStorage, ExplicitVRLittleEndian

from data_tools.results import Kind
from data_tools.tables import write_table

INTERCEPT = -1024
UID_ROOT = "1.2.826.0.1.3680043.8.498"  # pydicom's, for made-up objects
PHANTOM = Kind(
    "demo", ("train.csv", "train_bounding_boxes.csv", f"train_images/{UID_ROOT}.*/*.dcm"), "train.csv", UID_ROOT
)


def draw_phantom(folder: Path, patients: int = 90, slices: int = 10, size: int = 128, seed: int = 0) -> None:
    """Half of the patients are healthy. One in five of the others has a fracture and no boxes."""
    random = np.random.default_rng(seed)
    studies = []
    boxes = []
    for number in range(patients):
        study = f"{UID_ROOT}.{seed + 1}.{number + 1}"
        fractured = number % 2 == 0
        studies.append({"StudyInstanceUID": study, "patient_overall": int(fractured)})
        centre = size * random.uniform(0.42, 0.58, 2)
        radius = size * random.uniform(0.17, 0.24)
        angle = random.uniform(0, 2 * np.pi)
        first = random.integers(max(1, slices - 4))
        for index in range(slices):
            centre += random.normal(0, size / 200, 2)
            broken = fractured and first <= index < first + min(4, slices - 1)
            values, box = _slice(size, centre, radius, angle + 0.05 * index if broken else None, random)
            write_ct_slice(folder / "train_images" / study / f"{index + 1}.dcm", values, study, index)
            if box and number % 10 != 8:
                boxes.append({"StudyInstanceUID": study, **box, "slice_number": index + 1})
    write_table(folder / "train.csv", pd.DataFrame(studies))
    write_table(folder / "train_bounding_boxes.csv", pd.DataFrame(boxes))


def _slice(
    size: int, centre: np.ndarray, radius: float, angle: float | None, random: np.random.Generator
) -> tuple[np.ndarray, dict[str, int] | None]:
    def at(point: np.ndarray) -> tuple[int, int]:
        return round(point[0]), round(point[1])

    values = np.full((size, size), -1000, np.float32)
    cv2.ellipse(values, (size // 2, size // 2), (int(size * 0.47), int(size * 0.43)), 0, 0, 360, 40, -1)
    for _ in range(3):  # vessels and calcifications, which are not findings
        spot = at(size * random.uniform(0.2, 0.8, 2))
        cv2.circle(values, spot, int(random.integers(1, size // 32 + 2)), random.uniform(100, 600), -1)
    thickness = max(3, size // 14)
    cv2.circle(values, at(centre), round(radius), random.uniform(600, 900), thickness)
    box = None
    if angle is not None:
        outward = np.array([np.cos(angle), np.sin(angle)])
        middle = centre + radius * outward
        reach = round(thickness * random.uniform(1.0, 1.3))
        cv2.line(values, at(middle - reach * outward), at(middle + reach * outward), 60, max(2, size // 32))
        cv2.circle(values, at(middle), max(1, size // 64), 1200, -1)
        box = {"x": at(middle)[0] - reach, "y": at(middle)[1] - reach, "width": 2 * reach, "height": 2 * reach}
    return cv2.GaussianBlur(values, (0, 0), 0.7) + random.normal(0, 25, values.shape), box


def write_ct_slice(path: Path, hounsfield: np.ndarray, study: str, index: int) -> None:
    """With the tags of the RSNA files and no more: no Modality, and a storage class in the file meta alone."""
    data = pydicom.Dataset()
    data.file_meta = pydicom.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    data.file_meta.MediaStorageSOPClassUID = CTImageStorage
    data.file_meta.MediaStorageSOPInstanceUID = UID(f"{study}.1.{index + 1}")
    data.PatientID = study.rpartition(".")[2]
    data.StudyInstanceUID = study
    data.SeriesInstanceUID = f"{study}.1"
    data.InstanceNumber = index + 1
    data.ImagePositionPatient = [0, 0, 2 * index]
    data.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    data.PixelSpacing = [1, 1]
    data.WindowCenter = 500
    data.WindowWidth = 2000
    data.RescaleSlope = 1
    data.RescaleIntercept = INTERCEPT
    stored = (hounsfield - INTERCEPT).clip(0, 4095).astype(np.uint16)
    data.set_pixel_data(stored, "MONOCHROME2", 12, generate_instance_uid=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
