"""The `group` of each image in a dataset, where labels too may name the patient."""

import re
from collections.abc import Iterator

import pandas as pd

from data_tools.catalogue.names import Pattern
from data_tools.catalogue.people import EACH_IMAGE
from data_tools.errors import UserError, some
from data_tools.status import is_known

_FEWEST_NUMBERED = 3  # patients, one for each split
_FEWEST_WORDS = 6  # fewer names without a number are more likely classes
_MOST_VISITS = 4  # folders of a patient, on average; a name that more of them share is a site's
_BATCH = re.compile(r"(.*[\W_])?(images?|part|batch|fold|site|class|grade|train|val|test)[\W_]*\d*", re.IGNORECASE)


def assign_groups(images: pd.DataFrame, by_labels: pd.Series, pattern: str | None) -> pd.Series:
    """From `--group`, else a patient column, else the DICOM header. Empty where none of them tells."""
    if pattern == EACH_IMAGE:
        return images["file"]  # the frames of a volume stay together
    if pattern is not None:
        groups = pd.Series(map(Pattern(pattern).capture, images["image_id"].tolist()), images.index)
        if (missed := groups == "").any():
            raise UserError(
                f"--group '{pattern}' captures nothing in {missed.sum():,} images: "
                f"{some(images['image_id'][missed], 3)}. {suggestion(images['file'])}"
            )
        return groups
    # An image that the table leaves out takes the table's name for the patient in its header.
    both = pd.DataFrame({"header": images["person"], "table": by_labels}).drop_duplicates()
    both = both[(both != "").all(axis=1)].drop_duplicates("header", keep=False)
    by_header = images["person"].map(both.set_index("header")["table"]).astype("string").fillna(images["person"])
    return by_labels.mask(by_labels == "", by_header).astype(str)


def require_groups(images: pd.DataFrame) -> pd.Series:
    """An image that is neither trained on nor scored may go without a patient; no other."""
    missing = images["group"] == ""
    if (needed := missing & is_known(images["status"])).any():
        raise UserError(
            f"No patient is known for {needed.sum():,} images ({some(images['image_id'][needed], 3)}), so one "
            f"patient could end up in two splits. (A PatientID such as ANONYMOUS, or one that most studies share, "
            f"names nobody.) Add a patient_id column to the labels. {suggestion(images['file'])}"
        )
    return images["group"].mask(missing, images["file"])


def suggestion(files: pd.Series) -> str:
    """The first pattern that reads a likely patient from every path, and how many patients it gives."""
    paths = files.unique().tolist()
    alone = "If every image is a different patient, use --group image."
    for pattern, fewest in _patterns(paths):
        names = _captures(pattern, paths)
        if len(names) < fewest or any(map(_BATCH.fullmatch, names)):
            continue
        if len(names) < _FEWEST_NUMBERED:  # any later pattern would tell these patients' visits apart
            break
        return (
            f"If the path names the patient, give a pattern such as --group '{pattern}', which reads "
            f"'{names[0]}' from {paths[0]} and gives {len(names):,} patients. {alone}"
        )
    return f"If the path names the patient, give --group a pattern with that part in parentheses. {alone}"


def _patterns(paths: list[str]) -> Iterator[tuple[str, float]]:
    """Each with the fewest names at which it is plausible. Numbered folders come first, from the top down.

    A name is cut after its earliest number that tells cases apart, since later ones count visits or slices.
    """
    cuts = [r"[^/\d]*\d+" * count for count in (1, 2)]
    for depth in range(paths[0].count("/")):
        above = "^" + "[^/]+/" * depth
        whole = rf"{above}([^/\d]*\d[^/]*)/"
        folders = len(_captures(whole, paths))
        if folders < _FEWEST_NUMBERED:
            continue
        for cut in cuts:
            yield f"{above}({cut})", max(2, folders / _MOST_VISITS)
        yield whole, _FEWEST_NUMBERED
    for cut in cuts:
        yield rf"(?:^|/)({cut})[_ -][^/]*$", _FEWEST_NUMBERED
    for pattern in (r"([^/_]+)_[^/]*$", r"([^/]+)[_-][^/_-]*$", r"([^/]+)/[^/]+$"):
        yield pattern, _FEWEST_WORDS


def _captures(pattern: str, paths: list[str]) -> list[str]:
    """The distinct ones, or none unless every path has one."""
    search = re.compile(pattern).search
    names: dict[str, None] = {}
    for path in paths:
        if not (found := search(path)):
            return []
        names[found[1]] = None
    return list(names)
