"""Keeping BLAS to one thread. Its others spin long after each small product, on the cores that ours need."""

import contextlib
import functools
import math
import threading
from typing import Any

import scipy.sparse
import threadpoolctl

# With more parameters than this, a factorization gains from BLAS's own threads.
_MOST_PARAMETERS = 512
_MOST_ENTRIES = 1 << 22


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class _Limit:
    """The limit belongs to the process, so of calls that overlap the first sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                # A library that someone else has limited is theirs to restore.
                threaded = [lib.filepath for lib in _blas().lib_controllers if lib.num_threads > 1]
                self._limiter = _blas().select(filepath=threaded).limit(limits=1)
            self._holders += 1

    def __exit__(self, *exception: Any) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limiter.restore_original_limits()


_LIMIT = _Limit()


def quiet_blas_for(X: Any) -> contextlib.AbstractContextManager:
    """Products with X gain from BLAS's own threads only if it is large and dense."""
    is_large = not scipy.sparse.issparse(X) and math.prod(X.shape) > _MOST_ENTRIES
    return quiet_blas(min(X.shape)) if is_large else quiet_blas()


def quiet_blas(parameters: int = 0) -> contextlib.AbstractContextManager:
    return _LIMIT if parameters <= _MOST_PARAMETERS else contextlib.nullcontext()
