"""What a JAX call makes of X before it solves. The fit and its derivatives share one."""

from typing import NamedTuple

from jaxlogreg._arrays import Array
from jaxlogreg._design import sample
from jaxlogreg._design.basis import Basis
from jaxlogreg._design.rows import Blocks
from jaxlogreg._model.model import Model
from jaxlogreg._objective import Objective, basis_for, objective_of
from jaxlogreg._solvers.plan import stages_for
from jaxlogreg._task import Settings, Task


class Workspace(NamedTuple):
    """Arrays only, since a model's functions may close over the tracers of one program."""

    basis: Basis
    blocks: Blocks
    # None where no stage draws a sample of rows.
    leverage: Array | None

    def objective(self, model: Model) -> Objective:
        return Objective(self.blocks, None if model.penalty is None else self.basis, model)


def lay_out(task: Task, settings: Settings) -> Workspace:
    basis = basis_for(task, scaled=True)
    blocks = objective_of(task, basis, task.weight.dtype).blocks
    sampled = any(stage.method.sample for stage in stages_for(task, settings))
    return Workspace(basis, blocks, sample.leverage(blocks) if sampled else None)
