"""A synthetic CT phantom, as DICOM in the layout of the RSNA cervical-spine data.

Each slice shows a neck with a ring of bone. A "fracture" is a gap in the ring with a bright fragment
in it, through a few slices. A series runs through seven vertebrae, each with a longer spinous process than the one
above it, and a fracture counts for each that it touches. In the subtle phantom, fractures may be faint and fade at
their ends, scans are noisier, and everyone has a groove in the bone that looks like one. It shows that the software
works, and nothing about real fractures.
"""

from collections.abc import Iterator
from dataclasses import dataclass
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
VERTEBRAE = [f"C{number}" for number in range(1, 8)]
_SPANNED = 4  # slices, of a fracture or a groove
_PROCESS = 0.025  # of the image's side: how much longer each spinous process is
_TWIST = 0.05  # radians from one slice to the next


@dataclass(frozen=True)
class _Mark:
    """A gap in the ring. Its depth and its fragment run from 0, unseen, to 1."""

    angle: float
    depth: float = 1
    fragment: float = 1
    width: float = 1  # of both, against the narrowest


@dataclass(frozen=True)
class _Scan:
    """How a patient's scan looks."""

    depth: float = 1  # of the fracture
    fragment: float = 1
    width: float = 1
    at_ends: float = 1  # how much of those its first and last slices show
    groove: float = 0  # the depth of a vessel's groove, which is no finding
    speck: float = 0  # a calcification in it, as a faint fragment
    bone: tuple[float, float] = (600, 900)  # the ring's range, in Hounsfield units
    noise: float = 25

    @classmethod
    def subtle(cls, random: np.random.Generator) -> _Scan:
        return cls(
            depth=random.uniform(0.6, 1),
            fragment=random.uniform(0.4, 1),
            width=random.uniform(1, 2),
            at_ends=random.uniform(0.1, 0.9),
            groove=random.uniform(0.2, 0.8),
            speck=random.uniform(0, 0.45),
            bone=(350, 500),  # so that a classifier learns the clearest fragments within a minute
            noise=random.uniform(25, 50),
        )


def draw_phantom(
    folder: Path, patients: int = 90, slices: int = 10, size: int = 128, seed: int = 0, subtle: bool = False
) -> None:
    """Half of the patients are healthy. One in five of the others has a fracture and no boxes."""
    random = np.random.default_rng(seed)
    studies = []
    boxes = []
    for number in range(patients):
        study = f"{UID_ROOT}.{seed + 1}.{number + 1}"
        fractured = number % 2 == 0
        labels = {"patient_overall": int(fractured)} | dict.fromkeys(VERTEBRAE, 0)
        for index, (values, box) in enumerate(_series(fractured, slices, size, subtle, random)):
            write_ct_slice(folder / "train_images" / study / f"{index + 1}.dcm", values, study, index)
            if box:
                labels[VERTEBRAE[_vertebra(index, slices)]] = 1
            if box and number % 10 != 8:
                boxes.append({"StudyInstanceUID": study, **box, "slice_number": index + 1})
        studies.append({"StudyInstanceUID": study, **labels})
    write_table(folder / "train.csv", pd.DataFrame(studies))
    write_table(folder / "train_bounding_boxes.csv", pd.DataFrame(boxes))


def _vertebra(index: int, slices: int) -> int:
    """From 0 for C1, which is on the last slices: positions rise towards the head."""
    return int(len(VERTEBRAE) * (slices - index - 0.5) / slices)


def _series(
    fractured: bool, slices: int, size: int, subtle: bool, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, dict[str, int] | None]]:
    def span() -> range:
        first = random.integers(max(1, slices - _SPANNED + 1))
        return range(first, first + min(_SPANNED, slices - 1))

    centre = size * random.uniform(0.42, 0.58, 2)
    radius = size * random.uniform(0.17, 0.24)
    angle = random.uniform(0, 2 * np.pi)
    broken = span()
    scan = _Scan.subtle(random) if subtle else _Scan()
    grooved = span() if subtle else range(0)
    groove = _Mark(angle + random.uniform(1, 2 * np.pi - 1), scan.groove, scan.speck) if subtle else None
    for index in range(slices):
        centre += random.normal(0, size / 200, 2)
        values = _neck(size, centre, radius, _vertebra(index, slices), scan, random)
        box = None
        if groove and index in grooved:
            _cut(values, centre, radius, groove, random)
        if fractured and index in broken:
            shown = scan.at_ends if index in (broken[0], broken[-1]) else 1
            fracture = _Mark(angle + _TWIST * index, shown * scan.depth, shown * scan.fragment, scan.width)
            box = _cut(values, centre, radius, fracture, random)
        yield cv2.GaussianBlur(values, (0, 0), 0.7) + random.normal(0, scan.noise, values.shape), box


def _at(point: np.ndarray) -> tuple[int, int]:
    return round(point[0]), round(point[1])


def _ring_thickness(size: int) -> int:
    return max(3, size // 14)


def _neck(
    size: int, centre: np.ndarray, radius: float, vertebra: int, scan: _Scan, random: np.random.Generator
) -> np.ndarray:
    values = np.full((size, size), -1000, np.float32)
    cv2.ellipse(values, (size // 2, size // 2), (int(size * 0.47), int(size * 0.43)), 0, 0, 360, 40, -1)
    for _ in range(3):  # vessels and calcifications, which are not findings
        spot = _at(size * random.uniform(0.2, 0.8, 2))
        cv2.circle(values, spot, int(random.integers(1, size // 32 + 2)), random.uniform(100, 600), -1)
    bone = random.uniform(*scan.bone)
    cv2.circle(values, _at(centre), round(radius), bone, _ring_thickness(size))
    back = centre + [0, radius]
    cv2.line(values, _at(back), _at(back + [0, _PROCESS * size * (vertebra + 1)]), bone, _ring_thickness(size) // 2)
    return values


def _cut(
    values: np.ndarray, centre: np.ndarray, radius: float, mark: _Mark, random: np.random.Generator
) -> dict[str, int]:
    """Draws the mark into `values`, and gives its box."""
    size = len(values)
    outward = np.array([np.cos(mark.angle), np.sin(mark.angle)])
    middle = centre + radius * outward
    reach = round(_ring_thickness(size) * random.uniform(1.0, 1.3))
    width = max(2, round(size // 32 * mark.width))
    gap = cv2.line(values.copy(), _at(middle - reach * outward), _at(middle + reach * outward), 60, width)
    values[:] = mark.depth * gap + (1 - mark.depth) * values
    fragment = cv2.circle(values.copy(), _at(middle), width // 2, 1200, -1)
    values[:] = mark.fragment * fragment + (1 - mark.fragment) * values
    x, y = _at(middle)
    return {"x": x - reach, "y": y - reach, "width": 2 * reach, "height": 2 * reach}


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
