"""Which files there are."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from data_tools.errors import UserError, some
from data_tools.pixels.parts import MAY_HAVE_PARTS, channel_files
from data_tools.pixels.read import EXTENSION
from data_tools.results import PAGE_MARK, is_marked, recorded

_DRAWS_PICTURES = ("predict", "compare")  # commands whose results are never anyone's input images


def list_files(root: Path, skip: Collection[Path] = ()) -> list[str]:
    """Paths under `root` in natural order (2 before 10).

    Left out are the folders in `skip`, the pictures of an earlier `predict`, and hidden files, except those that
    stand in for a file that iCloud has not downloaded.
    """
    found: list[str] = []
    drawn: set[str] = set()
    visited = {path.resolve() for path in skip} - {root.resolve()}
    for folder, folders, files in os.walk(root, onerror=_cannot_list, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        command, written = recorded(Path(folder))
        if command in _DRAWS_PICTURES:
            drawn.update(prefix + name for name in written if EXTENSION.search(name))
        elif "overlays" in folders and "images.csv" in files and is_marked(Path(folder, "index.html"), PAGE_MARK):
            folders.remove("overlays")
        folders[:] = sorted((name for name in folders if name[0] != "." and name != "__MACOSX"), key=_natural)
        found += [prefix + name for name in sorted(files, key=_natural) if name[0] != "." or name.endswith(".icloud")]
    return [file for file in found if file not in drawn] if drawn else found


def later_channels(root: Path, files: Sequence[str]) -> set[str]:
    """The files that are read as further channels of another."""
    firsts = (file for file in files if MAY_HAVE_PARTS.search(file))
    return {path.relative_to(root).as_posix() for file in firsts for path in channel_files(root / file)}


def _cannot_list(error: OSError) -> None:
    if isinstance(error, PermissionError) and not str(error.filename).endswith("lost+found"):
        raise UserError(f"{error.filename} may hold images, and cannot be opened. Allow it, or move it away.")


def _natural(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


@dataclass(frozen=True)
class Files:
    """Some files and folders, as paths from the folder that they all share, so that no two are alike."""

    root: Path
    names: list[str]
    asked_for: frozenset[str]  # by name, and so not to be passed over quietly

    @classmethod
    def under(cls, inputs: Sequence[str | Path], without: Collection[Path] = ()) -> Files:
        paths = [absolute(path) for path in inputs]
        if missing := [path for path in paths if not path.exists()]:
            raise UserError(f"No such file or folder: {some(missing)}.")
        found: dict[str, bool] = {}
        for path in paths:
            if path.is_dir():
                found |= dict.fromkeys((f"{path}/{name}" for name in list_files(path)), False)
            else:
                found[str(path)] = True
        for path in without:
            if found.get(str(absolute(path))) is False:
                del found[str(absolute(path))]
        if not found:
            raise UserError(f"There is no file in {some(inputs) or 'the input'}.")
        root = os.path.commonpath([path if path.is_dir() else path.parent for path in paths])
        names = {path[len(root) :].replace(os.sep, "/").lstrip("/"): asked for path, asked in found.items()}
        return cls(Path(root), list(names), frozenset(name for name, asked in names.items() if asked))


def absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links keep their own names)
