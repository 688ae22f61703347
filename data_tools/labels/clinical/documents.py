"""Recognising DICOM objects that hold labels, without parsing them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from data_tools.pixels.read import decoding

DICOM = ".dcm"  # stands for any name that such an object may have
SEGMENTATION = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.66\.[47]")  # binary or fractional; label map
STRUCTURE_SET = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.481\.3")
REPORT = re.compile(rb"1\.2\.840\.10008\.5\.1\.4\.1\.1\.88\.3[34]")  # Comprehensive SR
_START = 512  # bytes: a file's own storage class lies within them, and no reference to another's
_OTHER_EXTENSION = re.compile(r"\.(?!dcm$|dicom$|ima$)[^\W\d]\w{0,5}$", re.IGNORECASE)


def is_of_class(path: Path, *classes: re.Pattern[bytes]) -> bool:
    if _OTHER_EXTENSION.search(path.name) or not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        start = file.read(_START)
        return any(storage_class.search(start) for storage_class in classes)
    return False


def holds_regions(path: Path) -> bool:
    """These are labels wherever they lie. A report may be any measurement, and counts only if it is named."""
    return is_of_class(path, SEGMENTATION, STRUCTURE_SET)


def guarded[T, R](read: Callable[[T], Iterable[R]]) -> Callable[[T], list[R]]:
    """On a damaged file, whatever pydicom or highdicom raises becomes Unreadable."""

    def read_all(file: T) -> list[R]:
        with decoding():
            return list(read(file))

    return read_all
