"""Simulated heights and weights, and a regression whose posterior is close to least squares."""

import numpy as np
import pandas as pd

LINEAR_MODEL = """
weight[i] ~ N(mu[i], sigma)
height_c[i] = height[i] - mean(height)
mu[i] = a + b * height_c[i]
a, b, sigma ~ N(0, 100)
"""


def simulate_weights(row_count=544):
    """Simulate `row_count` people whose weight is a power of their height, with log-normal noise."""
    rng = np.random.default_rng(1)
    height = rng.uniform(60, 180, row_count)
    return pd.DataFrame(
        {"height": height, "weight": 45 * (height / 155) ** 2.3 * rng.lognormal(0, 0.1, row_count)}
    )


def fit_least_squares(data):
    """Return the residuals, leverages and residual sd of the regression of weight on height in `data`."""
    basis = np.linalg.qr(np.vander(data.height, 2)).Q
    residuals = data.weight.to_numpy() - basis @ (basis.T @ data.weight.to_numpy())
    return residuals, (basis**2).sum(axis=1), np.sqrt(residuals @ residuals / (len(data) - 2))
