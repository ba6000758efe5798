"""Format the suite's runs as Markdown tables: `python -m benchmarks.table RUNS.jsonl`."""

import json
import sys
from math import log10
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

from benchmarks.cases import CASES
from benchmarks.peers import CHAINS, DRAWS

PEERS = {"pymc": "PyMC", "bambi": "Bambi", "stanli": "stanli", "brms": "brms"}
ABBREVIATIONS = {"non-centred": "nc", "centred": "c"}
MAXIMUM_ESS = CHAINS * DRAWS * log10(CHAINS * DRAWS)  # where the estimator of ESS is capped
MEASURES = ["ess", "sampling", "first_answer", "divergences", "peak_mb", "timed_out"]


def _summarize_best_variant(runs):
    """Return the medians of `runs` for the variant of highest ESS/s, and the minimum time to first answer."""
    finished = runs.dropna(subset="ess")
    if finished.empty:
        return None
    variants = finished.groupby(["parameterization", "adaptation"])
    candidate_rates = variants.rate.median()[variants.size() == variants.size().max()]
    variant = variants.get_group(candidate_rates.idxmax())
    return {
        "rate": variant.rate.median(),
        "first": variants.first_answer.median().min(),
        "divergences": variant.divergences.mean(),
        "memory": finished.peak_mb.min(),
        "variant": ", ".join(ABBREVIATIONS.get(part, part) for part in candidate_rates.idxmax()),
    }


def _format_number(value):
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.1f}"


class Comparison:
    """The runs of one case."""

    def __init__(self, case, runs):
        self.case, self.rows, self.timeout = case, runs.rows.max(), runs.timed_out.max()
        self.best = {name: _summarize_best_variant(group) for name, group in runs.groupby("library")}
        self.mixlang, self.pymc = self.best["mixlang"], self.best.get("pymc")
        self.timed_out = pd.notna(self.timeout)
        rates = [best["rate"] for name, best in self.best.items() if best and name in PEERS]
        self.ratio = self.mixlang["rate"] / max(rates) if rates else None
        # The bound assumes that a variant which timed out would have reached MAXIMUM_ESS at the timeout.
        rates += [MAXIMUM_ESS / self.timeout] if self.timed_out else []
        self.minimum_ratio = self.mixlang["rate"] / max(rates) if rates else None

    def _format_library_cells(self, key, peers):
        def format_cell(name):
            if not self.best.get(name):
                return f"over {self.timeout:.0f} s" if name in self.best else "-"
            return _format_number(self.best[name][key])

        return {"Model": f"`{self.case}`", "mixlang": format_cell("mixlang")} | {
            PEERS[p]: format_cell(p) for p in peers
        }

    def _format_with_pymc(self, key):
        return f"{self.mixlang[key]:,.0f} / " + (f"{self.pymc[key]:,.0f}" if self.pymc else "-")

    def format_rate_row(self, peers):
        return (
            {"Model": None, "Rows": f"{self.rows:,}"}
            | self._format_library_cells("rate", peers)
            | {
                "Best PyMC": self.pymc["variant"] if self.pymc else "-",
                "Ratio": _format_number(self.ratio) if self.ratio else "-",
                "At least": _format_number(self.minimum_ratio) if self.timed_out else "",
            }
        )

    def format_latency_row(self, peers):
        return self._format_library_cells("first", peers) | {
            "Share of PyMC's": f"{self.mixlang['first'] / self.pymc['first']:.2f}" if self.pymc else "-",
            "Divergences": self._format_with_pymc("divergences"),
            "Peak MB": self._format_with_pymc("memory"),
        }


def format_markdown(rows):
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _render_section(title, comparisons):
    peers = [peer for peer in PEERS if any(peer in comparison.best for comparison in comparisons)]
    yield f"{title}: effective draws per second, and the ratio to the best peer"
    yield format_markdown([comparison.format_rate_row(peers) for comparison in comparisons])
    large = [
        comparison
        for comparison in comparisons
        if comparison.ratio and comparison.rows > 1000 and CASES[comparison.case].glmm.groups
    ]
    if len(large) > 1:
        yield (
            f"Over the {len(large)} multilevel models above 1,000 rows that a peer finished, the geometric "
            f"mean of the ratios is {geometric_mean(comparison.ratio for comparison in large):.0f}, "
            "and at least "
            f"{geometric_mean(comparison.minimum_ratio for comparison in large):.0f}."
        )
    yield f"{title}: seconds to the first answer; divergences and memory as mixlang / PyMC"
    yield format_markdown([comparison.format_latency_row(peers) for comparison in comparisons])


def compare_runs(results, names):
    """Return a `Comparison` for each case in `names` that has runs in `results`."""
    runs = pd.DataFrame(
        results, columns=["case", "rows", "library", "parameterization", "adaptation", *MEASURES]
    )
    runs = runs.fillna({"parameterization": "", "adaptation": ""}).assign(rate=runs.ess / runs.sampling)
    return [Comparison(case, runs[runs.case == case]) for case in names if case in set(runs.case)]


def render_results(results):
    comparisons, parts = compare_runs(results, CASES), []
    for title, held_out in (("Models", False), ("Models added after tuning", True)):
        if selected := [
            comparison for comparison in comparisons if CASES[comparison.case].held_out == held_out
        ]:
            parts += _render_section(title, selected)
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(render_results([json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]))
