"""The peers. Each takes a problem and settings, imports its library, and returns the call to time."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from bench.problem import Answer, Problem, Timed


def _laid_out(X: Any, dtype: str, order: str) -> Any:
    if sparse.issparse(X):
        return (sparse.csc_matrix if order == "F" else sparse.csr_matrix)(X, dtype=dtype)
    return np.asarray(X, dtype=dtype, order=order)


def _warm_started(problem: Problem, new_model: Callable, refit: Callable, dtype: str, order: str) -> Timed:
    """Each fit starts from the one before it: along a path, or from one resample to the next."""
    strengths, _ = problem.elastic_net()

    def call() -> Callable[[], Answer]:
        model, fits = None, []
        for X, y, weight in problem.training_sets():
            X = _laid_out(X, dtype, order)
            model = model if problem.replicates and model is not None else new_model()
            for strength in strengths:
                refit(model, X, y, weight, strength)
                fits.append((model.coef_.T.copy(), np.copy(model.intercept_)))
        return lambda: Answer(*zip(*fits, strict=True))

    return call


def scikit_learn(
    problem: Problem, tol: float, solver: str, dtype: str = "float64", order: str = "C"
) -> Timed:
    import sklearn
    from sklearn.linear_model import LogisticRegression

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    options = {"solver": solver, "tol": tol, "l1_ratio": problem.elastic_net()[1], "max_iter": 100_000}

    def refit(model: Any, X: Any, y: np.ndarray, weight: np.ndarray, strength: float) -> None:
        model.alpha = strength * weight.sum()
        model.fit(X, y, sample_weight=weight if problem.replicates else None)

    return _warm_started(problem, lambda: LogisticRegression(warm_start=True, **options), refit, dtype, order)


def skglm(problem: Problem, tol: float) -> Timed:
    """Two classes and no weights."""
    from skglm import SparseLogisticRegression

    options = {"tol": tol, "l1_ratio": problem.elastic_net()[1], "max_iter": 100, "warm_start": True}

    def refit(model: Any, X: Any, y: np.ndarray, weight: np.ndarray, strength: float) -> None:
        model.alpha = strength
        model.fit(X, y)

    return _warm_started(problem, lambda: SparseLogisticRegression(**options), refit, "float64", "F")


def glum(problem: Problem, tol: float) -> Timed:
    """Two classes."""
    from glum import GeneralizedLinearRegressor

    strengths, share = problem.elastic_net()
    options = {"family": "binomial", "alpha": list(strengths), "alpha_search": True, "l1_ratio": share}

    def call() -> Callable[[], Answer]:
        models = [
            GeneralizedLinearRegressor(gradient_tol=tol, max_iter=1000, **options).fit(
                X, y, sample_weight=weight
            )
            for X, y, weight in problem.training_sets()
        ]
        return lambda: Answer([m.coef_path_ for m in models], [m.intercept_path_ for m in models])

    return call


def adelie(
    problem: Problem, tol: float, irls_tol: float = 1e-7, dtype: str = "float64", n_threads: int = 1
) -> Timed:
    """Two classes: its softmax penalizes groups of coefficients."""
    import adelie as ad

    strengths, share = problem.elastic_net()
    options = {
        "lmda_path": strengths,
        "alpha": share,
        "tol": tol,
        "irls_tol": irls_tol,
        "n_threads": n_threads,
    }
    options |= {"early_exit": False, "progress_bar": False, "max_iters": 10**7}
    wrap = ad.matrix.sparse if sparse.issparse(problem.X) else ad.matrix.dense

    def path(X: Any, y: np.ndarray, weight: np.ndarray) -> tuple[Any, np.ndarray]:
        matrix = wrap(_laid_out(X, dtype, "F"), method="naive", n_threads=n_threads)
        state = ad.grpnet(matrix, ad.glm.binomial(y.astype(dtype), weights=weight.astype(dtype)), **options)
        return state.betas, state.intercepts

    def call() -> Callable[[], Answer]:
        paths = [path(*training_set) for training_set in problem.training_sets()]
        return lambda: Answer([coef.toarray() for coef, _ in paths], [intercept for _, intercept in paths])

    return call


def glmnet(problem: Problem, tol: float) -> Timed:
    """Runs in an R process that has read the data before the clock starts."""
    if not shutil.which("Rscript"):
        raise ModuleNotFoundError("glmnet needs R")
    folder = Path(tempfile.mkdtemp())
    strengths, share = problem.elastic_net()
    X = _laid_out(problem.X, "float64", "F")
    arrays = (
        {"data": X.data, "indices": X.indices, "indptr": X.indptr} if sparse.issparse(X) else {"data": X.T}
    )
    for name, array in (arrays | {"y": problem.y, "weights": problem.weights(), "lambda": strengths}).items():
        array.astype(float, order="C").tofile(folder / name)
    command = ["Rscript", Path(__file__).with_name("glmnet.R"), str(share), str(tol)]
    r = subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    )
    if r.stdout.readline().strip() == "missing":
        raise ModuleNotFoundError("R has no glmnet")

    def ask(request: str) -> None:
        print(request, file=r.stdin)
        if not r.stdout.readline():
            raise RuntimeError("glmnet stopped with an error")

    def answer() -> Answer:
        ask("save")
        return Answer(np.fromfile(folder / "coef"), np.fromfile(folder / "intercept"))

    def call() -> Callable[[], Answer]:
        ask("fit")
        return answer

    return call
