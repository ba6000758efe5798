"""Measure four ratios, each as a geometric mean with its worst case.

post-fit  The baseline's time for loo, waic, predictions, slopes and the report, over this version's
hard      This version's effective draws per second of the whole fit, over the baseline's
held-out  The same ratio on a second set of models
lme4      The time of this version's whole posterior, over that of lme4's point estimate; needs Rscript
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.hard_models import HARD_MODELS, LME4_MODELS
from benchmarks.held_out_models import HELD_OUT_MODELS
from benchmarks.likelihood import run_package, write_job
from benchmarks.peers import CHAINS, DRAWS
from benchmarks.post_fit_models import POST_FIT_MODELS
from benchmarks.regression import ROOT, configure_versions
from benchmarks.table import format_markdown

MINIMUM_ESS = 400
LME4_TIMEOUT_SECONDS, BASELINE_TIMEOUT_SECONDS, STARTUP_SECONDS = 300, 105, 5


def run_version(configuration, part, name, seed_count, timeout=None):
    """Return the measurements of the case `name` in a new process for each seed."""
    environment, python = configuration
    commands = (
        [python, "-m", "benchmarks.goals_worker", json.dumps([part, name, seed])]
        for seed in range(1, seed_count + 1)
    )
    return [
        json.loads(subprocess.check_output(command, env=os.environ | environment, timeout=timeout))
        for command in commands
    ]


def format_fit_cell(runs):
    seconds, ess = (median(run[key] for run in runs) for key in ("seconds", "ess"))
    return f"{seconds:.1f} s, ESS {ess:,.0f}" + ", warned" * (not all(run["ok"] for run in runs))


def compare_post_fit(name, configurations, seed_count):
    baseline, candidate = (run_version(each, "post-fit", name, seed_count) for each in configurations)
    for step in candidate[0]:
        before, after = (median(run[step] for run in runs) for runs in (baseline, candidate))
        cells = {"Case": f"`{name}` {step}", "Seconds": f"{after:.2f}", "Baseline": f"{before:.2f}"}
        yield cells, before / after


def compare_hard_model(name, configurations, seed_count):
    candidate = run_version(configurations[1], "hard", name, seed_count)
    try:
        baseline = run_version(configurations[0], "hard", name, seed_count, BASELINE_TIMEOUT_SECONDS)
        baseline_cell = format_fit_cell(baseline)
    except subprocess.TimeoutExpired:  # the ratio is then a lower bound
        baseline = [{"seconds": BASELINE_TIMEOUT_SECONDS - STARTUP_SECONDS, "ess": CHAINS * DRAWS}]
        baseline_cell = f"over {baseline[0]['seconds']} s"
    before, after = (median(run["ess"] / run["seconds"] for run in runs) for runs in (baseline, candidate))
    yield {"Case": f"`{name}`", "Fit": format_fit_cell(candidate), "Baseline": baseline_cell}, after / before


def compare_with_lme4(name, configurations, seed_count):
    case = LME4_MODELS[name]
    with tempfile.TemporaryDirectory() as directory:
        job = write_job(Path(directory), name, case.load_data(), case.formula, case.family, reml=True)
        result = run_package("lme4", job | {"timeout": LME4_TIMEOUT_SECONDS, "cpu_time": False})
    if isinstance(result, str):
        print(f"lme4 on {name}: {result}", file=sys.stderr)
        return
    runs = run_version(configurations[1], "lme4", name, seed_count)
    # A fit below the required ESS is charged the time that it would need to reach it.
    seconds = median(run["seconds"] * max(1, MINIMUM_ESS / run["ess"]) for run in runs)
    yield (
        {"Case": f"`{name}`", "Fit": format_fit_cell(runs), "lme4": f"{result[0]:.1f} s"},
        seconds / result[0],
    )


PARTS = {
    "post-fit": (POST_FIT_MODELS, compare_post_fit, min),
    "hard": (HARD_MODELS, compare_hard_model, min),
    "held-out": (HELD_OUT_MODELS, compare_hard_model, min),
    "lme4": (LME4_MODELS, compare_with_lme4, max),
}


def print_part(part, configurations, pattern, seed_count):
    models, compare, select_worst = PARTS[part]
    rows = []
    for name in (name for name in models if fnmatch(name, pattern)):
        for cells, ratio in compare(name, configurations, seed_count):
            rows.append((ratio, cells | {"Ratio": f"{ratio:.2f}"}))
            print(*rows[-1][1].values(), sep="  ", file=sys.stderr, flush=True)
    if rows:
        worst = select_worst(rows, key=lambda row: row[0])
        print(format_markdown([cells for _, cells in rows]), end="\n\n")
        mean = geometric_mean(ratio for ratio, _ in rows)
        print(f"{part}: geometric mean {mean:.2f}; worst {worst[0]:.2f}, {worst[1]['Case']}\n", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "baseline", type=Path, help="a Python executable, or a directory that contains mixlang"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--cases", default="*", help="a pattern of case names")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    with configure_versions(parser, args.baseline, ROOT) as configurations:
        for part in args.parts:
            print_part(part, configurations, args.cases, args.seeds)


if __name__ == "__main__":
    main()
