"""A progress bar that costs a short call nothing."""

import time
from typing import Any

from tqdm import tqdm

_PATIENCE_SECONDS = 3


class Progress:
    """Counts finished fits. `show` is True, False, or None for a bar that appears once a call is long."""

    def __init__(self, total: int, show: bool | None) -> None:
        self._total, self._done, self._bar = total, 0, None
        self._due = {True: 0, False: float("inf"), None: time.monotonic() + _PATIENCE_SECONDS}[show]

    def update(self, finished: int, note: str) -> None:
        self._done = min(self._done + finished, self._total)
        if self._bar is None and time.monotonic() >= self._due:
            self._bar = tqdm(total=self._total, initial=self._done, unit="fit", leave=False, miniters=0)
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(self._done - self._bar.n)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._bar is not None:
            self._bar.close()
