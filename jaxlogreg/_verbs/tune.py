"""To be written."""

from typing import Any


def tune(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError
