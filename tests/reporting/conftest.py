import numpy as np
import pandas as pd
import pytest

import mixlang


@pytest.fixture(scope="session")
def trials():
    rng = np.random.default_rng(1)
    subject, x = np.repeat(np.arange(12), 16), rng.uniform(0, 4, 192)
    is_second = np.arange(192) % 2
    y = 1 + x * (0.5 + 0.4 * is_second) + rng.normal(0, 0.8, 12)[subject] + rng.normal(0, 0.5, 192)
    labels = np.array(["_a$1$", "<b>&\\x"])[is_second]
    return pd.DataFrame({"y": y, "x": x, "g": labels, "subject": subject, "z": rng.normal(size=192)})


@pytest.fixture(scope="session")
def model(trials):
    return mixlang.formula("y ~ x * g + (1 | subject)", trials, coding="treatment")


@pytest.fixture(scope="session")
def fit(model):
    return model.fit(chains=2, warmup=300, draws=600, seed=1, progress=False)
