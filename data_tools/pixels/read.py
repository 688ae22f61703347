"""The one way from a file to its frames. The content, not the extension, picks the decoder."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from data_tools.errors import UserError
from data_tools.files import checksum_of
from data_tools.pixels.frame import Frame, NotAnImage, Unreadable, Unrecognised, check_limits, plain_frame
from data_tools.pixels.header import Header
from data_tools.pixels.parts import MAY_HAVE_PARTS, VOXEL_FILES, channel_files, other_parts

Kind = Literal["dicom", "volume", "tiff", "picture"]

FORMATS = "DICOM, NIfTI, NRRD, MetaImage, Analyze, PNG, TIFF, JPEG, BMP and PPM"
_VOLUMES = r"nii|nii\.gz|nrrd|nhdr|mha|mhd|hdr"
VOLUME_EXTENSION = re.compile(rf"\.({_VOLUMES})$", re.IGNORECASE)
EXTENSION = re.compile(rf"\.(png|jpe?g|bmp|p[pgbn]m|tiff?|dcm|dicom|ima|{_VOLUMES})$", re.IGNORECASE)
# Images all the same: were they passed over, a patient could be called negative with a slice unseen.
_OTHER_IMAGES = re.compile(r"\.(jp2|j2k|jpx|jxl|webp|gif|avif|hei[cf]|jfif|dcm\.gz|mgz|mnc|svs|ndpi)$", re.IGNORECASE)
_OTHER_SIGNATURES = re.compile(
    rb"\0{3}\x0c(jP  |JXL )|\xff\x4f\xff\x51|RIFF.{4}WEBP|GIF8[79]a|.{4}ftyp(avif|hei)", re.S
)


def stamp(path: Path | str) -> int:
    """Changes when the file does, or another part of its image; 0 if it is gone."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
    except OSError:
        return 0
    others = map(stamp, other_parts(Path(path))) if MAY_HAVE_PARTS.search(str(path)) else ()
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, *others))


def checksum(path: Path, alone: bool = False) -> str:
    """Of the file and, unless `alone`, the other parts of its image."""
    return checksum_of([path] if alone else [path, *other_parts(path)])


def kind_of(path: Path) -> Kind:
    if path.exists() and not path.is_file():
        raise NotAnImage("not a regular file")
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM":
        return "dicom"
    if path.name.lower().endswith(VOXEL_FILES):
        stem = re.sub(r"\.\w+(\.gz)?$", "", path.name)
        if not any(path.with_name(stem + suffix).exists() for suffix in (".hdr", ".HDR", ".mhd", ".MHD", ".nhdr")):
            raise Unreadable("these voxels have no .hdr, .mhd or .nhdr file of their name")
        raise NotAnImage("voxels that a header file describes")
    if VOLUME_EXTENSION.search(path.name):
        return "volume"
    if start[:2] in (b"\x08\x00", b"\x02\x00") and start[3:4] == b"\x00":  # without its preamble
        return "dicom"
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "tiff"
    if re.match(rb"\x89PNG|\xff\xd8\xff|BM.{4}\0{4}|P[1-6]\s+[\d#]", start, re.DOTALL):
        return "picture"
    if _OTHER_IMAGES.search(path.name) or _OTHER_SIGNATURES.match(start):
        raise Unreadable(f"this image format is not read. Convert it: {FORMATS} are")
    problem = "the content is no image format that is read" if start else "the file is empty"
    raise Unreadable(problem) if EXTENSION.search(path.name) else Unrecognised(problem)


@contextmanager
def decoding() -> Iterator[None]:
    """Decoders raise nearly every kind of exception on damaged files."""
    try:
        yield
    except NotAnImage, Unreadable, UserError, MemoryError:
        raise
    except Exception as error:
        raise Unreadable(" ".join(str(error).split()) or type(error).__name__) from error


@dataclass(frozen=True)
class _Reader:
    headers: Callable[[Path], list[Header]]
    frames: Callable[[Path, bool], Iterator[Frame]]  # the flag keeps a palette's indices


def _reader(kind: Kind, whose: bool = True) -> _Reader:
    """Each is imported when first needed, as their libraries are slow to load."""
    if kind == "dicom":
        from data_tools.pixels import dicom, dicom_header

        return _Reader(dicom_header.read_headers, partial(dicom.read_dicom, whose=whose))
    if kind == "volume":
        from data_tools.pixels import volume

        return _Reader(volume.volume_headers, volume.read_volume)
    from data_tools.pixels import raster

    if kind == "tiff":
        return _Reader(raster.tiff_headers, raster.read_tiff)
    return _Reader(raster.picture_headers, raster.read_picture)


def read_headers(path: Path) -> list[Header]:
    """Those of the frames that `read_frames` would give, without decoding. Raises NotAnImage or Unreadable."""
    with decoding():
        return _reader(kind_of(path)).headers(path)


def damaged_header(path: Path) -> Header:
    """What a file that cannot be read still says of whose it is, and of where it lay."""
    with suppress(NotAnImage, Unreadable):
        first, *others = read_headers(path)
        return replace(first, index=None, plane="", position=None) if others else first
    with suppress(NotAnImage, Unreadable), decoding():
        if kind_of(path) == "dicom":
            from data_tools.pixels.dicom_header import salvage_header

            return salvage_header(path)
    return Header()


def read_frames(path: Path, whose: bool = True) -> Iterator[Frame]:
    """Raises NotAnImage or Unreadable. Without `whose`, headers may say no more than `index`, `plane` and `turn`."""
    with decoding():
        first, *others = (_reader(kind_of(part), whose).frames(part, False) for part in (path, *channel_files(path)))
        yield from map(_joined, zip(first, *others, strict=True)) if others else first


def _joined(channels: tuple[Frame, ...]) -> Frame:
    first = channels[0]
    if any(frame.size != first.size for frame in channels):
        raise Unreadable("the files of its channels differ in size")
    check_limits(*first.size, channels=len(channels))
    return replace(plain_frame(np.dstack([frame.pixels for frame in channels])), header=first.header, first_file=first)


def read_mask(path: Path, grid_of: Path | None = None) -> Iterator[Frame]:
    """As `read_frames`, but a palette keeps its indices, and a volume is laid on the voxels of `grid_of`."""
    with decoding():
        kind = kind_of(path)
        if kind == "volume" and grid_of is not None and kind_of(grid_of) == "volume":
            from data_tools.pixels.alignment import read_aligned

            yield from read_aligned(path, grid_of)
        else:
            yield from _reader(kind).frames(path, True)
