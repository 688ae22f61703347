"""Optional dependencies."""

from importlib.util import find_spec

from data_tools.errors import UserError


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise UserError(
            f"This needs {', '.join(missing)}. Run `pip install {' '.join(modules)}`, "
            f"or `pip install '.[{extra}]'` in a checkout of detect."
        )
