"""The notebooks run from top to bottom, and are saved with clean outputs."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from bench.datasets import MissingData

FOLDER = Path(__file__).parents[1] / "notebooks"
each_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def count_pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def stderr(notebook):
    return "".join(output.text for output in outputs(notebook) if output.get("name") == "stderr")


@each_notebook
def test_runs_without_warnings(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, 4)
    saved_pictures = count_pictures(notebook)
    try:
        NotebookClient(notebook, timeout=300).execute(cwd=FOLDER)
    except CellExecutionError as error:
        if error.ename == MissingData.__name__:
            pytest.skip(error.evalue)
        raise
    assert "Warning" not in stderr(notebook)
    assert count_pictures(notebook) == saved_pictures


@each_notebook
def test_is_saved_after_one_clean_run(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert not [output for output in outputs(notebook) if output.output_type == "error"]
    assert not stderr(notebook)
    assert count_pictures(notebook) > 0
    assert path.stat().st_size < 500_000
