"""Optional dependencies."""

from importlib.util import find_spec

from data_tools.errors import UserError

_PACKAGES = {"mlflow": "mlflow-skinny"}  # where the name to install is not the name to import


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        packages = " ".join(_PACKAGES.get(name, name) for name in modules)
        raise UserError(
            f"This needs {', '.join(missing)}. Run `pip install {packages}`, "
            f"or `pip install '.[{extra}]'` in a checkout of detect."
        )
