"""What a reader of labels is given, and what it declares about itself."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import pandas as pd
from defusedxml import DefusedXmlException, ElementTree

from data_tools.errors import UserError
from data_tools.files import check_size, read_json, read_text
from data_tools.labels.clinical.documents import DICOM, REPORT, SEGMENTATION, STRUCTURE_SET, is_of_class
from data_tools.labels.matching import Matcher
from data_tools.labels.source import Row
from data_tools.labels.tabular.columns import header_keys
from data_tools.notes import Notes
from data_tools.settings import DataSettings
from data_tools.tables import WORKBOOKS, read_sheets

TABLES = (".csv", ".tsv", *WORKBOOKS)
_FOLDERS_ABOVE = 3  # data.yaml lies two above train/labels, and some sets have a folder more


def nearby(folder: Path) -> list[Path]:
    """Where a file may be that names the classes of the labels in `folder`, nearest first."""
    folder = folder.resolve()
    return [folder, *folder.parents[:_FOLDERS_ABOVE]]


@dataclass(frozen=True)
class Context:
    """What all readers share."""

    root: Path  # of the images
    matcher: Matcher  # `matcher.files` are the images, under `root`
    settings: DataSettings
    notes: Notes
    category_ids: dict[str, str] = field(default_factory=dict)  # COCO's own, to class names
    columns: set[str] = field(default_factory=set)  # of the tables that were read
    memo: dict[Any, Any] = field(default_factory=dict)  # what a reader looks up once for a whole folder


@dataclass(frozen=True)
class LabelFile:
    """Its content is parsed on first use, and once, however many formats look at it."""

    path: Path
    namesake: str  # the image that it is about, if its format has a file for each image
    folder: str  # where it lies among the images' folders, such as `train/`; else empty
    context: Context
    chosen: bool = False  # the user named this very file

    @cached_property
    def suffix(self) -> str:
        return DICOM if is_of_class(self.path, SEGMENTATION, STRUCTURE_SET, REPORT) else self.path.suffix.lower()

    @cached_property
    def text(self) -> str:
        """With \\n at the end of each line."""
        return io.StringIO(read_text(self.path), newline=None).read()

    @cached_property
    def json(self) -> Any:
        return read_json(self.path)

    @cached_property
    def xml(self) -> Element:
        """Tags are in lower case, without namespaces."""
        check_size(self.path)
        try:
            root = ElementTree.parse(self.path).getroot()
        except DefusedXmlException as error:
            raise UserError(f"{self.path}: XML entities are never expanded. Remove its <!DOCTYPE>.") from error
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise UserError(f"{self.path}: not valid XML: {error}.") from error
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
        return root

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Those that have a column of images or patients, by their name in messages."""
        return read_sheets(self.path, header_keys(self.context.settings))

    def locate(self, name: str) -> str:
        """A label file that lies in a folder of images names them from there."""
        if self.folder and self.context.matcher.find(self.folder + name) >= 0:
            return self.folder + name
        return name


@dataclass(frozen=True)
class Format:
    """`read` need not guard against missing keys and wrong types: its caller reports them, with `needs`."""

    name: str  # as the setting `label_format` spells it
    title: str
    suffixes: tuple[str, ...]
    recognises: Callable[[LabelFile], bool]
    read: Callable[[LabelFile], Iterable[Row] | pd.DataFrame]
    needs: str  # what a sound file holds
    per_image: bool = False  # the files of a folder are one source
    absent_is_negative: bool = False
    finish: Callable[[pd.DataFrame], pd.DataFrame] | None = None  # for what only all of a source's rows tell
