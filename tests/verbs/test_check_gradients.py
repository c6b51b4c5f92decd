"""`check_gradients`: planted mistakes are named, and right functions pass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit, logsumexp, softmax

import jaxlogreg as jl

N, D = 80, 4


class ByHand:
    """A textbook loss, gradient and Hessian, with the mistakes in `wrong` planted."""

    def __init__(
        self, classes=2, wrong="", seed=0, dtype=np.float64, raw=False, rare=False, l2=0.03, l1=0.02
    ):
        rng, self.C = np.random.default_rng(seed), 1 if classes == 2 else classes
        X = rng.standard_normal((N, D))
        if raw:
            X = (X + rng.choice([0, 0, 5, 1e3], D)) * 10 ** rng.uniform(-4, 6, D)
            X[:, 0] = np.arange(N) == 7
        self.y = np.r_[
            :classes, np.zeros(N - classes, int) if rare else rng.integers(classes, size=N - classes)
        ]
        self.X, self.weight = X.astype(dtype), rng.integers(1, 4, N).astype(dtype)
        self.offset = rng.normal(0, 0.5, (N, self.C)).astype(dtype)
        self.wrong, self.dtype, self.l1, self.l2 = wrong.split(), dtype, l1, l2

    def check(self, *functions, **keywords):
        given = {name: getattr(self, name) for name in functions}
        model = {"l1": self.l1, "l2": self.l2, "sample_weight": self.weight, "offset": self.offset}
        return jl.check_gradients(self.X, self.y, **model, **given, **keywords)

    def terms(self, vector):
        wrong, point = self.wrong, vector.astype(self.dtype).reshape(D + 1, self.C)
        if "read" in wrong:
            point = np.vstack([point[:D].reshape(self.C, D).T, point[D]])
        Z = np.c_[self.X, np.ones(N, self.dtype)]
        logits = Z @ point + ("offset" not in wrong) * self.offset
        target = (self.y[:, None] == (np.arange(self.C) if self.C > 1 else 1)).astype(self.dtype)
        weight = np.ones_like(self.weight) if "weights" in wrong else self.weight
        weight = weight if "sum" in wrong else weight / weight.sum()
        penalized = np.r_[np.ones(D), "intercept" in wrong].astype(self.dtype)[:, None] * (
            "penalty" not in wrong
        )
        ridge, lasso = penalized * self.l2 / (1 + ("half" in wrong)), penalized * self.l1
        p = softmax(logits, 1) if self.C > 1 else expit(logits)
        return Z, point, logits, p, 2 * target - 1 if "labels" in wrong else target, weight, ridge, lasso

    def loss(self, vector):
        _, point, logits, _, target, weight, ridge, lasso = self.terms(vector)
        total = logsumexp(logits, 1) if self.C > 1 else np.logaddexp(0, logits[:, 0])
        value = weight @ (total - (target * logits).sum(1)) + (ridge * point**2 + lasso * abs(point)).sum()
        return -value if "sign" in self.wrong else value

    def gradient(self, vector):
        Z, point, _, p, target, weight, ridge, lasso = self.terms(vector)
        residual = target - p if "sign" in self.wrong else p - target
        result = Z.T @ (weight[:, None] * residual) + 2 * ridge * point + lasso * np.sign(point)
        return np.r_[result[:D].T.ravel(), result[D]] if "write" in self.wrong else result.ravel()

    def hessian(self, vector):
        Z, _, _, p, _, weight, ridge, _ = self.terms(vector)
        same = np.eye(self.C, dtype=self.dtype)
        W = p[:, :, None] * (same - p[:, None]) * (same if "cross" in self.wrong else 1)
        W = same + 0 * W if "variance" in self.wrong else W
        data = np.einsum("n,ni,nj,nkl->ikjl", weight, Z, Z, W).reshape((D + 1) * self.C, -1)
        return data + np.diag(np.repeat(2 * ridge, self.C))


WORDS = {
    "sum": "a sum over the rows",
    "sign": "flipped sign",
    "half": "l2 * w for 2 * l2 * w",
    "penalty": "missing the",
    "intercept": "penalizes the intercept",
    "labels": "-1/1 labels in a formula for 0/1",
    "weights": "ignores sample_weight",
    "offset": "ignores the offset",
    "read": "transposed",
    "write": "transposed",
    "variance": "p(1 - p)",
    "cross": "cross-class",
}
COMMON = ["sum", "half", "penalty", "intercept", "weights", "offset"]
PLANTED = [
    *(
        (function, classes, wrong)
        for function in ("loss", "gradient", "hessian")
        for classes in (2, 3)
        for wrong in COMMON
    ),
    *(
        (function, 2, wrong)
        for function in ("loss", "gradient")
        for wrong in ("sign", "labels", "labels offset")
    ),
    *(("gradient", 3, wrong) for wrong in ("sign", "write", "read", "read write", "write half")),
    *(
        ("gradient", 2, wrong)
        for wrong in ("half intercept", "sum weights", "sign offset", "weights offset penalty")
    ),
    *(("hessian", 3, wrong) for wrong in ("variance", "cross", "cross half")),
    ("hessian", 2, "variance sum"),
    ("loss", 3, "read"),
]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("function", "classes", "wrong"), PLANTED)
def test_planted_mistakes_are_named_and_no_others(function, classes, wrong, dtype):
    report = ByHand(classes, wrong, dtype=dtype).check(function)
    assert not report.ok
    assert report.diagnosis.startswith(f"Your {function} ")
    expected = {WORDS[mistake] for mistake in wrong.split()}
    assert {words for words in WORDS.values() if words in report.diagnosis} == expected
    assert report.diagnosis.count(", and ") == len(expected) - 1


def test_mistakes_are_named_on_raw_scales():
    for wrong in ("sum", "half intercept", "labels", "weights offset"):
        diagnosis = ByHand(2, wrong, raw=True).check("gradient").diagnosis
        assert all(WORDS[mistake] in diagnosis for mistake in wrong.split())


def test_no_false_alarm_in_500_cases():
    for seed in range(500):
        rng = np.random.default_rng([seed, 1])
        raw, rare, narrow, has_l1, has_l2, many = (rng.random(6) < 0.5).tolist()
        l1, l2 = (10 ** rng.uniform(-6, 1, 2) * [has_l1, has_l2]).tolist()
        case = ByHand(2 + many, "", seed, np.float32 if narrow else np.float64, raw, rare, l2, l1)
        report = case.check("loss", "gradient", "hessian", seed=seed)
        assert report.ok, f"seed {seed}: {report}"


def test_taylor_orders():
    assert ByHand().check().orders == pytest.approx({"gradient": 2, "hessian": 3}, abs=0.1)
    assert ByHand(2, "half").check("gradient").orders["gradient"] == pytest.approx(1, abs=0.3)
    assert ByHand(2, "variance").check("hessian").orders == pytest.approx(
        {"gradient": 2, "hessian": 2}, abs=0.1
    )


def test_an_unknown_mistake_is_located_and_not_guessed():
    case = ByHand(3)
    report = case.check(gradient=lambda vector: case.gradient(vector) * (1 + 0.3 * (np.arange(15) == 7)))
    assert "differs in 1 of 15 coordinates ([7] x2 for class 1), which no known" in report.diagnosis
    report = case.check(hessian=lambda vector: case.hessian(vector) + np.outer(*np.eye(15)[[13, 0]]))
    assert "1 of 225 entries ([13, 0] intercept for class 1 by x0 for class 0)" in report.diagnosis
    assert "no known mistake" in case.check(loss=lambda vector: 1.37 * case.loss(vector)).diagnosis


def test_at_a_lasso_minimum():
    case = ByHand(l1=0.05)
    fit = jl.fit(case.X, case.y, l1=case.l1, l2=case.l2, sample_weight=case.weight, offset=case.offset)
    assert not fit.coef.all()
    assert case.check("loss", "gradient", "hessian", params=fit).ok


def test_a_jax_function_in_float32_with_the_other_model_keywords():
    case, weight = ByHand(), np.array([0, 1, 2, 3])
    X, y = jnp.asarray(case.X), np.array(["no", "yes"])[case.y]
    keywords = {"l2": 0.1, "penalty_weight": weight, "standardize": True, "fit_intercept": False}
    keywords |= {"class_weight": {"no": 3}, "classes": ["yes", "no"]}

    rows = 3.0 - 2 * case.y
    penalty_weight = weight * np.diag(np.cov(case.X.T, ddof=0, aweights=rows))

    def loss(coef):
        params = jl.Params(coef, 0.0)
        return jl.loss(params, X, 1 - case.y, l2=0.1, sample_weight=rows, penalty_weight=penalty_weight)

    def gradient(coef):
        return np.asarray(jax.grad(loss)(coef), np.float64)

    report = jl.check_gradients(X, y, loss=loss, gradient=gradient, **keywords)
    assert report.ok
    assert report.tolerances["your gradient"] > 1e-5
    assert not jl.check_gradients(X, y, gradient=gradient, rtol=1e-9, **keywords).ok


def test_a_wrong_custom_derivative_is_found():
    def penalty(params):
        return (params.coef * jax.lax.stop_gradient(params.coef)).sum()

    case = ByHand()
    assert case.check(
        row_loss=lambda z, y: (z - y) ** 4, penalty=lambda params: jnp.cosh(params.coef).sum()
    ).ok
    report = case.check(penalty=penalty)
    assert "gradient, finite differences" in report.diagnosis
    assert "stop_gradient" in report.diagnosis


def test_a_large_sparse_problem_is_checked_along_random_directions():
    X = scipy.sparse.random_array((300, 2000), density=0.01, rng=0, format="csr")
    y, calls = np.arange(300) % 2, []

    def gradient(vector, strength):
        calls.append(vector)
        residual = (expit(X @ vector[:-1] + vector[-1]) - y) / 300
        return np.r_[X.T @ residual + strength * vector[:-1], residual.sum()]

    assert jl.check_gradients(X, y, l2=1e-4, gradient=lambda vector: gradient(vector, 2e-4)).ok
    assert len(calls) == 2
    report = jl.check_gradients(X, y, l2=1e-4, gradient=lambda vector: gradient(vector, 1e-4))
    assert WORDS["half"] in report.diagnosis


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"loss": lambda vector: vector[99]}, "Your loss raised IndexError.*vector of 5 numbers"),
        ({"loss": lambda vector: vector}, r"Your loss returned shape \(5,\).*one number"),
        ({"gradient": lambda vector: vector[:4]}, r"Your gradient returned shape \(4,\).*shape \(5,\)"),
        ({"gradient": lambda vector: None}, "Your gradient returned a NoneType"),
        ({"hessian": lambda vector: np.full((5, 5), np.nan)}, r"Your hessian returned nan in entry \[0, 0\]"),
        ({"gradient": np.ones(5)}, "gradient is a ndarray; pass a function"),
    ],
)
def test_a_faulty_function_is_named(functions, message):
    with pytest.raises(ValueError, match=message):
        ByHand().check(**functions)


def test_the_report_prints():
    report = ByHand(2, "sum").check("gradient")
    assert "FAILED" in repr(report)
    assert report.to_frame().set_index("check")["ok"].to_dict() == {
        name: name != "your gradient" for name in report.errors
    }
    assert report.error == report.errors["your gradient"]


@pytest.mark.parametrize(("shift", "dtype"), [(1.7e9, np.float64), (2e4, np.float32)])
def test_no_false_alarm_at_a_fit_whose_intercept_cancels_a_column(shift, dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 3))
    y = (X[:, 1] + rng.logistic(size=120) > 0).astype(dtype)
    X = (X + np.array([0, shift, 0])).astype(dtype)
    design, fit = np.c_[X, np.ones(120, dtype)], jl.fit(X, y)

    def gradient(vector):
        return design.T @ (jl.sigmoid(design @ vector.astype(dtype)).astype(dtype) - y) / 120

    assert jl.check_gradients(X, y, fit, gradient=gradient).ok
    assert "flipped sign" in jl.check_gradients(X, y, fit, gradient=lambda v: -gradient(v)).diagnosis
