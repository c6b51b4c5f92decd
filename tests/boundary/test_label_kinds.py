import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem()


@pytest.mark.parametrize(
    "classes",
    [
        *(
            np.array(pair)
            for pair in [("ham", "spam"), (False, True), (-1, 1), (1, 2), (-1.0, 1.0), (0.0, 1.0)]
        ),
        *(np.array([b"a", b"b"]), np.array(["a", "b"], object), np.array([2**62, 2**62 + 1])),
        *(np.array([3, 255], np.uint8), np.array(["a", "b", "c"]), np.array([-7, 0, 40])),
    ],
    ids=str,
)
def test_any_labels_give_the_same_fit_and_come_back(classes):
    X, y = oracle.problem(len(classes))
    fit, plain = jl.fit(X, classes[y], l2=0.01), jl.fit(X, y, l2=0.01)
    oracle.assert_same_fit(fit, plain, 0)
    np.testing.assert_array_equal(fit.classes, classes, strict=True)
    np.testing.assert_array_equal(fit.predict(X), classes[plain.predict(X)], strict=True)
    assert fit.score(X, classes[y]) == plain.score(X, y)


@pytest.mark.parametrize(
    "wrap", [list, tuple, pd.Series, pd.DataFrame, pd.Categorical, pl.Series, lambda y: y[:, None]]
)
@pytest.mark.parametrize("classes", [np.array(["no", "yes"]), np.array([1, 2])], ids=str)
def test_any_container_gives_the_same_fit(wrap, classes):
    fit = jl.fit(X, wrap(classes[Y]), l2=0.01)
    oracle.assert_same_fit(fit, jl.fit(X, Y, l2=0.01), 0)
    assert fit.classes.tolist() == classes.tolist()


def test_categories_and_classes_set_the_order():
    names, plain = np.array(["high", "low"])[Y], jl.fit(X, Y, l2=0.01)
    ordered = pd.Categorical(names, ["low", "unused", "high"])
    for fit in (jl.fit(X, ordered, l2=0.01), jl.fit(X, names, classes=["low", "high"], l2=0.01)):
        assert fit.classes.tolist() == ["low", "high"]
        np.testing.assert_allclose(fit.coef, -plain.coef, atol=1e-12)


def test_classes_fixes_their_number():
    assert jl.fit(X, Y, classes=[0, 1, 2], l2=0.01, fit_intercept=False).coef.shape == (6, 3)
    with pytest.raises(jl.SeparationError):
        jl.fit(X, Y, classes=[0, 1, 2], l2=0.01)


def test_concrete_labels_of_a_jax_call_may_be_text():
    names = np.array(["ham", "spam"])
    fit = jl.fit(jnp.asarray(X), names[Y], l2=0.01)
    np.testing.assert_array_equal(fit.predict(jnp.asarray(X)), names[jl.fit(X, Y, l2=0.01).predict(X)])


@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 5}], ids=str)
def test_class_weights_weigh_both_parts_of_a_proportion(class_weight):
    share, model = oracle.frequencies() / 4 * Y, {"l2": 0.01, "class_weight": class_weight}
    rows = jl.fit(np.r_[X, X], np.repeat([1, 0], len(X)), sample_weight=np.r_[share, 1 - share], **model)
    oracle.assert_same_fit(jl.fit(X, share, **model), rows)
    traced = jax.jit(lambda share: jl.fit(X, share, **model))(share)
    np.testing.assert_allclose(traced.coef, rows.coef, atol=1e-3)


def test_intervals_and_fractions_are_labels_in_a_categorical():
    plain, bands = jl.fit(X, Y, l2=0.01), pd.cut(5 + 10 * Y, [2, 10, 20])
    for y, classes in [(bands, ["(2, 10]", "(10, 20]"]), (pd.Categorical(0.25 + Y / 2), [0.25, 0.75])]:
        fit = jl.fit(X, y, l2=0.01)
        assert fit.classes.tolist() == classes
        assert fit.score(X, y) == plain.score(X, Y)


def test_labels_too_large_for_jax_come_back_whole():
    fit = jl.fit(X, Y + 10**10, l2=0.01)
    np.testing.assert_array_equal(fit.predict(jnp.asarray(X)), fit.predict(X))
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(fit.predict)(X)


def test_long_doubles_and_traced_booleans_are_numbers():
    fit, kept = jl.fit(X.astype(np.longdouble), Y, l2=0.01), X[:, 0] > 0
    oracle.assert_same_fit(fit, jl.fit(X, Y, l2=0.01), 0)
    loss = jax.jit(lambda weight: jl.loss(fit.params, X, Y, sample_weight=weight))(kept)
    assert loss == pytest.approx(fit.score(X[kept], Y[kept]), rel=1e-5)
    assert jl.sigmoid(jnp.array(False)) == 0.5
