"""Importing what only an extra installs."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'This needs {module}. In a clone of jaxlogreg, run: pip install ".[{extra}]"', name=error.name
        ) from error
