"""Results print briefly, keep users' text as text, and give whole data frames."""

import dataclasses
import pickle
from xml.etree import ElementTree

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlogreg as jl
from jaxlogreg._results.display import Tabular

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 4)), columns=["<b>a</b>", "$x$ & y", "line\nbreak\x1b[31m", "身長"])
Y, Y3 = RNG.choice(["<i>no", "yes"], 60), RNG.choice(["a", "b", "term"], 60)


@pytest.fixture(scope="module")
def results():
    fit, grid = jl.fit(X, Y, l2=0.1, history=True), np.geomspace(1, 0.01, 3)
    return {
        "fit": fit,
        "history": fit.history,
        "softmax": jl.fit(X, Y3, l2=0.1),
        "batch": jl.sweep(X, Y, l2=np.outer([1, 2], grid)),
        "batch history": jax.tree.map(lambda leaf: np.stack([leaf, leaf]), fit.history),
        "cv": jl.cross_validate(X, Y, l2=grid[:2], folds=2),
        "cv of one": jl.cross_validate(X, Y, l2=0.1, folds=5),
        "cv of targets": jl.cross_validate(X, np.stack([Y, Y[::-1]])[:, None], l2=grid[:1], folds=2),
        "bootstrap": jl.bootstrap(X, Y, l2=0.1, num=6),
        "bootstrap batch": jl.bootstrap(X, Y, l2=np.array([0.1]), num=6),
    }


def test_every_result_prints_shows_and_pickles(results):
    for name, result in results.items():
        frame, text = result.to_frame(), repr(result)
        page = ElementTree.fromstring(result._repr_html_().replace("<br>", "<br/>"))
        assert {node.tag for node in page.iter()} <= {
            "div",
            "p",
            "br",
            "span",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
        }
        assert len(page.findall(".//tbody/tr")) == len(frame), name
        assert len(text.splitlines()) == len(result._heading()) + 1 + len(frame), name
        assert "\x1b" not in text
        pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).to_frame(), frame)


def test_a_fit_names_its_class_and_terms(results):
    fit = results["fit"]
    assert "log-odds of 'yes' against '<i>no'" in repr(fit)
    assert fit.to_frame().to_dict("list") == {"term": ["(intercept)", *X], "coef": [fit.intercept, *fit.coef]}
    cells = [
        "".join(cell.itertext())
        for cell in ElementTree.fromstring(fit._repr_html_().replace("<br>", "")).iter("td")
    ]
    assert {"<b>a</b>", "$x$ & y"} <= set(cells)
    softmax = results["softmax"]
    np.testing.assert_array_equal(softmax.to_frame()["coef[term]"][1:], softmax.coef[:, 2])


def test_the_frame_of_a_batch_holds_every_coefficient(results):
    batch = results["batch"]
    row = batch.to_frame().set_index("member").loc["1, 2"]
    assert (row["l2"], row["intercept"], row["coef[身長]"]) == (
        0.02,
        batch.intercept[1, 2],
        batch.coef[1, 2, 3],
    )
    softmax = jax.tree.map(lambda leaf: leaf[None], results["softmax"])
    assert softmax.to_frame()["coef[身長][b]"].item() == softmax.coef[0, 3, 1]


def test_cross_validation_and_bootstrap_tables(results):
    cv, boot = results["cv"], results["bootstrap"]
    frame = cv.to_frame()
    assert frame["l2"][frame["choice"].str.contains("best")].item() == cv.best.l2
    np.testing.assert_array_equal(frame["mean_score"], cv.mean_score)
    np.testing.assert_allclose(boot.to_frame()["stderr"][1:], boot.fits.coef.std(0, ddof=1))
    failed = dataclasses.replace(boot, fits=dataclasses.replace(boot.fits, status=boot.fits.status + 3))
    assert failed.to_frame()[["stderr", "low", "high"]].isna().all(axis=None)
    assert "6 separated" in repr(failed)


def test_a_large_table_does_not_flood_the_screen():
    class Large(Tabular):
        def _heading(self):
            return ["h" * 10_000]

        def _table(self):
            return {"name": ["n" * 500] * 1000} | {f"c{column}": np.arange(1000.0) for column in range(100)}

        def _notable_rows(self):
            return [543]

    lines = repr(Large()).splitlines()
    assert len(lines) < 25
    assert max(map(len, lines)) <= 240
    assert all(any(f" {row}" in line for line in lines) for row in (0, 543, 999))
    assert lines[-1].startswith("1,000 rows and 101 columns")
    assert len(Large()._repr_html_()) < 20_000
    assert Large().to_frame().shape == (1000, 101)


def test_a_fit_prints_whatever_jax_fills_it_with(results):
    fit, seen = results["softmax"], []
    jax.make_jaxpr(lambda fit: seen.append(repr(fit)))(fit)
    seen += [repr(jax.tree.map(function, fit)) for function in (np.shape, lambda _: None, str)]
    assert all(text.startswith("Fit(params=") for text in seen)
    assert "converged" in repr(jax.device_put(fit))
