"""A progress bar that costs a short call nothing."""

import sys
import time
from typing import Any

import jax.monitoring
lazy from tqdm import tqdm

_PATIENCE_SECONDS = 3


class _Clock:
    """A clock that stands still while JAX compiles."""

    compiling = 0.0

    def note(self, event: str, duration_secs: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            self.compiling += duration_secs

    def now(self) -> float:
        return time.monotonic() - self.compiling


_CLOCK = _Clock()
jax.monitoring.register_event_duration_secs_listener(_CLOCK.note)


class Progress:
    """Counts finished fits. `show` is True, False, or None for a bar once a watched call is long."""

    def __init__(self, total: int, show: bool | None, unit: str = "fit") -> None:
        self._total, self._done, self._show, self._bar = total, 0, show, None
        self._unit, self._began = unit, _CLOCK.now()

    def update(self, finished: int, note: str) -> None:
        self._done = min(self._done + finished, self._total)
        if self._bar is None and self._is_due():
            self._bar = tqdm(total=self._total, initial=self._done, unit=self._unit, leave=False, miniters=0)
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(self._done - self._bar.n)

    def _is_due(self) -> bool:
        if self._show is not None:
            return self._show
        return self._done < self._total and _CLOCK.now() - self._began >= _PATIENCE_SECONDS and _is_watched()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._bar is not None:
            self._bar.close()


def _is_watched() -> bool:
    """Whether stderr is a terminal or a notebook, and not a pipe or a log.

    A notebook's stream is no terminal, but its interpreter has a prompt and has replaced the process's own.
    """
    in_notebook = hasattr(sys, "ps1") and sys.stderr is not sys.__stderr__
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
