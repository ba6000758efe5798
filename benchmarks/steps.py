"""Time the steps before and after sampling: `python -m benchmarks.steps [PART ...]`.

Each part runs in a new process and prints a Markdown table. Quick steps give the median of three runs.
"""

import atexit
import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

import mixlang
from benchmarks import simulated
from benchmarks.cases import CASES, get_case_data_path
from benchmarks.peers import mixlang_adapter
from benchmarks.table import format_markdown
from benchmarks.worker import get_peak_megabytes
from tests.frontends.lsp.client import ROOT, Client
from tests.reference.datasets import CASE_DIRECTORY

BOOK = "seed_6_11"
BOOK_MODEL, BOOK_DATA = CASE_DIRECTORY / f"{BOOK}.mix", get_case_data_path(BOOK, None)
MIXLANG = [str(Path(sys.executable).with_name("mixlang"))]


def measure_seconds(callback, repeats=3):
    return median(timeit.repeat(callback, number=1, repeat=repeats))


def make_command(*arguments):
    return lambda: subprocess.run([*MIXLANG, *map(str, arguments)], check=True, capture_output=True)


def fit_case(name, path):
    return mixlang_adapter.build_model(name, path).fit(path, seed=1, progress=False)


def format_comparison(label, mixlang_time, pymc_time):
    return {
        "What": label,
        "mixlang": f"{mixlang_time:.3g}",
        "PyMC": f"{pymc_time:.3g}",
        "Share": f"{mixlang_time / pymc_time:.2f}",
    }


def time_gradient(address, size, user_data=None):
    """Return the microseconds per call of the gradient at `address`, which has nutpie's C signature."""
    pointer = ctypes.c_void_p
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[pointer] * 4)(address)
    x, out = np.random.default_rng(0).uniform(-0.1, 0.1, size), np.empty(size + 1)
    args = size, x.ctypes.data, out.ctypes.data + 8, out.ctypes.data, user_data
    assert function(*args) == 0
    calls, total = timeit.Timer(lambda: function(*args)).autorange()
    return 1e6 * total / calls


def time_mixlang_gradient(model, data):
    from mixlang.inference.native.compiled_posterior import compile_posterior

    density = compile_posterior(model.build_checked_model(data), optimize=True).density
    return time_gradient(density.address, density.size)


def measure_pieces(temporary_directory):
    """The book's model: a gradient, and loo."""
    import arviz
    import nutpie
    import pymc

    from benchmarks.peers import pymc_adapter

    model = pymc_adapter.build_model(BOOK, BOOK_DATA, "non-centred")
    compiled = nutpie.compile_pymc_model(model)
    pymc_time = time_gradient(
        compiled.compiled_logp_func.address, compiled.n_dim, compiled.user_data.ctypes.data
    )
    yield format_comparison(
        "A gradient, µs",
        time_mixlang_gradient(mixlang_adapter.build_model(BOOK, BOOK_DATA), BOOK_DATA),
        pymc_time,
    )

    trace, fit = nutpie.sample(compiled, seed=1, progress_bar=False), fit_case(BOOK, BOOK_DATA)

    # PyMC's log-likelihood mistakes this variable's name when that of its transform holds an underscore.
    model.rvs_to_values[model["_factor_L"]].name = "_factor_L_cholesky__"

    def compute_pymc_loo():
        arviz.loo(pymc.compute_log_likelihood(trace.copy(), model=model, progressbar=False), pointwise=True)

    yield format_comparison(
        "loo, s",
        measure_seconds(lambda: mixlang.Fit(fit.checked_model, fit.posterior, fit.model).loo()),
        measure_seconds(compute_pymc_loo),
    )


def measure_edit(temporary_directory):
    """From adding the correlated slope to its summary, in a process that has fitted the model without it."""
    before = BOOK_MODEL.with_stem("seed_sum_coding_t").read_text(encoding="utf-8").replace("σ", "sigma")
    changes = """
        μ[i] = Intercept + A + L[L[i]] + A:L[L[i]] + S[S[i]]
        [L[.], A:L[.]] ~ MVNormal(0, Sigma)
        sigma_A:L ~ t(3, 0, 12)
        R ~ LKJCorr(2)"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        [*MIXLANG, "repl", "--data", BOOK_DATA], text=True, env=environment, **pipes
    ) as repl:

        def fit(lines, expected_text):
            print(lines, ":fit --seed 1", sep="\n", file=repl.stdin, flush=True)
            assert any(expected_text in line for line in repl.stdout)

        fit(before, "Family parameters")
        mixlang_time = measure_seconds(lambda: fit(changes, "cor(Intercept,A1)"), 1)

    os.environ["PYTENSOR_FLAGS"] = (
        f"base_compiledir={temporary_directory}"  # so that PyMC has not seen the second model
    )
    from benchmarks.peers import pymc_adapter

    book = CASES[BOOK]
    CASES["before"] = replace(book, glmm=replace(book.glmm, groups={"L": (), "S": ()}))
    pymc_adapter.prepare_sampler("before", BOOK_DATA, "non-centred")(1, "diag")
    pymc_time = measure_seconds(
        lambda: pymc_adapter.prepare_sampler(BOOK, BOOK_DATA, "non-centred")(1, "diag"), 1
    )
    yield format_comparison("Edit to summary, s", mixlang_time, pymc_time)


def measure_editor(temporary_directory):
    """From an edit of the README's model to its diagnostics, over the language server's protocol."""
    path = ROOT / "examples" / "heights.mix"
    client, text = Client(path), path.read_text(encoding="utf-8")
    client.set_text(text)
    for label, template, error_count in (
        ("A valid prior", "gamma({}, 0.1)", 0),
        ("An error", "gamme({}, 0.1)", 1),
    ):
        seconds = []
        for shape in range(2, 52):
            start_time = time.perf_counter()
            diagnostics = client.set_text(text.replace("gamma(2, 0.1)", template.format(shape)))
            seconds.append(time.perf_counter() - start_time)
            assert len(diagnostics) == error_count
        yield {
            "Edit": label,
            "Median, ms": f"{1e3 * median(seconds):.0f}",
            "Worst of 50": f"{1e3 * max(seconds):.0f}",
        }
    client.shut_down()


def measure_folds(temporary_directory):
    """Ten-fold cross-validation of the book's model, beside one fit in the same process."""
    fit = fit_case(BOOK, BOOK_DATA)
    one, ten = (
        measure_seconds(lambda: fit_case(BOOK, BOOK_DATA)),
        measure_seconds(lambda: fit.kfold(10, progress=False)),
    )
    yield {"One fit, s": f"{one:.2f}", "Ten folds, s": f"{ten:.2f}", "Ratio": f"{ten / one:.1f}"}


def measure_rows(temporary_directory):
    """Simulated rows in 1,000 groups."""
    from mixlang.codegen import compile as kernels

    stage_seconds = Counter()

    def wrap_with_timer(stage, callback):
        def run(*args, **options):
            start_time = time.perf_counter()
            code = callback(*args, **options)
            stage_seconds[stage] += time.perf_counter() - start_time
            return code

        return run

    def compile_and_link(*args, compile_assembly=kernels.compile_assembly):
        (code := compile_assembly(*args)).get_function_address("density")
        return code

    kernels._generate_code = wrap_with_timer("all", kernels._generate_code)
    kernels.compile_assembly = wrap_with_timer("LLVM", compile_and_link)
    for family in ("gaussian", "bernoulli"):
        for size in (10**4, 10**5, 10**6):
            data = simulated.simulate_grouped(size, 1000, binary=family == "bernoulli")
            stage_seconds.clear()
            cost = time_mixlang_gradient(mixlang.formula("y ~ x + (1|g)", data, family=family), data)
            yield {
                "Family": family,
                "Rows": f"{size:,}",
                "Gradient, µs": f"{cost:,.0f}",
                "Compiling, s": f"{stage_seconds['all']:.2f}",
                "Of which LLVM": f"{stage_seconds['LLVM']:.2f}",
            }


def measure_million(temporary_directory):
    """1,000,000 simulated rows in 1,000 groups, from a CSV file."""
    for family in ("gaussian", "bernoulli"):
        path = temporary_directory / f"{family}.csv"
        simulated.simulate_grouped(10**6, 1000, binary=family == "bernoulli").to_csv(path, index=False)
        start_time = time.perf_counter()
        fit = mixlang.formula("y ~ x + (1|g)", path, family=family).fit(seed=1, progress=False)
        fitting, scoring = time.perf_counter() - start_time, measure_seconds(fit.loo, 1)
        yield {
            "Family": family,
            "Fit, s": f"{fitting:.1f}",
            "loo, s": f"{scoring:.0f}",
            "Peak MB": f"{get_peak_megabytes():,.0f}",
        }


def _build_steps(name, temporary_directory):
    """Each step, from Python and from the command line."""
    data, model, saved = (
        get_case_data_path(name, temporary_directory),
        temporary_directory / f"{name}.mix",
        temporary_directory / f"{name}.nc",
    )
    fit = fit_case(name, data)
    model.write_text(fit.model.source, encoding="utf-8")
    fit.save(saved)

    def make_method_call(method):  # on a new Fit, since a Fit keeps its answers
        return lambda: getattr(mixlang.Fit(fit.checked_model, fit.posterior, fit.model), method)()

    def make_plot_call(method):
        return lambda: make_method_call(method)().savefig(temporary_directory / "python.png", dpi=150)

    output_arguments = "--out", temporary_directory / "plot.png"
    return {
        "--help": (None, make_command("--help")),
        "read the data": (lambda: mixlang.read_data(data), None),
        "check": (lambda: fit.model.check(data), make_command("check", model, "--data", data)),
        "fit": (lambda: fit_case(name, data), make_command("fit", model, "--data", data)),
        **{
            method: (make_method_call(method), make_command(method, saved))
            for method in ("summary", "ranef", "waic", "loo", "predict")
        },
        "forest plot": (make_plot_call("plot"), make_command("plot", saved, "forest", *output_arguments)),
        "density check": (make_plot_call("pp_check"), make_command("plot", saved, "dens", *output_arguments)),
        "save": (lambda: fit.save(saved), None),
        "load": (lambda: mixlang.load(saved), None),
        "report": (None, make_command("report", saved, "--out", temporary_directory / "report.html")),
    }


def measure_steps(temporary_directory):
    """Seconds for each step, on the book's 1,401 rows and on 100,000 simulated rows."""
    table = {}
    for name, size, repeats in ((BOOK, "small", 3), ("normal_100k", "large", 1)):
        for step, callbacks in _build_steps(name, temporary_directory).items():
            for interface, callback in zip(("Python", "Command"), callbacks, strict=True):
                cell = f"{measure_seconds(callback, repeats):.2f}" if callback else "-"
                table.setdefault(step, {"Step": step})[f"{interface}, {size}"] = cell
    yield from table.values()


PARTS = {
    part.__name__.removeprefix("measure_"): part
    for part in (
        measure_pieces,
        measure_edit,
        measure_editor,
        measure_folds,
        measure_rows,
        measure_million,
        measure_steps,
    )
}


def main(names):
    if len(names) != 1:
        for name in names or PARTS:
            subprocess.run([sys.executable, "-m", "benchmarks.steps", name], check=True)
        return
    part, temporary_directory = PARTS[names[0]], tempfile.mkdtemp()
    atexit.register(shutil.rmtree, temporary_directory)  # after PyTensor's exit handler has read its cache
    with warnings.catch_warnings(action="ignore"):
        print(part.__doc__, format_markdown(list(part(Path(temporary_directory)))), sep="\n\n", end="\n\n")


if __name__ == "__main__":
    main(sys.argv[1:])
