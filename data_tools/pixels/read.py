"""The one way from a file to its frames. The content, not the extension, picks the decoder."""

import os
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from data_tools.pixels.frame import Frame, NotAnImage, Unreadable

EXTENSION = re.compile(r"\.(png|jpe?g|bmp|p[pgbn]m|tiff?|dcm|dicom|ima|nii|nii\.gz)$", re.IGNORECASE)

# Real files break the DICOM standard in harmless ways, each of which pydicom would print.
warnings.filterwarnings("ignore", module="pydicom")


def stamp(path: Path | str) -> int:
    """Changes when the file does; 0 if it is gone."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
    except OSError:
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total = zlib.crc32(block, total)
    return f"c{total:08x}"  # the letter keeps spreadsheets from reading a number


def kind_of(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise NotAnImage("not a regular file")
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM" or start[:2] in (b"\x08\x00", b"\x02\x00") and start[3:4] == b"\x00":
        return "dicom"
    if path.name.lower().endswith((".nii", ".nii.gz")):
        return "nifti"
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "tiff"
    if re.match(rb"\x89PNG|\xff\xd8\xff|BM.{4}\0{4}|P[1-6]\s+[\d#]", start, re.DOTALL):
        return "picture"
    if EXTENSION.search(path.name):
        raise Unreadable("the file is empty" if not start else "the content is no image format that is read")
    raise NotAnImage("not an image")


@contextmanager
def decoding() -> Iterator[None]:
    """Decoders raise nearly every kind of exception on damaged files."""
    try:
        yield
    except (NotAnImage, Unreadable, MemoryError):
        raise
    except Exception as error:
        raise Unreadable(" ".join(str(error).split()) or type(error).__name__) from error


def read_frames(path: Path, grid_of: Path | None = None) -> Iterator[Frame]:
    """Raises NotAnImage or Unreadable. `grid_of` is the volume that a NIfTI mask belongs to."""
    with decoding():
        kind = kind_of(path)
        if kind == "dicom":
            from data_tools.pixels.dicom import read_dicom

            yield from read_dicom(path)
        elif kind == "nifti":
            from data_tools.pixels.nifti import read_nifti

            yield from read_nifti(path, grid_of)
        else:
            from data_tools.pixels.raster import read_picture, read_tiff

            yield from read_tiff(path) if kind == "tiff" else read_picture(path)
