"""Fit three large models on default settings: `python -m benchmarks.large_terms [CASE ...]`.

Each runs in a new process. The exit status is 1 if a fit exceeds `MAX_MEGABYTES` or fails a diagnostic.
"""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

from benchmarks import term_cases
from benchmarks.peers import get_minimum_ess
from benchmarks.table import format_markdown
from benchmarks.term_cases import TERM_CASES
from benchmarks.worker import get_peak_megabytes

MAX_MEGABYTES = 2000
LARGE_CASES = {
    "smooth": replace(TERM_CASES["smooth"], simulate_data=partial(term_cases.simulate_smooth, 100_000)),
    "phylogeny": replace(
        TERM_CASES["phylogeny"],
        simulate_data=partial(term_cases.simulate_species, 2000),
        build_matrices=partial(term_cases.simulate_tree, 2000),
    ),
    "autoregression": replace(
        TERM_CASES["autoregression"], simulate_data=partial(term_cases.simulate_panel, 1000, 100)
    ),
}


def measure_fit(name):
    """Return the table row of the case `name`, and whether it is within the limits."""
    data, start_time, start_cpu_time = LARGE_CASES[name].simulate_data(), time.time(), time.process_time()
    fit = LARGE_CASES[name].build_model(data).fit(seed=1, progress=False)
    diagnostics, megabytes = fit.diagnostics(), get_peak_megabytes()
    row = {
        "Model": f"`{name}`",
        "Rows": f"{len(data):,}",
        "Seconds": f"{time.time() - start_time:.1f}",
        "CPU seconds": f"{time.process_time() - start_cpu_time:.1f}",
        "Peak MB": f"{megabytes:,.0f}",
        "Least ESS": f"{get_minimum_ess(diagnostics.parameters):,.0f}",
        "Diagnostics": "pass" if diagnostics.ok else "FAIL",
    }
    return row, diagnostics.ok and megabytes < MAX_MEGABYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(LARGE_CASES), help="default: all")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows, passes = zip(*pool.map(measure_fit, parser.parse_args().cases or LARGE_CASES), strict=True)
    print(format_markdown(rows))
    return int(not all(passes))


if __name__ == "__main__":
    sys.exit(main())
