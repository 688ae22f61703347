"""Images that are kept in several files: a header beside its voxels, or one file for each channel."""

import re
from itertools import count, takewhile
from pathlib import Path

VOXEL_FILES = (".img", ".img.gz", ".raw", ".zraw", ".raw.gz")
_HEADERS = (".hdr", ".mhd", ".nhdr")
_BRATS = [("_flair", "_t1", "_t1ce", "_t2"), ("-t1c", "-t1n", "-t2f", "-t2w")]  # until 2022, and since
_FIRST_CHANNEL = re.compile(r"(.*)(_0000|_flair|-t1c)(\.nii|\.nii\.gz|\.nrrd|\.mha|\.png|\.tiff?|\.bmp)")
# Quick to try on every path, as text.
MAY_HAVE_PARTS = re.compile(r"(_0000|_flair|-t1c)\.[a-z.]+$|\.(hdr|mhd|nhdr|HDR|MHD|NHDR)$")


def channel_files(path: Path) -> list[Path]:
    """The other channels of the image whose first is in `path`, as nnU-Net and BraTS name them."""
    if not (found := _FIRST_CHANNEL.fullmatch(path.name)):
        return []
    case, first, extension = found.groups()
    if first != "_0000":
        sequences = next(names for names in _BRATS if names[0] == first)[1:]
        others = [path.with_name(case + name + extension) for name in sequences]
        return others if all(other.is_file() for other in others) else []
    # Elsewhere, scan_0000 and scan_0001 may well be two patients or two slices.
    numbered_volume = re.search(r"[_-]\d{2,}$", case) and extension in (".nii", ".nii.gz", ".nrrd", ".mha")
    if not numbered_volume and not re.fullmatch("imagesT[rs]", path.parent.name):
        return []
    return list(takewhile(Path.is_file, (path.with_name(f"{case}_{number:04}{extension}") for number in count(1))))


def other_parts(path: Path) -> list[Path]:
    if path.suffix.lower() in _HEADERS:
        return [voxels for suffix in VOXEL_FILES if (voxels := path.with_suffix(suffix)).is_file()]
    return channel_files(path)
