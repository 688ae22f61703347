"""Finding a run's dataset and pretrained weights again, though the run holds no path.

Paths name people (/home/ada, /scratch/lovelace), and runs are shared. So there are two ways back:

- A way, stored in the run, leads from it to the dataset with a short hash in place of each folder's name.
  It holds when both are moved together, to any machine.
- A record in the user's own state folder keeps paths by the hash of what is there.
  It holds when the run is moved alone.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from data_tools.errors import UserError
from data_tools.files import read_json, write_json
from detect.run.description import STORED_WEIGHTS

_UP = ".."
_NAME_DIGITS = 4  # enough to tell neighbouring folders apart, and too few to tell whose name it is
_WEIGHTS_DIGITS = 20
_MOST_PLACES = 10  # remembered for one dataset or file


def way(origin: Path, target: Path) -> list[str]:
    try:
        steps = Path(os.path.relpath(target.resolve(), origin.resolve())).parts
    except ValueError:  # Windows has no relative path between drives
        return []
    return [step if step == _UP else _short_hash(step) for step in steps]


def follow(origin: Path, steps: list[str]) -> list[Path]:
    """Where a way may lead: nearly always one place, or none."""
    places = [origin.resolve()] if steps else []
    for step in steps:
        if step == _UP:
            places = [place.parent for place in places]
        else:
            places = [child for place in places for child in _children(place) if _short_hash(child.name) == step]
    return places


def remember(key: str, path: Path) -> None:
    """Only a convenience, so a home folder that cannot be written stops nothing."""
    places = dict.fromkeys([path.resolve(), *recall(key)])
    with suppress(OSError, UnicodeError):
        _record(key).parent.mkdir(parents=True, exist_ok=True)
        write_json(_record(key), [str(place) for place in places][:_MOST_PLACES])


def recall(key: str) -> list[Path]:
    """The latest first."""
    try:
        return [Path(place) for place in read_json(_record(key))]
    except UserError, OSError:
        return []


def stored_weights(weights: str) -> str:
    """The setting `weights` as a run stores it: a file becomes its hash, and is remembered."""
    if not Path(weights).is_file():
        return weights
    key = key_of(Path(weights))
    remember(key, Path(weights))
    return key


def located_weights(weights: str) -> str:
    """The reverse of `stored_weights`."""
    if not weights.startswith(STORED_WEIGHTS):
        return weights
    for place in recall(weights):
        if place.is_file() and key_of(place) == weights:
            return str(place)
    raise UserError(f"The file of pretrained weights ({weights}) was not found. Give it with --set weights=FILE.")


def key_of(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return STORED_WEIGHTS + digest.hexdigest()[:_WEIGHTS_DIGITS]


def _short_hash(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:_NAME_DIGITS]


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _record(key: str) -> Path:
    """The key may come from someone else's run, so it is not used as a name itself."""
    return user_state_path("detect", appauthor=False) / "places" / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
