"""Define the fits whose results are timed, and those results. All data is simulated."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.hard_models import FormulaCase, label_levels, make_two_factor_case

ROW_STEPS = {
    "loo": lambda fit: fit.loo(),
    "waic": lambda fit: fit.waic(),
    "predict": lambda fit: fit.predict(seed=1),
    "fitted": lambda fit: fit.fitted(),
    "slopes": lambda fit: fit.slopes("x"),
}
EFFECT_STEPS = {
    "average_slope": lambda fit: fit.slopes("x", newdata=fit.data.head(10_000), target="given"),
    "population_mean": lambda fit: fit.marginal_means(newdata=fit.data.head(500), target="population"),
}
FAMILY_STEPS = {name: step for name, step in ROW_STEPS.items() if name != "slopes"} | EFFECT_STEPS
PREDICTOR_COUNT, OUTCOME_COUNT = 175, 36


def write_report(fit):
    with tempfile.TemporaryDirectory() as directory:
        fit.save(path := Path(directory, "fit.nc"))
        command = [sys.executable, "-m", "mixlang", "report", path, "--out", path.with_suffix(".html")]
        subprocess.run(command, check=True, capture_output=True)


def simulate_many_predictors(row_count=2000):
    rng = np.random.default_rng(1)
    x, g = rng.normal(size=(row_count, PREDICTOR_COUNT)), rng.integers(0, 30, row_count)
    y = x @ rng.normal(0, 0.2, PREDICTOR_COUNT) + rng.normal(size=30)[g] + rng.normal(size=row_count)
    return pd.DataFrame({f"x{index}_": column for index, column in enumerate(x.T)} | {"g": g, "y": y})


def write_long_model():
    """Return a model of 180 lines, with a prior on its own line for each predictor."""
    terms = " + ".join(f"b{index} * x{index}_[i]" for index in range(PREDICTOR_COUNT))
    lines = ["y[i] ~ N(mu[i], sigma)", f"mu[i] = a + u[g[i]] + {terms}", "u[.] ~ N(0, tau)"]
    lines += ["a ~ N(0, 5)", "sigma, tau ~ Exp(1)"]
    return "\n".join(lines + [f"b{index} ~ N(0, {1 + index / 100})" for index in range(PREDICTOR_COUNT)])


def simulate_many_outcomes(row_count=300):
    rng = np.random.default_rng(2)
    x, g = rng.normal(size=row_count), rng.integers(0, 15, row_count)
    outcomes = (
        0.5 * x + rng.normal(size=(OUTCOME_COUNT, 15))[:, g] + rng.normal(size=(OUTCOME_COUNT, row_count))
    )
    return pd.DataFrame({f"y{index}": y for index, y in enumerate(outcomes)} | {"x": x, "g": g})


def write_many_outcomes_model():
    """Return a model of 180 lines, five for each outcome."""
    template = (
        "y{0}[i] ~ N(mu{0}[i], sigma{0})\nmu{0}[i] = a{0} + b{0} * x[i] + u{0}[g[i]]\n"
        "u{0}[.] ~ N(0, tau{0})\na{0}, b{0} ~ N(0, 5)\nsigma{0}, tau{0} ~ Exp(1)\n"
    )
    return "".join(map(template.format, range(OUTCOME_COUNT)))


def simulate_families(row_count):
    """Simulate an outcome for each of several families, from one predictor whose slope varies by `g`."""
    rng = np.random.default_rng(3)
    x, g = rng.normal(size=row_count), rng.integers(0, 40, row_count)
    predictor = 0.3 + rng.normal(0, 0.5, 40)[g] + (0.4 + rng.normal(0, 0.2, 40)[g]) * x
    is_nonzero, mean = rng.random(row_count) > 0.25, np.exp(predictor)
    outcomes = {
        "count": is_nonzero * rng.poisson(mean * rng.gamma(3, 1, row_count)),
        "share": is_nonzero * rng.beta(8 * mean / (1 + mean), 8 / (1 + mean)).clip(1e-4, 1 - 1e-4),
        "heavy": predictor + np.exp(0.2 * x) * rng.standard_t(5, row_count),
        "positive": np.abs(1 + predictor + rng.normal(size=row_count)),
    }
    return pd.DataFrame(outcomes | {"x": x, "g": label_levels("g", g)})


def _make_case(family, row_count, steps=ROW_STEPS):
    return make_two_factor_case("y ~ x + f + (1|g)", row_count, 3, row_count // 100, family), steps


def _make_family_case(formula, family, row_count):
    return FormulaCase(formula, partial(simulate_families, row_count), family), FAMILY_STEPS


POST_FIT_MODELS = {
    "normal_100k": _make_case("gaussian", 100_000),
    "binary_100k": _make_case("bernoulli", 100_000, ROW_STEPS | EFFECT_STEPS),
    "counts_20k": _make_case("negbinomial", 20_000),
    "ordinal_20k": _make_case("cumulative", 20_000),
    "hurdle_3k": _make_family_case("count ~ x + (1|g)", "hurdle_negbinomial", 3000),
    "inflated_beta_3k": _make_family_case("share ~ x + (1|g)", "zero_inflated_beta", 3000),
    "distributional_4k": _make_family_case(["heavy ~ x + (x|g)", "sigma ~ x"], "student", 4000),
    "truncated_2k": _make_family_case("positive | trunc(lb=0) ~ x + (1|g)", "gaussian", 2000),
    "outcomes_36": (
        FormulaCase(write_many_outcomes_model(), simulate_many_outcomes, None),
        {"report": write_report},
    ),
    "predictors_175": (
        FormulaCase(write_long_model(), simulate_many_predictors, None),
        {"report": write_report},
    ),
}
