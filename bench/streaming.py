"""A 10-strength sweep over a float32 file of 60 columns: mapped, in pieces, and loaded into memory.

Each row of the table comes from a fresh process, on whatever device JAX finds. The file is written to a
temporary folder and deleted afterwards. Where it fits the page cache, the disk's speed is not measured.
"""

import argparse
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.harness import format_seconds, isolated, print_table

COLUMNS = ["rows", "X", "time", "first call", "over in memory", "passes", "own memory", "gap", "device"]
WIDTH, PIECE = 60, 100_000
STRENGTHS = np.geomspace(1e-1, 1e-6, 10)


def write(folder: Path, rows: int) -> None:
    """Neighbouring columns are correlated 0.8."""
    rng = np.random.default_rng(0)
    lag = abs(np.subtract.outer(np.arange(WIDTH), np.arange(WIDTH)))
    mix, coef = np.linalg.cholesky(0.8**lag).T.astype(np.float32), rng.normal(size=WIDTH) / 4
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (rows, WIDTH))
    y = np.empty(rows, bool)
    for start in range(0, rows, PIECE):
        part = rng.standard_normal((min(PIECE, rows - start), WIDTH), np.float32) @ mix
        X[start : start + PIECE], y[start : start + PIECE] = part, part @ coef > rng.logistic(size=len(part))
    X.flush()
    np.save(folder / "y.npy", y)


class OwnMemory(threading.Thread):
    """The peak of the process's own memory. Linux's high-water mark would count the mapped file too."""

    peak_mb = 0.0

    def run(self) -> None:
        while True:
            status = Path("/proc/self/status").read_text()
            self.peak_mb = max(self.peak_mb, int(status.split("RssAnon:")[1].split()[0]) / 1000)
            time.sleep(0.02)


def measure(folder: Path, rows: int, form: str) -> Iterator[dict]:
    import jax

    import jaxlogreg as jl

    memory, passes = OwnMemory(daemon=True), []
    memory.start()
    X, y = np.load(folder / "X.npy", mmap_mode="r")[:rows], np.load(folder / "y.npy")[:rows]

    def pieces() -> Iterator[tuple]:
        passes.append(None)
        return ((X[start : start + PIECE], y[start : start + PIECE]) for start in range(0, rows, PIECE))

    data = (jl.Chunks(pieces),) if form == "Chunks" else (X if form == "memmap" else np.array(X), y)
    seconds = []
    for _ in range(2):
        passes.clear()
        began = time.perf_counter()
        path = jl.sweep(*data, l2=STRENGTHS, progress=False)
        seconds.append(time.perf_counter() - began)
    device = jax.devices()[0].device_kind
    yield {"seconds": seconds, "passes": len(passes), "mb": memory.peak_mb, "path": path, "device": device}


def table(folder: Path, sizes: list[int]) -> Iterator[dict[str, str]]:
    for rows in sizes:
        runs = {}
        for form in ("in memory", "memmap", "Chunks"):
            results, failure = isolated(measure, folder, rows, form)
            if failure:
                raise SystemExit(f"{form}, {rows:,} rows: {failure}")
            runs[form] = results[0]
        loaded = runs["in memory"]
        for form, run in runs.items():
            yield {
                "rows": f"{rows:,}",
                "X": form,
                "time": format_seconds(run["seconds"][1]),
                "first call": format_seconds(run["seconds"][0]),
                "over in memory": f"{run['seconds'][1] / loaded['seconds'][1]:.2f}x",
                # A memmap is read as often as the same rows in pieces, where the reading can be counted.
                "passes": "" if run is loaded else str(runs["Chunks"]["passes"]),
                "own memory": f"{run['mb']:,.0f} MB",
                "gap": f"{abs(run['path'].objective / loaded['path'].objective - 1).max():.0e}",
                "device": run["device"],
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1_000_000, 10_000_000])
    sizes = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), max(sizes))
        print_table(table(Path(folder), sizes), COLUMNS)


if __name__ == "__main__":
    # A fresh process finds `measure` by the name of its module, which `__main__` is not.
    from bench import streaming

    streaming.main()
