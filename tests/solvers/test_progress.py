import sys

import jax.monitoring
import optax
import pytest

import jaxlogreg as jl
from jaxlogreg._solvers import progress
from tests import oracle


@pytest.mark.parametrize(
    ("show", "seconds", "compiling", "appears"),
    [(None, 1, 0, False), (None, 9, 0, True), (None, 9, 8, False), (True, 0, 0, True), (False, 9, 0, False)],
)
def test_the_bar_appears_once_the_solving_itself_is_long(
    monkeypatch, capsys, show, seconds, compiling, appears
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress.time, "monotonic", lambda: 0)
    with progress.Progress(7, show) as bar:
        monkeypatch.setattr(progress.time, "monotonic", lambda: seconds)
        jax.monitoring.record_event_duration_secs("/jax/core/compile/backend_compile_duration", compiling)
        bar.update(2, "")
    assert ("2/7" in capsys.readouterr().err) == appears


@pytest.mark.parametrize(
    ("has_prompt", "is_replaced", "appears"),
    [(False, False, False), (False, True, False), (True, False, False), (True, True, True)],
    ids=["pipe", "log", "prompt with a pipe", "notebook"],
)
def test_away_from_a_terminal_the_bar_appears_only_in_a_notebook(
    monkeypatch, capsys, has_prompt, is_replaced, appears
):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    monkeypatch.delattr(sys, "ps1", raising=False)
    if has_prompt:
        monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    if not is_replaced:
        monkeypatch.setattr(sys, "__stderr__", sys.stderr)
    with progress.Progress(7, None) as bar:
        bar.update(2, "")
    assert bool(capsys.readouterr().err) == appears


def test_a_batch_counts_its_fits(capsys):
    jl.sweep(*oracle.problem(), l2=[1, 0.1, 0.01], progress=True)
    assert "/3" in capsys.readouterr().err


def test_an_endless_run_comes_back_between_rounds_to_be_interrupted(monkeypatch):
    notes = []

    def interrupt(self, finished, note):
        notes.append(note)
        if sum(note.startswith("step") for note in notes) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.Progress, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jl.fit(*oracle.problem(), solver=optax.sgd(1e-9), max_steps=10**9)
    assert notes[-1].endswith("of 1,000,000,000")
