"""Compare the examples' estimates between two machines, within Monte Carlo error.

    python -m tests.platforms.estimates record first.json --seed 1     # on one machine
    python -m tests.platforms.estimates record second.json --seed 2    # on the other
    python -m tests.platforms.estimates compare first.json second.json

The seeds must differ, because the comparison assumes independent draws.
"""

import argparse
import json
import platform
import sys
from pathlib import Path

import numpy as np
from scipy import stats

EXAMPLE_DIRECTORY = Path(__file__).resolve().parents[2] / "examples"
EXAMPLE_NAMES = sorted(path.stem for path in EXAMPLE_DIRECTORY.glob("*.mix"))
FALSE_ALARM_RATE = 0.001


def estimate_example(name, **fit_options):
    """Fit the example `name` and return the posterior mean and its Monte Carlo error by parameter."""
    import mixlang

    fit = mixlang.Model.from_file(EXAMPLE_DIRECTORY / f"{name}.mix").fit(progress=False, **fit_options)
    draws, errors = fit.draws(), fit.diagnostics().parameters["MCSE"]
    return {key: [float(draws[key].mean()), float(errors[key])] for key in errors.index if errors[key] > 0}


def record_estimates(path, names, **fit_options):
    """Write the estimates of the examples `names` to the JSON file `path`."""
    import llvmlite.binding as llvm

    machine = f"{platform.system()} {platform.machine()} ({llvm.get_host_cpu_name()})"
    record = {"machine": machine, "examples": {}}
    for name in names:
        record["examples"][name] = estimate_example(name, **fit_options)
        path.write_text(json.dumps(record), encoding="utf-8")
        print(f"{machine}: fitted {name}", flush=True)


def compute_z_scores(first, second):
    """Return the differences between the means in `first` and `second`, in Monte Carlo standard errors."""
    if first.keys() != second.keys():
        raise ValueError(f"The parameters differ: {sorted(first.keys() ^ second.keys())}.")
    return {key: (first[key][0] - second[key][0]) / np.hypot(first[key][1], second[key][1]) for key in first}


def compare_records(expected, actual):
    """Print the largest difference for each example in `actual`; return whether all agree with `expected`."""
    scores = {name: compute_z_scores(expected["examples"][name], x) for name, x in actual["examples"].items()}
    # Bonferroni's bound. A t distribution allows for the standard errors being estimates.
    limit = stats.t.isf(FALSE_ALARM_RATE / (2 * sum(map(len, scores.values()))), df=50)
    print(f"{expected['machine']} against {actual['machine']}; limit on |z|: {limit:.2f}")
    for name, z_scores in scores.items():
        key = max(z_scores, key=lambda key: abs(z_scores[key]))
        print(f"{name}: {len(z_scores)} means, largest |z| {abs(z_scores[key]):.2f} ({key})")
    return all(abs(z) <= limit for z_scores in scores.values() for z in z_scores.values())


def main():
    """Run the command line and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    record = commands.add_parser("record")
    record.add_argument("path", type=Path)
    record.add_argument("--examples", nargs="+", choices=EXAMPLE_NAMES, default=EXAMPLE_NAMES)
    record.add_argument("--seed", type=int, required=True)
    record.add_argument("--draws", type=int, default=1000)
    record.add_argument("--warmup", type=int, default=500)
    record.add_argument("--chains", type=int, default=4)
    commands.add_parser("compare").add_argument("paths", type=Path, nargs=2)
    options = vars(parser.parse_args())
    if options.pop("command") == "record":
        record_estimates(options.pop("path"), options.pop("examples"), **options)
        return 0
    return int(not compare_records(*(json.loads(path.read_text("utf-8")) for path in options["paths"])))


if __name__ == "__main__":
    sys.exit(main())
