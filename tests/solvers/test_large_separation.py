"""Beyond the size of the test on the cone, a verdict on separation still rests on a proof."""

import collections

import jax
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from scipy import sparse, special

import jaxlogreg as jl
from bench import reference, stress
from bench.hard_problems import Kind, make_case
from jaxlogreg._solvers import balance, separation
from jaxlogreg._solvers.cone import Labelled, Undecided

pytestmark = pytest.mark.filterwarnings("ignore::jaxlogreg.ConvergenceWarning")


@pytest.fixture
def without_the_cone(monkeypatch):
    monkeypatch.setattr(separation, "_FEW_PARAMETERS", 0)
    monkeypatch.setattr(separation, "_MOST_PARAMETERS", 0)


def fixed_effects(levels=4200, each=8):
    """A factor without its first level, in which every other level has both classes."""
    rng, rows = np.random.default_rng(0), np.arange(levels * each)
    level, x = rows % levels, rng.normal(size=(len(rows), 1))
    y = np.where(rows < 2 * levels, rows < levels, rng.random(len(rows)) < special.expit(3 * x[:, 0]))
    X = sparse.hstack([sparse.csr_array((np.ones(len(rows)), (rows, level)))[:, 1:], x], "csr")
    return X, y & (level > 0)


@pytest.mark.parametrize("is_traced", [False, True])
def test_one_light_row_decides_among_thousands_of_parameters(is_traced):
    """The first level has one class, which the intercept and all the other levels together set apart."""
    X, y = fixed_effects()
    weight = np.where(np.arange(len(y)) == 0, 1e-9, 1)

    def status(y):
        return jl.sweep(BCOO.from_scipy_sparse(X) if is_traced else X, y, sample_weight=weight).status

    status = jax.jit(status) if is_traced else status
    assert status(y) == jl.Status.SEPARATED
    y[0] = True
    assert status(y) != jl.Status.SEPARATED if is_traced else status(y) == jl.Status.CONVERGED


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", [Kind(digits=2), Kind(classes=3), Kind(classes=3, fit_intercept=False)])
def test_a_proof_agrees_with_a_linear_program_even_with_no_solver_to_start_it(kind, as_matrix):
    verdicts = collections.Counter()
    for seed in range(40):
        case = make_case(kind, seed)
        rows, belongs = np.flatnonzero(case.keywords["sample_weight"]), reference.shares_of(case) > 0
        try:
            data = Labelled(as_matrix(case.X), rows, belongs, kind.fit_intercept)
            verdict = balance.is_separated(data, np.ones(belongs.shape))
        except Undecided:
            continue
        assert verdict == reference.is_separated(case), seed
        verdicts[verdict] += 1
    assert min(verdicts[True], verdicts[False]) >= 5


@pytest.mark.parametrize("seed", [91, 249, 259, 377])
def test_a_separated_problem_that_no_test_decides_is_not_called_converged(without_the_cone, seed):
    case = make_case(Kind(classes=3, fit_intercept=seed != 377), seed)
    assert reference.is_separated(case)
    assert jl.sweep(case.X, case.y, **case.keywords).status in (jl.Status.STALLED, jl.Status.SEPARATED)


@pytest.mark.parametrize(
    ("seed", "outcome"), [(246, "separated"), (259, "separated"), (518, "converged"), (658, "converged")]
)
@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
def test_what_least_squares_leaves_open_goes_to_the_cone(monkeypatch, seed, outcome, as_matrix):
    """Nearly collinear columns hide separation from the solver, and outliers mimic it."""
    monkeypatch.setattr(separation, "_FEW_PARAMETERS", 0)
    ((case, fit),) = stress.single(make_case(Kind(classes=3), seed), as_matrix)
    assert stress.judge(case, fit, 1e-8) == outcome


def test_a_stream_gets_the_same_proofs(without_the_cone):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 4)), np.arange(200) % 2
    X[:, 1] = X[:, 0] + np.isin(np.arange(200), [1, 3, 5])
    chunks = jl.Chunks(lambda: ((X[start::3], y[start::3]) for start in range(3)))
    assert jl.sweep(chunks).status == jl.Status.SEPARATED
    y[1] = 0
    assert jl.sweep(chunks, solver="lbfgs").converged


@pytest.mark.parametrize("seed", [701_032, 700_208])
def test_a_proof_keeps_the_digits_of_columns_far_from_zero(without_the_cone, seed):
    ((case, fit),) = stress.single(make_case(Kind(), seed))
    assert "offsets" in case.traits
    assert stress.judge(case, fit, 1e-8) == "separated"
