"""Ultralytics' data.yaml, for the split of each image. Its `train`, `val` and `test` are folders or lists of files.

They are matched by the ends of their paths, since `path` is mostly one on another machine.
"""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from data_tools.errors import UserError
from data_tools.files import read_text, read_yaml
from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.source import Row, State
from data_tools.labels.splits import SPLITS

PROJECT_SUFFIXES = (".yaml", ".yml")
USUAL_NAMES = ("data", "dataset")
PROJECT_FOLDERS = "folders of the data.yaml files that --labels names"  # a key of `Context.memo`


def read_project(path: Path) -> dict[str, Any]:
    """Empty for any other YAML file."""
    try:
        document = read_yaml(path)
    except UserError:
        if path.stem in USUAL_NAMES:
            raise
        return {}
    return document if isinstance(document, dict) and isinstance(document.get("names"), list | dict) else {}


def _read(file: LabelFile) -> Iterator[Row]:
    project = read_project(file.path)
    if file.chosen:
        file.context.memo.setdefault(PROJECT_FOLDERS, []).append(file.path.parent)
    seen: set[str] = set()
    for split in SPLITS:
        entries = project.get(split) or []
        for entry in [entries] if isinstance(entries, str) else entries:
            if entry in seen:  # small sets validate on their training folder, which is no split
                continue
            seen.add(entry)
            for name in _members(file, PurePosixPath(entry.replace("\\", "/"))):
                yield {"where": f"{file.path}, {split}", "name": name, "state": State.SILENT, "split": split}


def _members(file: LabelFile, entry: PurePosixPath) -> list[str]:
    """The images in the longest end of `entry` that exists beside the file."""
    parts = [part for part in entry.parts if part not in ("/", "..")]
    root = file.context.root.resolve()
    for start in range(len(parts)):
        place = file.path.parent.joinpath(*parts[start:]).resolve()
        if place.is_file():
            return [line.strip() for line in read_text(place).splitlines() if line.strip()]
        if place.is_dir() and place != root and place.is_relative_to(root):
            inside = f"{place.relative_to(root).as_posix()}/"
            members = [name for name in file.context.matcher.files if name.startswith(inside)]
            return members if len(members) < len(file.context.matcher.files) else []
    return []


ULTRALYTICS = Format(
    name="yolo",
    title="YOLO's classes and splits",
    suffixes=PROJECT_SUFFIXES,
    recognises=lambda file: bool(read_project(file.path)),
    read=_read,
    needs="`names`, and a folder or a list of files for each of `train`, `val` and `test`",
)
