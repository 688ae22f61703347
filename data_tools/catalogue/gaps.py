"""Which slices are missing from inside a series."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from data_tools.catalogue.entry import Entry, grouped
from data_tools.catalogue.names import folder_of, name_of, numbers_in, shape_of
from data_tools.catalogue.series import GAP

_WHOLE = 0.1  # of the usual step: lost slices leave a whole number of them
_FEWEST_TO_BE_REGULAR = 4  # slices, from which equal steps are a way of numbering and not losses
_FEWEST_TO_BE_SLICES = 3  # loose files of one patient, from which numbers in their names are taken to count slices


def missing_slices(entries: Sequence[Entry], set_aside: Sequence[Entry]) -> Counter[str]:
    """By patient. `entries` hold the failed files too; `set_aside` are scouts and copies, which also use up numbers."""
    taken = {
        uid: {entry.header.instance for entry in members}
        for uid, members in grouped([*entries, *set_aside], _numbering).items()
    }
    missing: Counter[str] = Counter()
    for (group, series), members in grouped(entries, lambda entry: (entry.group, entry.series)).items():
        if len(members) == 1:
            continue
        if not series:
            missing[group] += _missing_from_names(members)
        elif members[0].numbered:
            missing[group] += _skipped_numbers(sorted(int(entry.position) for entry in members))
        else:
            missing[group] += _missing_in_space(members, taken[_numbering(members[0])])
    return +missing


def _numbering(entry: Entry) -> tuple[str, str]:
    return entry.person or entry.group, entry.header.series


def _skipped_numbers(numbers: list[int]) -> int:
    steps = [after - before for before, after in pairwise(numbers)]
    regular = len(set(steps)) == 1 and len(numbers) >= _FEWEST_TO_BE_REGULAR
    return 0 if regular else sum(step - 1 for step in steps if step)


def _missing_from_names(files: list[Entry]) -> int:
    """Holes in the numbers of a patient's files, where these count from the start and most are there."""
    missing = 0
    for members in grouped(files, lambda entry: (folder_of(entry.file), shape_of(name_of(entry.file)))).values():
        # The last number that changes counts the slices.
        names = [numbers_in(name_of(entry.file)) for entry in members]
        changing = [place for place, numbers in enumerate(zip(*names, strict=True)) if len(set(numbers)) > 1]
        runs: dict[tuple[int, ...], set[int]] = {}
        for name in names if changing else ():
            runs.setdefault(name[: changing[-1]], set()).add(name[changing[-1]])
        for numbers in map(sorted, runs.values()):
            skipped = _skipped_numbers(numbers)
            if len(numbers) >= _FEWEST_TO_BE_SLICES and numbers[0] <= 1 and skipped <= len(numbers):
                missing += skipped
    return missing


def _missing_in_space(slices: list[Entry], taken: set[int | None]) -> int:
    """A head CT changes its spacing part way, so a long step alone is no gap where instance numbers run on."""
    slices = sorted(slices, key=lambda entry: entry.position)
    steps = [after.position - before.position for before, after in pairwise(slices)]
    unused = _unused_instances(slices, taken)
    if max(steps) <= GAP * min(steps):  # evenly spaced, as nearly all are
        return sum(unused or ())
    missing = 0
    for number, step in enumerate(steps):
        beside = steps[max(0, number - 1) : number] + steps[number + 1 : number + 2]
        usual = min(steps) if unused is None else max(beside, default=step)
        same_pass = slices[number].header.acquisition == slices[number + 1].header.acquisition
        whole_steps = abs(step / usual - round(step / usual)) < _WHOLE
        is_gap = step > GAP * usual and (unused is None or same_pass and whole_steps)
        by_distance = round(step / usual) - 1 if is_gap else 0
        missing += by_distance or (unused[number] if unused else 0)
    return missing


def _unused_instances(slices: list[Entry], taken: set[int | None]) -> list[int] | None:
    """For each step, how many instance numbers within it no file has. None if they do not follow the order."""
    numbers = [entry.header.instance for entry in slices if entry.header.instance is not None]
    steps = [after - before for before, after in pairwise(numbers)]
    if len(numbers) < len(slices) or not (min(steps) > 0 or max(steps) < 0):
        return None
    if not _skipped_numbers(sorted(numbers)):
        return [0] * len(steps)
    if max(map(abs, steps)) > 10 * len(taken):  # these number something else than slices
        return None
    return [len(set(range(min(pair) + 1, max(pair))) - taken) for pair in pairwise(numbers)]
