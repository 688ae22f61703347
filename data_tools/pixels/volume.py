"""NIfTI, Analyze, NRRD and MetaImage volumes, as slices in the radiological view whatever their axes on disk."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from data_tools.pixels.frame import Frame, Unreadable, check_limits, frame_indices, plain_frame
from data_tools.pixels.geometry import Turn
from data_tools.pixels.header import Header

_COARSER = 2  # times the axial spacing, from which another axis is the one that slices were taken along
_AIR = -900  # HU; air is below this
_LOWEST_CT = -4000  # HU; anything lower is padding
_BELOW_AIR = -1200  # HU; a scan has next to nothing between this and its padding
_STRAY_SHARE = 0.02
LPS_TO_RAS = np.diag([-1, -1, 1, 1])


@dataclass(frozen=True)
class Volume:
    shape: tuple[int, ...]  # of the three spatial axes
    affine: np.ndarray  # from voxel indices to millimetres towards the right, the front and the head
    stored: Callable[[], np.ndarray]  # decodes `[*shape, channels]`
    slope: float = 1
    intercept: float = 0
    segments: dict[tuple[int, int], str] = field(default_factory=dict)  # see Frame

    @property
    def _orientation(self) -> np.ndarray:
        return nib.io_orientation(self.affine)

    @property
    def _upright_axes(self) -> np.ndarray:
        """The stored axes that run from left to right, from back to front and from the feet up."""
        return self._orientation[:, 0].argsort()

    @property
    def slice_axis(self) -> int:
        """Among the upright axes."""
        spacing = np.where(np.array(self.shape) == 1, np.inf, nib.affines.voxel_sizes(self.affine))[self._upright_axes]
        return int(spacing.argmax()) if spacing.max() >= _COARSER * spacing[2] and spacing[2] < np.inf else 2

    def headers(self) -> list[Header]:
        count = self.shape[self._upright_axes[self.slice_axis]]
        width, height = np.delete(nib.affines.voxel_sizes(self.affine)[self._upright_axes], self.slice_axis)
        turn = str(Turn(aspect=height / width))
        return [Header(index, position=float(index or 0), turn=turn) for index in frame_indices(count)]

    def slices(self, voxels: np.ndarray) -> np.ndarray:
        """A view of `[*shape, C]` voxels as `[slices, H, W, C]`."""
        upright = np.moveaxis(nib.apply_orientation(voxels, self._orientation), self.slice_axis, 0)
        return upright[:, ::-1, ::-1].swapaxes(1, 2)

    def frames(self, voxels: np.ndarray) -> Iterator[Frame]:
        for header, plane in zip(self.headers(), self.slices(voxels), strict=True):
            pixels = np.ascontiguousarray(plane, plane.dtype.newbyteorder("="))
            if (self.slope, self.intercept) != (1, 0):
                pixels = pixels.astype(np.float32) * self.slope + self.intercept
            yield replace(plain_frame(pixels), header=header, segments=self.segments)


def open_volume(path: Path) -> Volume:
    return _open_itk(path) if path.suffix.lower() in (".nrrd", ".nhdr", ".mha", ".mhd") else _open_nibabel(path)


def _open_nibabel(path: Path) -> Volume:
    image: Any = nib.load(path)
    shape = (*image.shape, 1)[:3]
    check_limits(shape[0], shape[1], frames=shape[2], channels=math.prod(image.shape[3:]))

    def stored() -> np.ndarray:
        return image.dataobj.get_unscaled().reshape(*shape, -1, order="F")

    return Volume(shape, image.affine, stored, float(image.dataobj.slope), float(image.dataobj.inter))


def _open_itk(path: Path) -> Volume:
    import SimpleITK

    reader: Any = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise Unreadable("its NRRD or MetaImage header is damaged") from error
    size = reader.GetSize()
    shape = (*size, 1)[:3]
    channels = math.prod(size[3:]) * reader.GetNumberOfComponents()
    check_limits(shape[0], shape[1], frames=shape[2], channels=channels)
    spatial = min(len(size), 3)
    steps = np.reshape(reader.GetDirection(), (len(size), len(size))) * reader.GetSpacing()
    affine = np.eye(4)
    affine[:spatial, :spatial] = steps[:spatial, :spatial]
    affine[:spatial, 3] = reader.GetOrigin()[:spatial]

    def stored() -> np.ndarray:
        try:
            voxels = SimpleITK.GetArrayFromImage(reader.Execute())  # [time, z, y, x, components]
        except RuntimeError as error:
            raise Unreadable("its voxels are missing or cut short") from error
        voxels = voxels.reshape(-1, *shape[::-1], reader.GetNumberOfComponents())
        return voxels.transpose(3, 2, 1, 0, 4).reshape(*shape, -1)

    return Volume(shape, LPS_TO_RAS @ affine, stored, segments=_segments(reader))


def _segments(reader: Any) -> dict[tuple[int, int], str]:
    """As 3D Slicer lists them in a .seg.nrrd. Before it shared layers, each segment had one, with the value 1."""
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    names = {}
    for key, name in fields.items():
        if found := re.fullmatch(r"(Segment(\d+))_Name", key):
            layer = int(fields.get(f"{found[1]}_Layer") or found[2])
            names[layer, int(fields.get(f"{found[1]}_LabelValue", 1))] = name
    return names


def volume_headers(path: Path) -> list[Header]:
    return open_volume(path).headers()


def read_volume(path: Path, indices: bool = False) -> Iterator[Frame]:
    """These formats name no modality. Only CT has air near -1000 and tissue above 0."""
    volume = open_volume(path)
    voxels = volume.stored()
    low, high = sorted(float(end) * volume.slope + volume.intercept for end in (np.nanmin(voxels), np.nanmax(voxels)))
    is_ct = low <= _AIR and high > 0 and voxels.shape[3] == 1
    padded = is_ct and low < _LOWEST_CT
    if padded:
        sample = voxels[::3, ::3].astype(np.float32) * volume.slope + volume.intercept
        is_ct = bool((sample[sample > low + 1] < _BELOW_AIR).mean() < _STRAY_SHARE)
    for frame in volume.frames(voxels):
        if is_ct and padded:
            yield replace(frame, units="hounsfield", padding=frame.pixels[..., 0] < _LOWEST_CT, also_deep=True)
        else:
            yield replace(frame, units="hounsfield") if is_ct else frame
