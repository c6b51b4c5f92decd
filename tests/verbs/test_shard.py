import contextlib
import ipaddress
import json
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxlogreg as jl
from docs import several_machines
from tests import oracle
from tests.verbs import sharded_runs

RUNS = ["-m", "tests.verbs.sharded_runs"]
TOL = 1e-5


def run_together(*commands):
    """Each process's exit code, output and errors. None outlives the call."""
    root = Path(__file__).parents[2]
    environment = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(root)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        processes = []
        for command in commands:
            process = subprocess.Popen(
                [sys.executable, *map(str, command)], cwd=root, env=environment, **pipes
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        outputs = [process.communicate(timeout=300) for process in processes]
        return [(process.returncode, *output) for process, output in zip(processes, outputs, strict=True)]


@pytest.fixture
def coordinator():
    # JAX's CPU collectives listen on the address of the machine's own name.
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip("the processes would talk over the network, since this machine's name is not loopback")
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def assert_within_tol(fit, reference):
    assert np.all(fit.converged)
    np.testing.assert_allclose(fit.objective, reference.objective, rtol=TOL)
    oracle.assert_same_fit(fit, reference, 2e-3)


def test_four_devices_give_the_fit_in_memory_and_exchange_only_parameters(tmp_path):
    [(code, _, errors)] = run_together([*RUNS, "four_devices", tmp_path / "results"])
    assert code == 0, errors
    results, (X, y) = pickle.loads((tmp_path / "results").read_bytes()), sharded_runs.tall()
    reference = sharded_runs.tall_fit(X, y, None)
    for axes in ("automatic", "explicit"):
        fit, largest_transfer = results[axes]
        assert_within_tol(fit, reference)
        # One Hessian of the padded parameters; a device holds 10,001 rows.
        assert largest_transfer <= 24 * 24
        assert [status == jl.Status.SEPARATED for status in results[f"{axes} verdicts"]] == [1, 1, 0, 0]

    shapes, padded, labels, weight = results["arrays"]
    assert shapes == [(10_001, 20)] * 4
    np.testing.assert_array_equal(padded[: len(X)], X)
    np.testing.assert_array_equal(labels[: len(X)], y)
    np.testing.assert_array_equal(weight, np.arange(40_004) < len(X))
    assert (results["labels"][: len(X)] == reference.predict(X)).mean() > 0.999
    assert_within_tol(results["softmax"], sharded_runs.small_sweep(*sharded_runs.small()))
    X, y, weight = sharded_runs.small()
    assert results["slope"] == pytest.approx(
        (jl.fit(X, y, sample_weight=weight, l2=0.1).coef ** 2).sum(), 1e-3
    )


def test_the_example_gives_each_process_the_fit_of_all_rows(coordinator):
    ends = run_together(*(["docs/several_machines.py", coordinator, 2, index] for index in range(2)))
    X, y = (np.concatenate(parts) for parts in zip(*map(several_machines.own_rows, range(2)), strict=True))
    for code, output, errors in ends:
        assert code == 0, errors
        np.testing.assert_allclose(json.loads(output.splitlines()[-1]), jl.fit(X, y, l2=1e-3).coef, atol=1e-4)


def test_two_processes_cross_validate_until_one_dies(coordinator, tmp_path):
    ends = run_together(*([*RUNS, "two_processes", tmp_path / index, coordinator, index] for index in "01"))
    assert ends[0][0] != 0
    for index in "01":
        results = pickle.loads((tmp_path / index).read_bytes())
        assert list(results) == ["empty", "verdict", "cv"], ends
        assert results["verdict"] == jl.Status.SEPARATED
        assert results["empty"] == 10
        path, scores, folds, X, y, weight = results["cv"]
        assert_within_tol(path, jl.sweep(*oracle.problem(), l2=sharded_runs.GRID))
        reference = jl.cross_validate(X, y, sample_weight=weight, l2=sharded_runs.GRID, folds=folds)
        np.testing.assert_allclose(scores, reference.scores, rtol=1e-3)


def test_shard_copies_the_callers_arrays():
    X, y = oracle.problem()
    X = X.astype(np.float32)
    before, sharded = X.copy(), jl.shard(X, y)[0]
    X[:] = 0
    np.testing.assert_array_equal(sharded[: len(X)], before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((sparse.eye_array(2), [0, 1]), "X is sparse"),
        ((pd.DataFrame({"a": list("xyxy")}), [0, 1, 0, 1]), "categorical columns"),
        ((np.eye(2), ["no", "yes"]), "y holds text"),
        ((np.eye(2), [0, 2**40]), r"y\[1\] is 1099511627776"),
        ((np.eye(2), [0, 1, 1]), "X has 2 rows"),
        ((np.eye(2), [0, 1], [1, -1]), r"sample_weight\[1\] is -1"),
        ((np.full((2, 2), np.nan), [0, 1]), "row 0, column 0"),
        ((np.zeros((0, 2)), []), "no rows on any process"),
        ((np.eye(2), [0, 1], None, "rows"), "mesh is a str"),
    ],
)
def test_shard_names_what_is_wrong(arguments, message):
    with pytest.raises(ValueError, match=message):
        jl.shard(*arguments)


def test_shard_refuses_traced_rows():
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(jl.shard)(np.eye(2), np.arange(2))
