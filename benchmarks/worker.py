"""Run one library on one case in a new process, and print a line of JSON for each run."""

import json
import os
import re
import signal
import sys
import time
from importlib import import_module
from pathlib import Path

from benchmarks.peers import get_minimum_ess


def get_peak_megabytes():
    """Read the peak RSS from /proc, because `ru_maxrss` inherits the parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def compute_minimum_ess(draws):
    import numpy as np
    import pandas as pd

    from mixlang.results.diagnostics.convergence import compute_convergence_table

    arrays = [np.asarray(values) for values in draws.values()]
    chains, length = arrays[0].shape[:2]
    flat = np.hstack([array.reshape(chains * length, -1) for array in arrays])
    flat = flat[:, flat.std(axis=0) > 1e-12]  # excludes a correlation matrix's diagonal
    return get_minimum_ess(compute_convergence_table([flat], pd.RangeIndex(flat.shape[1]), chains))


def main(job):
    # `time.time` has the same epoch as in the parent, so interpreter startup is included.
    module = import_module(f"benchmarks.peers.{job['library']}_adapter")
    sample = module.prepare_sampler(job["case"], job["path"], job["parameterization"])
    setup_seconds = time.time() - job["launch_time"]
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # terminates the process even in native code
    for seed, adaptation in job["runs"]:
        start_time = time.time()
        signal.alarm(job["timeout"])
        run = sample(seed, adaptation)
        signal.alarm(0)
        result = {
            "seed": seed,
            "adaptation": adaptation,
            "first_answer": setup_seconds + time.time() - start_time,
            "sampling": run.sampling_seconds,
            "divergences": run.divergences,
            "peak_mb": get_peak_megabytes(),
            "ess": run.minimum_ess or compute_minimum_ess(run.draws()),
        }
        print("RESULT", json.dumps(result), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
