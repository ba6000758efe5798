"""Time mixlang's rows of the suite under two versions, interleaved, and print candidate / baseline.

Each version is a Python executable that has mixlang installed, or a directory that contains the package.
A first-answer ratio above 1 or an ESS/s ratio below 1 means that the candidate is slower.
"""

import argparse
import compileall
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.cases import CASES, get_case_data_path
from benchmarks.suite import run_mixlang
from benchmarks.table import format_markdown

ROOT = Path(__file__).resolve().parents[1]
METRICS = {
    "First answer, s": lambda run: run["first_answer"],
    "ESS/s": lambda run: run["ess"] / run["sampling"],
}


def configure_version(version, import_directory):
    """Return the environment and the executable that import mixlang from the path `version`.

    `import_directory` provides the benchmarks without this checkout's mixlang.
    """
    if version.is_dir():
        compileall.compile_dir(version / "mixlang", quiet=1)  # as an installation does
        python, search_path = sys.executable, [import_directory, version.resolve()]
    else:
        python, search_path = str(version.absolute()), [import_directory]
    return {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(map(str, search_path))}, python


@contextmanager
def configure_versions(parser, *versions):
    """Yield the result of `configure_version` for each of `versions`. `parser` reports an invalid one."""
    for version in versions:
        if not (version.is_file() or (version / "mixlang" / "__init__.py").is_file()):
            parser.error(f"{version} is neither an executable nor a directory that contains mixlang")
    with tempfile.TemporaryDirectory() as directory:
        for package in ("benchmarks", "tests"):
            Path(directory, package).symlink_to(ROOT / package)
        yield [configure_version(version, directory) for version in versions]


def compare_versions(job, configurations, seed_count):
    """Return the table row of `job`: medians over `seed_count` seeds under both `configurations`."""
    runs = [], []
    for seed in range(1, seed_count + 1):
        for index in (0, 1) if seed % 2 else (1, 0):  # alternating the order cancels drift in machine load
            runs[index].extend(run_mixlang(job, [seed], *configurations[index]))
    row = {"Model": f"`{job['case']}`"}
    for label, metric in METRICS.items():
        baseline, candidate = (median(map(metric, version_runs)) for version_runs in runs)
        row[label] = f"{candidate:,.2f} / {baseline:,.2f} = {candidate / baseline:.2f}"
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("candidate", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    rows = []
    with (
        configure_versions(parser, args.baseline, args.candidate) as configurations,
        tempfile.TemporaryDirectory() as directory,
    ):
        for name in args.cases:
            path = get_case_data_path(name, directory)
            job = {"case": name, "path": str(path), "rows": None, "parameterization": None}
            rows.append(compare_versions(job, configurations, args.seeds))
            print(*rows[-1].values(), sep="  ", file=sys.stderr, flush=True)
    print(format_markdown(rows))


if __name__ == "__main__":
    main()
