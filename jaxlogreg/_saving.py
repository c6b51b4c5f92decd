"""To be written."""

from typing import Any


def load(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError


def save(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError
