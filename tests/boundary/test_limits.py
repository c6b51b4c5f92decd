import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import jaxlogreg as jl
from jaxlogreg._boundary import limits
from tests import oracle

X, Y = oracle.problem()
WIDE = sparse.eye_array(len(X), 200_000, format="csr")
MANY = np.logspace(0, -3, 10_000)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda: jl.fit(WIDE, Y, l2=1, solver="newton"), r'200,001 x 200,001 \(298.0 GiB\).*solver="auto"'),
        (lambda: jl.hessian(jl.Params(np.zeros(200_000), 0), WIDE, Y), r"200,001 x 200,001 \(298.0 GiB\)"),
        (lambda: jl.fit(WIDE, Y, l2=1, classes=range(5000)), "5,000 classes make 1,000,005,000 parameters"),
        (lambda: jl.sweep(WIDE, Y, l1="auto", classes=range(5000)), "merge classes"),
        (lambda: jl.sweep(X, Y, l1=MANY[:, None], l2=MANY), "100,000,000 fits .* fewer strengths"),
        (lambda: jl.sweep(WIDE, Y, l2=MANY), r"10,000 x 200,001 numbers \(14.9 GiB\)"),
        (lambda: jl.cross_validate(WIDE, Y, l2=MANY), "fits .* fewer strengths"),
        (lambda: jl.bootstrap(X, Y, l2=1, num=10**9), "1,000,000,000 fits .* replicates"),
        (lambda: jl.fit(X, Y, history=True, max_steps=10**9), "The history .* Lower max_steps"),
        (lambda: jl.cross_validate(np.ones((99_999, 1)), np.arange(99_999) % 2, folds=99_999), "fewer folds"),
    ],
)
def test_a_request_too_large_is_refused_before_it_takes_memory(request_, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            request_()
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_the_limits_lie_at_their_stated_values():
    limits.check_hessian("It", 16_384, "")
    limits.check_fits(600, 1, 2**20)
    limits.check_fits(1, 100, 2**20)
    with pytest.raises(ValueError, match="the limit is 16,384"):
        limits.check_hessian("It", 16_385, "")
    with pytest.raises(ValueError, match=r"the limit is 8\.0 GiB"):
        limits.check_fits(1024, 1, 2**20)
