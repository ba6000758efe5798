"""Simulated data sets for the benchmarks."""

import numpy as np
import pandas as pd


def simulate_nested():
    """Simulate pupils in classes of unequal size, in schools."""
    rng = np.random.default_rng(1)
    school_by_room = rng.integers(0, 50, 300)
    room = rng.choice(300, 4000, p=rng.dirichlet(np.full(300, 2.0)))
    x, funding = rng.normal(size=4000), rng.normal(size=50)[school_by_room[room]]
    effects = rng.normal(0, 0.8, 50)[school_by_room[room]] + rng.normal(0, 0.5, 300)[room]
    y = 2 + 0.5 * x + 0.3 * funding + effects + rng.normal(size=4000)
    return pd.DataFrame({"y": y, "x": x, "funding": funding, "school": school_by_room[room], "room": room})


def simulate_grouped(row_count, group_count, *, binary=False, intercept=0.5):
    rng = np.random.default_rng(2)
    g, x = rng.integers(0, group_count, row_count), rng.normal(size=row_count)
    eta = intercept + 0.5 * x + rng.normal(size=group_count)[g]
    y = (eta + rng.logistic(size=row_count) > 0).astype(int) if binary else eta + rng.normal(size=row_count)
    return pd.DataFrame({"y": y, "x": x, "g": g}).round(6)


def simulate_counts():
    """Simulate counts at sites of unequal size, whose slopes vary, crossed with years."""
    rng = np.random.default_rng(3)
    site, year = rng.choice(120, 5000, p=rng.dirichlet(np.full(120, 1.5))), rng.integers(0, 20, 5000)
    x, z = rng.normal(size=(2, 5000))
    site_effects = rng.multivariate_normal([0.5, 0.3], [[0.49, 0.07], [0.07, 0.09]], 120)[site]
    y = rng.poisson(
        np.exp(site_effects[:, 0] + site_effects[:, 1] * x - 0.2 * z + rng.normal(0, 0.3, 20)[year])
    )
    return pd.DataFrame({"y": y, "x": x, "z": z, "site": site, "year": year}).round(6)
