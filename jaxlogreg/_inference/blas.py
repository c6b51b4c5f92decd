"""Keeping BLAS to one thread. Its others spin long after each small product, on the cores that ours need."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import threadpoolctl

# With more parameters than this, a factorization gains from BLAS's own threads.
_MOST_PARAMETERS = 512
_LIMITING = threading.Lock()

_controller = functools.cache(threadpoolctl.ThreadpoolController)


@contextlib.contextmanager
def quiet_blas(parameters: int) -> Iterator[None]:
    """The limit belongs to the process, so of calls that overlap only the first sets and restores it."""
    with contextlib.ExitStack() as stack:
        if parameters <= _MOST_PARAMETERS and _LIMITING.acquire(blocking=False):
            stack.callback(_LIMITING.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
