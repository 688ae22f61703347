"""The catalogue as the table of images that `prepare` labels and splits."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from data_tools.catalogue.catalogue import Catalogue, Hints
from data_tools.catalogue.entry import Entry, Fate, grouped
from data_tools.catalogue.names import Pattern, counted
from data_tools.catalogue.scan import COLUMNS, entries_of
from data_tools.console import say
from data_tools.errors import UserError, some
from data_tools.notes import Notes
from data_tools.pixels.read import FORMATS
from data_tools.settings import DataSettings

_NOTED = {
    Fate.FAILED: "unreadable files skipped",
    Fate.OTHER: "other files skipped",
    Fate.SCOUT: "scouts skipped",
    Fate.COPY: "repeated slices skipped",
}
_OF_PIXELS = ["file", "checksum", "width", "height", "channels", "units", "turn", "pixel_hash", "sketch"]
_SLICE_PATTERNS = (r"([^/]+)[_-](\d+)\.\w+$", r"([^/]+)/[^/\d]*(\d+)\.\w+$")
_MOSTLY = 0.8  # of the files lie in such runs
_FEWEST_SLICES = 5  # in a run of numbers that is worth calling a series


def usable_images(scanned: pd.DataFrame, root: Path, settings: DataSettings, notes: Notes) -> pd.DataFrame:
    """A row for each image, in the order of the scan.

    `patient` is the header's ID unless that is a placeholder, `person` tells apart two people of one ID, and
    `copies` lists the files that repeat the slice.
    """
    scanned = scanned.assign(**{name: default for name, default in COLUMNS.items() if name not in scanned})
    entries = entries_of(scanned)
    row_of = {entry: row for row, entry in enumerate(entries)}
    hashes = scanned["pixel_hash"].to_numpy()

    def pixel_hashes(asked: Sequence[Entry]) -> list[str | None]:
        return [hashes[row_of[entry]] if entry.fate is Fate.IMAGE else None for entry in asked]

    hints = Hints(
        series=Pattern(settings.series) if settings.series else None,
        group=Pattern(settings.group) if settings.group else None,
    )
    catalogue = Catalogue.of(entries, hints, pixel_hashes)
    problems = _account_for_the_rest(catalogue, root, settings, notes)
    used = catalogue.having(Fate.IMAGE)
    copies = grouped(catalogue.having(Fate.COPY), lambda entry: entry.reason)
    images = scanned[_OF_PIXELS].iloc[[row_of[entry] for entry in used]].reset_index(drop=True)
    images = images.assign(
        image_id=[entry.image_id for entry in used],
        frame=[-1 if entry.header.index is None else entry.header.index for entry in used],
        patient=[entry.patient_id for entry in used],
        person=[entry.person for entry in used],
        series=[entry.series for entry in used],
        position=[float(entry.position) for entry in used],
        incomplete=[entry.group in problems for entry in used],
        copies=[tuple(copy.file for copy in copies.get(entry.file, ())) for entry in used],
    )
    if settings.keep_size and len(images):
        odd = (images[["width", "height"]] != list(settings.keep_size)).any(axis=1)
        notes.add("images left out", images["file"][odd], "their size is not {}×{}".format(*settings.keep_size))
        images = images[~odd].reset_index(drop=True)
    if images.empty:
        raise UserError(f"{root}: no image to use. {FORMATS} are read.")
    _check_order(used, settings)
    return images


def _account_for_the_rest(catalogue: Catalogue, root: Path, settings: DataSettings, notes: Notes) -> dict[str, str]:
    failed = catalogue.having(Fate.FAILED)
    if failed and not settings.skip_unreadable:
        listing = "".join(f"\n  {root / entry.file}: {entry.reason}" for entry in failed)
        raise UserError(f"{len(failed):,} files cannot be read:{listing}\nFix them, or add --skip-unreadable.")
    for entry in catalogue.having(*_NOTED):
        reason = "their series already has the same slice" if entry.fate is Fate.COPY else entry.reason
        notes.add(_NOTED[entry.fate], [entry.file], reason)
    problems = catalogue.problems()
    items = [f"{group} ({problem})" for group, problem in problems.items()]
    an_image = {entry.group: entry.image_id for entry in catalogue.having(Fate.IMAGE)} if problems else {}
    images = [an_image.get(group, "") for group in problems]
    notes.add("incomplete patients", items, "slices of theirs are missing or unreadable", images)
    return problems


def _check_order(images: list[Entry], settings: DataSettings) -> None:
    if settings.series:
        if loose := [entry.image_id for entry in images if not entry.numbered and entry.header.index is None]:
            raise UserError(f"series='{settings.series}' finds no series and slice number in {some(loose, 3)}.")
    elif not any(entry.series for entry in images) and (pattern := suggest_series([entry.file for entry in images])):
        say(f"The names look like numbered slices. If they are, add --set 'series={pattern}' to put them in order.")


def suggest_series(files: list[str]) -> str | None:
    """A pattern under which most files form several unbroken runs of numbers."""
    runs: dict[str, list[int]] = {}
    for family, number in map(counted, files):
        runs.setdefault(family, []).append(number or 0)
    unbroken = [run for run in runs.values() if max(run) - min(run) + 1 == len(run) >= _FEWEST_SLICES]
    if len(unbroken) < _FEWEST_SLICES or sum(map(len, unbroken)) < _MOSTLY * len(files):
        return None
    return next((pattern for pattern in _SLICE_PATTERNS if all(re.search(pattern, file) for file in files)), None)
