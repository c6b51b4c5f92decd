"""Time the named workloads beside the peers. The table goes to stdout, each contender's time to stderr."""

import argparse

from bench import ours, peers
from bench.datasets import MissingData
from bench.harness import print_table
from bench.problem import Problem
from bench.race import Entry, Race, argument_parser, ladder, plausible_peers
from bench.workloads import WORKLOADS

COLUMNS = [
    "workload",
    "jaxlogreg",
    "under jit",
    "fastest peer",
    "ratio",
    "target",
    "gap",
    "first call",
    "peak memory",
]


def _other_peers(problem: Problem) -> list[Entry]:
    takes_skglm = problem.classes == 2 and not problem.replicates
    skglm = [ladder(peers.skglm, [1e-3, 1e-4, 1e-5, 1e-6, 1e-8])] if takes_skglm else []
    return plausible_peers(problem, float32=False) + skglm


def _row(name: str, options: argparse.Namespace) -> dict[str, str]:
    workload = WORKLOADS[name]
    row = {"workload": name, "target": f"{workload.target}x"}
    try:
        problem = workload.problem()
    except MissingData as error:
        return row | {"jaxlogreg": str(error)}
    race = Race(problem, cap=60, budget=options.budget, adelie_python=options.adelie_python)
    host = race.run(Entry(ours.host))
    jit = race.run(Entry(ours.jit)) if problem.verb in ours.JITTABLE_VERBS and not options.no_jit else None
    if not options.no_peers:
        for entry in workload.fastest + (_other_peers(problem) if options.all_peers else []):
            race.run(entry)
    return row | race.row(host) | {"under jit": race.time(jit) if jit else ""}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--all-peers", action="store_true", help="add the peers that are not the fastest")
    parser.add_argument("--no-jit", action="store_true", help="leave out the call under jax.jit")
    parser.add_argument(
        "--budget", type=float, default=8, help="seconds of repeated calls for each contender"
    )
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}; choose from {', '.join(WORKLOADS)}")
    print_table((_row(name, options) for name in options.workloads or WORKLOADS), COLUMNS)


if __name__ == "__main__":
    main()
