"""A simulated table with a column of each kind that the R calls of these tests name."""

import numpy as np
import pandas as pd

ROW_COUNT = 240


def simulate_table(seed=0):
    rng = np.random.default_rng(seed)

    def generate_labels(levels):
        return rng.permutation(np.resize(levels, ROW_COUNT))

    trial_counts = rng.integers(3, 12, ROW_COUNT)
    hits = rng.binomial(trial_counts, 0.4)
    frame = pd.DataFrame({f"x{index}": rng.normal(size=ROW_COUNT).round(3) for index in range(1, 10)})
    for name, level_count in {"g": 12, "h": 7, "k": 5, "g4": 9, "g5": 8, "0-unit/site": 6}.items():
        frame[name] = generate_labels([f"s{index}" for index in range(level_count)])
    return frame.assign(
        y=(frame.x1 + frame.g.str[1:].astype(int) / 4 + rng.normal(size=ROW_COUNT)).round(3),
        y2=rng.normal(size=ROW_COUNT).round(3),
        size=rng.lognormal(size=ROW_COUNT).round(3),
        share=rng.uniform(0.02, 0.98, ROW_COUNT).round(3),
        count=rng.poisson(2, ROW_COUNT),
        binary=generate_labels([0, 1]),
        flag=generate_labels([False, True]),
        rating=generate_labels([1, 2, 3, 4]),
        n=trial_counts,
        hits=hits,
        misses=trial_counts - hits,
        time=np.arange(ROW_COUNT),
        A=generate_labels(["a", "b"]),
        B=generate_labels(["p", "q"]),
        C=generate_labels(["c", "d", "e"]),
        D=generate_labels(["u", "v"]),
    )
