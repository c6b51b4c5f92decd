"""One fit over rows that several processes hold between them. Start it once on each machine:

    python docs/several_machines.py HOST:PORT PROCESSES INDEX

HOST is the machine whose INDEX is 0. To try it on one machine, use 127.0.0.1 in two terminals.
"""

import argparse

import jax
import numpy as np

import jaxlogreg as jl


def own_rows(index: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands for reading this process's files. The processes need not have equally many rows."""
    rng = np.random.default_rng(index)
    X = rng.normal(size=(1000 + 301 * index, 3))
    return X, rng.logistic(size=len(X)) < X @ [1.0, -2.0, 0.0]


def connect(coordinator: str, processes: int, index: int, patience: int = 30) -> None:
    """This must come before any other use of JAX. A process silent for `patience` seconds counts as dead."""
    jax.distributed.initialize(
        coordinator,
        processes,
        index,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=patience,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("coordinator")
    parser.add_argument("processes", type=int)
    parser.add_argument("index", type=int)
    options = parser.parse_args()
    connect(options.coordinator, options.processes, options.index)

    X, y, weight = jl.shard(*own_rows(options.index))
    fit = jl.fit(X, y, sample_weight=weight, l2=1e-3)
    # Every process has the whole result.
    print(np.asarray(fit.coef).tolist())


if __name__ == "__main__":
    main()
