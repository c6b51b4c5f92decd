"""Choosing methods from the shape of a problem: cheap ones first, ending in one that can settle anything.

Costs are rough counts of operations at the speed of a float32 matrix product.
"""

import math
from typing import NamedTuple

from jaxlogreg._arrays import Array, bucket
from jaxlogreg._design import device
from jaxlogreg._design.basis import padded_width
from jaxlogreg._design.dense import block_shape
from jaxlogreg._design.matrix import entry_count, is_sparse
from jaxlogreg._design.stream import Stream
from jaxlogreg._solvers.state import Limits, Method
from jaxlogreg._task import Settings, Task

_MOST_AUTOMATIC_PARAMETERS = 4096
# Below this cost a Newton step is so cheap that nothing else is worth compiling.
_CHEAP = 2.5e7
# The members that share a pass on a CPU, and the most that may each go alone instead.
_WIDTH, _FEW = 10, 40
# The few widths of cheap steps, each with the most members that it serves.
_CHEAP_WIDTHS = ((1, 1), (10, 20), (20, 192))
_AFFORDABLE = 2e12
# The largest number of entries in any one array that a chunk of members needs.
_ENTRIES = 1 << 24


class Stage(NamedTuple):
    method: Method
    # Whether it is worth running in float32 first.
    narrow: bool
    # The passes after which members go on to the next stage, and the passes between refreshes.
    budget: float
    period: int
    trust: float
    most_members: int
    # The cost of one member's pass, with its share of refreshes.
    cost: float
    reach: float = 0.4

    def width(self, members: int) -> int:
        """How many members run together."""
        if self.cost <= _CHEAP:
            # Compiling another width would take longer than all the steps.
            width = next((width for width, most in _CHEAP_WIDTHS if members <= most), 128)
            return min(self.most_members, width)
        return min(self.most_members, bucket(members, 2))

    def limits(self, tol: Array, max_steps: int, passes: float) -> Limits:
        return Limits(tol, max_steps, passes, 0, self.period, self.trust, True, reach=self.reach)

    def passes_in_two_seconds(self, width: int) -> float:
        return max(
            2 * device.current().speed / (self.cost * width), 1 if self.method.exact else 2 * self.period
        )


class _Costs:
    def __init__(self, task: Task) -> None:
        self.n, self.p = task.X.shape[0], padded_width(task.X.shape[1])
        self.C, self.sparse = task.model.likelihood.outputs, is_sparse(task.X)
        self.lasso, self.size = task.model.has_lasso, self.C * self.p
        self.entries = entry_count(task.X) + self.n
        self.block = self.n if self.sparse else block_shape(self.n, self.p)[1]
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
            gram = (50 * self.entries + 300 * self.n) * self.p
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
        if device.current() is not device.CPU:
            return max(min(128, 8 * _ENTRIES // entries), 1)
        if method.exact:
            most = 128 if self.refresh(method) <= _CHEAP else 1
        else:
            most = max((8 if self.sparse else _WIDTH) // self.C, 1)
            # A call costs about a millisecond, whatever it brings.
            most = _WIDTH if self.one_pass * _WIDTH < 2 * _CHEAP else most
            # Company saves reading X, but members wait for each other, and their vectors leave the cache.
            alone, together = self._product(1) + 3000 * self.size, self._product(most) + 9000 * self.size
            most = 1 if self.size > 8192 and self.members <= _FEW and alone < 1.8 * together else most
        return max(min(most, _ENTRIES // entries), 1)

    def stage(self, method: Method, narrow: bool, budget: float, trust: float = 1) -> Stage:
        ratio = self.refresh(method) / self.one_pass
        period = max(math.ceil(ratio), 2 if method.curvature == "full" else 12)
        # The dearer a Hessian is, the more members and steps it must serve.
        reach = min(max(math.sqrt(ratio) / 2, 0.4), 2.5)
        cost = self.refresh(method) + self.one_pass if method.exact else 2 * self.one_pass
        return Stage(method, narrow, budget, period, trust, self.most_members(method), cost, reach)


def stages_for(task: Task, settings: Settings) -> list[Stage]:
    if isinstance(task.X, Stream):
        return _streamed_stages(task, settings)
    costs = _Costs(task)
    exact, pairs = Method(exact=True), 7 if costs.size < 20_000 else 4
    newton = costs.stage(exact, False, 500)
    # Along a path, the other methods share enough to be worth their longer compilation sooner.
    sharing = min(task.path_length, 20)
    is_cheap = costs.refresh(exact) * sharing <= _CHEAP
    if settings.solver == "newton" or (settings.solver == "auto" and is_cheap):
        return [newton]
    has_hessian = costs.size <= _MOST_AUTOMATIC_PARAMETERS and costs.refresh(exact) <= _AFFORDABLE

    full = Method(
        "full",
        costs.sample(max(max(32 * costs.p, 1024) * min(costs.C, 4) ** 0.5, costs.spare_rows())),
        0 if costs.lasso else pairs,
        shares=True,
    )
    by_class = Method("classes", costs.sample(max(4 * costs.p, 1024)), pairs)
    methods = [full] if has_hessian else []
    has_classes = costs.C > 1 and not (costs.sparse or costs.lasso) and costs.C * costs.p**2 <= 4 * _ENTRIES
    full_is_dear = costs.refresh(full) > max(20 * costs.one_pass, 3 * costs.refresh(by_class))
    if has_classes and (not methods or full_is_dear):
        methods.insert(0, by_class)
    # An L1 path shares its Hessians, but where rows are few a pass costs next to nothing.
    dear = 6 if not costs.lasso or task.path_length == 1 else 40 if costs.n > 2 * costs.p else 0
    if not methods or costs.refresh(methods[0]) > dear * costs.one_pass:
        methods.insert(0, Method("diagonal", 0, pairs))

    stages = []
    for method, following in zip(methods, [*methods[1:], None], strict=True):
        # A method runs for about as long as the next would take to get started.
        upgrade = math.inf if following is None else costs.refresh(following) / costs.one_pass
        budget = 60 if method is full else max(upgrade, 10) * (3 if following is full else 1)
        # Under L1 no bound ends a first-order method, and a few more passes are cheaper than a Hessian.
        trust = 1 if not has_hessian or (costs.lasso and upgrade > 100) else 1e5 * costs.lasso
        stages.append(costs.stage(method, True, budget, trust))
    last = stages[-1]._replace(narrow=False, budget=math.inf)
    if has_hessian and settings.solver == "auto":
        # Where only the precision was lacking, a sample's curvature will do.
        stages += [last._replace(budget=30)] if full.sample else []
        last = newton
    # A history shows one method, at one precision.
    return [last] if settings.history else [*stages, last]


def _streamed_stages(task: Task, settings: Settings) -> list[Stage]:
    """Reading is what costs: all members share each pass, and curvature comes from the rows in memory."""
    costs, pairs = _Costs(task), 8
    has_hessian = costs.size <= _MOST_AUTOMATIC_PARAMETERS

    def stage(method: Method, narrow: bool, budget: float, trust: bool = True) -> Stage:
        whole = method.curvature == "full"
        entries = max(
            costs.block * costs.C * (costs.C if whole else 1),
            costs.size * (costs.size if whole else 2 * pairs),
        )
        members = max(min(len(task.lane), 4 * _ENTRIES // entries), 1)
        return Stage(
            method, narrow, budget, 2 if whole else 12, trust, members, max(costs.one_pass, 2 * _CHEAP)
        )

    newton = stage(Method(exact=True), False, 500)
    if settings.solver == "newton":
        return [newton]
    method = Method("full", 0, 0 if costs.lasso else pairs) if has_hessian else Method("diagonal", 0, pairs)
    last = newton if has_hessian and settings.solver == "auto" else stage(method, False, math.inf)
    return [stage(method, True, 40 if has_hessian else math.inf), last]
