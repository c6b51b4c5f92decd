"""To be written."""

from typing import Any


def check_gradients(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError
