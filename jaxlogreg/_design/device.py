"""What the size of blocks and the length of rounds depend on: the kind of device that computes."""

from typing import NamedTuple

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


def current() -> Device:
    return CPU if on_cpu() else ACCELERATOR
