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
