"""The viewer's script and style, ready to be written into a page."""

import base64
from functools import cache
from importlib.resources import files

from markupsafe import Markup

_FOLDER = files("detect.report") / "viewer"


@cache
def asset(name: str) -> Markup:
    return Markup((_FOLDER / name).read_text(encoding="utf-8"))


@cache
def import_map() -> dict[str, dict[str, str]]:
    """Browsers load no module from disk, but do load one from a data URI. So the script needs no build step."""
    modules = sorted((file for file in (_FOLDER / "script").iterdir() if file.name.endswith(".js")), key=str)
    return {
        "imports": {
            f"viewer/{file.name}": f"data:text/javascript;base64,{base64.b64encode(file.read_bytes()).decode()}"
            for file in modules
        }
    }
