"""Data frames give the fit of the matrix that one would build by hand, or an error that names the column."""

import datetime
import decimal
import io

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import jaxlogreg as jl
from jaxlogreg._boundary.encoding import gather_columns
from jaxlogreg._boundary.features import read_features, read_features_like

N = 60
RNG = np.random.default_rng(0)
AGE, CITY = RNG.integers(20, 70, N), RNG.choice(["Oslo", "Kyōto", "Lima"], N)
OWNS, Y = RNG.random(N) < 0.5, RNG.choice(["no", "yes"], N)
FRAME = pd.DataFrame({"age": AGE, "city": CITY, "owns": OWNS})
MATRIX = np.column_stack([AGE, CITY == "Lima", CITY == "Oslo", OWNS]).astype(float)
NAMES = ("age", "city[Lima]", "city[Oslo]", "owns")

FORMS = {
    "plain": FRAME,
    "objects": FRAME.astype(object),
    "nullable": FRAME.convert_dtypes(),
    "arrow": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": FRAME.astype({"city": "category"}),
    "unused level": FRAME.astype({"city": pd.CategoricalDtype(["Bern", "Kyōto", "Lima", "Oslo"])}),
    "narrow": FRAME.astype({"age": np.float32, "owns": np.uint8}),
    "sparse": FRAME.astype({"owns": pd.SparseDtype(bool)}),
    "decimals": FRAME.assign(age=[decimal.Decimal(int(age)) for age in AGE]),
    "stray spaces": FRAME.assign(
        city=[" " * (row % 2) + city + "\xa0" * (row % 3) for row, city in enumerate(CITY)]
    ),
    "split accents": FRAME.assign(city=FRAME["city"].str.normalize("NFD")),
    "spaces after commas": pl.read_csv(
        FRAME[["owns", "age", "city"]].to_csv(index=False, header=False).replace(",", ", ").encode(),
        has_header=False,
        new_columns=["owns", "age", "city"],
    ).select("age", "city", "owns"),
    "shuffled index": FRAME.set_axis(RNG.permutation(N)),
    "polars": pl.from_pandas(FRAME),
    "polars categorical": pl.from_pandas(FRAME).cast({"city": pl.Categorical}),
    "polars enum": pl.from_pandas(FRAME).cast({"city": pl.Enum(["Bern", "Kyōto", "Lima", "Oslo"])}),
    "polars decimals": pl.from_pandas(FRAME).cast({"age": pl.Decimal(9, 2)}),
    "pyarrow": pa.Table.from_pandas(FRAME),
    "pyarrow dictionary": pa.Table.from_pandas(FRAME.astype({"city": "category"})),
    "arrow dictionary in pandas": pa.Table.from_pandas(FRAME.astype({"city": "category"})).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
}


@pytest.fixture(scope="module")
def fit():
    return jl.fit(FRAME, Y, l2=0.01)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_matrix_and_predictions(form, fit):
    matrix, columns = read_features(FORMS[form])
    np.testing.assert_array_equal(matrix, MATRIX)
    assert columns == fit._schema.columns
    assert hash(columns) == hash(fit._schema.columns)
    np.testing.assert_allclose(fit.decision_function(FORMS[form]), MATRIX @ fit.coef + fit.intercept)
    assert fit.predict_proba(FORMS[form][:0]).shape == (0, 2)


def test_the_fit_is_that_of_the_matrix(fit):
    assert fit.feature_names == NAMES
    np.testing.assert_allclose(fit.coef, jl.fit(MATRIX, Y, l2=0.01).coef)


def test_names_reach_the_results_of_other_verbs():
    cv, boot = jl.cross_validate(FRAME, Y, l2=[0.1, 0.01], folds=2), jl.bootstrap(FRAME, Y, l2=0.1, num=6)
    assert cv.best.feature_names == cv.path[0].feature_names == boot.fits.feature_names == NAMES


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "dtypes", [(float, float), (np.float32, np.int32), (bool, np.float32), (np.int8, np.uint64)]
)
def test_mixed_numbers_keep_their_digits(library, dtypes):
    first, second = np.array([1, 0]).astype(dtypes[0]), np.array([2**24 + 1, 3]).astype(dtypes[1])
    matrix, columns = read_features(library({"b": first, "a": second}))
    assert matrix.T.tolist() == [first.tolist(), second.tolist()]
    assert np.array_equal(read_features_like(library({"a": second, "b": first}), columns, 2), matrix)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_numbers_that_are_read_together_keep_their_places(library):
    values = {"a": AGE, "x": AGE / 7, "city": CITY, "b": -AGE, "y": AGE / 9, "c": 2 * AGE}
    matrix, columns = read_features(library(values))
    np.testing.assert_array_equal(matrix.T, [AGE, AGE / 7, *MATRIX.T[1:3], -AGE, AGE / 9, 2 * AGE])
    np.testing.assert_array_equal(
        read_features_like(library(dict(reversed(values.items()))), columns, 7), matrix
    )
    assert read_features_like(library(values)[:0], columns, 7).shape == (0, 7)
    with pytest.raises(ValueError, match="nan in row 3, column 'b'"):
        read_features(library(values | {"b": _with_gap(AGE)}))


def test_penalty_weights_may_have_names_that_do_not_sort():
    frame, weight = pd.DataFrame({0: AGE, "owns": OWNS}), {0: 2, "owns": 3}
    cv = jl.cross_validate(frame, Y, l2=[0.1, 0.01], folds=2, penalty_weight=weight)
    assert cv.best.penalty_weight.tolist() == [2, 3]
    loss = jl.loss(cv.best.params, frame, Y == "yes", l2=cv.best.l2, penalty_weight=weight)
    assert loss == pytest.approx(cv.best.objective)


def test_columns_are_matched_by_name(fit):
    others = FRAME[["owns", "city", "age"]].assign(day=pd.Timestamp(0), gap=np.nan)
    np.testing.assert_array_equal(fit.predict_proba(others), fit.predict_proba(FRAME))
    np.testing.assert_allclose(fit.predict_proba(FRAME[7:8]), fit.predict_proba(FRAME)[7:8])
    with pytest.raises(ValueError, match="lacks the model's column 'city'"):
        fit.predict(FRAME.drop(columns="city"))


def test_names_of_any_type_are_text():
    frame = pd.DataFrame({0: AGE, "größe": CITY, (1, "b"): OWNS})
    _, columns = read_features(frame)
    assert columns.feature_names == ("0", "größe[Lima]", "größe[Oslo]", "(1, 'b')")
    same = pl.DataFrame({"größe": CITY, "(1, 'b')": OWNS, "0": AGE})
    np.testing.assert_array_equal(read_features_like(same, columns, 4), MATRIX)


def test_category_order_sets_the_reference_and_not_the_replay():
    order = ["Oslo", "Lima", "Kyōto"]
    for frame in (
        pd.DataFrame({"c": pd.Categorical(CITY, order)}),
        pl.DataFrame({"c": CITY}).cast(pl.Enum(order)),
    ):
        matrix, columns = read_features(frame)
        assert columns.feature_names == ("c[Lima]", "c[Kyōto]")
        np.testing.assert_array_equal(matrix, np.column_stack([CITY == "Lima", CITY == "Kyōto"]))
        other_order = pd.DataFrame({"c": pd.Categorical(CITY)})
        np.testing.assert_array_equal(read_features_like(other_order, columns, 2), matrix)


def test_levels_that_are_not_text():
    frame = pd.DataFrame({"rank": pd.Categorical([10, 2, 1]), "band": pd.cut([1, 5, 9], [0, 4, 10])})
    matrix, columns = read_features(frame)
    assert columns.feature_names == ("rank[2]", "rank[10]", "band[(4, 10]]")
    for rank in ([10, 2, 1], [10.0, 2.0, 1.0], ["10", "2", "1"]):
        np.testing.assert_array_equal(read_features_like(frame.assign(rank=rank), columns, 3), matrix)


def test_an_array_is_taken_as_encoded_unless_that_is_ambiguous(fit):
    np.testing.assert_allclose(fit.predict_proba(MATRIX), fit.predict_proba(FRAME))
    np.testing.assert_allclose(
        jax.jit(jl.Fit.predict_proba)(fit, MATRIX), fit.predict_proba(FRAME), rtol=1e-5
    )
    frame = pd.DataFrame({"sex": pd.Categorical([1, 2])})
    with pytest.raises(ValueError, match="levels of 'sex' or their indicators"):
        read_features_like(frame.to_numpy(), read_features(frame)[1], 1)


def test_many_levels_are_encoded_sparsely():
    frame = pd.DataFrame({"x": np.arange(1800.0), "shop": [f"s{row % 600:03}" for row in range(1800)]})
    matrix, _ = read_features(frame)
    assert scipy.sparse.issparse(matrix)
    np.testing.assert_array_equal(matrix.toarray(), pd.get_dummies(frame, drop_first=True).to_numpy(float))


def test_pieces_gather_the_encoding_of_the_whole():
    ordered = FRAME.sort_values("city", ascending=False)
    pieces = [ordered[:0], ordered[:5], ordered[5:][["owns", "age", "city"]]]
    assert gather_columns(pieces) == read_features(FRAME)[1]
    assert gather_columns(piece.astype({"city": "category"}) for piece in pieces) == read_features(FRAME)[1]
    with pytest.raises(ValueError, match="'age' holds numbers in some pieces"):
        gather_columns([FRAME, FRAME.assign(age="old")])
    with pytest.raises(ValueError, match="Only some pieces of X have the column 'more'"):
        gather_columns([FRAME, FRAME.assign(more=1)])


def _with_gap(values):
    return [None if row == 3 else value for row, value in enumerate(values.tolist())]


@pytest.mark.parametrize("name", ["age", "city", "owns"])
@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.copy,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype("category"),
        pl.from_pandas,
    ],
)
def test_a_missing_value_is_named(name, convert, fit):
    frame = convert(FRAME.assign(**{name: _with_gap(FRAME[name])}))
    for call in (read_features, fit.predict):
        with pytest.raises(ValueError, match=rf"row 3(,| of) column '{name}'.*fill"):
            call(frame)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.date_range("2020-01-01", periods=N), "Datetime.*days since"),
        (pd.to_timedelta(AGE, "D"), "Duration"),
        (pd.period_range("2020-01", periods=N, freq="M"), "Period"),
        ([datetime.date(2020, 1, 1 + row % 3) for row in range(N)], "datetime.date"),
        ([f"2020-01-{1 + row % 28:02}" for row in range(N)], "dates as text"),
        ([f"user{row}" for row in range(N)], "60 different texts in 60 rows.*Drop it"),
        (["?", *(str(row % 30) for row in range(1, N))], r"look like numbers, apart from '\?'"),
        ([f"{row % 30},5" for row in range(N)], "look like numbers"),
        ([str(row % 30) for row in range(N)], "look like numbers, such as"),
        (["?", *range(1, N)], "mixes numbers"),
        ([[1, 2]] * N, "lists"),
        (AGE * 1j, "j in row 0"),
    ],
)
def test_a_column_that_cannot_be_encoded_is_named(values, message):
    with pytest.raises(ValueError, match=f"column 'odd'.*{message}"):
        read_features(FRAME.assign(odd=values))


def test_codes_and_declared_categories_are_levels_however_many():
    frame = pd.DataFrame({"zip": [f"{row % 30:05}" for row in range(N)], "id": pd.Categorical(range(N))})
    assert read_features(frame)[0].shape == (N, 29 + 59)


def test_other_faults_of_a_frame(fit):
    with pytest.raises(ValueError, match=r"'Bern' in row 0 of column 'city'.*not seen"):
        fit.predict(FRAME.assign(city="Bern"))
    with pytest.raises(ValueError, match="'old' in row 0 of column 'age', where the model needs a number"):
        fit.predict(FRAME.assign(age="old"))
    with pytest.raises(ValueError, match=r"inf in row 0, column 'age'"):
        fit.predict(FRAME.assign(age=np.inf))
    for names in (["a", "b", "a"], [1, "b", "1"], ["b[Oslo]", "b", "c"]):
        with pytest.raises(ValueError, match="more than one column named"):
            read_features(FRAME.set_axis(names, axis=1))
    with pytest.raises(ValueError, match="collect"):
        read_features(pl.from_pandas(FRAME).lazy())
    with pytest.raises(ValueError, match="no rows"):
        jl.fit(FRAME[:0], Y[:0])


@pytest.mark.parametrize("reader", [pd.read_csv, pl.read_csv])
def test_a_round_trip_through_csv(reader):
    np.testing.assert_array_equal(read_features(reader(io.StringIO(FRAME.to_csv(index=False))))[0], MATRIX)


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_indexes_that_differ_raise(name, fit):
    arguments = {"y": pd.Series(Y), "sample_weight": pd.Series(AGE), "offset": pd.Series(AGE)}
    arguments[name] = arguments[name][::-1]
    for call in (jl.fit, jl.sweep, jl.cross_validate, jl.bootstrap, fit.score):
        with pytest.raises(ValueError, match=f"X and {name} have different pandas indexes: row 0 is 0"):
            call(FRAME, **arguments)


def test_equal_indexes_of_different_dtypes_agree(fit):
    index = RNG.permutation(N)
    for other in (index, index.astype(float), pd.Index(index, dtype="Int64"), index.astype(object)):
        assert fit.score(FRAME.set_axis(index), pd.Series(Y, other)) == fit.score(FRAME, Y)


def test_penalty_weights_are_matched_by_name():
    expected = jl.fit(MATRIX, Y, l2=0.01, penalty_weight=[1, 2, 5, 3])
    for weight in ({"owns": 3, "city[Oslo]": 5, "city": 2}, pd.Series([3, 5, 2, 1], NAMES[::-1])):
        fit = jl.fit(FRAME, Y, l2=0.01, penalty_weight=weight)
        np.testing.assert_array_equal(fit.penalty_weight, [1, 2, 5, 3])
        np.testing.assert_allclose(fit.coef, expected.coef)
    with pytest.raises(ValueError, match="penalty_weight names 'agee'"):
        jl.fit(FRAME, Y, penalty_weight={"agee": 0})
    with pytest.raises(ValueError, match="no column names"):
        jl.fit(MATRIX, Y, penalty_weight={"age": 0})


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (pd.Series(Y, dtype="string[pyarrow]"), ["no", "yes"]),
        (pd.Series(Y == "yes", dtype="boolean"), [False, True]),
        (pd.Series(1 + (Y == "yes"), dtype="Int64"), [1, 2]),
        (pd.Series(pd.Categorical(Y, ["yes", "maybe", "no"])), ["yes", "no"]),
        (pd.DataFrame({"y": pd.Categorical(Y, ["yes", "no"])}), ["yes", "no"]),
        (pl.Series(Y), ["no", "yes"]),
        (pl.Series(Y).cast(pl.Categorical), ["no", "yes"]),
        (pl.Series(Y).cast(pl.Enum(["yes", "no"])), ["yes", "no"]),
        (pl.DataFrame({"y": Y}).cast(pl.Enum(["yes", "no"])), ["yes", "no"]),
    ],
)
def test_labels_as_series(y, classes, fit):
    other = jl.fit(FRAME, y, l2=0.01)
    assert repr(other.classes.tolist()) == repr(classes)
    np.testing.assert_allclose(other.coef, fit.coef * (-1 if classes[0] == "yes" else 1), rtol=1e-6)


def test_big_endian_columns_are_numbers_like_any_other():
    values, y = np.random.default_rng(0).integers(9, size=(2, N)), np.arange(N) % 3 == 0
    frames = (
        pd.DataFrame(
            {"a": values[0].astype(f"{end}f4"), "b": values[1].astype(f"{end}i2"), "c": ["u", "v"] * 30}
        )
        for end in "<>"
    )
    np.testing.assert_array_equal(*(jl.fit(frame, y, l2=0.1).coef for frame in frames))
