"""Time `formula` and `fit_ml` together, beside lme4, mixedlm and lme-python.

    python -m benchmarks.likelihood [--cases PATTERN] [--timeout SECONDS] [--cpu-time]

Each package runs in its own process, warmed up on other models. A repetition renames the outcome, so that no
cache has seen the model. A peer counts only where its log-likelihood is within 0.01 of the best one.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from tests.reference.datasets import CASE_DIRECTORY, get_data_path

PEER_DIRECTORY = Path(__file__).with_name("peers")
PEERS = ("lme4", "mixedlm", "lme-python")
LOG_LIKELIHOOD_TOLERANCE = 0.01


def simulate_crossed_design(subject_count, item_count, seed):
    """Return a simulated 2 x 2 experiment in which every effect varies by subject and by item."""
    rng = np.random.default_rng(seed)
    subject, item = np.divmod(np.arange(subject_count * item_count), item_count)
    a, b = (subject + item) % 2 - 0.5, (subject + item) // 2 % 2 - 0.5
    design, sds = np.column_stack([np.ones(len(a)), a, b, a * b]), np.array([1, 0.5, 0.5, 0.5])
    effects = sds * (rng.normal(size=(subject_count, 4))[subject] + rng.normal(size=(item_count, 4))[item])
    mean = ((effects + np.array([0, 0.4, 0.2, 0.1])) * design).sum(axis=1)
    columns = {"subject": [f"s{k}" for k in subject], "item": [f"i{k}" for k in item], "a": a, "b": b}
    columns["ab"] = a * b  # lme-python accepts no interaction in a group term
    return pd.DataFrame(columns | {"y": mean + rng.normal(size=len(a))})


def iter_cases():
    """Yield the name, data, formula, family and REML flag of each case."""
    for path in sorted(CASE_DIRECTORY.glob("ml_*.json")):
        case = json.loads(path.read_text())
        data = pd.read_csv(get_data_path(case["data"]))
        yield path.stem, data, case["formula"][0], case["family"], case["method"] == "reml"
    data = pd.read_csv(get_data_path("VerbAgg.csv"))
    formula = "y ~ Anger + Gender + btype + situ + (1|id) + (1|item)"
    yield "verbagg", data.assign(y=1 * (data.r2 == "Y")), formula, "bernoulli", False
    formula = "y ~ a + b + ab + (a + b + ab|subject) + (a + b + ab|item)"
    yield "maximal", simulate_crossed_design(48, 40, 1), formula, "gaussian", True
    yield "crossed", simulate_crossed_design(500, 100, 2), "y ~ a + (a|subject) + (1|item)", "gaussian", True


def write_job(directory, name, data, formula, family, reml):
    """Write the case `name` to `directory` in a form that every package reads, and return its description."""
    outcome, predictors = (side.strip() for side in formula.split("~"))
    data = data[[column for column in data if column in formula]].copy()
    if outcome.startswith("cbind("):
        successes, failures = outcome.removeprefix("cbind(").removesuffix(")").split(",")
        data["trials"], outcome = data[successes] + data.eval(failures), successes
    for column in data:
        if f"factor({column})" in predictors or f"|{column})" in predictors.replace(" ", ""):
            data[column] = "level" + data[column].astype(str)
            predictors = predictors.replace(f"factor({column})", column)
        elif f"({column}|" in predictors.replace(" ", "") and data[column].nunique() == 2:
            data[column] = pd.factorize(data[column], sort=True)[0]  # lme-python needs a numeric slope
    data.to_csv(path := directory / f"{name}.csv", index=False)
    # A change of coding shifts the REML criterion, so all packages use treatment coding.
    return {"path": str(path), "outcome": outcome, "predictors": predictors, "family": family, "reml": reml}


def run_package(package, job):
    """Return the seconds and log-likelihood of `package` on `job`, or the reason that it has none."""
    command = [sys.executable, "-m", "benchmarks.peers.likelihood_worker", package]
    environment = dict(os.environ)
    if package == "lme4":
        environment["OPENBLAS_NUM_THREADS"] = "1"  # threads make lme4 up to four times slower
        if not (rscript := shutil.which("Rscript")):
            return "not installed"
        command = [rscript, str(PEER_DIRECTORY / "likelihood_worker.R")]
    timed_out = False
    try:
        process = subprocess.run(
            [*command, json.dumps(job)], capture_output=True, env=environment, timeout=job["timeout"]
        )
        output = process.stdout
    except subprocess.TimeoutExpired as expired:
        output, timed_out = expired.stdout or b"", True
    runs = [json.loads(line) for line in output.splitlines() if line.startswith(b"{")]
    if not runs:
        return "timeout" if timed_out else "failed"
    return float(np.median([run["seconds"] for run in runs])), runs[0]["log_likelihood"]


def select_valid_times(results):
    """Return the text of each of `results`, and the seconds of the packages that reached the optimum."""
    finished = {name: result for name, result in results.items() if not isinstance(result, str)}
    best = max((value for _, value in finished.values()), default=np.nan)
    errors = {name: value - best for name, (_, value) in finished.items()}
    seconds = {name: finished[name][0] for name in finished if errors[name] >= -LOG_LIKELIHOOD_TOLERANCE}
    texts = {
        name: f"{time:.4f}" + ("" if name in seconds else f" ({errors[name]:+.2f})")
        for name, (time, _) in finished.items()
    }
    return results | texts, seconds


def compute_ratio(seconds, peers):
    """Return mixlang's `seconds` over those of the fastest of `peers`, or NaN if either has none."""
    fastest = min((seconds[name] for name in peers if name in seconds), default=np.nan)
    return seconds.get("mixlang", np.nan) / fastest


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", default="*", help="a pattern of case names")
    parser.add_argument("--timeout", type=float, default=12, help="seconds for one package on one case")
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, for a busy machine")
    options, packages, times = parser.parse_args(), ("mixlang", *PEERS), []
    print("Median seconds. In parentheses: the error in the log-likelihood of a fit that does not count.")
    print(f"{'case':16}{''.join(f'{name:>20}' for name in packages)}{'ratio':>8}")
    with TemporaryDirectory() as directory:
        for name, *case in (case for case in iter_cases() if fnmatch(case[0], options.cases)):
            job = write_job(Path(directory), name, *case) | vars(options)
            texts, seconds = select_valid_times({package: run_package(package, job) for package in packages})
            times.append(seconds)
            cells = "".join(f"{texts[package]:>20}" for package in packages)
            print(f"{name:16}{cells}{compute_ratio(seconds, PEERS):8.2f}", flush=True)
    for label, peers in (*((peer, [peer]) for peer in PEERS), ("the fastest peer", PEERS)):
        ratios = np.array([compute_ratio(seconds, peers) for seconds in times])
        if len(ratios := ratios[np.isfinite(ratios)]):
            mean = geometric_mean(ratios)
            print(f"Geometric mean against {label}: {mean:.2f} ({len(ratios)} of {len(times)} cases)")


if __name__ == "__main__":
    main()
