"""To be written."""

from typing import Any


def infer(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError
