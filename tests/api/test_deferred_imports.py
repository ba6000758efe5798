"""A small fit imports none of the slow libraries that it does not use."""

import gc
import subprocess
import sys
import weakref

import pytest

from mixlang.common.deferred import pause_garbage_collection

UNUSED_MODULES = {
    *("arviz", "docx", "h5py", "jinja2", "matplotlib", "numba", "prompt_toolkit", "pymc", "rich", "xarray"),
    *(f"scipy.{name}" for name in ("integrate", "interpolate", "optimize", "signal", "spatial", "stats")),
    *("mixlang.latex", "mixlang.plots", "mixlang.storage", "mixlang.syntax.grammar_analysis"),
}
LIKELIHOOD_MODULES = {"mixlang.inference.likelihood.estimator", "mixlang.results.likelihood"}
FORMULA = '"height ~ A + (1|L)"'
SCRIPTS = {
    "equations": (
        'Model("height[i] ~ N(mu, sigma)\\nmu ~ N(150, 50)\\nsigma ~ N(0, 20)").fit(DATA, seed=1).fixef()',
        {*LIKELIHOOD_MODULES, "click", "mixlang.formulas.expand", "wcwidth"},
    ),
    "command": (f'run_cli(["fit", {FORMULA}, "--data", DATA, "--seed", "1"])', LIKELIHOOD_MODULES),
    "fit_ml": (f"formula({FORMULA}, DATA).fit_ml().fixef()", {"llvmlite", "nutpie._lib", "pytensor"}),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_small_fit_imports_no_unused_library(name, request):
    statement, extra_modules = SCRIPTS[name]
    script = f"""
import sys
from mixlang import Model, formula

def run_cli(arguments):
    from mixlang.frontends.cli import main
    assert main(arguments) == 0

DATA = "examples/heights.csv"
{statement}
print(*sys.modules)
"""
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=request.config.rootpath, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    imported = set(process.stdout.splitlines()[-1].split())
    assert "pandas" in imported
    assert not imported & (UNUSED_MODULES | extra_modules)


def test_pause_restores_the_collector_after_an_error():
    with pytest.raises(ImportError), pause_garbage_collection():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()


def test_pause_leaves_a_disabled_collector_disabled():
    gc.disable()
    try:
        with pause_garbage_collection():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_cycle_created_during_a_pause_is_collected(monkeypatch):
    class Node:
        pass

    with pause_garbage_collection():
        monkeypatch.setitem(sys.modules, "newly_imported", sys)
        node = Node()
        node.next, reference = node, weakref.ref(node)
    del node
    gc.collect()
    assert reference() is None
