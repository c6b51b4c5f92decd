"""Reading a `Chunks`: its labels and weights once and for all, and its X anew, and checked, on each pass."""

import collections
import contextlib
import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse

from jaxlogreg._boundary.checks import as_floats, per_row
from jaxlogreg._boundary.classes import are_numbers
from jaxlogreg._boundary.columns import Columns, require_aligned
from jaxlogreg._boundary.features import is_frame, read_features, read_features_like
from jaxlogreg._boundary.labels import categories_of, label_array
from jaxlogreg._design.chunks import Chunks
from jaxlogreg._design.matrix import Matrix, is_sparse, on_host
from jaxlogreg._design.parts import streamed_dtype
from jaxlogreg._design.stream import Sparsity, Stream
from jaxlogreg._solvers.progress import Progress
lazy from jaxlogreg._boundary.encoding import gather_columns

_SAME_ROWS = (
    "make_iterator must start afresh on each call, and yield the same rows in the same order: "
    "create its generator or open its file inside it, and seed any shuffling there."
)


class Piece(NamedTuple):
    X: Any
    y: Any
    weight: Any = None


class Table(NamedTuple):
    X: Stream
    columns: Columns | None
    y: np.ndarray
    weight: np.ndarray | None
    # The order of categorical labels.
    categories: list | None


class _Fingerprint:
    """The number of rows so far and checksums of their contents, wherever the pieces were cut."""

    def __init__(self) -> None:
        self.rows = 0
        self.sums: dict[str, int] = collections.defaultdict(int)

    def add(self, piece: Piece) -> None:
        X, y, weight = piece
        self.rows += len(y)
        labels = y.astype(float) if are_numbers(y) else _as_bytes(y)
        parts = {"X": X, "y": labels, "sample_weight": b"" if weight is None else weight}
        if is_sparse(X):
            parts |= {
                "X": X.data,
                "X's columns": X.indices.astype(int),
                "X's rows": np.diff(X.indptr).astype(int),
            }
        for name, part in parts.items():
            self.sums[name] = zlib.crc32(part, self.sums[name])

    def require_like(self, first: "_Fingerprint") -> None:
        _require_rows(self.rows, first.rows)
        for name, checksum in first.sums.items():
            if self.sums[name] != checksum:
                raise ValueError(f"Chunks gave other values of {name} on a later pass. {_SAME_ROWS}")


def _as_bytes(texts: np.ndarray) -> bytes:
    return ("\0".join(map(str, texts.tolist())) + "\0").encode(errors="replace")


def _require_rows(rows: int, expected: int) -> None:
    if rows != expected:
        later = "more" if rows > expected else f"{rows:,}"
        raise ValueError(
            f"Chunks gave {expected:,} rows on one pass, and {later} on a later one. {_SAME_ROWS}"
        )


class _Reader:
    def __init__(self, chunks: Chunks) -> None:
        self.chunks = chunks
        self.settings = jax.enable_x64.value, jax.default_matmul_precision.value
        self.columns: Columns | None = None
        self.categories: list = []
        # The first piece, with no rows: the others must be like it.
        self.like: Piece | None = None

    @contextlib.contextmanager
    def _in_source(self, number: int) -> Iterator[None]:
        """A source that computes with JAX must see the caller's settings on every pass."""
        try:
            with jax.enable_x64(self.settings[0]), jax.default_matmul_precision(self.settings[1]):
                yield
        except Exception as error:
            error.add_note(f"Chunks raised this instead of giving piece {number}, so no fit was made.")
            raise

    def raw(self) -> Iterator[tuple[int, Piece]]:
        """One pass: the pieces that have rows, each with its number."""
        with self._in_source(0):
            items, end = iter(self.chunks.make_iterator()), object()
        for number in itertools.count():
            with self._in_source(number):
                item: Any = next(items, end)
            if item is end:
                return
            if not isinstance(item, tuple | list) or len(item) not in (2, 3):
                raise ValueError(
                    f"Piece {number} of Chunks is a {type(item).__name__}; "
                    "it must be a tuple (X, y) or (X, y, sample_weight)."
                )
            if _length(item[0]) != 0 or _length(item[1]) != 0:
                yield number, Piece(*item)

    def checked(self, number: int, piece: Piece) -> Piece:
        """A copy, since a source may fill the same buffer with its next piece."""
        try:
            require_aligned(X=piece.X, y=piece.y, sample_weight=piece.weight)
            X, n = self._matrix(piece.X), _length(piece.X) or 0
            y, weight = np.array(label_array(piece.y, n)), piece.weight
            if weight is not None:
                weight = as_floats("sample_weight", weight, non_negative=True)
                weight = np.array(per_row("sample_weight", weight, n)) if weight.ndim else np.full(n, weight)
            if y.ndim > 1 or np.ndim(weight) > 1:
                raise ValueError("y and sample_weight must hold one value for each row.")
            self.categories = max(self.categories, categories_of(piece.y) or [], key=len)
            self.like = self.like or Piece(X[:0].copy(), y[:0].copy(), None if weight is None else 1)
            return _conformed(Piece(X, y, weight), self.like)
        except ValueError as error:
            raise ValueError(f"In piece {number} of Chunks: {error}") from None

    def _matrix(self, X: Any) -> Matrix:
        if is_frame(X) != (self.columns is not None):
            raise ValueError("Only some pieces of X are data frames. Give them all one type.")
        if self.columns is None:
            return read_features(on_host(X))[0]
        if len(X.columns) > len(self.columns.names):
            raise ValueError("X has columns that earlier pieces lack. Give them all the same columns.")
        return read_features_like(X, self.columns, len(self.columns.feature_names))

    def again(self, first: _Fingerprint) -> Iterator[Matrix]:
        """A later pass. It raises rather than end, unless it gave what the first did."""
        seen = _Fingerprint()
        for piece in itertools.starmap(self.checked, self.raw()):
            seen.add(piece)
            _require_rows(max(seen.rows, first.rows), first.rows)
            yield piece.X
        seen.require_like(first)


def _length(array: Any) -> int | None:
    if shape := getattr(array, "shape", None):
        return shape[0]
    return len(array) if isinstance(array, list | tuple) else None


def _conformed(piece: Piece, like: Piece) -> Piece:
    X, y, weight = piece
    if X.shape[1] != like.X.shape[1]:
        raise ValueError(
            f"X has {X.shape[1]} columns, but the first piece had {like.X.shape[1]}. Give all the same ones."
        )
    if (weight is None) != (like.weight is None):
        raise ValueError("Only some pieces have a sample_weight. Give one with all of them, or with none.")
    if are_numbers(y) != are_numbers(like.y):
        raise ValueError("y holds text in some pieces and numbers in others. Give it one dtype.")
    if is_sparse(like.X):
        return Piece(scipy.sparse.csr_array(X, dtype=np.float64, copy=True), y, weight)
    return Piece(X.toarray() if is_sparse(X) else np.array(X, streamed_dtype(X.dtype), order="C"), y, weight)


def read_chunks(chunks: Chunks, show_progress: bool | None) -> Table:
    """One pass, or two for data frames, whose levels must all be known before any piece is encoded."""
    reader = _Reader(chunks)
    pieces = reader.raw()
    if (first := next(pieces, None)) is None:
        raise ValueError(f"Chunks gave no rows; a fit needs at least one of each class. {_SAME_ROWS}")
    pieces, lengths = itertools.chain([first], pieces), []
    with Progress(1, show_progress) as progress:

        def shown(pieces: Iterable[tuple[int, Piece]]) -> Iterator[tuple[int, Piece]]:
            lengths.append(0)
            for number, piece in pieces:
                lengths[-1] += _length(piece.X) or 0
                progress.update(0, f"checking: {lengths[-1]:,} rows")
                yield number, piece
            _require_rows(lengths[-1], lengths[0])

        if is_frame(first[1].X):
            # Any other piece gets its error in the second pass.
            reader.columns = gather_columns(piece.X for _, piece in shown(pieces) if is_frame(piece.X))
            pieces = reader.raw()
        return _surveyed(reader, itertools.starmap(reader.checked, shown(pieces)))


def _surveyed(reader: _Reader, pieces: Iterable[Piece]) -> Table:
    fingerprint, labels, weights, dtype = _Fingerprint(), [], [], np.dtype(np.float32)
    longest_row, counts = 0, None
    for piece in pieces:
        fingerprint.add(piece)
        labels.append(piece.y)
        weights.append(piece.weight)
        X, dtype = piece.X, np.promote_types(dtype, piece.X.dtype)
        if is_sparse(X):
            counts = np.zeros(X.shape[1], int) if counts is None else counts
            np.add.at(counts, X.indices, 1)
            longest_row = max(longest_row, int(np.diff(X.indptr).max()))
    n = fingerprint.rows
    sparsity = None if counts is None else Sparsity(int(counts.sum()), longest_row, counts == n)
    stream = Stream((n, X.shape[1]), dtype, lambda: reader.again(fingerprint), sparsity)
    weight = None if weights[0] is None else np.concatenate(weights)
    y = np.concatenate(labels)
    # Pieces that each declare only their own categories say nothing of the order.
    is_ordered = reader.categories and set(y.tolist()).issubset(reader.categories)
    return Table(stream, reader.columns, y, weight, reader.categories if is_ordered else None)
