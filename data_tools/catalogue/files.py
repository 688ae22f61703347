"""Which files there are."""

import os
import re
from collections.abc import Collection
from pathlib import Path


def list_files(root: Path, skip: Collection[Path] = ()) -> list[str]:
    """Paths under `root` in natural order (2 before 10), without hidden files and the folders in `skip`."""
    found: list[str] = []
    visited = {path.resolve() for path in skip} - {root.resolve()}
    for folder, folders, files in os.walk(root, followlinks=True):
        if (real := Path(folder).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted((name for name in folders if name[0] != "." and name != "__MACOSX"), key=_natural)
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        found += [prefix + name for name in sorted(files, key=_natural) if name[0] != "."]
    return found


def _natural(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
