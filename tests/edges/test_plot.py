"""The pictures draw the right numbers, and keep users' text as text."""

import dataclasses

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.text import Text

import jaxlogreg as jl
from jaxlogreg import plot

RNG = np.random.default_rng(0)
# Each of these is invalid as mathematics, so drawing it as such would raise.
NAMES, CLASSES = [r"$\nope$", r"_$a^$"], np.array([r"$\no$", r"_$\yes$", "third"])
X = pd.DataFrame(RNG.normal(size=(60, 2)), columns=NAMES)
Y = CLASSES[(X.to_numpy() @ [2, -1] > RNG.logistic(size=60)).astype(int)]
Y3 = CLASSES[(X.to_numpy() @ [[2, 0, -2], [0, 2, 0]] + RNG.gumbel(size=(60, 3))).argmax(1)]


@pytest.fixture
def ax():
    ax = Figure(dpi=30).subplots()
    yield ax
    ax.figure.draw_without_rendering()


@pytest.fixture(scope="module")
def fit():
    return jl.fit(X, Y, l2=0.01, history=True)


@pytest.fixture(scope="module")
def softmax():
    return jl.fit(X, Y3, l2=0.01)


def texts(ax):
    return {text.get_text() for text in ax.findobj(Text)}


def contours(ax, filled):
    sets = [artist for artist in ax.collections if isinstance(artist, ContourSet) and artist.filled == filled]
    return [np.concatenate([path.vertices for path in one.get_paths()]) for one in sets]


def test_the_boundary_lies_at_the_threshold(fit, ax):
    assert plot.boundary(fit, X[NAMES[::-1]], Y, threshold=0.3, ax=ax) is ax
    (line,) = contours(ax, filled=False)
    np.testing.assert_allclose(fit.predict_proba(line)[:, 1], 0.3, atol=1e-4)
    np.testing.assert_array_equal(ax.collections[-1].get_offsets(), X[CLASSES[1] == Y])
    assert {*NAMES, *CLASSES[:2]} <= texts(ax)


def test_regions_meet_where_two_classes_tie(softmax, ax):
    plot.boundary(softmax, X, Y3, ax=ax)
    proba = np.sort(softmax.predict_proba(np.concatenate(contours(ax, filled=False))))
    np.testing.assert_allclose(proba[:, -1], proba[:, -2], atol=0.01)
    assert len(contours(ax, filled=True)) == 3


def test_a_posterior_has_a_band(ax):
    posterior = jl.laplace(X, Y)
    plot.boundary(posterior, X, Y, ax=ax)
    low, high = posterior.predict_interval(contours(ax, filled=True)[-1])
    assert (low[:, 1] < 0.51).all()
    assert (high[:, 1] > 0.49).all()
    assert np.median(np.minimum(0.5 - low, high - 0.5)[:, 1]) < 0.01


def test_one_feature_is_a_curve(ax):
    fit = jl.fit(X[NAMES[:1]], Y, l2=0.01)
    x, proba = plot.boundary(fit, X, Y, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(proba, jl.sigmoid(fit.coef * x + fit.intercept))


def test_path_and_cv_reach_a_strength_of_zero(ax):
    cv = jl.cross_validate(X, Y, l2=[0.1, 0], folds=2)
    np.testing.assert_array_equal(
        plot.path(cv.path, ax=ax).lines[0].get_data(), [[0, 0.1], cv.path.coef[::-1, 0]]
    )
    assert set(NAMES) <= texts(ax)
    other = plot.cv(cv, ax=ax.figure.add_subplot())
    np.testing.assert_array_equal(other.lines[0].get_ydata(), cv.mean_score[::-1])
    assert other.collections[1].get_offsets().tolist() == [[cv.best.l2, cv.mean_score.min()]]
    assert other.get_xlim()[0] <= 0


def test_history_falls_to_the_minimum(fit, ax):
    passes, gap = plot.history(fit, labels=[NAMES[1]], ax=ax).lines[0].get_data()
    np.testing.assert_array_equal(passes, fit.history.passes)
    np.testing.assert_allclose(gap, fit.history.objective - fit.history.objective.min(), atol=1e-15)
    assert NAMES[1] in texts(ax)


def _with_coef(fit, coef):
    return dataclasses.replace(fit, params=fit.params._replace(coef=coef), penalty_weight=np.ones(len(coef)))


def test_coef_shows_the_top_of_each_sign(fit, ax):
    wide = _with_coef(fit, np.array([0, 5, -1, 4, 3, 2, 0.0]))
    plot.coef(wide, names=[*NAMES, *"cdefg"], top=4, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == [NAMES[1], "d", "e", "c"]
    assert [bar.get_width() for bar in ax.patches] == [5, 4, 3, -1]


def test_coef_of_many_classes(softmax, ax):
    np.testing.assert_array_equal(plot.coef(softmax, ax=ax).images[0].get_array(), softmax.coef)
    pixels = np.arange(18.0).reshape(6, 3)
    other = plot.coef(_with_coef(softmax, pixels), shape=(2, 3), ax=ax.figure.add_subplot())
    np.testing.assert_array_equal(other.images[0].get_array()[1:3, 4:7], pixels[:, 1].reshape(2, 3))
    assert set(CLASSES) <= texts(other)


def test_calibration_has_wilsons_intervals(ax):
    y, probability = [*"nnnnnnnnyy", *"nnnyyyyyyy"], np.repeat([0.1, 0.8], 10)
    line, _, (bars,) = plot.calibration(y, probability, ax=ax).containers[0]
    np.testing.assert_allclose(line.get_xydata(), [[0.1, 0.2], [0.8, 0.7]])
    expected = [scipy.stats.binomtest(count, 10).proportion_ci(method="wilson") for count in (2, 7)]
    np.testing.assert_allclose(np.array(bars.get_segments())[..., 1], expected, rtol=1e-6)


def test_calibration_counts_only_the_rows_that_were_held_out(ax):
    held_out = np.arange(len(X)) % 3 == 0
    proba = jl.cross_validate(X, Y, l2=0.01, folds=held_out).proba
    line = plot.calibration(Y, proba, bins=1, ax=ax).containers[0][0]
    expected = [proba[held_out, 1].mean(), np.mean(Y[held_out] == CLASSES[1])]
    np.testing.assert_allclose(line.get_xydata(), [expected])


def test_gradient_check_marks_what_fails(ax):
    report = jl.check_gradients(X, Y, gradient=lambda vector: np.ones(3))
    plot.gradient_check(report, ax=ax)
    failing = [list(report.errors)[int(row)] for row in ax.collections[-1].get_offsets()[:, 1]]
    assert failing == ["your gradient"]
    other = plot.gradient_check(report, taylor=True, ax=ax.figure.add_subplot())
    np.testing.assert_array_equal(other.lines[0].get_data(), [report.steps, report.remainders["gradient"]])


def test_new_axes_are_made_when_none_are_given(fit):
    ax = plot.coef(fit)
    assert ax.figure.number in plt.get_fignums()
    plt.close(ax.figure)


def test_mistakes_leave_no_figure_open(fit, softmax):
    for call, message in [
        (lambda: plot.boundary(_with_coef(fit, np.ones(3)), X, Y), "one or two features"),
        (lambda: plot.boundary(softmax, X, Y3, threshold=0.3), "needs two classes"),
        (lambda: plot.path(fit), "several values"),
        (lambda: plot.history(softmax), "history=True"),
        (lambda: plot.coef(fit, names=["a"]), "one name for each"),
        (lambda: plot.coef(fit, shape=(3, 3)), "2 pixels"),
        (lambda: plot.calibration(Y3, fit.predict_proba(X)), "3 classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not plt.get_fignums()


def test_boundary_draws_a_column_whose_levels_are_numbers():
    frame = pd.DataFrame({"dose": X[NAMES[0]], "arm": pd.Categorical(np.where(X[NAMES[1]] > 0, 1, 2))})
    assert plot.boundary(jl.fit(frame, Y, l2=0.01), frame, Y).get_ylabel() == "arm[2]"
