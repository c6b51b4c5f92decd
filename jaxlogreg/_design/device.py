"""The kind of device that computes, on which the size of blocks and the length of rounds depend."""

import contextlib
from typing import NamedTuple

import jax

from jaxlogreg._arrays import on_cpu


class Device(NamedTuple):
    # The most entries and rows in one block of the working copy.
    block_entries: int
    block_rows: int
    # The entries that a stream hands over at a time.
    slab_entries: int
    # Operations a second in a float32 matrix product, roughly.
    speed: float


# A block stays in the cache between its two products.
CPU = Device(1 << 17, 1 << 13, 1 << 21, 2e11)
# Each turn of a loop costs a round trip to the host, so a block must be worth one.
ACCELERATOR = Device(1 << 25, 1 << 17, 1 << 25, 5e12)
_FEW_ENTRIES = 2_000_000


def current() -> Device:
    return CPU if on_cpu() else ACCELERATOR


def suited_to(entries: int, is_pinned: bool) -> contextlib.AbstractContextManager:
    """A CPU ends passes over few `entries` sooner than an accelerator starts them, and compiles faster."""
    if on_cpu() or is_pinned or entries >= _FEW_ENTRIES or jax.default_device.value is not None:
        return contextlib.nullcontext()
    return jax.default_device("cpu" if has_cpu() else None)


def has_cpu() -> bool:
    return "cpu" in (jax.config.values["jax_platforms"] or "cpu")
