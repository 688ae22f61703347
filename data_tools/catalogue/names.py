"""Taking apart the path of a file, relative and with `/` between its parts."""

import re
from dataclasses import dataclass
from functools import cached_property

from data_tools.pixels.read import EXTENSION

_DIGITS = re.compile(r"\d+")
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)


@dataclass(frozen=True)
class Pattern:
    """A regular expression over paths. `above` is the folder that they are relative to, if it may look there too."""

    text: str
    above: str = ""

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.text)

    def search(self, name: str) -> re.Match[str] | None:
        return self._compiled.search(name) or (self._compiled.search(f"{self.above}/{name}") if self.above else None)

    def capture(self, name: str) -> str:
        found = self.search(name)
        return found[1] or "" if found else ""


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def name_of(file: str) -> str:
    return file.rpartition("/")[2]


def stem_of(file: str) -> str:
    return EXTENSION.sub("", name_of(file))


def shape_of(text: str) -> str:
    """What numbered files share: `p01/3.png` and `p02/14.png` are both `p#/#.png`."""
    return _DIGITS.sub("#", text)


def numbers_in(text: str) -> tuple[int, ...]:
    return tuple(map(int, _DIGITS.findall(text)))


def words_in(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", text.casefold())


def counted(file: str) -> tuple[str, int | None]:
    """The path without the last number of the file's name, and that number."""
    found = _LAST_NUMBER.fullmatch(stem_of(file))
    return (f"{folder_of(file)}/{found[1]}#{found[3]}", int(found[2])) if found else (file, None)
