"""Time each feature on a small input and at ten times its size: `python -m benchmarks.features [PART ...]`.

The small model has 1,000 rows, 20 groups, a factor with 3 levels, and 3 predictors with a prior line each.
Each larger one has ten times the rows, the levels of both factors, or the predictors and their lines.
The parts are `python` (the default), `repl`, and `commands`, which starts a process for each command.
"""

import argparse
import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import mixlang
from benchmarks.feature_inputs import AXES, Size, build_inputs
from benchmarks.table import format_markdown
from mixlang.frontends.lsp.analysis import analyze_text
from mixlang.frontends.repl.interpreter import interpret_input
from mixlang.frontends.repl.workspace import Workspace

# Each expression is evaluated with the names of `build_inputs` and of the package.
EXPRESSIONS = """
read_data("data.csv"); read_data("data.parquet"); read_data("data.xlsx"); read_data("data.rds")
read_data("data.sav"); read_data("data.dta"); read_data(data); Model(model.source)
Model(textbook).expand(data); Model.from_latex(latex); from_r(r_call, data)
mixlang.formula(formula, data, priors=priors); model.update(". ~ . - f"); model.latex(); model.to_brms()
model.check(); model.format_stage("density"); model.to_pymc(); model.simulate(seed=1)
design(subject=len(data) // 10, item=10); model.fit(seed=1); binary_fit.model.fit(seed=1)
model.fit(seed=1, prior_only=True).predict(); model.power(data, truth, "x1 > 0", replicates=4, seed=1)
fit.summary(); fit.diagnostics(); fit.fixef(); fit.ranef(); fit.coef(); fit.VarCorr(); fit.parameters()
fit.prior_summary(); fit.draws(); fit.idata; fit.to_arviz(); fit.derive("exp(x1)"); fit.hypothesis("x1 > 0")
fit.hypothesis("x1 = 0"); fit.recovery(truth); fit.describe_methods(); fit.compare_ml(); fit.sensitivity()
fit.predict(); fit.fitted(); fit.residuals(); fit.posterior_predict(); fit.joined_draws(data[:100])
fit.calibration(); binary_fit.accuracy(); fit.log_lik(); fit.waic(); fit.loo(); loo_compare(fit, other_fit)
fit.kfold(2); fit.kfold(2, by="g"); binary_fit.kfold(2, by="g"); fit.marginal_means("f"); fit.contrasts("f")
fit.slopes("x1"); binary_fit.contrasts("f"); fit.bayes_R2(); fit.loo_R2(); fit.icc(); fit.multilevel_R2()
binary_fit.multilevel_R2(); fit.log_marginal_likelihood(); bayes_factor(fit, other_fit); fit.plot()
fit.pp_check(); fit.conditional_effects("x1"); model_table({"a": fit, "b": other_fit}, criteria=False)
fit.to_word("fit.docx"); to_word(fit.ranef(), "ranef.docx"); fit.save("fit.nc"); load("fit.nc")
model.fit_ml(); binary_fit.model.fit_ml(); ml.summary(); ml.ranef(); ml.coef(); ml.anova()
anova(ml, other_ml); ml.confint(); binary_ml.confint("x1")
ml.confint(method="bootstrap", replicates=50, seed=1); ml.predict(); ml.fitted(); ml.residuals()
ml.simulate(100, seed=1); ml.derive("exp(x1)"); ml.icc(); ml.multilevel_R2(); ml.marginal_means("f")
ml.contrasts("f"); ml.slopes("x1"); binary_ml.contrasts("f"); ml.to_word("ml.docx"); ml.save("ml.nc")
load("ml.nc")
"""
COMMANDS = """
check model.mix; expand model.mix; latex model.mix; from-r model.R --data data.csv
simulate model.mix --seed 1; design --factor subject=100 --factor item=10; fit model.mix --seed 1
fit model.mix --method reml; power model.mix "x1 > 0" --param x1=0.3 --replicates 4 --seed 1; summary fit.nc
fixef fit.nc; ranef fit.nc; coef fit.nc; varcorr fit.nc; parameters fit.nc; prior-summary fit.nc
diagnostics fit.nc; hypothesis fit.nc "x1 > 0"; derive fit.nc "exp(x1)"; predict fit.nc; waic fit.nc
loo fit.nc; kfold fit.nc --folds 2; compare fit.nc other_fit.nc; sensitivity fit.nc; marginal-means fit.nc f
contrasts fit.nc f; slopes fit.nc x1; conditional-effects fit.nc x1; icc fit.nc; r2 fit.nc
marginal-likelihood fit.nc; bayes-factor fit.nc other_fit.nc; anova ml.nc; confint ml.nc; compare-ml fit.nc
plot fit.nc; methods fit.nc; model-table fit.nc other_fit.nc; report fit.nc
"""
MIN_REPEATED_SECONDS = 0.2  # a quicker step is timed twice, and the lesser time counts


def split_entries(text):
    return [entry for entry in re.split(r"; |\n", text) if entry]


def evaluate_expression(expression, inputs):
    """Evaluate and display `expression`, with new fits, since a fit keeps its answers."""
    names = {name: getattr(mixlang, name) for name in mixlang.__all__} | {"mixlang": mixlang} | inputs
    for name, value in inputs.items():
        if isinstance(value, mixlang.Fit):
            names[name] = mixlang.Fit(value.checked_model, value.posterior, value.model)
        elif isinstance(value, mixlang.LikelihoodFit):
            names[name] = replace(value)
    result = eval(expression, names)
    if hasattr(result, "savefig"):
        result.savefig(io.BytesIO(), format="png")
    elif hasattr(result, "grids"):
        str(result)


def run_in_repl(*lines):
    workspace = Workspace()
    for line in lines:
        interpret_input(workspace, line, lambda: None)


def run_in_new_process(command):
    environment = os.environ | {"PYTHONPATH": str(Path(mixlang.__file__).parents[1])}
    subprocess.run(
        [sys.executable, "-m", "mixlang", *shlex.split(command)],
        env=environment,
        check=True,
        capture_output=True,
    )


def list_python_steps(inputs):
    return {f"`{text}`": partial(evaluate_expression, text, inputs) for text in split_entries(EXPRESSIONS)}


def list_repl_steps(inputs):
    lines = [":data data.csv", *re.split(r"\n(?=\S)", inputs["model"].source)]
    return {
        "The language server's check": partial(
            analyze_text, Path("model.mix").read_text("utf-8"), Path.cwd()
        ),
        "Typing the model": partial(run_in_repl, *lines),
        "Typing a formula": partial(run_in_repl, lines[0], inputs["formula"]),
        **{f"`:{command}`": partial(run_in_repl, f":{command}") for command in split_entries(COMMANDS)},
    }


def list_command_steps(inputs):
    commands = ["--help", *split_entries(COMMANDS)]
    return {f"`mixlang {command}`": partial(run_in_new_process, command) for command in commands}


PARTS = {"python": list_python_steps, "repl": list_repl_steps, "commands": list_command_steps}


def measure_seconds(step, clock, repeat_count=2):
    start_time = clock()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        step()
    seconds = clock() - start_time
    if seconds < MIN_REPEATED_SECONDS and repeat_count > 1:
        return min(seconds, measure_seconds(step, clock, repeat_count - 1))
    return seconds


def measure_part(part, sizes, pattern, clock):
    """Return the seconds of the steps of `part` that match `pattern`, by label and key of `sizes`."""
    seconds = {}
    for index, (column, size) in enumerate(sizes.items()):
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            for label, step in PARTS[part](build_inputs(size, Path(directory))).items():
                if re.search(pattern, label):
                    if index == 0 and part != "commands":
                        measure_seconds(step, clock, 1)  # imports what the step needs
                    seconds.setdefault(label, {})[column] = measure_seconds(step, clock)
                    print(column, label, f"{seconds[label][column]:.3f}", file=sys.stderr, flush=True)
    return seconds


def format_row(label, seconds):
    small, *large = seconds.values()
    row = {"Feature": label} | {column: f"{value:.3f}" for column, value in seconds.items()}
    return row | ({"Worst ratio": f"{max(large) / small:.1f}"} if large else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--match", default="", help="a regular expression that selects features")
    parser.add_argument("--axes", nargs="*", choices=AXES, default=AXES)
    parser.add_argument("--factor", type=int, default=10)
    parser.add_argument("--cpu", action="store_true", help="report this process's CPU time")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in args.parts or ["python"]:
        axes = args.axes if part != "commands" else ()  # a command takes its start-up plus the REPL's time
        sizes = {"Small": Size()} | {
            f"{args.factor} × {axis}": Size().scale_axis(axis, args.factor) for axis in axes
        }
        seconds = measure_part(part, sizes, args.match, time.process_time if args.cpu else time.perf_counter)
        print(format_markdown([format_row(*item) for item in seconds.items()]), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
