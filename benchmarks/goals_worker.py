"""Run one case of `benchmarks.goals` in a warm process, and print its measurements as JSON."""

import json
import sys
import time
import warnings
from dataclasses import replace

import mixlang
from benchmarks.hard_models import HARD_MODELS, LME4_MODELS, make_two_factor_case
from benchmarks.held_out_models import HELD_OUT_MODELS
from benchmarks.peers import get_minimum_ess
from benchmarks.post_fit_models import POST_FIT_MODELS


def measure_fit(case, seed):
    """Return the fit of `case`, and the seconds that building and fitting its model take."""
    data = case.load_data()
    start_time = time.perf_counter()
    model = (
        mixlang.formula(case.formula, data, family=case.family)
        if case.family
        else mixlang.Model(case.formula)
    )
    fit = model.fit(data, seed=seed, progress=False)
    return fit, time.perf_counter() - start_time


def measure_steps(fit, steps):
    seconds = {}
    for name, step in steps.items():
        start_time = time.perf_counter()
        step(replace(fit))  # a Fit caches its results
        seconds[name] = time.perf_counter() - start_time
    return seconds


def main(part, name, seed):
    for family in ("gaussian", "bernoulli"):  # loads both samplers, on models that are not timed
        warmup_fit, _ = measure_fit(make_two_factor_case("y ~ x + (1|f) + (1|g)", 300, 5, 20, family), seed)
    if part == "post-fit":
        case, steps = POST_FIT_MODELS[name]
        measure_steps(warmup_fit, {name: step for name, step in steps.items() if name != "report"})
        return measure_steps(measure_fit(case, seed)[0], steps)
    fit, seconds = measure_fit((HARD_MODELS | HELD_OUT_MODELS | LME4_MODELS)[name], seed)
    diagnostics = fit.diagnostics()
    return {"seconds": seconds, "ess": get_minimum_ess(diagnostics.parameters), "ok": bool(diagnostics.ok)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(main(*json.loads(sys.argv[1]))))
