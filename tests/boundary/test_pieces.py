import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxlogreg as jl
from jaxlogreg._boundary.pieces import read_chunks
from jaxlogreg._design import matrix
from jaxlogreg._design.parts import equal_parts
from jaxlogreg._design.statistics import column_moments
from tests import oracle

X, Y = oracle.problem()
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def chunks(*pieces):
    return jl.Chunks(lambda: pieces)


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ([], "no rows"),
        ([(X[:0], Y[:0]), ([], [])], "no rows"),
        ([(X, Y), X], "Piece 1 of Chunks is a ndarray"),
        ([(X, Y), (X, Y[1:])], "In piece 1 of Chunks: y has shape"),
        ([(X, Y), (X[:, 1:], Y)], "In piece 1 of Chunks: X has 5 columns"),
        ([(X, Y), (np.where(X > 2, np.nan, X), Y)], "In piece 1 of Chunks: X has nan in row"),
        ([(X, Y), (X, Y, Y)], "Only some pieces have a sample_weight"),
        ([(X, Y, -Y)], r"In piece 0 of Chunks: sample_weight\[1\] is -1"),
        ([(X, Y), (X, Y.astype(str))], "text in some pieces"),
        ([(X, np.stack([Y, Y]))], "one value for each row"),
        ([(X, 0 * Y), (X, 0 * Y)], "only one class"),
        ([(FRAME, Y), (X, Y)], "Only some pieces of X are data frames"),
        ([(FRAME, Y), (FRAME.rename(columns={"a": "z"}), Y)], "'a'"),
        ([(FRAME, pd.Series(Y)[::-1])], "different pandas indexes"),
    ],
)
def test_a_bad_piece_is_named(pieces, message):
    with pytest.raises(ValueError, match=message):
        jl.fit(chunks(*pieces), l2=1)


@pytest.mark.parametrize("table", [X, FRAME])
def test_a_spent_generator_is_noticed(table):
    once = iter([(table, Y)])
    with pytest.raises(ValueError, match="start afresh"):
        jl.fit(jl.Chunks(lambda: once), l2=1)


def test_misuse_of_chunks_gets_its_remedy():
    with pytest.raises(ValueError, match=r"not Chunks\(pieces\(\)\)"):
        jl.Chunks(iter([]))
    with pytest.raises(ValueError, match="Leave y out"):
        jl.fit(chunks((X, Y)), Y)
    with pytest.raises(ValueError, match="Give it once"):
        jl.fit(chunks((X, Y, Y + 1)), sample_weight=Y + 1)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda l2: jl.fit(chunks((X, Y)), l2=l2))(1.0)
    with pytest.raises(ValueError, match="each piece"):
        jl.fit(X, Y).predict(chunks((X, Y)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_stream_cut_anew_on_each_pass_acts_as_its_matrix(form):
    rng, weight = np.random.default_rng(0), oracle.frequencies()[None] * (np.arange(len(X)) > 40) * 1.0
    whole = np.maximum(X, 0) + 1e6 * np.eye(6)[0]

    def pieces():
        return (
            (form(whole[rows]), Y[rows]) for rows in np.split(range(len(X)), np.sort(rng.integers(0, 120, 9)))
        )

    def dense(part):
        return part.toarray() if sparse.issparse(part) else part

    stream, rows = read_chunks(jl.Chunks(pieces), False).X, np.arange(3, 100, 7)
    for size in (1, 7, 120, 500):
        for place, part in equal_parts(stream, size):
            assert part.shape[0] == min(size, len(X) - place.start)
            np.testing.assert_array_equal(dense(part), whole[place])
    np.testing.assert_array_equal(dense(matrix.take_rows(stream, rows)), whole[rows])
    np.testing.assert_allclose(
        matrix.product(matrix.take_columns(stream, [4, 1]), np.eye(2)), whole[:, [4, 1]]
    )
    np.testing.assert_allclose(matrix.transposed_product(stream, weight), weight @ whole)
    repeated = np.repeat(whole, weight[0].astype(int), 0)
    np.testing.assert_allclose(column_moments(stream, weight), [[repeated.mean(0)], [repeated.std(0)]])
