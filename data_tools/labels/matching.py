"""Finding the file that a label names.

Labels name files with or without folders, extensions and letter case. A name matches the file whose
path ends with it, or that it ends with.
"""

from collections import Counter
from collections.abc import Sequence

from data_tools.errors import UserError, some
from data_tools.pixels.read import EXTENSION

# Folders that say what kind of file they hold, and so differ between an image and its label.
_KINDS = {"", ".", "images", "labels", "annotations", "masks", "jpegimages", "imagestr", "labelstr"}

Parts = tuple[str, ...]


def _parts(name: str) -> Parts:
    *folders, stem = EXTENSION.sub("", name).casefold().replace("\\", "/").split("/")
    return (*(folder for folder in folders if folder not in _KINDS), stem)


class Matcher:
    def __init__(self, files: Sequence[str]) -> None:
        self.files = files
        self._exact = {file: number for number, file in enumerate(files)}
        self._endings: dict[int, dict[Parts, list[int]]] = {}
        self._paths: list[Parts] = []

    def find_all(self, names: Sequence[str], loosely: bool = True) -> list[int]:
        """The number of each name's file, or -1.

        `loosely` also accepts a name under folders that the images are not in, such as a path from
        another machine, when its last part is unique among both the names and the files.
        """
        found = {name: self._find(name) for name in dict.fromkeys(names)}
        if loosely and (lost := [name for name, number in found.items() if number < 0]):
            stems = Counter(parts[-1] for parts in set(map(_parts, found)))
            folders = {folder for path in self._paths for folder in path[:-1]}
            for name in lost:
                *above, stem = _parts(name)
                same = self._ending((stem,))
                if len(same) == 1 and stems[stem] == 1 and not folders & set(above[-1:]):
                    found[name] = same[0]
        return [found[name] for name in names]

    def _ending(self, parts: Parts) -> list[int]:
        self._paths = self._paths or [_parts(file) for file in self.files]
        if (depth := len(parts)) not in self._endings:
            index = self._endings[depth] = {}
            for number, path in enumerate(self._paths):
                index.setdefault(path[-depth:], []).append(number)
        return self._endings[depth].get(parts, [])

    def _find(self, name: str) -> int:
        if name in self._exact:
            return self._exact[name]
        parts = _parts(name)[-12:]
        numbers = self._ending(parts)
        for depth in range(len(parts) - 1, 0, -1):
            numbers = numbers or [n for n in self._ending(parts[-depth:]) if len(self._paths[n]) == depth]
        if not numbers and len(parts) == 1 and "_" in parts[0]:  # DeepLesion writes folder/file as folder_file
            numbers = self._ending(tuple(parts[0].rsplit("_", 1)))
        if len(numbers) > 1:
            last = name.replace("\\", "/").rpartition("/")[2]
            spelled = [
                n for n in numbers if last in (file := self.files[n].rpartition("/")[2], EXTENSION.sub("", file))
            ]
            if len(spelled) != 1:
                candidates = some(self.files[number] for number in numbers)
                raise UserError(f"The label for '{name}' fits several images: {candidates}. Give its whole path.")
            numbers = spelled
        return numbers[0] if numbers else -1
