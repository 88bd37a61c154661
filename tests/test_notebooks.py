"""The notebooks run, and are stored small, with the outputs of a clean run."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook with this Python, on the loopback address, whatever kernels and profiles the user has."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)

    def run(notebook):
        manager = AsyncKernelManager(ip="127.0.0.1", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        client = NotebookClient(notebook, manager, timeout=600, startup_timeout=300)
        return client.execute(cwd=tmp_path, cleanup_kc=True)

    return run


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def figures_in_each_cell(notebook):
    return [sum("image/png" in output.get("data", {}) for output in cell.outputs) for cell in code_cells(notebook)]


def test_they_are_numbered_without_gaps():
    numbers = sorted(int(path.name.partition("_")[0]) for path in NOTEBOOKS)
    assert numbers == list(range(1, max(numbers) + 1))


@each_notebook
def test_it_is_stored_small_and_clean(path):
    assert path.stat().st_size < 400_000
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any(figures_in_each_cell(notebook))
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r"(?<![\w.])/\w+/|[A-Z]:\\", text), "an absolute path"


@each_notebook
def test_it_runs(path, execute):
    notebook = nbformat.read(path, 4)
    stored = figures_in_each_cell(notebook)
    assert figures_in_each_cell(execute(notebook)) == stored


def test_a_figure_is_displayed_exactly_once(execute):
    expected = {
        "import acl_jax as acl; window = acl.window.Window((0, 2, 1))": 0,
        "acl.viz.show(window)": 1,
        "figure = acl.viz.show(window)": 1,
        "figure": 1,
        "acl.viz.show(window)\nacl.viz.show(window)": 2,
        "%matplotlib inline": 0,
        "again = acl.viz.show(window)\nagain": 1,
    }
    notebook = execute(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in expected]))
    assert figures_in_each_cell(notebook) == list(expected.values())
    assert [len(cell.outputs) for cell in notebook.cells] == list(expected.values())
