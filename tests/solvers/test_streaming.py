import itertools
import signal
import sqlite3
import threading
import time
import tracemalloc

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import sparse

import jaxlogreg as jl
from jaxlogreg._design import device
from jaxlogreg._design.relay import Relay
from tests import oracle

# More rows than one block or the kept sample holds.
N = 40_000
GRID = np.geomspace(1e-1, 1e-6, 10)
X, Y = oracle.problem(n=N)


class Source:
    """Pieces of the given sizes, over and over, with a count of the passes."""

    def __init__(self, *arrays, sizes=(7001, 0, 1, 300)):
        self.arrays, self.sizes, self.passes = arrays, sizes, 0

    def __call__(self):
        self.passes += 1
        ends = itertools.accumulate(itertools.cycle(self.sizes), initial=0)
        for start, stop in itertools.pairwise(ends):
            if start >= self.arrays[0].shape[0]:
                return
            yield tuple(array[start:stop] for array in self.arrays)


def chunks(*arrays, **keywords):
    return jl.Chunks(Source(*arrays, **keywords))


def assert_within_tol(fit, reference, atol=1e-3):
    assert np.all(fit.converged)
    np.testing.assert_allclose(fit.objective, reference.objective, rtol=1e-8)
    oracle.assert_same_fit(fit, reference, atol)


def sweep(*data, **keywords):
    return jl.sweep(*data, l2=GRID, **keywords)


@pytest.fixture(scope="module")
def path():
    return sweep(X, Y)


def test_a_sweep_of_pieces_takes_few_passes(path):
    source = Source(X, Y)
    assert_within_tol(sweep(jl.Chunks(source)), path)
    assert source.passes <= 8


def test_sorted_pieces_of_other_sizes_compile_nothing_new(path, caplog):
    order = np.argsort(Y, kind="stable")
    sweep(chunks(X[order], Y[order]))
    with jax.log_compiles():
        fit = sweep(chunks(X[order], np.array(["no", "yes"])[Y[order]], sizes=(13, 0, 0, 9000)))
    assert_within_tol(fit, path)
    assert fit.classes.tolist() == ["no", "yes"]
    assert "Compiling" not in caplog.text


def test_awkward_columns_rare_classes_weights_and_an_offset():
    rng, awkward = np.random.default_rng(1), X * [1, 1e-12, 1, 0, 0, 1] + [0, 0, 1e9, 0, 5, 0]
    awkward[-8:, 3] = 1
    y = rng.random(N) < 0.002 * np.exp(X[:, 0])
    y[-3:] = True
    weight, offset = oracle.frequencies(N) * (np.arange(N) > 20_000), rng.normal(size=N)
    keywords = {"offset": offset, "standardize": True, "class_weight": {True: 2}}
    fit = sweep(chunks(awkward, y, weight), **keywords)
    reference = sweep(awkward, y, sample_weight=weight, **keywords)
    assert fit.converged.all()

    def objective(fit):
        """In float64: so few positive rows do not average out the float32 rounding in `fit.objective`."""
        moved, rows = awkward - awkward[0], weight * (1 + y) / (weight * (1 + y)).sum()
        logits = moved @ fit.coef.T + (fit.intercept + fit.coef @ awkward[0]) + offset[:, None]
        ridge = fit.l2 * (fit.coef**2 @ (rows @ (moved - rows @ moved) ** 2))
        return rows @ (np.logaddexp(0, logits) - y[:, None] * logits) + ridge

    np.testing.assert_allclose(objective(fit), objective(reference), rtol=1e-8)


def test_softmax_with_l1_from_sparse_and_dense_pieces():
    dense, y = oracle.problem(3, n=N, density=0.3)
    dense[:, 0] = 100 + X[:, 1]

    def mixed():
        for number, (part, labels) in enumerate(Source(dense, y)()):
            yield part if number % 3 else sparse.coo_array(part), labels

    fit = jl.fit(jl.Chunks(mixed), l1=3e-3)
    oracle.assert_optimal(fit, dense - [100, 0, 0, 0, 0, 0], y, offset=100 * fit.coef[0])
    assert (fit.coef == 0).any()


def test_wide_sparse_pieces_with_one_long_row():
    rng = np.random.default_rng(0)
    wide = sparse.random_array((600, 5000), density=0.002, format="lil", rng=rng)
    wide[7] = rng.random(5000)
    wide, y = wide.tocsr(), rng.random(600) < 0.4
    oracle.assert_optimal(jl.fit(chunks(wide, y, sizes=(250,)), l2=1e-3), wide, y, 1e-5)


def test_frames_get_one_encoding_though_each_piece_has_few_levels():
    colour = np.sort(np.array(["red", "green", "blue"])[np.arange(N) % 3])[::-1]
    frame = pd.DataFrame(X[:, :4], columns=list("abcd")).assign(colour=colour)
    y = pd.Series(pd.Categorical.from_codes(Y, ["low", "high"]))
    fit, reference = sweep(chunks(frame, y)), sweep(frame, y)
    assert_within_tol(fit, reference)
    assert fit.feature_names == (*"abcd", "colour[green]", "colour[red]")
    assert fit.classes.tolist() == ["low", "high"]


@pytest.mark.parametrize("scoring", ["log_loss", "auc"])
def test_cross_validation_of_pieces(scoring):
    source, keywords = Source(X, Y, oracle.frequencies(N)), {"l2": GRID[:4], "folds": 2, "scoring": scoring}
    cv = jl.cross_validate(jl.Chunks(source), **keywords)
    reference = jl.cross_validate(X, Y, sample_weight=oracle.frequencies(N), **keywords)
    assert_within_tol(cv.path, reference.path)
    np.testing.assert_allclose(cv.scores, reference.scores, rtol=1e-5)
    if scoring == "log_loss":
        np.testing.assert_allclose(cv.proba, reference.proba, atol=1e-4)
    assert source.passes <= 12


def test_separation_in_pieces_names_its_column():
    separated = X.copy()
    separated[:, 2] = 0
    separated[np.flatnonzero(Y)[-5:], 2] = 1
    with pytest.raises(jl.SeparationError, match=r"\b2\b"):
        jl.fit(chunks(separated, Y))


@pytest.mark.usefixtures("small_blocks")
def test_a_memmap_is_fitted_and_predicted_without_a_copy(tmp_path):
    tall, y = oracle.problem(n=200_000, d=120)
    np.save(tmp_path / "X.npy", tall.astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")

    def fit_and_predict():
        fit = jl.fit(mapped, y, l2=1e-3)
        return fit, fit.decision_function(mapped)

    fit_and_predict()
    tracemalloc.start()
    fit, logits = fit_and_predict()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 2
    oracle.assert_optimal(fit, tall, y)
    np.testing.assert_allclose(logits, tall @ fit.coef + fit.intercept, atol=1e-5)


def test_a_source_may_reuse_its_buffer_use_jax_and_belong_to_its_thread(path):
    connection, buffer = sqlite3.connect(":memory:"), np.empty((1000, X.shape[1]))

    def pieces():
        for part, labels in Source(X, Y, sizes=(1000,))():
            connection.execute("select 1")
            assert (jax.numpy.ones(2) + 1).dtype == np.float32
            buffer[:] = part
            yield buffer, labels

    assert_within_tol(sweep(jl.Chunks(pieces)), path)
    connection.close()


def test_the_progress_bar_shows_the_passes(capsys):
    # The bar is drawn at most ten times a second.
    sweep(spoiled(1, lambda pieces: time.sleep(0.11) or pieces), progress=True)
    assert "pass 2" in capsys.readouterr().err


def spoiled(from_pass, spoil):
    """`spoil` changes the list of pieces on one pass and those after it."""
    source = Source(X, Y, sizes=(10_000,))

    def pieces():
        sound = list(source())
        return spoil(sound) if source.passes >= from_pass else sound

    return jl.Chunks(pieces)


def failing(pieces):
    yield from pieces[:2]
    raise OSError("the disk has gone")


@pytest.mark.parametrize("from_pass", [1, 2, 4])
def test_an_error_of_the_source_reaches_the_caller(from_pass, capfd):
    with pytest.raises(OSError, match="the disk has gone") as raised:
        sweep(spoiled(from_pass, failing), progress=False)
    assert "piece 2" in raised.value.__notes__[0]
    assert not capfd.readouterr().err


@pytest.mark.parametrize("from_pass", [2, 4])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda pieces: [], "40,000 rows on one pass, and 0 on a later"),
        (lambda pieces: pieces[:-1], "and 30,000 on a later"),
        (lambda pieces: pieces + pieces[:1], "and more on a later"),
        (lambda pieces: pieces[::-1], "other values of X"),
        (lambda pieces: [*pieces[:3], (np.nextafter(pieces[3][0], 9), pieces[3][1])], "other values of X"),
        (lambda pieces: [(part, 1 - y) for part, y in pieces], "other values of y"),
        (lambda pieces: [(part[:, 1:], y) for part, y in pieces], "5 columns, but the first piece had 6"),
    ],
)
def test_a_source_that_changes_gives_no_fit(from_pass, spoil, message):
    with pytest.raises(ValueError, match=message):
        sweep(spoiled(from_pass, spoil))


@pytest.fixture
def ctrl_c():
    """A function that interrupts this process after some seconds."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    alarm = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, alarm)
    signal.signal(signal.SIGINT, handler)


def test_ctrl_c_stops_a_stalled_pass_and_leaves_the_library_usable(path, ctrl_c):
    def stalled(pieces):
        yield pieces[0]
        ctrl_c(0.05)
        time.sleep(600)

    with pytest.raises(KeyboardInterrupt):
        sweep(spoiled(4, stalled))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("jaxlogreg-stream")]
    assert_within_tol(sweep(chunks(X, Y)), path)


def test_ctrl_c_stops_a_long_call_in_memory(path, ctrl_c):
    ctrl_c(0.5)
    with pytest.raises(KeyboardInterrupt):
        jl.sweep(X, Y, l2=np.geomspace(1e-1, 1e-6, 200_000), progress=False)
    assert_within_tol(sweep(X, Y), path)


def test_reading_goes_on_while_a_piece_is_worked_on():
    relay, second_is_read = Relay(), threading.Event()

    def source():
        yield "first"
        second_is_read.set()
        yield "second"

    assert relay.run(lambda: [second_is_read.wait(60) for _ in relay.iterate(source())]) == [True, True]


@pytest.mark.parametrize("keywords", [{"history": True}, {"solver": optax.sgd(0.1)}])
def test_what_needs_all_rows_at_once_is_refused(keywords):
    with pytest.raises(ValueError, match="needs X in memory"):
        jl.fit(chunks(X, Y), **keywords)


def test_an_accelerators_block_sizes_give_the_same_fits(path, monkeypatch):
    monkeypatch.setattr(device, "CPU", device.ACCELERATOR)
    assert_within_tol(sweep(chunks(X, Y)), path)


def test_every_product_asks_for_full_precision(monkeypatch):
    """Without this, a GPU would round float32 factors to TF32."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    program = jax.jit(lambda X, y: sweep(X, y, standardize=True).predict_proba(X)).lower(X, Y).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
