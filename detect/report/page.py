"""Rendering a self-contained page. Users' text is escaped by the templates, and is never markup."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from data_tools.files import write_text
from data_tools.results import PAGE_MARK
from detect.report.viewer.assets import asset, import_map

INDENT = "\u2003"  # starts the name of a row that divides the one above
NOT_STATED = "not stated"
_NOT_IN_XML = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Link:
    """To a place in the page's viewer."""

    text: str
    place: dict[str, str]


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Any]]  # of text, or of Link


@dataclass(frozen=True)
class Picture:
    uri: str
    caption: str
    saved_as: str = ""  # the path of its SVG and PNG files from the page, without the suffix


def printable(text: str) -> str:
    """Without control characters, which SVG, Word and LaTeX refuse."""
    return _NOT_IN_XML.sub(" ", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


_TEMPLATES = Environment(
    loader=PackageLoader("detect.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.globals.update(asset=asset, import_map=import_map, counted=counted, PAGE_MARK=PAGE_MARK)


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def render(template: str, **values: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(**values))


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, render(template, **values))
