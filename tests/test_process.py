"""What the library does to the process that it runs in."""

import gc
import pickle
import runpy
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.monitoring
import numpy as np
import optax
import pytest

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem()


@pytest.fixture
def compiled():
    """A list that grows by one for each program compiled, or fetched from the persistent cache."""
    events = []

    def note(event, duration_secs, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(note)
    jax.jit(lambda x: x + 1)(1)
    assert events.pop()
    yield events
    jax.monitoring.unregister_event_duration_listener(note)


def many_fits(count):
    for step in range(count):
        rows = len(X) - step % 20
        assert jl.fit(X[:rows], Y[:rows], l2=0.99**step).converged


def test_fits_in_a_loop_compile_nothing_more_and_keep_no_memory(compiled):
    many_fits(20)
    assert len(compiled) <= 3
    compiled.clear()
    gc.collect()
    arrays = len(jax.live_arrays())
    tracemalloc.start()
    many_fits(500)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert not compiled
    assert len(jax.live_arrays()) <= arrays
    # NumPy's own small caches level off at about 150 kB.
    assert kept < 250_000


def test_new_data_and_strengths_reuse_the_programs_of_every_verb(compiled):
    optimizer = optax.sgd(1.0)

    def use_everything(seed):
        (X, y), grid = oracle.problem(seed=seed), np.logspace(0, -3, 30) / (1 + seed)
        jl.sweep(X, y, l1=grid).predict(X)
        jl.cross_validate(X, y, l2=grid, seed=seed)
        jl.bootstrap(X, y, l2=grid[9], num=40, seed=seed)
        fit = jl.fit(X, y, l2=grid[9], solver=optimizer, tol=1e-6 / (1 + seed), max_steps=500 + seed)
        jl.gradient(fit.params, X, y, l2=grid[9])

    use_everything(0)
    assert len(compiled) <= 12
    compiled.clear()
    use_everything(1)
    assert not compiled


def test_eager_jax_calls_compile_whole_steps_and_not_single_operations(compiled):
    rows, labels = jax.device_put(oracle.problem(d=5))
    path = jl.sweep(rows, labels, l2="auto", standardize=True)
    path[50].predict_proba(rows), path[50].score(rows, labels)
    assert len(compiled) <= 12


def test_threads_give_the_results_of_calls_in_turn():
    def work(seed):
        X, y = oracle.problem(2 + seed % 2, seed=seed)
        return jl.sweep(X, y, l2=[0.1, 0.01]).coef

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, range(16)))
    for seed, coef in enumerate(together):
        np.testing.assert_array_equal(coef, work(seed), strict=True)


def test_fitting_and_pickling_change_no_setting_and_keep_float64():
    before = dict(jax.config.values)
    fit = jl.fit(X, Y, l2=0.01)
    loaded = pickle.loads(pickle.dumps(fit))
    assert jax.config.values == before
    assert loaded.coef.dtype == np.float64
    np.testing.assert_array_equal(loaded.predict_proba(X), fit.predict_proba(X), strict=True)


def test_importing_changes_no_setting_and_loads_nothing_heavy():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxlogreg
assert all(jax.config.values[name] == value for name, value in before.items())
print(*{"optax", "blackjax", "pandas", "sklearn", "matplotlib", "scipy.stats"} & set(sys.modules), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""


def test_the_demonstration_runs(capsys):
    runpy.run_module("jaxlogreg", run_name="__main__")
    printed = capsys.readouterr().out
    assert "Best strength: l2 = " in printed
    assert float(printed.split()[-1]) < 1e-14
