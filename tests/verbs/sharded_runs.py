"""The fits of test_shard.py, which need processes of their own: JAX's devices are fixed once it has started.

Run as `python -m tests.verbs.sharded_runs FUNCTION RESULTS [ARGUMENTS]`.
"""

import os
import pickle
import re
import sys
from pathlib import Path

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather, sync_global_devices
from jax.sharding import AxisType, NamedSharding

import jaxlogreg as jl
from bench import stress
from bench.hard_problems import make_case
from docs import several_machines
from tests import oracle

# Enough rows for several blocks on each device, and for sampled curvature.
TALL, WIDTH = 40_001, 20
GRID = np.array([1e-1, 1e-3])


def tall():
    X, y = oracle.problem(n=TALL, d=WIDTH)
    order = np.argsort(y)
    return X[order].astype(np.float32), y[order]


def tall_fit(X, y, weight):
    return jl.fit(X, y, sample_weight=weight, l2=1e-3, standardize=True)


def small():
    X, y = oracle.problem(3)
    return X, y, oracle.frequencies()


def small_sweep(X, y, weight):
    return jl.sweep(X, y, sample_weight=weight, l1=GRID, classes=[0, 1, 2], class_weight="balanced")


def small_minimum(l2, X, y, weight):
    return jl.fit(X, y, sample_weight=weight, l2=l2, classes=[0, 1, 2]).objective


def misleading(seed):
    """A problem that the solver's own signs get wrong in float32."""
    case = make_case(stress.SUITES["jit"].kinds[seed % 2], seed)
    return case.X.astype(np.float32), case.y, case.keywords["sample_weight"]


def unpenalized_status(X, y, weight):
    return jl.fit(X, y, sample_weight=weight, classes=[0, 1, 2]).status


def largest_transfer(program):
    """The most numbers in any array that goes between devices."""
    moves = r"= (.*?) (?:all-reduce|all-gather|all-to-all|collective-\w+|reduce-scatter)(?:-start)?\("
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(re.findall(moves, program.as_text())))
    return max(np.prod([int(size) for size in shape.split(",") if size]) for shape in shapes)


def four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    explicit = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2)
    for name, mesh in (("automatic", None), ("explicit", explicit)):
        arrays = jl.shard(*tall(), mesh=mesh)
        program = jax.jit(tall_fit).lower(*arrays).compile()
        yield name, (program(*arrays), largest_transfer(program))
        hard = [jl.shard(*misleading(seed), mesh=mesh) for seed in (129, 359)]
        calls = (unpenalized_status, jax.jit(unpenalized_status))
        yield f"{name} verdicts", [call(*problem) for problem in hard for call in calls]
    yield "arrays", ([shard.data.shape for shard in arrays[0].addressable_shards], *arrays)
    yield "labels", program(*arrays).predict(arrays[0])

    X, y, weight = (jax.device_put(array, NamedSharding(explicit, jax.P("a"))) for array in small())
    yield "softmax", small_sweep(X, y, weight)
    with jax.set_mesh(explicit):
        yield "slope", jax.grad(small_minimum)(0.1, X, y, weight)


def two_processes(coordinator, index):
    jax.config.update("jax_num_cpu_devices", 2)
    several_machines.connect(coordinator, 2, int(index), patience=10)
    X, y = oracle.problem()
    # One process has no rows, and then each has only one class.
    yield "empty", jl.shard(X[: 10 * int(index)], y[: 10 * int(index)])[2].sum()
    yield "verdict", unpenalized_status(*jl.shard(*(part[int(index) :: 2] for part in misleading(129))))
    X, y, weight = jl.shard(X[y == int(index)], y[y == int(index)])
    folds = np.arange(len(X)) % 2
    cv = jl.cross_validate(X, y, sample_weight=weight, l2=GRID, folds=folds)
    yield "cv", (cv.path, cv.scores, folds, *process_allgather((X, y, weight), tiled=True))

    sync_global_devices("both have written their results")
    if index == "1":
        os._exit(1)
    yield "alone", jl.cross_validate(X, y, sample_weight=weight, l2=GRID, folds=folds).scores


if __name__ == "__main__":
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    jax.config.update("jax_numpy_rank_promotion", "raise")
    function, path, *arguments = sys.argv[1:]
    results = {}
    for key, result in globals()[function](*arguments):
        results[key] = jax.device_get(result)
        Path(path).write_bytes(pickle.dumps(results))
