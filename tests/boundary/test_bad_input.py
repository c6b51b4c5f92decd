"""Each error names the argument, the place and the remedy."""

import operator

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse
from sklearn.model_selection import LeaveOneOut

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem()
ONES = np.ones(len(X))


def spoilt(array, index, value):
    array = np.array(array, float if isinstance(value, float | int) else object)
    array[index] = value
    return array


SHARED = [
    ({"X": spoilt(X, (3, 2), np.nan)}, "nan in row 3, column 2"),
    ({"X": sparse.csc_array(spoilt(X, (3, 2), np.inf))}, "inf in row 3, column 2"),
    ({"X": jnp.asarray(spoilt(X, (3, 2), np.nan))}, "nan in row 3, column 2"),
    ({"X": spoilt(X, (3, 2), "n/a")}, r"X\[3, 2\] is 'n/a'"),
    ({"X": np.ma.masked_invalid(spoilt(X, (3, 2), np.nan))}, r"X\[3, 2\] is masked"),
    ({"X": X[:, 0]}, r"X.reshape\(-1, 1\)"),
    ({"X": X * 1j}, "X has dtype complex"),
    ({"X": [[1, 2], [3]]}, "X is ragged"),
    ({"X": X[:0], "y": Y[:0]}, "X has no rows"),
    ({"y": None}, "y is missing"),
    ({"y": Y[1:]}, r"y has shape \(119,\), but X has 120 rows"),
    ({"y": np.eye(2)[Y]}, r"y has shape \(120, 2\)"),
    ({"y": spoilt(Y, 4, np.nan)}, r"y\[4\] is nan"),
    ({"y": spoilt(Y.astype(str), 4, None)}, r"y\[4\] is None"),
    ({"y": ONES}, "only one class"),
    ({"y": X[:, 0]}, "continuous target"),
    ({"y": np.arange(120)}, "120 different values in 120 rows"),
    ({"y": spoilt(Y, 4, 7), "classes": [0, 1]}, r"y\[4\] is 7.0; it must be one of the classes \(0, 1\)"),
    ({"classes": [0, 1, 1]}, "classes .* each once"),
    ({"l2": -1}, "l2 is -1.0"),
    ({"l1": np.inf}, "l1 is inf"),
    ({"l2": "strong"}, "l2 is 'strong'"),
    ({"sample_weight": spoilt(ONES, 5, -1)}, r"sample_weight\[5\] is -1.0"),
    ({"sample_weight": spoilt(ONES, 5, np.nan)}, r"sample_weight\[5\] is nan"),
    ({"sample_weight": 0 * ONES}, "some row needs a positive weight"),
    ({"offset": spoilt(ONES, 5, np.inf)}, r"offset\[5\] is inf"),
    ({"offset": ONES[1:]}, r"offset has shape \(119,\)"),
    ({"penalty_weight": [1, 1]}, r"penalty_weight has shape \(2,\); it needs \(6,\)"),
    ({"class_weight": "auto"}, 'class_weight .* "balanced"'),
    ({"class_weight": {0: [1, 2]}}, "give each class one number"),
    ({"class_weight": {2: 1}}, "class_weight has the label 2"),
    ({"class_weight": {0: 0, 1: 0}}, "class_weight leaves no row"),
    ({"fit_intercept": "no"}, "fit_intercept .* True or False"),
    ({"penalty": "l1"}, "pass l1= or l2="),
    ({"row_loss": lambda z, y: z.mean()}, "one loss a row"),
    ({"penalty": lambda params: params.coef}, "penalty returned shape"),
    ({"solver": "saga"}, "solver is 'saga'.* \"newton\""),
    ({"solver": optax.adam}, "solver is 'adam'. Call it"),
    ({"solver": "lbfgs", "l1": 0.1}, "L-BFGS needs a smooth objective"),
    ({"batch_size": 10}, "batch_size needs an optax optimizer"),
    ({"solver": optax.sgd(1), "batch_size": 0}, "batch_size is 0"),
    ({"solver": optax.sgd(1), "batch_size": 8, "seed": -1}, "seed is -1"),
    ({"tol": -1}, "tol is -1.0"),
    ({"max_steps": 1.5}, "max_steps is 1.5"),
    ({"init": np.zeros(7)}, r"Params\(coef, intercept\)"),
    ({"init": jl.Params(np.zeros(5), 0)}, r"init has coef \(5,\)"),
]


@pytest.mark.parametrize(("arguments", "message"), SHARED, ids=[message for _, message in SHARED])
def test_every_verb_explains(arguments, message):
    for verb in (jl.fit, jl.sweep, jl.cross_validate, jl.bootstrap):
        with pytest.raises(ValueError, match=message):
            verb(**{"X": X, "y": Y, "l2": 0.1, **arguments})


@pytest.mark.parametrize(
    ("verb", "arguments", "message"),
    [
        (jl.fit, {"l2": [1, 2]}, "Use sweep"),
        (jl.fit, {"l2": "auto"}, "sweep or cross_validate"),
        (jl.sweep, {"l1": [1, 2], "l2": [1, 2, 3]}, r"l1=a\[:, None\], l2=b"),
        (jl.sweep, {"l1": "auto", "l2": "auto"}, 'both "auto"'),
        (jl.sweep, {"l2": []}, "no members"),
        (jl.sweep, {"l2": [1, -2]}, r"l2\[1\] is -2.0"),
        (jl.cross_validate, {"folds": 1}, "folds is 1"),
        (jl.cross_validate, {"folds": 121}, "only 120 rows"),
        (jl.cross_validate, {"folds": np.zeros(120, bool)}, "holds no row out"),
        (jl.cross_validate, {"folds": np.arange(120) % 2, "groups": np.arange(120) // 2}, "its group"),
        (jl.cross_validate, {"scoring": "roc_auc"}, "scoring is 'roc_auc'.* auc"),
        (jl.bootstrap, {"num": 1}, "num is 1"),
        (jl.bootstrap, {"sample_weight": ONES / 120}, "sample_weight sums to 1"),
    ],
)
def test_each_verb_explains_its_own_arguments(verb, arguments, message):
    with pytest.raises(ValueError, match=message):
        verb(X, Y, **arguments)


@pytest.mark.parametrize(
    ("verb", "keyword", "message"),
    [
        (jl.sweep, "sample_weights", r"Did you mean sample_weight=\?"),
        (jl.sweep, "firth", "does not take firth="),
        (jl.cross_validate, "history", "does not take history="),
        (jl.bootstrap, "history", "does not take history="),
    ],
)
def test_a_keyword_that_cannot_be_honoured_is_refused(verb, keyword, message):
    with pytest.raises(TypeError, match=message):
        verb(X, Y, **{keyword: True})


@pytest.mark.parametrize(
    "name",
    [
        *("loss", "gradient", "hessian", "analytic.gradient", "analytic.hessian", "fit", "sweep"),
        *("cross_validate", "bootstrap", "tune", "infer", "laplace", "sample", "check_gradients"),
    ],
)
def test_an_unknown_keyword_is_refused_in_the_verbs_own_name(name):
    point = [jl.Params(np.zeros(6), 0)] * name.endswith(("loss", "gradient", "hessian"))
    with pytest.raises(TypeError, match=rf"^{name}\(\) .*l3"):
        operator.attrgetter(name)(jl)(*point, X, Y, l3=1)


def test_a_splitter_with_too_many_splits_is_refused_before_it_makes_them():
    with pytest.raises(ValueError, match="40,000 x 40,000 numbers"):
        jl.cross_validate(np.ones((40_000, 1)), np.arange(40_000) % 2, folds=LeaveOneOut())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": jl.Params(np.zeros(5), 0)}, "X has 6 columns"),
        ({"params": jl.Params(np.zeros((6, 3)), np.zeros(3)), "y": spoilt(Y, 4, 3)}, r"y\[4\] is 3.0"),
        ({"y": spoilt(Y, 4, 2)}, r"y\[4\] is 2.0"),
        ({"l2": [1, 2]}, "jax.vmap"),
    ],
)
def test_the_pure_functions_explain(arguments, message):
    for function in (jl.loss, jl.gradient, jl.hessian, jl.analytic.gradient):
        with pytest.raises(ValueError, match=message):
            function(**{"params": jl.Params(np.zeros(6), 0), "X": X, "y": Y, **arguments})
