"""A saved fit comes back whole, and a bad file or a failed write does no harm."""

import dataclasses
import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxlogreg as jl

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "version_1.npz"
RNG = np.random.default_rng(0)
X = pd.DataFrame({"âge": RNG.normal(size=60), "city": RNG.choice(["a", "b\0", 'c"', "東京"], 60)})
CODES = RNG.integers(2, size=60)


@pytest.fixture(scope="module")
def fit():
    return jl.fit(X, CODES, l2=0.1, history=True, offset=1.0)


def assert_same(loaded, fit):
    assert jax.tree.structure(loaded) == jax.tree.structure(fit)
    assert repr(loaded.classes) == repr(fit.classes)
    for left, right in zip(jax.tree.leaves(loaded), jax.tree.leaves(fit), strict=True):
        np.testing.assert_array_equal(left, np.asarray(right), strict=True)


def round_trip(fit, folder):
    jl.save(folder / "model", fit)
    assert [path.name for path in folder.iterdir()] == ["model"]
    return jl.load(folder / "model")


def test_every_field_comes_back(fit, tmp_path):
    batch = jax.tree.map(lambda leaf: np.stack([leaf] * 6).reshape(2, 3, *leaf.shape), fit)
    softmax = jl.fit(RNG.normal(size=(60, 4)), np.arange(60) % 3, l2=0.1)
    for original in (fit, batch, softmax, jax.device_put(fit)):
        assert_same(round_trip(original, tmp_path), original)
        assert_same(pickle.loads(pickle.dumps(original)), original)
    loaded = round_trip(fit, tmp_path)
    assert loaded.coef.flags.writeable
    np.testing.assert_array_equal(loaded.predict_proba(X, offset=0), fit.predict_proba(X, offset=0))
    with pytest.raises(ValueError, match="offset"):
        loaded.predict(X)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-1, 1], np.int8),
        np.array([2**64 - 2, 2**64 - 1], np.uint64),
        np.array([1, 2], np.float32),
        np.array(["nö", "yes "]),
        np.array(["1", "2"], object),
        np.array([b"a", b"\xff"]),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_keep_their_dtype(classes, tmp_path):
    fit = jl.fit(X, classes[CODES], l2=0.1)
    loaded = round_trip(fit, tmp_path)
    np.testing.assert_array_equal(loaded.classes, classes, strict=True)
    np.testing.assert_array_equal(loaded.predict(X), fit.predict(X), strict=True)


def test_a_version_1_file_still_loads():
    # 10 of 30 rows are "yes" in Lima, and 30 of 45 in Oslo.
    fit = jl.load(VERSION_1)
    np.testing.assert_allclose([fit.intercept, *fit.coef], np.log([1 / 2, 4]), rtol=1e-6)
    assert fit.feature_names == ("city[Oslo]",)
    assert fit.predict(pl.DataFrame({"city": ["Oslo", "Lima"]})).tolist() == ["yes", "no"]
    assert fit.history.objective[-1] == pytest.approx(fit.objective)


def test_a_failed_write_leaves_the_old_file(fit, tmp_path, monkeypatch):
    def fail(file, **_):
        file.write(b"half")
        raise OSError("no space left")

    jl.save(tmp_path / "model.npz", fit)
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="no space"):
        jl.save(tmp_path / "model.npz", dataclasses.replace(fit, history=None))
    assert_same(jl.load(tmp_path / "model.npz"), fit)
    assert len(list(tmp_path.iterdir())) == 1


def test_saving_again_keeps_permissions_and_links(fit, tmp_path):
    target, link = tmp_path / "model.npz", tmp_path / "latest.npz"
    target.touch(0o600)
    link.symlink_to(target)
    jl.save(link, fit)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert_same(jl.load(target), fit)


def test_damage_anywhere_is_noticed_or_harmless(tmp_path):
    content, fit, path = VERSION_1.read_bytes(), jl.load(VERSION_1), tmp_path / "model.npz"
    outcomes = []
    for place in range(0, len(content), 13):
        for damaged in (
            content[:place],
            content[:place] + bytes([content[place] ^ 0x2D]) + content[place + 1 :],
        ):
            path.write_bytes(damaged)
            try:
                assert_same(jl.load(path), fit)
            except ValueError as error:
                outcomes.append(str(error))
    assert len(outcomes) > len(content) / 13
    assert all("is damaged" in message or "is not a saved fit" in message for message in outcomes)


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 2}, {}, "version 2.*Upgrade"),
        ({"format": "other"}, {}, "not a saved fit"),
        ({"columns": ["a", "b"], "levels": [None, None]}, {}, "damaged"),
        ({}, {"coef": np.zeros(3)}, "damaged"),
        ({}, {"coef": np.array([None])}, "damaged"),
    ],
)
def test_a_file_that_save_did_not_write(header, arrays, message, tmp_path):
    with np.load(VERSION_1) as saved:
        changed = {**saved, **arrays, "header": json.dumps(json.loads(saved["header"].item()) | header)}
    np.savez(tmp_path / "model.npz", **changed)
    with pytest.raises(ValueError, match=message):
        jl.load(tmp_path / "model.npz")


def test_other_mistakes(fit, tmp_path):
    np.savez(tmp_path / "arrays.npz", coef=np.zeros(3))
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(fit))
    for name in ("arrays.npz", "model.pkl"):
        with pytest.raises(ValueError, match="not a saved fit"):
            jl.load(tmp_path / name)
    with pytest.raises(TypeError, match=r"save\(path, fit\)"):
        jl.save(fit, tmp_path / "model.npz")
    with pytest.raises(FileNotFoundError, match="Create it first"):
        jl.save(tmp_path / "absent" / "model.npz", fit)
