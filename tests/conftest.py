"""Settings for every test: strict JAX, one compilation cache a run, and skips where public data is absent."""

import os
import tempfile
from pathlib import Path

import jax
import pytest

from bench.datasets import MissingData
from jaxlogreg._design import device
from jaxlogreg._solvers import host

os.environ.setdefault("JAXLOGREG_DATA", str(Path(__file__).parents[2] / "shared" / "data"))


def pytest_configure(config):
    # The library has to work for callers who turn these on.
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    jax.config.update("jax_numpy_rank_promotion", "raise")

    # Nearly all of the suite's time is compilation, and optimized code gains small inputs nothing.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

    # Workers and subprocesses inherit the folder, so a program that one of them compiled serves all.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="jaxlogreg-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.03)


@pytest.fixture
def small_blocks(monkeypatch):
    """A CPU's sizes on any device, so that modest data fill several blocks."""
    monkeypatch.setattr(device, "ACCELERATOR", device.CPU)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except MissingData as error:
        pytest.skip(str(error))


# Fixtures load data too.
pytest_runtest_setup = pytest_runtest_call


def pytest_xdist_auto_num_workers(config):
    """Workers take seconds to start, so only the whole suite gets them."""
    return 0 if config.option.file_or_dir else None


@pytest.fixture
def stages_run(monkeypatch):
    """The stages that host calls go through, in order."""
    stages, run = [], host.Driver._run

    def recorded(driver, stage, *rest):
        stages.append(stage)
        run(driver, stage, *rest)

    monkeypatch.setattr(host.Driver, "_run", recorded)
    return stages
