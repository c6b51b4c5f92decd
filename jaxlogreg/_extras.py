"""Importing what only an extra installs."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = {"sklearn": "scikit-learn"}.get(module, module).partition(".")[0]
        commands = f'pip install {package} (or, in a clone of jaxlogreg, pip install ".[{extra}]")'
        raise ModuleNotFoundError(
            f"This needs the {extra} extra. Run: {commands}", name=error.name
        ) from error
