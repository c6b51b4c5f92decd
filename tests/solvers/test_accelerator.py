"""The choices made for an accelerator, run on a CPU that claims to be one."""

import os
import subprocess
import sys

SCRIPT = """
import jax
import numpy as np
from sklearn.linear_model import LogisticRegression

import jaxlogreg as jl
from jaxlogreg._solvers import host

jax.default_backend = lambda: "gpu"
solve, devices = host.minimize_packed, set()
host.minimize_packed = lambda *arguments: devices.add(jax.default_device.value) or solve(*arguments)
rng = np.random.default_rng(0)
for n, device in [(200, "cpu"), (60_000, None)]:
    X = rng.normal(size=(n, 40))
    y = X[:, 0] + rng.logistic(size=n) > 0
    devices.clear()
    fit, peer = jl.fit(X, y, l2=0.5 / n), LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert devices == {device}
    np.testing.assert_allclose(fit.coef, peer.coef_[0], atol=1e-5)
"""


def test_only_large_host_calls_go_to_the_accelerator():
    environment = {name: value for name, value in os.environ.items() if name != "JAX_DEFAULT_DEVICE"}
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, env=environment | {"JAX_PLATFORMS": "cpu"})
