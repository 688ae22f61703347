"""Reading small files, and writing results so that a crash loses nothing."""

import json
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from charset_normalizer import from_bytes

from data_tools.errors import UserError
from data_tools.limits import MAX_CONFIG_BYTES, MAX_LABEL_BYTES

# What Excel and Notepad save. With more to choose from, a few accents are taken for another alphabet.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def check_size(path: Path, limit: int = MAX_LABEL_BYTES) -> None:
    if not path.is_file():
        raise UserError(f"{path}: no such file.")
    if path.stat().st_size > limit:
        raise UserError(f"{path}: larger than the limit of {limit >> 20:,} MiB for a file of this kind.")


def read_text(path: Path, limit: int = MAX_LABEL_BYTES) -> str:
    check_size(path, limit)
    # With no sample to judge, the first encoding that can decode the file wins. A sample is judged as
    # prose, by which valid UTF-8 with rare letters loses to Windows-1252.
    text = from_bytes(path.read_bytes(), steps=1, chunk_size=0, cp_isolation=_ENCODINGS).best()
    if text is None:
        raise UserError(f"{path}: not text that can be read. Save it as UTF-8 (in Excel: 'CSV UTF-8').")
    return str(text)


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


def checksum_of(paths: Sequence[Path]) -> str:
    total = 0
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                total = zlib.crc32(block, total)
    return f"c{total:08x}"  # the letter keeps spreadsheets from reading a number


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
