"""Samples Wiener and shifted log-normal models with crossed effects on default settings, on simulated data.

Run `python -m tests.generated.reaction_times`. It exits with 1 if any draw diverges.
"""

import sys

import numpy as np

import mixlang

SUBJECT_COUNT, ITEM_COUNT, TIME_STEP = 20, 24, 1e-4
TERMS = "x + (1 | subject) + (1 | item)"


def simulate_diffusion(rng, drifts, boundary=1.5, shift=0.25):
    """Return the response time and the decision of a random walk with each of the `drifts`."""
    positions, times = np.full(len(drifts), boundary / 2), np.full(len(drifts), shift)
    while (is_active := (positions > 0) & (positions < boundary)).any():
        positions[is_active] += rng.normal(drifts[is_active] * TIME_STEP, TIME_STEP**0.5)
        times[is_active] += TIME_STEP
    return times, positions > 0


def main():
    rng = np.random.default_rng(0)
    subject, item = np.divmod(np.arange(SUBJECT_COUNT * ITEM_COUNT), ITEM_COUNT)
    x = (subject + item) % 2
    effects = 0.5 * x + rng.normal(0, 0.5, SUBJECT_COUNT)[subject] + rng.normal(0, 0.3, ITEM_COUNT)[item]
    rt, choice = simulate_diffusion(rng, 0.5 + effects)
    latency = 0.25 + rng.lognormal(effects / 2 - 1, 0.4)
    data = {"subject": subject, "item": item, "x": x, "rt": rt, "choice": choice, "latency": latency}
    total_count = 0
    for response, family in (("rt | dec(choice)", "wiener"), ("latency", "shifted_lognormal")):
        fit = mixlang.formula(f"{response} ~ {TERMS}", data, family=family).fit(seed=1, progress=False)
        total_count += (count := fit.diagnostics().divergences)
        print(f"{family}: {count} divergences", fit.summary(), sep="\n")
    return int(total_count > 0)


if __name__ == "__main__":
    sys.exit(main())
