"""Rendering a self-contained page. Users' text is escaped by the templates, and is never markup."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

from data_tools.files import write_text

PAGE_MARK = "Made by detect"  # in the footer of every page
_TEMPLATES = Environment(
    loader=PackageLoader("detect.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Picture:
    uri: str
    caption: str


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85, subsampling=0)
    return data_uri("jpeg", buffer.getvalue())


def render(template: str, **values: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(**values))


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, render(template, **values))
