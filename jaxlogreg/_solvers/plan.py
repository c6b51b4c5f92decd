"""Choosing methods from the shape of a problem: cheap ones first, ending in one that can settle anything."""

import math
from typing import NamedTuple

from jaxlogreg._arrays import Array, bucket
from jaxlogreg._design import device
from jaxlogreg._solvers.costs import CHEAP, MOST_ENTRIES, Costs
from jaxlogreg._solvers.state import LEAST_REACH, Limits, Method, Trust
from jaxlogreg._task import Settings, Task

_MOST_AUTOMATIC_PARAMETERS = 4096
_AFFORDABLE = 2e12
# The few widths of cheap steps, each with the most members that it serves.
_CHEAP_WIDTHS = ((1, 1), (10, 20), (20, 192))
_NEWTON = Method(exact=True)


class Stage(NamedTuple):
    method: Method
    # Whether it is worth running in float32 first.
    narrow: bool
    # The passes after which members go on to the next stage, and the passes between refreshes.
    budget: float
    period: int
    trust: Trust
    # As in `Limits`.
    reach: float
    most_members: int
    # The cost of one member's pass, with its share of refreshes.
    cost: float
    # Whether members that stall keep to this method in float64, as the next costs far more than that.
    widens: bool = False

    def width(self, members: int) -> int:
        """How many members run together."""
        if self.cost <= CHEAP:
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


def stages_for(task: Task, settings: Settings, trust: Trust | None = None) -> list[Stage]:
    """With a `trust`, every method runs in float64: for a lasso whose gap float32 cannot resolve."""
    costs = Costs(task)
    newton = _stage(costs, _NEWTON, False, 500)
    # Along a path, the other methods share enough to be worth their longer compilation sooner.
    is_cheap = costs.refresh(_NEWTON) * min(task.path_length, 20) <= CHEAP and not costs.streamed
    if settings.solver == "newton" or (settings.solver == "auto" and is_cheap):
        return [newton]
    stages = [_streamed_stage(costs)] if costs.streamed else _narrow_stages(costs, task.path_length > 1)
    last = stages[-1]._replace(narrow=False, budget=math.inf, trust=Trust.IF_ROUNDING)
    if last.method.curvature == "full" and settings.solver == "auto":
        # Where only the precision was lacking, a sample's curvature will do.
        stages += [last._replace(budget=30)] if last.method.sample else []
        last = newton
    # A history shows one method, at one precision.
    stages = [last] if settings.history else [*stages, last]
    if trust is not None:
        stages = [stage._replace(narrow=False, trust=trust, widens=False) for stage in stages]
        return list({stage.method: stage for stage in stages}.values())
    return stages


def _stage(
    costs: Costs, method: Method, narrow: bool, budget: float, trust: Trust = Trust.IF_FENCED
) -> Stage:
    # A stream's curvature comes from the few rows that are in memory.
    ratio = 0 if costs.streamed else costs.refresh(method) / costs.one_pass
    period = max(math.ceil(ratio), 2 if method.curvature == "full" else 12)
    # The dearer a Hessian is, the more members and steps it must serve.
    reach = min(max(math.sqrt(ratio) / 2, LEAST_REACH), 2.5)
    cost = costs.refresh(method) + costs.one_pass if method.exact else 2 * costs.one_pass
    cost = max(costs.one_pass, 2 * CHEAP) if costs.streamed else cost
    return Stage(method, narrow, budget, period, trust, reach, costs.most_members(method), cost)


def _pairs(costs: Costs, curvature: str) -> int:
    """Under L1 a whole Hessian is corrected in place."""
    return 0 if costs.lasso and curvature == "full" else 7 if costs.size < 20_000 else 4


def _streamed_stage(costs: Costs) -> Stage:
    if costs.size <= _MOST_AUTOMATIC_PARAMETERS:
        return _stage(costs, Method("full", 0, _pairs(costs, "full")), True, 40)
    return _stage(costs, Method("diagonal", 0, _pairs(costs, "diagonal")), True, math.inf)


def _methods(costs: Costs, is_path: bool) -> list[Method]:
    """The models of curvature that suit X in memory, from cheap to dear."""
    rows = max(max(32 * costs.p, 1024) * min(costs.C, 4) ** 0.5, costs.spare_rows())
    full = Method("full", costs.sample(rows), _pairs(costs, "full"), shares=True, damps=True)
    by_class = Method("classes", costs.sample(max(4 * costs.p, 1024)), _pairs(costs, "classes"))
    has_hessian = costs.size <= _MOST_AUTOMATIC_PARAMETERS and costs.refresh(_NEWTON) <= _AFFORDABLE
    methods = [full] if has_hessian else []
    has_classes = costs.C > 1 and not (costs.sparse or costs.lasso)
    full_is_dear = costs.refresh(full) > max(20 * costs.one_pass, 3 * costs.refresh(by_class))
    if has_classes and costs.C * costs.p**2 <= 4 * MOST_ENTRIES and (not methods or full_is_dear):
        methods.insert(0, by_class)
    # An L1 path shares its Hessians, and needs them in the end to confirm its fits.
    dear = 40 if costs.lasso and is_path else 6
    if not methods or costs.refresh(methods[0]) > dear * costs.one_pass:
        methods.insert(0, Method("diagonal", 0, _pairs(costs, "diagonal")))
    return methods


def _narrow_stages(costs: Costs, is_path: bool) -> list[Stage]:
    *earlier, last = methods = _methods(costs, is_path)
    has_hessian, stages = last.curvature == "full", []
    for method, following in zip(earlier, methods[1:], strict=True):
        # A method runs for about as long as the next would take to get started.
        upgrade = costs.refresh(following) / costs.one_pass
        budget = max(upgrade, 10) * (3 if following.curvature == "full" else 1)
        trust = Trust.NEVER if has_hessian and not costs.lasso and upgrade <= 100 else Trust.IF_FENCED
        stage = _stage(costs, method, True, budget, trust)
        stages.append(stage._replace(widens=costs.lasso and upgrade > 100))
    # With outliers a softmax takes many damped steps, which would cost far more on all rows.
    budget = 150 if costs.C > 1 and last.sample else 60
    return [*stages, _stage(costs, last, True, budget if has_hessian else math.inf)]
