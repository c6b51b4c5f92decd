"""What every comparison needs: a fresh process, a clock with a cap, peak memory and a Markdown table."""

import contextlib
import os
import pickle
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# These hold OpenBLAS to an older kernel, which would slow the peers.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
MISSING_EXIT_CODE = 3
# Later protocols name modules that NumPy 1.26, which adelie needs, does not have.
PICKLE_PROTOCOL = 4


class Call(NamedTuple):
    result: Any
    seconds: float
    peak_mb: float  # of the whole process, input and imports included
    added_mb: float  # the part of the peak that the call added


def memory_mb(field: str) -> float:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].split()[0]) / 1000


def _clock(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def first_call(call: Callable[[], Any], cap: float) -> Call:
    """Measure one call. Past ``cap`` seconds the process ends, so use this inside `isolated`."""
    Path("/proc/self/clear_refs").write_text("5")  # Linux's way to reset the peak
    before = memory_mb("VmRSS")
    signal.setitimer(signal.ITIMER_REAL, cap)
    result, seconds = _clock(call)
    signal.setitimer(signal.ITIMER_REAL, 0)
    peak = memory_mb("VmHWM")
    return Call(result, seconds, peak, peak - before)


def median_seconds(call: Callable[[], Any], budget: float, earlier: Iterable[float] = ()) -> float:
    """The median of five calls and at least 0.3 s of them, or of fewer once ``budget`` seconds are spent."""
    times = list(earlier)
    while sum(times) < budget and (len(times) < 5 or sum(times) < 0.3):
        times.append(_clock(call)[1])
    return statistics.median(times)


def isolated(
    generator: Callable[..., Iterator], *args: Any, python: str = sys.executable, cap: float = 600
) -> tuple[list, str]:
    """Run a module-level generator in a fresh process with no compilation cache, for up to ``cap`` s.

    Returns what it yielded, and why it stopped early: "", "missing", "timed out" or "failed: ...".
    """
    environment = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "task").open("wb") as task:
            pickle.dump((generator, args), task, PICKLE_PROTOCOL)
        environment |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "TMPDIR": folder}
        failure = _supervise([python, "-m", "bench.harness", folder], environment, Path(folder, "log"), cap)
        return [pickle.loads(path.read_bytes()) for path in sorted(Path(folder).glob("*.yielded"))], failure


def _supervise(command: list[str], environment: dict[str, str], log: Path, cap: float) -> str:
    with log.open("w") as output:
        worker = subprocess.Popen(
            command,
            env=environment,
            cwd=Path(__file__).parents[1],
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        code = worker.wait(cap)
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)  # the worker's own children too
        worker.wait()
    last_line = log.read_text().strip().rpartition("\n")[2] or f"exit code {code}"
    return {0: "", MISSING_EXIT_CODE: "missing", -signal.SIGALRM: "timed out"}.get(
        code, f"failed: {last_line}"
    )


def _work(folder: Path) -> None:
    try:
        with (folder / "task").open("rb") as task:
            generator, args = pickle.load(task)
        for number, value in enumerate(generator(*args)):
            (folder / f"{number:06}.yielded").write_bytes(pickle.dumps(value, PICKLE_PROTOCOL))
    except ModuleNotFoundError:
        sys.exit(MISSING_EXIT_CODE)


def format_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def print_table(rows: Iterable[dict[str, str]], columns: Sequence[str]) -> None:
    """Print a Markdown table, each row as soon as it arrives."""
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    for row in rows:
        cells = (row.get(column, "").replace("|", r"\|") for column in columns)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
