"""A fit as one `.npz` file: plain arrays and a JSON header, with no pickle."""

import io
import json
import os
import shutil
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogreg._arrays import is_traced
from jaxlogreg._boundary.classes import Labels
from jaxlogreg._boundary.columns import Columns
from jaxlogreg._boundary.schema import Schema
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.history import History
from jaxlogreg._task import Status

_FORMAT, _VERSION = "jaxlogreg", 1
_FIT_FIELDS = ("objective", "l1", "l2", "penalty_weight", "status", "steps")
_HISTORY_FIELDS = ("objective", "grad_norm", "passes")
# What zipfile, json and NumPy raise between them for bytes that have been changed or cut short.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
)


def save(path: str | os.PathLike, fit: Fit) -> None:
    """Write a fit, or a batch of them, with its classes, feature names, encodings and history.

    Parameters
    ----------
    path : str or path
        Used as it is; `.npz` is the usual ending. A file that is there is replaced only once the new one
        is complete.
    fit : Fit
    """
    if not isinstance(fit, Fit):
        raise TypeError(
            f"fit is a {type(fit).__name__}, but save(path, fit) takes a Fit, such as the result of fit or "
            "sweep, or cv.best."
        )
    if is_traced(fit):
        raise ValueError("fit is traced; save it outside jit, vmap and grad.")
    arrays = {"header": np.array(json.dumps(_header(fit))), **_arrays(fit)}
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            np.savez(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike) -> Fit:
    """Read what `save` wrote, as NumPy arrays of the dtypes that were saved. Nothing in the file is run.

    Raises
    ------
    ValueError
        If the file is damaged, was not written by `save`, or is in a newer format.
    """
    content = Path(path).expanduser().read_bytes()
    if not content.startswith(b"PK"):
        raise ValueError(f"{path} is not a saved fit: it is not an .npz file. Pass one that save wrote.")
    damaged = f"{path} is damaged. Restore it from a copy, or fit and save the model again."
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        header = json.loads(str(_read(archive, "header"))) if "header.npy" in archive.namelist() else {}
    except _DAMAGE as error:
        raise ValueError(damaged) from error
    _require_known(path, header)
    try:
        return _fit(archive, header)
    except _DAMAGE as error:
        raise ValueError(damaged) from error


def _header(fit: Fit) -> dict[str, Any]:
    labels, columns = Labels.of(fit.classes), fit._schema.columns
    classes = [label.decode("latin-1") if isinstance(label, bytes) else label for label in labels.values]
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "classes": classes,
        "class_dtype": labels.dtype.str,
        "columns": columns and columns.names,
        "levels": columns and columns.levels,
        "has_offset": fit._schema.has_offset,
        "has_history": fit.history is not None,
    }


def _arrays(fit: Fit) -> dict[str, Any]:
    arrays = fit.params._asdict() | {name: getattr(fit, name) for name in _FIT_FIELDS}
    if (history := fit.history) is not None:
        steps = history.params._asdict() | {name: getattr(history, name) for name in _HISTORY_FIELDS}
        arrays |= {f"history_{name}": array for name, array in steps.items()}
    return {name: np.asarray(array) for name, array in arrays.items()}


def _read(archive: zipfile.ZipFile, name: str) -> Any:
    # Reading the member whole verifies its checksum, which np.load may stop short of.
    return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)[()]


def _require_known(path: Any, header: Any) -> None:
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a saved fit: it lacks jaxlogreg's header. Pass one that save wrote.")
    if header.get("version") != _VERSION:
        raise ValueError(
            f"{path} is in format version {header.get('version')}, and this jaxlogreg reads version "
            f"{_VERSION}. Upgrade jaxlogreg."
        )


def _schema(header: dict[str, Any]) -> Schema:
    dtype, classes, columns = np.dtype(header["class_dtype"]), header["classes"], None
    classes = [label.encode("latin-1") for label in classes] if dtype.kind == "S" else classes
    if header["columns"] is not None:
        levels = tuple(None if column is None else tuple(column) for column in header["levels"])
        columns = Columns(tuple(header["columns"]), levels)
    return Schema(Labels(tuple(classes), dtype), columns, header["has_offset"])


def _fit(archive: zipfile.ZipFile, header: dict[str, Any]) -> Fit:
    def fields(prefix: str, names: tuple[str, ...]) -> dict[str, Any]:
        params = Params(*(_read(archive, prefix + name) for name in Params._fields))
        return {"params": params, **{name: _read(archive, prefix + name) for name in names}}

    history = History(**fields("history_", _HISTORY_FIELDS)) if header["has_history"] else None
    fit = Fit(**fields("", _FIT_FIELDS), history=history, _schema=_schema(header))
    _require_consistent(fit)
    return fit


def _require_consistent(fit: Fit) -> None:
    batch, classes, d = fit.shape, fit._schema.likelihood.class_shape, fit.penalty_weight.shape[-1]
    shapes = {"coef": (*batch, d, *classes), "intercept": batch + classes, "penalty_weight": (*batch, d)}
    if fit.history is not None:
        steps = (*batch, fit.history.objective.shape[-1])
        shapes |= {f"history_{name}": steps for name in _HISTORY_FIELDS}
        shapes |= {"history_coef": (*steps, d, *classes), "history_intercept": steps + classes}
    for name, array in _arrays(fit).items():
        if array.shape != shapes.get(name, batch) or array.dtype.kind not in "if":
            raise ValueError(f"{name} has shape {array.shape} and dtype {array.dtype}.")
    if fit.feature_names is not None and len(fit.feature_names) != d:
        raise ValueError(f"The header names {len(fit.feature_names)} features, and coef has {d}.")
    if not np.isin(fit.status, list(Status)).all():
        raise ValueError("status holds an unknown value.")
