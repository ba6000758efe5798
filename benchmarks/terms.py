"""Measure ESS/s for the special terms, beside PyMC and brms.

    python -m benchmarks.terms [CASE ...] [--peers pymc stanli brms] [--seeds 3] [--timeout SECONDS]

The runs and the tables are those of `benchmarks.suite`. stanli runs the Stan program that brms writes, so it
needs `Rscript` too. Bambi 0.22 fits none of these models: its `hsgp` fails with PyMC 6.5.
"""

import argparse
import json
import sys
import tempfile
from itertools import chain
from pathlib import Path

from benchmarks.suite import run_mixlang, run_peers, warm_caches
from benchmarks.table import compare_runs, format_markdown
from benchmarks.term_cases import TERM_CASES

PEERS = ("pymc", "stanli", "brms")


def run_case(name, args, directory):
    """Yield the runs of the case `name` under the options `args`. Its data is written to `directory`."""
    data, path = TERM_CASES[name].simulate_data(), Path(directory, f"{name}.csv")
    data.to_csv(path, index=False)
    job = {
        "case": name,
        "path": str(path),
        "rows": len(data),
        "parameterization": None,
        "timeout": args.timeout,
    }
    jobs, seeds = [job | {"library": peer} for peer in args.peers], list(range(1, args.seeds + 1))
    for peer_job in jobs if args.only != "time" else ():
        warm_caches(peer_job)
    if args.only != "warm":
        yield from chain(run_mixlang(job, seeds), run_peers(jobs, seeds))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", choices=list(TERM_CASES), help="default: all")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["pymc", "stanli"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--timeout", type=int, default=60, help="seconds after which a peer's run is terminated"
    )
    parser.add_argument(
        "--only", choices=["warm", "time"], help="warm the peers' caches, or take them as warm"
    )
    args, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as directory:
        for name in args.cases or TERM_CASES:
            for run in run_case(name, args, directory):
                results.append(run)
                print(json.dumps(run), file=sys.stderr, flush=True)
    if comparisons := compare_runs(results, TERM_CASES):
        print(format_markdown([each.format_rate_row(args.peers) for each in comparisons]), end="\n\n")
        print(format_markdown([each.format_latency_row(args.peers) for each in comparisons]))


if __name__ == "__main__":
    main()
