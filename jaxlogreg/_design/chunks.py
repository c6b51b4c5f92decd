"""To be written."""

from typing import Any


def Chunks(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError
