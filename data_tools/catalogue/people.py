"""Who the patient of each image is, as far as paths and headers tell. In doubt, images are kept apart."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from os.path import commonprefix

from data_tools.catalogue.entry import Entry, grouped
from data_tools.catalogue.names import Pattern, folder_of, name_of, shape_of, words_in
from data_tools.pixels.header import DETAILS
from data_tools.tables import simplify

EACH_IMAGE = "image"  # in the place of a pattern

_PLACEHOLDER = re.compile(
    r"(anon|anonym\w*?|unknown|none|null|removed|redacted|deidentified|dummy|default|no|x+|patient|subject)(patient)?(id)?"
)
_MOST_STUDIES = 5  # of one ID that also has nearly all studies
_NEARLY_ALL = 0.8
_NO_PERSON = re.compile(
    r"(train|training|val|valid|validation|test|testing|new|images?|imgs?|scans?|data|input|site|ct|mri?|xrays?|"
    r"normal|healthy|negative|abnormal|positive|ill)"
)
_MOST_FORMS = 20
_MANY_PATIENTS = 10  # with one file each in a folder: then a further file is taken to be a further patient


def identify(entries: Sequence[Entry]) -> None:
    """Give each entry its `patient_id` and `person` from the header."""
    by_id = grouped((entry for entry in entries if entry.header.patient), lambda entry: entry.header.patient)
    studies = {text: len({entry.header.study for entry in members}) for text, members in by_id.items()}
    total = sum(studies.values())
    for text, members in by_id.items():
        shared = studies[text] > max(_MOST_STUDIES, _NEARLY_ALL * total)
        unnumbered = len(by_id) == 1 and studies[text] > 1 and not re.search("[1-9]", text)
        if shared or unnumbered or _PLACEHOLDER.fullmatch(simplify(text) or "none"):
            continue
        numbers = _people(sorted({entry.header.identity for entry in members}, reverse=True))
        names = {identity: f"{text} ({number})" for identity, number in numbers.items() if max(numbers.values()) > 1}
        for entry in members:
            entry.patient_id = text
            entry.person = names.get(entry.header.identity, text)


def _people(identities: list[str]) -> dict[str, int]:
    """A number for each identity, from 1. Two are one person unless a detail that both have differs."""
    people: list[list[str]] = []
    numbers = {}
    for identity in identities:
        details = identity.split(DETAILS)
        fitting = (number for number, known in enumerate(people, 1) if _agree(details, known))
        numbers[identity] = next(fitting, len(people) + 1)
        if numbers[identity] > len(people):
            people.append(details)
    return numbers


def _agree(details: list[str], others: list[str]) -> bool:
    return all(one == other or not one or not other for one, other in zip(details, others, strict=False))


def name_forms(names: Iterable[str]) -> list[str]:
    """How patients are named, without their names: digests of forms such as `p#` that several of them share."""
    return sorted(form for form, count in Counter(map(_form, names)).most_common(_MOST_FORMS) if count > 1)


def _form(name: str) -> str:
    return hashlib.sha256(shape_of(name.casefold()).encode()).hexdigest()[:8]


def group_as_told(entries: Sequence[Entry], pattern: Pattern) -> None:
    """By `--group`. The frames of a volume stay together."""
    for entry in entries:
        entry.group = entry.file if pattern.text == EACH_IMAGE else pattern.capture(entry.image_id)


def group_as_trained(
    entries: Sequence[Entry], pattern: Pattern, forms: Sequence[str] | None, classes: Sequence[str]
) -> None:
    """By a pattern that was written for another folder, unless anything shows that here it would merge people."""
    if pattern.text == EACH_IMAGE:
        if len({entry.person for entry in entries} - {""}) < 2:  # a lone ID may be why headers were not used
            for entry in entries:
                entry.group = entry.series or entry.file
        return
    captured = grouped(entries, lambda entry: pattern.capture(entry.image_id))
    captured.pop("", None)
    if _merges_people(captured, pattern, classes) or _gathers_strangers(captured, forms):
        return
    for name, members in captured.items():
        for entry in members:
            entry.group = name


def _merges_people(captured: dict[str, list[Entry]], pattern: Pattern, classes: Sequence[str]) -> bool:
    words = {simplify(name) for name in classes}
    for name, members in captured.items():
        if len({entry.person for entry in members} - {""}) > 1:
            return True
        is_a_word = not re.search(r"\d", name)
        if is_a_word and (len(captured) == 1 or _NO_PERSON.fullmatch(simplify(name)) or simplify(name) in words):
            return True
    return _names_a_subfolder(captured, pattern)


def _names_a_subfolder(captured: dict[str, list[Entry]], pattern: Pattern) -> bool:
    """As in `A/T1` and `B/T1`. Patients in a few class folders, such as `ill/p1` and `normal/p1`, outnumber them."""
    parents = {name: {_parent(pattern, entry) for entry in members} for name, members in captured.items()}
    repeated = any(len(found) > 1 for found in parents.values())
    return repeated and len(set().union(*parents.values())) >= len(captured)


def _parent(pattern: Pattern, entry: Entry) -> str:
    found = pattern.search(entry.image_id)
    return folder_of(found.string[: found.start(1)]) if found else ""


def _gathers_strangers(captured: dict[str, list[Entry]], forms: Sequence[str] | None) -> bool:
    """For a capture unlike the training set's patients, the files below it must speak for it.

    A patient's files bear the patient's name, or names such as t1.nii or pa.png that other patients' have too.
    """
    below = {name: {_below(name, entry) for entry in members if not entry.person} for name, members in captured.items()}
    uses = Counter(path for paths in below.values() for path in paths)
    for name, members in captured.items():
        if forms is None:  # a run of format 1
            is_familiar = bool(re.search(r"\d", name)) and all(entry.header.index is None for entry in members)
        else:
            is_familiar = _form(name) in forms
        scans = {entry.series or entry.file for entry in members if not entry.person}
        is_named = any(name in name_of(entry.file) for entry in members)
        if len(scans) > 1 and not is_familiar and not is_named and all(uses[path] == 1 for path in below[name]):
            return True
    return False


def _below(folder: str, entry: Entry) -> str:
    return f"/{entry.file}".partition(f"{folder}/")[2] or entry.file


def group_the_rest(entries: Sequence[Entry]) -> None:
    """By the header's person; else by study, if not all are given the same; else by series; else each file alone."""
    several_studies = len({entry.header.study for entry in entries} - {""}) > 1
    # A series that a pattern found is FOLDER/CAPTURE, and its capture alone names the patient if no other has it.
    by_pattern = {entry.series for entry in entries if entry.numbered}
    uses = Counter(map(name_of, by_pattern))
    short = {series: name_of(series) for series in by_pattern if uses[name_of(series)] == 1}
    for entry in entries:
        study = entry.header.study if several_studies else ""
        entry.group = entry.group or entry.person or study or short.get(entry.series, entry.series)


class Owners:
    """The patients whom a file may belong to, where neither its name nor what is left of it tells."""

    def __init__(self, images: Sequence[Entry]) -> None:
        self._by_folder = grouped(images, lambda entry: folder_of(entry.file))

    def of(self, file: str) -> list[str]:
        folder = folder_of(file)
        if folder not in self._by_folder:
            return self._above(folder)
        beside = [entry for entry in self._by_folder[folder] if entry.group != entry.file]
        words = words_in(name_of(file))
        shared = [len(commonprefix([words, words_in(name_of(entry.file))])) for entry in beside]
        most = max(shared, default=0)
        counts = Counter(entry.group for entry, count in zip(beside, shared, strict=True) if count == most)
        return [] if len(counts) > _MANY_PATIENTS and max(counts.values()) == 1 else list(counts)

    def _above(self, folder: str) -> list[str]:
        """For a folder of which nothing could be read: the one patient that has the folders beside it."""
        parent = f"{folder_of(folder)}/".lstrip("/")
        below = (members for path, members in self._by_folder.items() if f"{path}/".startswith(parent))
        groups = {entry.group for members in below for entry in members}
        return list(groups) if len(groups) == 1 else []
