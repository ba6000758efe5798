"""Adapters that fit a case as the users of each library would.

`prepare_sampler(name, path, parameterization)` builds the model and returns `sample(seed, adaptation)`,
which samples, summarizes the population effects and returns a `RunResult`.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass

CHAINS = 4
WARMUP = DRAWS = 10 if os.environ.get("WARM_CACHES_ONLY") else 1000


@dataclass(frozen=True)
class RunResult:
    sampling_seconds: float  # with warm-up
    divergences: int
    draws: Callable[[], dict]  # each parameter's (chain, draw, ...), collected outside the timed section
    minimum_ess: float | None = None  # of the same estimator, so that any version of mixlang can be timed


def get_minimum_ess(convergence_table):
    """Return the lesser of bulk and tail ESS over the rows of `convergence_table`."""
    return float(convergence_table[["Bulk_ESS", "Tail_ESS"]].min(axis=None))
