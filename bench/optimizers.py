"""`fit` with an optax optimizer beside a hand-written, fully compiled loop of the same updates.

Run as ``python -m bench.optimizers``. The loop checks nothing, and its data is already on the device; the
times of `fit` include its copy of X, its checks and the reference solve that judges them.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental.sparse import BCOO
from scipy import sparse

import jaxlogreg as jl
from bench import datasets, harness

L2 = 1e-4
# The data, the batch size and the steps.
CASES = {
    "small": (lambda: datasets.tall(569, 30), None, 2000),
    "tall": (lambda: datasets.tall(100_000), None, 100),
    "tall, minibatches": (lambda: datasets.tall(100_000), 256, 3900),
    "news": (datasets.newsgroups, None, 30),
    "news, minibatches": (datasets.newsgroups, 256, 780),
}


def hand_written(optimizer, X, y, batch_size, steps):
    def loss(params, X, y):
        logits = X @ params.coef + params.intercept
        return optax.sigmoid_binary_cross_entropy(logits, y).mean() + L2 * (params.coef**2).sum()

    @jax.jit
    def run(X, y):
        def step(carry, rows):
            params, state = carry
            gradient = jax.grad(loss)(params, *((X, y) if rows is None else (X[rows], y[rows])))
            updates, state = optimizer.update(gradient, state, params)
            return (optax.apply_updates(params, updates), state), None

        def epoch(carry, key):
            order = jax.random.permutation(key, len(y))[: len(y) // batch_size * batch_size]
            return jax.lax.scan(step, carry, order.reshape(-1, batch_size))

        params = jl.Params(jnp.zeros(X.shape[1]), jnp.zeros(()))
        start = params, optimizer.init(params)
        if batch_size is None:
            return jax.lax.scan(step, start, length=steps)[0][0]
        keys = jax.random.split(jax.random.key(0), steps // (len(y) // batch_size))
        return jax.lax.scan(epoch, start, keys)[0][0]

    arrays = BCOO.from_scipy_sparse(X) if sparse.issparse(X) else jnp.asarray(X), jnp.asarray(y, float)
    return lambda: np.asarray(run(*arrays).coef)


def measure(name):
    load, batch_size, steps = CASES[name]
    (X, y), optimizer = load(), optax.adam(1e-2)
    warnings.simplefilter("ignore", jl.ConvergenceWarning)

    def ours():
        return jl.fit(X, y, l2=L2, solver=optimizer, batch_size=batch_size, max_steps=steps, tol=0)

    first = harness.first_call(ours, 60)
    yield {"first call": first.seconds, "fit": harness.median_seconds(ours, 1)}
    # A BCOO has no quick way to gather rows.
    if not (batch_size and sparse.issparse(X)):
        with jax.enable_x64():
            loop = hand_written(optimizer, X, y, batch_size, steps)
            loop()
            yield {"loop": harness.median_seconds(loop, 1)}


def row(name):
    parts, failure = harness.isolated(measure, name)
    seconds = {key: harness.format_seconds(value) for part in parts for key, value in part.items()}
    return {"case": name, "steps": f"{CASES[name][2]:,}", "note": failure, **seconds}


if __name__ == "__main__":
    # The worker finds `measure` by its module's name, which must not be `__main__`.
    from bench import optimizers

    harness.print_table(map(optimizers.row, CASES), ["case", "steps", "fit", "loop", "first call", "note"])
