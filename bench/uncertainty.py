"""The posterior against NumPyro's NUTS, and `infer` against statsmodels: `python -m bench.uncertainty`.

Each contestant runs in a fresh process. A first call includes compilation, and a sampler's time includes
its warm-up. Name workloads on the command line to run only those.
"""

import functools
import itertools
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from bench import datasets
from bench.harness import first_call, format_seconds, isolated, median_seconds, print_table

CAP, BUDGET, DRAWS = 60, 2, 4000


def _jaxlogreg_sampler(X: np.ndarray, y: np.ndarray) -> Callable[[int], np.ndarray]:
    import blackjax  # noqa: F401  No contestant is timed while it imports.

    import jaxlogreg as jl

    def sample(seed: int) -> np.ndarray:
        post = jl.sample(X, y, prior_scale=1.0, draws=DRAWS, seed=seed, progress=False)
        return np.c_[post.draws].reshape(post.chains, -1, X.shape[1] + 1)

    return sample


def _numpyro_sampler(X: np.ndarray, y: np.ndarray, dense_mass: bool) -> Callable[[int], np.ndarray]:
    """Four float32 chains in parallel, each with 500 steps of warm-up, compiled once for all calls."""
    import jax
    import numpyro
    from numpyro import distributions, infer

    numpyro.set_host_device_count(4)

    def model(X, y):
        coef = numpyro.sample("coef", distributions.Normal().expand([X.shape[1]]))
        intercept = numpyro.sample("intercept", distributions.Normal(0, 10))
        numpyro.sample("y", distributions.Bernoulli(logits=X @ coef + intercept), obs=y)

    # MCMC.run compiles anew on each call, which a compiled function round it avoids.
    @jax.pmap
    def chain(key):
        nuts = infer.NUTS(model, dense_mass=dense_mass)
        chains = infer.MCMC(nuts, num_warmup=500, num_samples=DRAWS // 4, progress_bar=False)
        chains.run(key, X, y)
        return chains.get_samples()

    def sample(seed: int) -> np.ndarray:
        draws = chain(jax.random.split(jax.random.key(seed), 4))
        return np.concatenate([draws["coef"], draws["intercept"][..., None]], -1)

    return sample


def posterior(make: Callable, *options: object) -> Iterator[dict]:
    X, y = datasets.german()
    sample, seeds = make(datasets.standardized(X), y, *options), itertools.count()
    first, runs = first_call(lambda: sample(next(seeds)), CAP), []
    while len(runs) < 3 or sum(seconds for _, seconds in runs) < BUDGET:
        start = time.perf_counter()
        runs.append((sample(next(seeds)), time.perf_counter() - start))
    from numpyro.diagnostics import effective_sample_size

    def least(draws: np.ndarray) -> float:
        return effective_sample_size(draws).min()

    yield {
        "first": first.seconds,
        "later": np.median([seconds for _, seconds in runs]),
        "peak": first.peak_mb,
        "first rate": least(first.result) / first.seconds,
        "rate": np.median([least(draws) / seconds for draws, seconds in runs]),
        "answer": first.result.std((0, 1)),
    }


def _jaxlogreg_errors(X: np.ndarray, y: np.ndarray) -> Callable[[], np.ndarray]:
    import jaxlogreg as jl

    return lambda: jl.infer(X, y).stderr.coef


def _statsmodels_errors(X: np.ndarray, y: np.ndarray, tuned: bool = False) -> Callable[[], np.ndarray]:
    """`Logit` by Newton's method. Tuned, it skips its slow check of the rank and stops sooner."""
    import statsmodels.api as sm

    X = sm.add_constant(X)
    return lambda: sm.Logit(y, X, check_rank=not tuned).fit(disp=0, tol=1e-5 if tuned else 1e-8).bse[1:]


def errors(make: Callable, rows: int, columns: int) -> Iterator[dict]:
    call = make(*datasets.tall(rows, columns))
    first = first_call(call, CAP)
    later = median_seconds(call, BUDGET)
    rates = {"first rate": 1 / first.seconds, "rate": 1 / later}
    return iter(
        [{"first": first.seconds, "later": later, "peak": first.peak_mb, "answer": first.result, **rates}]
    )


def prediction(verb: str, rows: int) -> Iterator[dict]:
    import jaxlogreg as jl

    X, y = datasets.german()
    post, new = getattr(jl, verb)(X, y), np.resize(X, (rows, X.shape[1]))
    for method in (post.predict_proba, post.predict_interval):
        call = first_call(lambda method=method: method(new), CAP)
        yield {
            "workload": f"{method.__name__}, {rows:,} rows",
            "contestant": f"jaxlogreg {verb}",
            "first call": format_seconds(call.seconds),
            "peak memory": f"{call.added_mb:,.0f} MB added",
        }


def _races() -> dict[str, tuple[Callable, dict[str, tuple]]]:
    def sized(*shape: int) -> dict[str, tuple]:
        return {
            "jaxlogreg": (_jaxlogreg_errors, *shape),
            "statsmodels, defaults": (_statsmodels_errors, *shape),
            "statsmodels, tuned": (functools.partial(_statsmodels_errors, tuned=True), *shape),
        }

    samplers = {"jaxlogreg": (_jaxlogreg_sampler,), "NumPyro NUTS": (_numpyro_sampler, False)}
    return {
        "posterior": (posterior, {**samplers, "NumPyro NUTS, dense mass": (_numpyro_sampler, True)}),
        "infer-tall": (errors, sized(200_000, 100)),
        "infer-small": (errors, sized(1000, 10)),
    }


def _race(workload: str) -> Iterator[dict[str, str]]:
    (generator, contestants), ours = _races()[workload], None
    for name, arguments in contestants.items():
        results, failure = isolated(generator, *arguments)
        row = {"workload": workload, "contestant": name, "first call": failure}
        for result in results:
            row["first call"], row["later calls"] = (
                format_seconds(result[key]) for key in ("first", "later")
            )
            row["peak memory"] = f"{result['peak']:,.0f} MB"
            if generator is posterior:
                row["least ESS/s"] = f"{result['rate']:,.0f} (first call {result['first rate']:,.0f})"
            if name == "jaxlogreg":
                ours = result
            elif ours is not None:
                ratios = [ours[key] / result[key] for key in ("rate", "first rate")]
                row["our lead"] = "{:.2f}x (first call {:.2f}x)".format(*ratios)
                row["errors differ by"] = f"{abs(ours['answer'] / result['answer'] - 1).max():.1e}"
        yield row


def _rows(workloads: list[str]) -> Iterator[dict[str, str]]:
    for workload in workloads:
        if workload != "prediction":
            yield from _race(workload)
            continue
        for verb in ("laplace", "sample"):
            rows, failure = isolated(prediction, verb, 50_000)
            yield from rows or [{"workload": workload, "contestant": verb, "first call": failure}]


def main() -> None:
    columns = ["workload", "contestant", "first call", "later calls", "least ESS/s", "our lead"]
    print_table(
        _rows(sys.argv[1:] or [*_races(), "prediction"]), [*columns, "errors differ by", "peak memory"]
    )


if __name__ == "__main__":
    # The fresh processes find these functions by the module's name, not as __main__.
    from bench import uncertainty

    uncertainty.main()
