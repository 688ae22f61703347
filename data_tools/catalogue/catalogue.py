"""The one answer to which files are images, whose they are, what lies next to them and what is missing."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from data_tools.catalogue.entry import Entry, Fate, grouped
from data_tools.catalogue.gaps import missing_slices
from data_tools.catalogue.names import Pattern, folder_of, name_of
from data_tools.catalogue.ordering import PixelHashes, arrange
from data_tools.catalogue.people import Owners, group_as_told, group_as_trained, group_the_rest, identify

_ABOUT_THE_FOLDER = re.compile(
    r"readme|licen[cs]e|version|lockfile|dicomdir|md5|sha\d*sum|changelog|notes", re.IGNORECASE
)
_NOT_AT_HAND = re.compile(r"\.(gz|bz2|xz|crdownload|download|part|partial|filepart|icloud)$")  # packed, or on its way


@dataclass(frozen=True)
class Hints:
    """What the user, or the run, says of the files' names."""

    series: Pattern | None = None
    group: Pattern | None = None  # given for these very files
    trained_group: Pattern | None = None  # given for the training set
    trained_names: Sequence[str] | None = None  # see `name_forms`
    classes: Sequence[str] = ()  # which folders may be named after


@dataclass(frozen=True)
class Catalogue:
    entries: list[Entry]

    @classmethod
    def of(cls, entries: list[Entry], hints: Hints, pixel_hashes: PixelHashes) -> Catalogue:
        """`entries` hold only a file, a header and a fate, and are filled in. Few images have their hash asked for."""
        _judge_unrecognised(entries)
        catalogue = cls(entries)
        identify(catalogue.having(Fate.IMAGE, Fate.FAILED))
        arrange(catalogue.having(Fate.IMAGE, Fate.FAILED), hints.series, pixel_hashes)
        used = catalogue.having(Fate.IMAGE, Fate.FAILED)
        if hints.group:
            group_as_told(used, hints.group)
        elif hints.trained_group:
            group_as_trained(used, hints.trained_group, hints.trained_names, hints.classes)
        group_the_rest(used)
        for entry in catalogue.having(Fate.IMAGE):
            entry.group = entry.group or entry.file
        return catalogue

    def having(self, *fates: Fate) -> list[Entry]:
        return [entry for entry in self.entries if entry.fate in fates]

    def owners(self, failed: Entry) -> list[str]:
        """The patients whom a failed file may belong to. If none of the others, it is a patient by itself."""
        if failed.group:
            return [failed.group]
        if others := self._owners.of(failed.file):
            return others
        return [failed.file if folder_of(failed.file) in self._read_folders else folder_of(failed.file) or failed.file]

    @cached_property
    def _owners(self) -> Owners:
        return Owners(self.having(Fate.IMAGE))

    @cached_property
    def _read_folders(self) -> set[str]:
        return {folder_of(entry.file) for entry in self.having(Fate.IMAGE)}

    def problems(self) -> dict[str, str]:
        """Why each incomplete patient is so. What was not seen may be the slice with the finding."""
        failed = self.having(Fate.FAILED)
        files = grouped(failed, lambda entry: entry.file)
        unread = Counter(group for frames in files.values() for group in self.owners(frames[0]))
        missing = missing_slices(self.having(Fate.IMAGE, Fate.FAILED), self.having(Fate.SCOUT, Fate.COPY))
        unplaced = Counter(group for entry in failed if not entry.series for group in self.owners(entry))
        problems = {group: [f"{count:,} of its files could not be read"] for group, count in unread.items()}
        for group, count in (missing - unplaced).items():  # a gap may be just an unread file whose place is not known
            if group:
                problems.setdefault(group, []).append(f"{count:,} {'slice is' if count == 1 else 'slices are'} missing")
        return {group: ", and ".join(found) for group, found in problems.items()}


def _form(file: str) -> tuple[str, bool]:
    """Its extension, where that is no part of a UID, and whether it is numbered."""
    name = _NOT_AT_HAND.sub("", name_of(file))
    extension = re.search(r"\.[^\W\d]\w*$", name)
    return (extension[0].lower(), True) if extension else ("", bool(re.search(r"\d", name)))


def _judge_unrecognised(entries: list[Entry]) -> None:
    """DICOM files often have no extension. An empty, overwritten or packed file named like the images was one."""
    unrecognised = [entry for entry in entries if entry.fate is Fate.UNRECOGNISED]
    forms = {_form(entry.file) for entry in entries if entry.fate is Fate.IMAGE} if unrecognised else ()
    for entry in unrecognised:
        if _form(entry.file) in forms and not _ABOUT_THE_FOLDER.match(name_of(entry.file)):
            entry.fate = Fate.FAILED
        else:
            entry.set_aside(Fate.OTHER, "not an image")
