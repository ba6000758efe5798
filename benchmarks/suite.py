"""Measure time to first answer, ESS/s, divergences and memory for mixlang and its peers.

    python -m benchmarks.suite [CASE ...] [--peers pymc bambi stanli brms] [--seeds 3] [--timeout SECONDS]

mixlang starts each run in a new process with empty caches. The peers' caches are warmed first. PyMC is tried
centred and non-centred with each of nutpie's adaptations. The best ESS/s of all peers gets the other seeds.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pandas as pd

from benchmarks.cases import CASES, get_case_data_path
from benchmarks.table import PEERS, render_results
from benchmarks.term_cases import TERM_CASES

ADAPTATIONS = ("diag", "draw_diag", "low_rank")


def run_process_group(command, environment):
    """Run `command` in `environment`, and kill the child processes that outlive it, such as brms's chains."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=environment, process_group=0)
        try:
            process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, process.returncode, stdout.read(), stderr.read())


def run_worker(job, runs, environment=None, python=sys.executable):
    """Return a result or a timeout record for each (seed, adaptation) in `runs` of `job`."""
    results = []
    while len(results) < len(runs):
        message = job | {"runs": runs[len(results) :], "launch_time": time.time()}
        command = [python, "-m", "benchmarks.worker", json.dumps(message)]
        process = run_process_group(command, os.environ | (environment or {}))
        if process.returncode not in (0, -signal.SIGALRM):
            raise RuntimeError(f"{job} failed:\n{process.stderr}")
        results += [json.loads(line[7:]) for line in process.stdout.splitlines() if line.startswith("RESULT")]
        if process.returncode:
            seed, adaptation = runs[len(results)]
            results.append({"seed": seed, "adaptation": adaptation, "timed_out": job["timeout"]})
    return [
        {key: job[key] for key in ("case", "rows", "library", "parameterization")} | result
        for result in results
    ]


def can_fit(peer, glmm):
    return peer != "bambi" or not (any(glmm.groups.values()) or glmm.known_sigma)


def list_parameterizations(job):
    name = job["case"]
    is_hierarchical = TERM_CASES[name].is_hierarchical if name in TERM_CASES else CASES[name].glmm.groups
    return ("non-centred", "centred") if job["library"] == "pymc" and is_hierarchical else ("non-centred",)


def run_mixlang(job, seeds, environment=None, python=sys.executable):
    """Yield a result of `job` for each of `seeds`, run by `python` with empty caches."""
    for seed in seeds:
        with tempfile.TemporaryDirectory() as cache_directory:
            caches = {
                "PYTENSOR_FLAGS": f"base_compiledir={cache_directory}",
                "NUMBA_CACHE_DIR": cache_directory,
                "XDG_CACHE_HOME": cache_directory,
            }
            yield from run_worker(
                job | {"library": "mixlang", "timeout": 0},
                [(seed, None)],
                caches | (environment or {}),
                python,
            )


def run_peers(jobs, seeds):
    """Run every variant of `jobs` on the first of `seeds`, and the one of highest ESS/s on the others."""
    first_seed_runs = []
    for job in jobs:
        adaptations = ADAPTATIONS if job["library"] == "pymc" else (None,)
        for parameterization in list_parameterizations(job):
            runs = run_worker(
                job | {"parameterization": parameterization},
                [(seeds[0], adaptation) for adaptation in adaptations],
            )
            first_seed_runs += runs
            yield from runs
    if (finished := [run for run in first_seed_runs if "timed_out" not in run]) and seeds[1:]:
        best = max(finished, key=lambda run: run["ess"] / run["sampling"])
        job = jobs[0] | {key: best[key] for key in ("library", "parameterization")}
        yield from run_worker(job, [(seed, best["adaptation"]) for seed in seeds[1:]])


def warm_caches(job):
    """Fill the compilation cache of `job`. stanli has none."""
    if job["library"] != "stanli":
        for parameterization in list_parameterizations(job):
            run_worker(
                job | {"parameterization": parameterization, "timeout": 0},
                [(1, "diag")],
                {"WARM_CACHES_ONLY": "1"},
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["pymc", "bambi", "stanli"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--timeout", type=int, help="seconds after which a peer's run is terminated")
    parser.add_argument(
        "--only", choices=["warm", "time"], help="warm the peers' caches, or take them as warm"
    )
    parser.add_argument("--out", type=Path, help="a file to which every run is added as a line of JSON")
    args = parser.parse_args()
    seeds, results = list(range(1, args.seeds + 1)), []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in args.cases:
            path, timeout = get_case_data_path(name, temporary_directory), args.timeout or CASES[name].timeout
            rows = len(CASES[name].preprocess(pd.read_csv(path)))
            job = {
                "case": name,
                "path": str(path),
                "rows": rows,
                "parameterization": None,
                "timeout": timeout,
            }
            jobs = [job | {"library": peer} for peer in args.peers if can_fit(peer, CASES[name].glmm)]
            for peer_job in jobs if args.only != "time" else ():
                warm_caches(peer_job)
            for run in chain(run_mixlang(job, seeds), run_peers(jobs, seeds)) if args.only != "warm" else ():
                results.append(run)
                print(json.dumps(run), file=sys.stderr, flush=True)
                if args.out:
                    with args.out.open("a") as file:
                        print(json.dumps(run), file=file)
    print(render_results(results))


if __name__ == "__main__":
    main()
