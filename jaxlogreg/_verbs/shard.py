"""To be written."""

from typing import Any


def shard(*arguments: Any, **keywords: Any) -> Any:
    raise NotImplementedError
