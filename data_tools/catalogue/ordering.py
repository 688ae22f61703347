"""Which slices form a series, and in what order.

A series is one pass through one person: no two of its slices lie in the same place. Headers are believed only
that far, since anonymisers and converters give strangers the same UIDs.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise, zip_longest

from data_tools.catalogue.entry import Entry, Fate, grouped
from data_tools.catalogue.names import Pattern, counted, folder_of

PixelHashes = Callable[[Sequence[Entry]], list[str | None]]  # None for an image that cannot be decoded

_FEWEST_SLICES = 3  # in a series beside which a lone image in another plane is a scout
_MOSTLY_REPEATED = 2 / 3  # distinct places for each slice, from which down the repeats are whole passes
_SAME_PLACE = 2  # decimals of a millimetre


def arrange(entries: Sequence[Entry], pattern: Pattern | None, pixel_hashes: PixelHashes) -> None:
    """Give each entry its `series` and `position`, or the fate of a scout or a copy."""
    _set_aside_scouts(entries)
    entries = [entry for entry in entries if entry.fate is not Fate.SCOUT]
    for entry in entries:
        _place(entry, pattern)
    _gather_lone_slices(entries)
    claimed = grouped((entry for entry in entries if entry.series), _claim)
    crowded = [entry for slices in claimed.values() for entry in _sharing_a_place(slices)]
    hashes = dict(zip(crowded, pixel_hashes(crowded), strict=True))

    names: Counter[str] = Counter()
    for slices in claimed.values():
        for plane in _planes(slices):
            for series in _passes(_without_copies(plane, hashes)):
                names[name := series[0].series] += 1
                for entry in series if names[name] > 1 else ():
                    entry.series = f"{name} ({names[name]})"


def _set_aside_scouts(entries: Sequence[Entry]) -> None:
    """Only beside other images: there are studies of topograms."""
    scouts = [entry for entry in entries if entry.header.scout]
    scanned = {entry.person or entry.header.study for entry in entries if not entry.header.scout} if scouts else ()
    for entry in scouts:
        if (entry.person or entry.header.study) in scanned:
            entry.set_aside(Fate.SCOUT, "it is a localiser, a dose report or a screenshot")


def _place(entry: Entry, pattern: Pattern | None) -> None:
    """The series that an image claims: its volume, else that of its name, else that of its header."""
    header = entry.header
    if header.index is not None:
        entry.series = entry.file
        entry.position = header.index if header.position is None else header.position
    elif pattern and (found := pattern.search(entry.file)):
        if (found[2] or "").isdecimal():
            entry.series = f"{folder_of(entry.file)}/{found[1]}".lstrip("/")
            entry.position = int(found[2])
            entry.numbered = True
    elif header.plane and header.position is not None and (header.series or entry.person):
        entry.series = header.series or folder_of(entry.file) or entry.person
        entry.position = header.position


def _gather_lone_slices(entries: Sequence[Entry]) -> None:
    """Some anonymisers give each file a series UID of its own."""
    placed = grouped((entry for entry in entries if entry.series and entry.header.study), lambda entry: entry.series)
    lone = [members[0] for members in placed.values() if len(members) == 1 and not members[0].numbered]
    for slices in grouped(
        lone, lambda entry: (folder_of(entry.file), entry.person, entry.header.study, entry.header.acquisition)
    ).values():
        if len(slices) >= _FEWEST_SLICES and slices[0].person and _is_one_pass(slices):
            for entry in slices:
                entry.series = slices[0].series


def _claim(entry: Entry) -> Hashable:
    """Without a known person, only a shared folder says that two slices are of one."""
    return entry.series, entry.header.study, entry.person or folder_of(entry.file)


def _spot(entry: Entry) -> Hashable:
    return "" if entry.numbered else entry.header.plane, round(entry.position, _SAME_PLACE)


def _sharing_a_place(slices: list[Entry]) -> list[Entry]:
    """Those that may be copies. A volume's frames are all kept, however alike."""
    if len(slices) == 1 or slices[0].header.index is not None:
        return []
    return [entry for same in grouped(slices, _spot).values() if len(same) > 1 for entry in same]


def _planes(slices: list[Entry]) -> Iterator[list[Entry]]:
    if slices[0].numbered:
        yield slices
        return
    planes = list(grouped(slices, lambda entry: entry.header.plane).values())
    most = max(map(len, planes))
    for plane in planes:
        if len(plane) == 1 and most >= max(_FEWEST_SLICES, len(planes)) and plane[0].header.index is None:
            plane[0].set_aside(Fate.SCOUT, "it lies across the slices of its series")
        else:
            yield plane


def _without_copies(slices: list[Entry], hashes: dict[Entry, str | None]) -> list[Entry]:
    first: dict[Hashable, Entry] = {}
    for entry in slices:
        if (pixels := hashes.get(entry)) is not None:
            # Blank slices are all alike, so only their tags tell a copy from another acquisition's.
            kept = first.setdefault((_spot(entry), pixels or entry.header), entry)
            if kept is not entry:
                entry.set_aside(Fate.COPY, kept.image_id)
    readable = {_spot(entry) for entry in slices if entry.fate is Fate.IMAGE} if hashes else ()
    for entry in slices:
        if entry.fate is Fate.FAILED and _spot(entry) in readable:  # it makes no second pass
            entry.series = ""
    return [entry for entry in slices if entry.series and entry.fate is not Fate.COPY]


def _is_one_pass(slices: list[Entry]) -> bool:
    return len(set(map(_spot, slices))) == len(slices)


def _passes(slices: list[Entry]) -> list[list[Entry]]:
    if len(slices) == 1:
        return [slices]
    if slices[0].header.index is not None and len(set(map(_spot, slices))) == 1:  # one position for the whole file
        for entry in slices:
            entry.position = entry.header.index or 0
    return [series for part in _acquisitions(slices) for series in _untangled(part)]


def _acquisitions(slices: list[Entry]) -> list[list[Entry]]:
    """Apart where they cover the same stretch. Many scanners count each table position as an acquisition."""
    parts = list(grouped(slices, lambda entry: entry.header.acquisition).values())
    if len(parts) == 1 or slices[0].numbered:
        return [slices]
    passes: list[list[Entry]] = []
    ends: list[float] = []
    for part in sorted(parts, key=lambda part: min(entry.position for entry in part)):
        positions = [entry.position for entry in part]
        number = next((number for number, end in enumerate(ends) if end < min(positions)), len(passes))
        if number == len(passes):
            passes.append([])
            ends.append(-math.inf)
        passes[number] += part
        ends[number] = max(positions)
    return passes


def _untangled(slices: list[Entry]) -> list[list[Entry]]:
    """Slices that differ in nothing but their pixels, by the first thing that parts them into passes."""
    if _is_one_pass(slices):
        return [slices]
    instances = [entry.header.instance for entry in slices]
    counted_once = None not in instances and len(set(instances)) == len(slices)
    mostly_repeated = len(set(map(_spot, slices))) <= _MOSTLY_REPEATED * len(slices)
    if mostly_repeated and not counted_once and not slices[0].numbered:  # no scanner writes that: it is a template
        for entry in slices:
            entry.patient_id = entry.person = ""
    for key in (lambda entry: folder_of(entry.file), lambda entry: counted(entry.file)[0]):
        parts = list(grouped(slices, key).values())
        if len(parts) < len(slices) and all(map(_is_one_pass, parts)):
            return parts
    if not mostly_repeated:
        return _by_visit(slices)
    return _by_instance(slices) if counted_once else [[entry] for entry in slices]


def _by_visit(slices: list[Entry]) -> list[list[Entry]]:
    """The first slice in each place, the second in each place, and so on."""
    places = grouped(slices, _spot).values()
    return [[entry for entry in visit if entry] for visit in zip_longest(*places)]


def _by_instance(slices: list[Entry]) -> list[list[Entry]]:
    """Passes are numbered either place by place, or one after the other."""
    slices = sorted(slices, key=lambda entry: entry.header.instance or 0)
    if sum(_spot(one) == _spot(other) for one, other in pairwise(slices)) > len(slices) / 4:
        return _by_visit(slices)
    passes: list[dict[Hashable, Entry]] = [{}]
    for entry in slices:
        if _spot(entry) in passes[-1]:
            passes.append({})
        passes[-1][_spot(entry)] = entry
    return [list(places.values()) for places in passes]
