"""Folders of results: only files that detect wrote are replaced, and all of them in one step.

.detect/files.json   which command wrote which files here, and their checksums
.detect/staging/     the next results, until they are whole
.detect/moving.json  present while they are moved into place; whoever finds it finishes the move
.detect/lock
"""

import csv
import io
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from data_tools.console import say
from data_tools.errors import UserError, some
from data_tools.files import checksum_of, read_json, read_text, write_json

PAGE_MARK = "Made by detect"  # in the footer of every page
_READERS = 4  # threads, for the thousands of pictures of a long series
_OWN = ".detect"
_ANY_DEPTH = "**"  # in a pattern that the user's own files may well match


@dataclass(frozen=True)
class Kind:
    """What one command writes."""

    command: str
    patterns: tuple[str, ...]  # globs that cover every file that it may write
    marker: str  # a file that it always writes,
    mark: str  # and text in it that no other tool's has. By it a copy made without hidden files is known
    index: str = ""  # a table that names each of its files that a pattern of any depth covers


def staging_folder(folder: Path) -> Path:
    return folder / _OWN / "staging"


def recorded(folder: Path) -> tuple[str, list[str]]:
    """The command whose results `folder` holds, and their paths in it. Empty where there is no record."""
    path = folder / _OWN / "files.json"
    if not path.is_file():
        return "", []
    record = read_json(path)
    # A folder may come from someone else, so its record never reaches outside it.
    inside = [name for name in record["files"] if not Path(name).is_absolute() and ".." not in Path(name).parts]
    return record["command"], inside


def record(folder: Path, kind: Kind, files: Iterable[str]) -> None:
    """Claim files that are about to be written in place, and not through the staging folder."""
    write_json(folder / _OWN / "files.json", {"command": kind.command, "files": sorted(files)})


def _matching(folder: Path, kind: Kind, any_depth: bool = False) -> list[str]:
    patterns = [pattern for pattern in kind.patterns if (_ANY_DEPTH in pattern) == any_depth]
    return sorted({path.relative_to(folder).as_posix() for pattern in patterns for path in folder.glob(pattern)})


def own_files(folder: Path, kind: Kind) -> list[str]:
    """The files in `folder` that this kind of command is known to have written."""
    command, files = recorded(folder)
    if command:
        return [name for name in files if (folder / name).is_file()] if command == kind.command else []
    if not is_marked(folder / kind.marker, kind.mark):
        return []
    files = _matching(folder, kind)
    if kind.index and (folder / kind.index).is_file():
        named = {cell for row in csv.reader(io.StringIO(read_text(folder / kind.index))) for cell in row}
        files += [name for name in _matching(folder, kind, any_depth=True) if name in named]
    return [name for name in files if (folder / name).is_file()]


def is_marked(path: Path, mark: str) -> bool:
    return path.is_file() and mark.encode() in path.read_bytes()


def check_writable(folder: Path, kind: Kind, overwrite: bool, inputs: Iterable[Path] = (), advice: str = "") -> None:
    """Refuse, before any work is done, what `commit` may not or was not asked to replace."""
    command, files = recorded(folder)
    if command not in ("", kind.command) and any((folder / name).exists() for name in files):
        raise UserError(f"{folder} holds the results of `detect {command}`. Choose another --out.")
    own = own_files(folder, kind)
    _refuse_others(folder, _matching(folder, kind), own)
    if own and not overwrite:
        raise UserError(
            f"{folder} already holds results ({some(own, 3)}). Choose another --out, or add --overwrite{advice}."
        )
    root = folder.resolve()
    replaced = {root / name for name in own}
    for path in inputs:
        if any(file.is_relative_to(path.resolve()) for file in replaced):
            raise UserError(f"Writing to {folder} would replace {path}, which is an input. Choose another --out.")


def _refuse_others(folder: Path, names: list[str], own: list[str]) -> None:
    """Of `names`, none may exist unless it is ours, nor may a file stand where one needs a folder."""
    parents = {parent.as_posix() for name in names for parent in Path(name).parents}
    others = [name for name in set(names) - set(own) if (folder / name).exists() or (folder / name).is_symlink()]
    others += [name for name in parents - set(own) if (folder / name).is_file()]
    if others:
        raise UserError(
            f"Writing to {folder} would replace {some(sorted(others), 3)}, which this command did not write. "
            "Not even --overwrite does that: choose another --out."
        )


def commit(folder: Path, kind: Kind) -> None:
    """Put the staged results in the place of the earlier ones. The caller holds the lock."""
    staging = staging_folder(folder)
    staged = [path.relative_to(staging) for path in staging.rglob("*") if path.is_file()]
    new = sorted(path.as_posix() for path in staged if path.parts[0] != _OWN)
    own = own_files(folder, kind)
    _refuse_others(folder, new, own)
    _keep_edits(folder, own)
    sums = _checksums(staging, new)
    move = {"command": kind.command, "files": new, "checksums": sums, "outdated": sorted(set(own) - set(new))}
    try:
        write_json(folder / _OWN / "moving.json", move)
        _finish_move(folder)
    except KeyboardInterrupt:
        _finish_move(folder)
        raise


def _checksums(folder: Path, names: list[str]) -> dict[str, str]:
    def of_share(first: int) -> dict[str, str]:
        return {name: checksum_of([folder / name]) for name in names[first::_READERS]}

    with ThreadPoolExecutor(_READERS) as pool:
        return dict(sorted(pair for share in pool.map(of_share, range(_READERS)) for pair in share.items()))


def _keep_edits(folder: Path, own: list[str]) -> None:
    """What was changed since we wrote it, such as corrected pre-labels, is the user's work."""
    path = folder / _OWN / "files.json"
    sums = read_json(path).get("checksums", {}) if path.is_file() else {}
    for name in own:
        if name in sums and checksum_of([edited := folder / name]) != sums[name]:
            copies = (edited.with_stem(f"{edited.stem}.edited{number or ''}") for number in count())
            kept = shutil.copy2(edited, next(copy for copy in copies if not copy.exists()))
            say(f"{edited} was changed after detect wrote it, and is kept as {kept}.")


def _finish_move(folder: Path) -> None:
    """Safe to repeat after a kill at any point."""
    journal = folder / _OWN / "moving.json"
    if not journal.exists():
        return
    move = read_json(journal)
    staging = staging_folder(folder)
    for name in move["outdated"]:
        if (folder / name).resolve().is_relative_to(folder.resolve()):
            _delete(folder, name)
    for path in [path for path in staging.rglob("*") if path.is_file()]:
        name = path.relative_to(staging)
        if name.parts[0] != _OWN:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, folder / name)
    journal.replace(folder / _OWN / "files.json")
    shutil.rmtree(staging, ignore_errors=True)


def _delete(folder: Path, name: str) -> None:
    """With the folders that this leaves empty."""
    (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        for parent in list(Path(name).parents)[:-1]:
            (folder / parent).rmdir()


def settle(folder: Path) -> None:
    """Before reading results: finish a move that was killed, so that old and new files are never mixed."""
    if (folder / _OWN / "moving.json").exists():
        with locked(folder):
            pass


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only command writing to `folder`. The system drops the lock if the process dies."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    created = not folder.exists()
    (folder / _OWN).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _OWN / "lock", timeout=1)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another command is writing to {folder}. Wait, or choose another --out.") from None
    try:
        _finish_move(folder)
        yield
    finally:
        lock.release()
        if {entry.name for entry in (folder / _OWN).iterdir()} <= {"lock"}:  # nothing was written
            shutil.rmtree(folder / _OWN)
            if created and not any(folder.iterdir()):
                folder.rmdir()


@contextmanager
def output_folder(folder: Path, kind: Kind, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """An empty folder whose files become the results in `folder` when the block ends without error.

    `inputs` are the command's own, which not even `overwrite` replaces.
    """
    with locked(folder):
        check_writable(folder, kind, overwrite, inputs)
        staging = staging_folder(folder)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
            commit(folder, kind)
        finally:
            if not (folder / _OWN / "moving.json").exists():
                shutil.rmtree(staging, ignore_errors=True)


def read_description(path: Path, what: str, newest: int) -> dict:
    """The JSON file that makes a folder a dataset, a run or an export, in any format up to `newest`."""
    settle(path.parent)
    if not path.is_file():
        raise UserError(f"{path.parent} is not a complete {what}: {path.name} is missing.")
    description = read_json(path)
    found = description.get("format") if isinstance(description, dict) else None
    if not isinstance(found, int):
        raise UserError(f"{path.parent} is not a {what}: its {path.name} is another tool's.")
    if not 1 <= found <= newest:
        raise UserError(f"{path} has format {found}, and this release reads up to {newest}. Upgrade detect.")
    return description
