"""Runs contenders on one problem, each in its own process, and finds the fastest accurate one."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from bench import harness, peers
from bench.harness import format_seconds
from bench.problem import ALLOWED_GAP, Problem, Timed, Verdict, gap, judge

CORES = len(os.sched_getaffinity(0))
COMPILATION_SECONDS = 60


class Entry(NamedTuple):
    """A contender, and the settings to try in turn until one is accurate."""

    contender: Callable[..., Timed]
    rungs: tuple[dict[str, Any], ...] = ({},)

    @property
    def name(self) -> str:
        return self.contender.__name__.replace("_", "-")

    @property
    def is_ours(self) -> bool:
        return self.contender.__module__ != peers.__name__


class Attempt(NamedTuple):
    settings: dict[str, Any]
    seconds: float
    first: harness.Call  # its result is the judge's verdict


class Outcome(NamedTuple):
    entry: Entry
    attempt: Attempt | None  # the last one
    failure: str

    @property
    def label(self) -> str:
        settings = self.attempt.settings if self.attempt else self.entry.rungs[0]
        return " ".join(
            [
                self.entry.name,
                *(
                    f"{name}={value:.2g}" if name.endswith("tol") else f"{name}={value}"
                    for name, value in settings.items()
                ),
            ]
        )

    @property
    def verdict(self) -> Verdict:
        return self.attempt.first.result


def ladder(peer: Callable[..., Timed], tolerances: Iterable[float], **settings: Any) -> Entry:
    """A peer at each tolerance in turn. The setting ``threads`` limits BLAS and OpenMP."""
    return Entry(peer, tuple(settings | {"tol": tol} for tol in tolerances))


def _attempts(problem: Problem, entry: Entry, best: Any, cap: float, budget: float) -> Iterator[Attempt]:
    compiles = entry.is_ours or entry.contender is peers.skglm
    for settings in entry.rungs:
        call = entry.contender(
            problem, **{name: value for name, value in settings.items() if name != "threads"}
        )
        with threadpool_limits(settings.get("threads")):
            first = harness.first_call(call, cap + compiles * COMPILATION_SECONDS)
            first = first._replace(result=judge(problem, first.result()))
            if settings is entry.rungs[-1] or gap(first.result.objective, best) <= ALLOWED_GAP:
                yield Attempt(
                    settings, harness.median_seconds(call, budget, [] if compiles else [first.seconds]), first
                )
                return


@dataclass
class Race:
    """Run jaxlogreg first: each peer tightens its tolerance until it matches the best objective so far."""

    problem: Problem
    cap: float  # seconds for one call, compilation aside
    budget: float  # seconds of repeated calls
    adelie_python: str = sys.executable
    best: Any = np.inf
    outcomes: list[Outcome] = field(default_factory=list)

    def run(self, entry: Entry) -> Outcome:
        python = self.adelie_python if entry.contender in (peers.adelie, peers.glum) else sys.executable
        # A peer that takes much longer than the leader has lost.
        leader = None if entry.is_ours else self.fastest_peer()
        cap = min(self.cap, 2 * leader.attempt.seconds + 0.5) if leader else self.cap
        attempts, failure = harness.isolated(
            _attempts, self.problem, entry, self.best, cap, self.budget, python=python
        )
        outcome = Outcome(entry, attempts[0] if attempts else None, failure)
        if outcome.attempt:
            self.best = np.fmin(self.best, outcome.verdict.objective)
        self.outcomes.append(outcome)
        print(f"  {outcome.label}: {self.time(outcome)}", file=sys.stderr, flush=True)
        return outcome

    def gap(self, outcome: Outcome) -> float:
        return gap(outcome.verdict.objective, self.best) if outcome.attempt else np.inf

    def counts(self, outcome: Outcome) -> bool:
        return self.gap(outcome) <= ALLOWED_GAP

    def time(self, outcome: Outcome) -> str:
        """The time, or why it does not count."""
        if not outcome.attempt:
            return outcome.failure
        seconds = format_seconds(outcome.attempt.seconds)
        return seconds if self.counts(outcome) else f"inaccurate ({seconds}, gap {self.gap(outcome):.0e})"

    @property
    def peers(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.entry.is_ours]

    def fastest_peer(self) -> Outcome | None:
        return min(filter(self.counts, self.peers), key=lambda peer: peer.attempt.seconds, default=None)

    def ratio(self, ours: Outcome) -> float | None:
        """The fastest peer's time over ours. If the peers ran out of time, the cap gives a lower bound."""
        if not self.counts(ours):
            return None
        if leader := self.fastest_peer():
            return leader.attempt.seconds / ours.attempt.seconds
        return self.cap / ours.attempt.seconds if any(p.failure == "timed out" for p in self.peers) else None

    def row(self, ours: Outcome) -> dict[str, str]:
        """The table's cells for one of our outcomes."""
        row, leader = {"jaxlogreg": self.time(ours)}, self.fastest_peer()
        absent = [peer for peer in self.peers if not leader or peer.failure == "missing"]
        names = [f"{peer.entry.name} {self.time(peer)}" for peer in ([leader] if leader else []) + absent]
        row["fastest peer"] = "; ".join(names)
        if ratio := self.ratio(ours):
            row["ratio"] = f"{'' if leader else '> '}{ratio:.2f}x"
        if ours.attempt:
            first = ours.attempt.first
            row["gap"] = f"{self.gap(ours):.0e}" if any(peer.attempt for peer in self.peers) else ""
            row["first call"] = format_seconds(first.seconds)
            row["peak memory"] = f"{first.peak_mb:.0f} MB (+{first.added_mb:.0f})"
            if leader and ours.verdict.scores is not None:
                row["gap"] += f" (scores {abs(ours.verdict.scores / leader.verdict.scores - 1).max():.0e})"
        return row


def plausible_peers(problem: Problem, float32: bool) -> list[Entry]:
    """Peers that suit the shape and penalty, likeliest winner first; ``float32`` is for loose tolerances."""
    n, d = problem.X.shape
    binary, dense = problem.classes == 2, not sparse.issparse(problem.X)
    narrow = d * (problem.classes - 1) <= min(n / 2, 500)
    threads = CORES if problem.X.size > 500_000 else 1

    def rungs(peer: Callable[..., Timed], loose: list[float], tight: list[float], **settings: Any) -> Entry:
        quick = ladder(peer, loose, dtype="float32" if float32 else "float64", **settings)
        return Entry(peer, quick.rungs + ladder(peer, tight, **settings).rungs)

    def scikit_learn(solver: str) -> Entry:
        return rungs(
            peers.scikit_learn, [1e-3, 1e-4, 1e-5], [1e-6, 1e-7, 1e-9], solver=solver, threads=threads
        )

    glmnet = ladder(peers.glmnet, [1e-6, 1e-7, 1e-8, 1e-9, 1e-11, 1e-13])
    adelie = rungs(peers.adelie, [1e-6, 1e-7, 1e-8], [1e-9, 1e-11], n_threads=threads)
    adelie = Entry(peers.adelie, (*adelie.rungs, {"tol": 1e-13, "irls_tol": 1e-10, "n_threads": threads}))
    if not problem.l1.any():
        newton = scikit_learn("newton-cholesky" if narrow else "newton-cg")
        return [newton, adelie if binary else scikit_learn("lbfgs"), glmnet]
    descent = scikit_learn("newton-cd-gram" if narrow and dense else "newton-cd")
    if not binary:
        return [glmnet, descent, scikit_learn("saga")]
    glum = ladder(peers.glum, [1e-2, 1e-3, 1e-4, 1e-5, 1e-7], threads=threads)
    return [adelie, glmnet, descent, glum] if narrow and dense else [adelie, glmnet, descent]


def argument_parser(description: str) -> argparse.ArgumentParser:
    """The options that every race takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--no-peers", action="store_true", help="time only jaxlogreg")
    parser.add_argument(
        "--adelie-python",
        default=os.environ.get("ADELIE_PYTHON", sys.executable),
        help="the interpreter of an environment with adelie and glum (default: $ADELIE_PYTHON, or this one)",
    )
    return parser
