"""Reading small files, and writing results so that a crash loses nothing."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from data_tools.errors import UserError, some
from data_tools.limits import MAX_CONFIG_BYTES, MAX_LABEL_BYTES

UNFINISHED = ".unfinished"  # present while finished files are being moved into a folder


def check_size(path: Path, limit: int = MAX_LABEL_BYTES) -> None:
    if not path.is_file():
        raise UserError(f"{path}: no such file.")
    if path.stat().st_size > limit:
        raise UserError(f"{path}: larger than the limit of {limit >> 20:,} MiB for a file of this kind.")


def read_text(path: Path, limit: int = MAX_LABEL_BYTES) -> str:
    check_size(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON: {error}.") from error


def parse_yaml(text: str, where: object) -> Any:
    """Every scalar stays text, so that the class `007` or `no` is not turned into a number or a flag."""
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text)):
            raise UserError(f"{where}: YAML aliases (*name) are not read. Write the value out, or quote it.")
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{where}: not valid YAML: {error}") from error


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, MAX_CONFIG_BYTES), path)


def read_description(path: Path, kind: str, version: int) -> dict[str, Any]:
    """The JSON file that makes a folder a dataset, a run or an export."""
    if not path.is_file() or (path.parent / UNFINISHED).exists():
        raise UserError(f"{path.parent} is not a complete {kind}: {path.name} is missing or unfinished.")
    description = read_json(path)
    found = description.get("format") if isinstance(description, dict) else None
    if found != version:
        raise UserError(f"{path} has format {found}, and this release reads {version}. Upgrade detect.")
    return description


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that replaces `path` once it is wholly written."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def pointer(target: Path, origin: Path) -> list[str]:
    """Two ways from `origin` to `target`: one survives moving both, the other moving `origin` alone."""
    ways = [str(target.resolve())]
    with suppress(ValueError):  # Windows has no relative path between drives
        ways.insert(0, Path(os.path.relpath(target.resolve(), origin.resolve())).as_posix())
    return ways


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only command writing to `folder`. The system drops the lock if the process dies."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give --out a folder.")
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=1)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"Another command is writing to {folder}. Wait, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()
        if created and {entry.name for entry in folder.iterdir()} <= {".lock"}:
            remove(folder)


def refuse_overwrite(folder: Path, names: Sequence[str], advice: str = "") -> None:
    if present := [name for name in names if (folder / name).exists()]:
        raise UserError(
            f"{folder} already holds results ({some(present, 3)}). Choose another --out, or add --overwrite{advice}."
        )


@contextmanager
def output_folder(folder: Path, names: Sequence[str], overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A staging folder whose entries replace `names` in `folder` when the block ends without error.

    Not even `overwrite` replaces one of the command's `inputs`, or part of a dataset or run.
    """
    replaced = [(folder / name).resolve() for name in names if (folder / name).exists()]
    precious = [path for path in inputs if any(map(path.resolve().is_relative_to, replaced))]
    precious += [
        folder / name for name in ("dataset.json", "run.json") if name not in names and (folder / name).exists()
    ]
    if replaced and precious:
        raise UserError(
            f"Writing to {folder} would replace files that belong with {precious[0]}. Choose another --out."
        )
    with locked(folder):
        marker = folder / UNFINISHED
        if not overwrite and not (marker.exists() and marker.read_text() == " ".join(names)):
            refuse_overwrite(folder, names)
        staging = folder / ".partial"
        remove(staging)
        staging.mkdir()
        try:
            yield staging
            write_text(marker, " ".join(names))
            for name in names:
                remove(folder / name)
            for entry in list(staging.iterdir()):
                entry.replace(folder / entry.name)
            marker.unlink()
        finally:
            remove(staging)
