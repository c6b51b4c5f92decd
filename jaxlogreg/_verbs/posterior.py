"""To be written."""

from typing import Any


def laplace(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError


def sample(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError
