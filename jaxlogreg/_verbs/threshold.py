"""To be written."""

from typing import Any


def choose_threshold(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError
