import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem()
WEIGHT = oracle.frequencies()
both_likelihoods = pytest.mark.parametrize("classes", [2, 3])


@both_likelihoods
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_all_model_keywords_together_reach_the_minimum(classes, solver):
    X, y = oracle.problem(classes)
    offset = np.random.default_rng(2).standard_normal((len(X), *(classes,) * (classes > 2)))
    model = {"sample_weight": WEIGHT, "offset": offset, "penalty_weight": np.arange(6.0)}
    oracle.assert_optimal(jl.fit(X, y, l2=0.01, solver=solver, **model), X, y, **model)


@both_likelihoods
def test_shapes_and_types(classes):
    fit, trailing = jl.fit(*oracle.problem(classes), l2=0.01), (classes,) * (classes > 2)
    assert (fit.coef.shape, fit.intercept.shape, fit.shape) == ((6, *trailing), trailing, ())
    assert (fit.coef.dtype, fit.coef.flags.writeable) == (np.float64, True)
    assert (fit.l2, fit.l1, fit.status, fit.feature_names) == (0.01, 0, jl.Status.CONVERGED, None)


def test_an_unpenalized_softmax_is_centred_and_matches_each_class_sums():
    X, y = oracle.problem(3)
    fit, design = jl.fit(X, y), np.c_[X, np.ones(len(X))]
    np.testing.assert_allclose(design.T @ fit.predict_proba(X), design.T @ np.eye(3)[y], atol=1e-6)
    np.testing.assert_allclose(np.r_[fit.coef.sum(1), fit.intercept.sum()], 0, atol=1e-12)


def test_a_two_by_two_table_has_its_closed_form():
    x = [[0], [0], [1], [1]]
    counts = jl.fit(x, [1, 0, 1, 0], sample_weight=[10, 20, 30, 15])
    shares = jl.fit(x[1:3], [1 / 3, 2 / 3], sample_weight=[30, 45])
    for fit in (counts, shares):
        oracle.assert_same_fit(fit, jl.Params([np.log(4)], -np.log(2)), 1e-8)


@pytest.mark.parametrize("init", [None, jl.Params(np.zeros(0), 0.0)])
def test_an_intercept_alone_undoes_a_large_offset(init):
    fit = jl.fit(np.zeros((20, 0)), np.arange(20) % 2, offset=np.full(20, 10), init=init)
    assert fit.intercept == pytest.approx(-10, abs=1e-8)


@both_likelihoods
@pytest.mark.parametrize("keywords", [{}, {"standardize": True, "class_weight": "balanced"}])
def test_integer_weights_equal_repeated_rows_at_any_scale(classes, keywords):
    X, y = oracle.problem(classes)
    repeated = jl.fit(X.repeat(WEIGHT, 0), y.repeat(WEIGHT), l2=0.01, **keywords)
    for scale in (1, 1e-12, 1e12):
        oracle.assert_same_fit(jl.fit(X, y, l2=0.01, sample_weight=WEIGHT * scale, **keywords), repeated)


def test_rows_with_no_weight_have_no_effect():
    wild = np.where(WEIGHT[:, None] == 0, 1e12, X)
    model = {"l2": 0.01, "sample_weight": WEIGHT, "standardize": True}
    oracle.assert_same_fit(jl.fit(wild, Y, **model), jl.fit(X, Y, **model))


@both_likelihoods
def test_class_weights_multiply_the_sample_weights(classes):
    (X, y), weight = oracle.problem(classes), WEIGHT.astype(float)
    balance = weight.sum() / (classes * np.bincount(y, weight))
    for class_weight, factors in [("balanced", balance), ({1: 3}, np.array([1, 3, 1]))]:
        fit = jl.fit(X, y, l2=0.01, sample_weight=weight, class_weight=class_weight)
        oracle.assert_optimal(fit, X, y, sample_weight=WEIGHT * factors[y])
    np.testing.assert_array_equal(weight, WEIGHT)


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_standardize_penalizes_on_the_weighted_spread(form):
    X, y = oracle.problem(density=0.6)
    X = X * np.logspace(-3, 3, 6)
    spread = np.sqrt(np.diag(np.cov(X.T, fweights=WEIGHT, ddof=0)))
    model = {"l2": 0.01, "l1": 0.03, "sample_weight": WEIGHT}
    fit, scaled = (
        jl.fit(oracle.stored_as(form, X), y, standardize=True, **model),
        jl.fit(X / spread, y, **model),
    )
    oracle.assert_same_fit(jl.Params(fit.coef * spread, fit.intercept), scaled)


@both_likelihoods
def test_without_an_intercept_it_is_exactly_zero(classes):
    X, y = oracle.problem(classes)
    fit = jl.fit(X + 1, y, l2=0.01, fit_intercept=False)
    assert not fit.intercept.any()
    assert abs(oracle.subgradient(fit.params, X + 1, y, l2=0.01)[0]).max() < 1e-7


def test_a_large_scale_and_a_timestamp_change_no_probability():
    raw = X * [1e6, 1, 1, 1, 1, 1] + [0, 1e9, 0, 0, 0, 0]
    fit, plain = jl.fit(raw, Y), jl.fit(X, Y)
    np.testing.assert_allclose(fit.predict_proba(raw), plain.predict_proba(X), atol=1e-6)
    assert fit.coef[0] * 1e6 == pytest.approx(plain.coef[0], abs=1e-6)


def test_dependent_columns_give_the_right_probabilities():
    levels = np.eye(3)[np.arange(len(X)) % 3]
    dependent, independent = np.c_[levels, X[:, [0, 0, 1]]], np.c_[levels[:, 1:], X[:, :2]]
    fit, plain = jl.fit(dependent, Y), jl.fit(independent, Y)
    np.testing.assert_allclose(fit.predict_proba(dependent), plain.predict_proba(independent), atol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_the_gap_follows_tol(solver):
    least = oracle.objective(jl.fit(X, Y, l2=0.01, tol=1e-15).params, X, Y, l2=0.01)
    for tol in np.logspace(-1, -13, 7):
        fit = jl.fit(X, Y, l2=0.01, tol=tol, solver=solver)
        assert oracle.objective(fit.params, X, Y, l2=0.01) / least - 1 <= tol


def test_running_out_of_steps_warns_at_the_callers_line():
    with pytest.warns(jl.ConvergenceWarning, match="max_steps") as caught:
        fit = jl.fit(X, Y, max_steps=1)
    assert (fit.status, fit.steps, fit.converged) == (jl.Status.MAX_STEPS, 1, False)
    assert caught[0].filename == __file__


def test_a_softmax_from_any_start_is_the_cold_fit():
    X, y = oracle.problem(3)
    cold, other = jl.fit(X, y), jl.fit(X, (y + 1) % 3)
    for init in (other, jl.Params(30 * other.coef + 5, other.intercept - 7)):
        oracle.assert_same_fit(jl.fit(X, y, init=init), cold)
    assert jl.fit(X, y, init=cold).steps == 0


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_a_callers_squared_loss_and_penalty_give_ridge_regression(solver):
    fit = jl.fit(X, Y, row_loss=squared_error, penalty=squared_intercept, l2=0.1, solver=solver, tol=1e-14)
    design = np.c_[X, np.ones(len(X))]
    expected = np.linalg.solve(design.T @ design / len(X) + 0.1 * np.eye(7), design.T @ Y / len(X))
    np.testing.assert_allclose(fit.params.ravel(), expected, atol=1e-7)


def squared_error(logits, y):
    return jnp.square(logits - y)


def squared_intercept(params):
    return 0.1 * params.intercept**2


def test_a_million_float32_rows_give_the_float64_answer():
    n, rng = 1_200_000, np.random.default_rng(0)
    X = np.c_[rng.standard_normal(n), np.arange(n) >= 12, np.full(n, 3.3)].astype(np.float32)
    y = rng.random(n) < special.expit(X[:, 0] - 1)
    y[:12] = np.arange(12) % 2
    fit = jl.fit(X, y)
    residual = fit.predict_proba(X)[:, 1] - y
    assert abs(residual[:12].mean()) < 1e-3
    oracle.assert_optimal(fit, X.astype(float), y, 1e-5)


def untidy_csr(X):
    """Each entry in two halves, in falling order of column, with 64-bit indices."""
    flipped = sparse.csr_array(X[:, ::-1])
    columns, starts = (5 - flipped.indices.repeat(2)).astype(np.int64), 2 * flipped.indptr.astype(np.int64)
    return sparse.csr_array((flipped.data.repeat(2) / 2, columns, starts), X.shape)


@pytest.mark.parametrize(
    "convert",
    [
        *(untidy_csr, sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix),
        *(np.ndarray.tolist, np.asfortranarray, lambda X: X.astype(np.int8), lambda X: X.astype(object)),
        *(lambda X: X.astype(np.float16), lambda X: X.astype(">f8"), lambda X: X[::-1].copy()[::-1]),
    ],
)
def test_any_layout_of_the_same_counts_gives_the_same_fit(convert):
    X, y = oracle.problem(density=0.6)
    X = np.ceil(abs(X)).astype(int)
    X[:5] = 0
    fit, plain = jl.fit(convert(X), y, l2=0.01), jl.fit(X * 1.0, y, l2=0.01)
    oracle.assert_same_fit(fit, plain)
    np.testing.assert_allclose(fit.predict_proba(convert(X)), plain.predict_proba(X), atol=1e-6)


def test_the_callers_arrays_are_neither_written_nor_kept():
    stored, y, penalty_weight, l2 = untidy_csr(X), Y * 1.0, np.ones(6), np.array([0.01])
    arrays = [X.copy(), stored.data, stored.indices, y, penalty_weight, l2]
    before = [array.copy() for array in arrays]
    fits = [jl.sweep(X, y, l2=l2, penalty_weight=penalty_weight) for X in (arrays[0], stored)]
    for array, original in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(array, original)
        array[...] = 0
    for fit in fits:
        oracle.assert_optimal(fit, X, Y)
        assert fit.penalty_weight.all()
