"""What each method would cost on a task: rough counts of operations at the speed of a float32 product."""

import numpy as np

from jaxlogreg._arrays import bucket, namespace
from jaxlogreg._design import device
from jaxlogreg._design.basis import padded_width
from jaxlogreg._design.dense import block_shape
from jaxlogreg._design.matrix import entry_count, is_sparse
from jaxlogreg._design.narrow import MOST_COLUMNS
from jaxlogreg._design.stream import Stream
from jaxlogreg._solvers.state import Method
from jaxlogreg._task import Task

# Below this cost a Newton step is so cheap that nothing else is worth compiling.
CHEAP = 2.5e7
# The largest number of entries in any one array that a chunk of members needs.
MOST_ENTRIES = 1 << 24
# The members that share a pass on a CPU, and the most that may each go alone instead.
_WIDTH, _FEW = 10, 40
_SHORT = 24


class Costs:
    def __init__(self, task: Task) -> None:
        self.n, self.p = task.X.shape[0], padded_width(task.X.shape[1])
        self.C, self.sparse = task.model.likelihood.outputs, is_sparse(task.X)
        self.lasso, self.size = task.model.has_lasso, self.C * self.p
        self.entries, self.streamed = entry_count(task.X) + self.n, isinstance(task.X, Stream)
        self.block = self.n if self.sparse else block_shape(self.n, self.p)[1]
        self.host = namespace(task.weight) is np
        self.members, together = len(task.lane), min(len(task.lane), 16)
        self.one_pass = self._product(together) + 200 * self.n * self.C + 1000 * self.size + 2e6 / together

    def _product(self, together: int) -> float:
        """One member's share of multiplying by X and by its transpose."""
        return self.entries * (400 / together + 50 * self.C if self.sparse else 45 / together + 4 * self.C)

    def sample(self, rows: float) -> int:
        return 0 if self.n < 2.5 * rows else bucket(int(rows), 8)

    def spare_rows(self) -> float:
        """A sample whose Hessian costs a fifth of a pass, and so repays itself in fewer passes."""
        return min(0.2 * self.one_pass / (self.size * (self.size + self.p) + 4000), self.n / 12)

    def refresh(self, method: Method) -> float:
        if method.curvature == "diagonal":
            return self.one_pass
        rows = method.sample or self.n
        gram = 2 * rows * self.p**2 + 100 * rows
        if self.sparse and not method.sample:
            gram = 50 * self.entries * self.p
        if method.curvature == "classes":
            return self.C * (gram + self.p**3 + 300 * self.p**2 + 50 * rows * self.C)
        factor = (self.size**3 + 300 * self.size**2) * (3 if self.lasso else 1)
        return gram * self.C * (self.C + 1) / 2 + factor

    def most_members(self, method: Method) -> int:
        rows = self.block * self.C
        if method.curvature == "full":
            entries = max(rows * self.C, self.size**2)
        else:
            entries = max(rows, self.size * (self.p if method.curvature == "classes" else 2 * method.pairs))
        if self.streamed:
            # Reading is what costs, so all members share each pass.
            return max(min(self.members, 4 * MOST_ENTRIES // entries), 1)
        if device.current() is not device.CPU:
            return max(min(128, 8 * MOST_ENTRIES // entries), 1)
        if method.exact:
            most = 128 if self.refresh(method) <= CHEAP else 1
        else:
            most = max((8 if self.sparse else _WIDTH) // self.C, 1)
            # A call costs about a millisecond, whatever it brings.
            most = _WIDTH if self.one_pass * _WIDTH < 2 * CHEAP else most
            # A short path would leave threads idle, which costs more than reading so small an X again.
            is_light = self.p <= MOST_COLUMNS or self.one_pass * _WIDTH < 2 * CHEAP
            most = (
                min(most, 4)
                if self.host and self.members <= _SHORT and is_light and not self.sparse
                else most
            )
            # Company saves reading X, but members wait for each other, and their vectors leave the cache.
            alone, together = self._product(1) + 3000 * self.size, self._product(most) + 9000 * self.size
            is_alone = alone < together * (1.8 if self.members <= _FEW else 0.8)
            most = 1 if self.size > 8192 and is_alone else most
        return max(min(most, MOST_ENTRIES // entries), 1)
