"""How time and memory grow with ten times the rows, entries or strengths, and over many fits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bench import harness, ours
from bench.cells import Generated
from bench.harness import format_seconds, print_table
from bench.problem import Problem, largest_l1

COLUMNS = ["ten times the", "penalty", "time", "growth", "added memory", "its growth"]


class Size(NamedTuple):
    rows: int
    columns: int
    strengths: int
    row_entries: int = 0  # 0 for a dense X

    def problem(self, penalty: str) -> Problem:
        rng, data = (
            np.random.default_rng(0),
            Generated(self.rows, self.columns, self.row_entries > 0, 2, False, False),
        )
        shape, density = (self.rows, self.columns), self.row_entries / self.columns
        X = (
            sparse.random_array(shape, density=density, format="csr", rng=rng)
            if density
            else data.design(rng)
        )
        y = data.labels(rng, X)
        decay = np.geomspace(1, 0.05, self.strengths)
        return Problem(X, y, *((0, 1e-2 * decay**2) if penalty == "L2" else (largest_l1(X, y) * decay, 0)))


GROWTHS = {
    "rows, from 50,000 x 50": (Size(50_000, 50, 20), Size(500_000, 50, 20)),
    "entries, from 400,000": (Size(20_000, 5_000, 20, 20), Size(20_000, 5_000, 20, 200)),
    "strengths, from 100": (Size(20_000, 100, 100), Size(20_000, 100, 1_000)),
}


def _measure(size: Size, penalty: str) -> Iterator[tuple[float, float]]:
    call = ours.host(size.problem(penalty))
    added = harness.first_call(call, 120).added_mb
    yield harness.median_seconds(call, 2), added


def _rows() -> Iterator[dict[str, str]]:
    for name, sizes in GROWTHS.items():
        for penalty in ("L2", "L1"):
            times, memory = zip(
                *(harness.isolated(_measure, size, penalty)[0][0] for size in sizes), strict=True
            )
            cells = [" to ".join(map(format_seconds, times)), f"{times[1] / times[0]:.1f}x"]
            cells += [f"{memory[0]:.0f} to {memory[1]:.0f} MB", f"{memory[1] / memory[0]:.1f}x"]
            yield dict(zip(COLUMNS, [name, penalty, *cells], strict=True))


def _repeated_fits(count: int) -> Iterator[float]:
    """The process's memory after each tenth of some fits on new data."""
    import jaxlogreg as jl

    rng = np.random.default_rng(0)
    for _ in range(10):
        for _ in range(count // 10):
            jl.fit(rng.standard_normal((2_000, 30)), rng.random(2_000) < 0.5, l2=rng.random())
        yield harness.memory_mb("VmRSS")


def main() -> None:
    print_table(_rows(), COLUMNS)
    first, *_, last = harness.isolated(_repeated_fits, 500)[0]
    print(f"\nThe process holds {first:.0f} MB after 50 fits, and {last:.0f} MB after 500.")


if __name__ == "__main__":
    # Run under its own name, so that the workers can import what they are sent.
    from bench import scaling

    scaling.main()
