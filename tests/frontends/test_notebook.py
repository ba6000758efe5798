from pathlib import Path
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

import mixlang

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_method_selects_a_likelihood_fit():
    data, magics = pd.DataFrame({"y": [1.0, 2.0, 6.0]}), []
    shell = SimpleNamespace(user_ns={"d": data}, register_magic_function=lambda run, *_: magics.append(run))
    mixlang.load_ipython_extension(shell)
    fit = magics[0]("result --data d --fit --method ml", "y ~ 1")
    assert shell.user_ns["result"] is fit and not fit.reml
    assert fit.parameters().loc["sigma", "Estimate"] == pytest.approx(data.y.std(ddof=0))
    with pytest.raises(mixlang.MixlangError, match="--method applies only to a fit"):
        magics[0]("--data d --method ml", "y ~ 1")


def test_the_example_runs_and_an_error_shows_no_traceback(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    invalid_cell = nbformat.v4.new_code_cell("%%mix\na ~ N(0, 1))", metadata={"tags": ["raises-exception"]})
    notebook.cells.append(invalid_cell)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": EXAMPLES}}).execute()

    *cells, failed = (cell.outputs for cell in notebook.cells if cell.cell_type == "code")
    _, model, fit, formula_fit, ranking = (
        next(output.data for output in outputs if output.output_type == "execute_result") for outputs in cells
    )
    assert r"\sim" in model["text/latex"]
    assert "<table" in fit["text/html"] and "cor(Intercept,A1)" in formula_fit["text/html"]
    assert ranking["text/plain"].index("slopes") < ranking["text/plain"].index("intercepts")
    assert "closes nothing" in failed[0].traceback[0] and len(failed[0].traceback) == 4
