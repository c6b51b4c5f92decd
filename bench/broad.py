"""The broad benchmark: a seeded sample of problems, each against its fastest accurate peer."""

import argparse
import statistics
from collections.abc import Iterator

from bench import ours
from bench.cells import Cell, sample_cells
from bench.datasets import MissingData
from bench.harness import print_table
from bench.race import Entry, Race, argument_parser, plausible_peers

COLUMNS = ["cell", "data", "penalty", "call", "jaxlogreg", "fastest peer", "ratio", "gap", "first call"]


def _race(cell: Cell, options: argparse.Namespace) -> tuple[dict[str, str], float | None]:
    try:
        problem = cell.problem()
    except MissingData as error:
        return {"jaxlogreg": str(error)}, None
    race = Race(problem, cap=options.cap, budget=1, adelie_python=options.adelie_python)
    outcome = race.run(Entry(getattr(ours, cell.interface)))
    if not options.no_peers:
        if cell.interface == "jit" or (cell.interface, cell.verb) == ("estimator", "cross_validate"):
            race.run(Entry(ours.host))  # gives the peers a float64 objective to match at every strength
        for entry in plausible_peers(problem, float32=cell.well_conditioned):
            race.run(entry)
    return race.row(outcome), race.ratio(outcome)


def _chart(ratios: dict[str, float], path: str) -> None:
    from matplotlib.figure import Figure

    labels = sorted(ratios, key=ratios.get)
    axes = Figure(figsize=(10, 1 + 0.22 * len(labels)), layout="constrained").subplots()
    colours = ["tab:blue" if ratios[label] >= 1 else "tab:red" for label in labels]
    axes.barh(labels, [ratios[label] - 1 for label in labels], left=1, color=colours)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Fastest peer's time over jaxlogreg's", ymargin=0.01)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(axis="y", labelsize=8)
    axes.figure.savefig(path)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seed", type=int, required=True, help="chooses the cells and their data")
    parser.add_argument("--cells", type=int, default=40, help="how many cells to sample")
    parser.add_argument("--only", type=int, nargs="+", metavar="CELL", help="run only the cells so numbered")
    parser.add_argument("--cap", type=float, default=5, help="seconds allowed for one call of a peer")
    parser.add_argument("--chart", metavar="FILE", help="write a chart of the ratios, such as broad.svg")
    options = parser.parse_args()
    numbered = enumerate(sample_cells(options.seed, options.cells))
    cells = {number: cell for number, cell in numbered if not options.only or number in options.only}
    ratios = {}

    def rows() -> Iterator[dict[str, str]]:
        for number, cell in cells.items():
            call = f"{cell.verb}, {cell.interface}"
            row, ratio = _race(cell, options)
            if ratio:
                ratios[f"{cell.data}; {cell.penalty}; {call} ({number})"] = ratio
            yield row | {"cell": str(number), "data": str(cell.data), "penalty": cell.penalty, "call": call}

    print_table(rows(), COLUMNS)
    print(f"\n{len(ratios)} of {len(cells)} cells have a ratio.")
    if ratios:
        mean, losses = statistics.geometric_mean(ratios.values()), sum(r < 1 for r in ratios.values())
        print(
            f"Geometric mean {mean:.2f}x, lowest {min(ratios.values()):.2f}x, {losses} slower than the peer."
        )
        if options.chart:
            _chart(ratios, options.chart)


if __name__ == "__main__":
    main()
