"""Host prediction looks for bad values through the logits, and must miss none."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse

import jaxlogreg as jl

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 4)), RNG.integers(2, size=60)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("coefficient", [0.0, 1.0])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, np.float32, scipy.sparse.csr_array])
def test_a_value_that_is_not_finite_is_named(value, coefficient, form):
    fit = dataclasses.replace(
        jl.fit(X, Y, l2=0.1), params=jl.Params(np.array([1, 1, coefficient, 1]), np.float64(0))
    )
    bad = X.copy()
    bad[5, 2] = value
    with pytest.raises(ValueError, match=f"X has {value} in row 5, column 2"):
        fit.predict(form(bad))


def test_a_large_array_is_checked_to_its_end():
    rows = np.zeros((1 << 20, 4), np.float32)
    rows[-1, -1] = np.nan
    for layout in (rows, np.asfortranarray(rows)):
        with pytest.raises(ValueError, match="row 1048575, column 3"):
            jl.fit(layout, np.arange(len(rows)) % 2)
