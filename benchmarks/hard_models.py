"""Define the models that are hard to sample, and those on which lme4 takes more than a second.

All data is simulated, except InstEval and VerbAgg, which tests/reference/README.md credits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from tests.reference.datasets import get_data_path


@dataclass(frozen=True)
class FormulaCase:
    formula: str
    load_data: Callable[[], pd.DataFrame]
    family: str = "gaussian"


def draw_outcome(rng, predictor, family):
    """Draw an outcome of `family` for each value of the linear `predictor`."""
    size = len(predictor)
    match family:
        case "gaussian":
            return predictor + rng.normal(size=size)
        case "student":
            return predictor + rng.standard_t(5, size)
        case "bernoulli":
            return (predictor + rng.logistic(size=size) > 0).astype(int)
        case "poisson":
            return rng.poisson(np.exp(0.5 * predictor))
        case "negbinomial":
            return rng.poisson(np.exp(0.5 * predictor) * rng.gamma(3, 1 / 3, size))
        case "cumulative":
            return 1 + np.digitize(predictor + rng.logistic(size=size), [-1.5, -0.3, 0.8, 2])
        case "shifted_lognormal":
            return 200 + np.exp(5.8 + 0.15 * predictor + rng.normal(0, 0.35, size))
    raise ValueError(f"no simulation for family={family!r}")


def label_levels(prefix, codes):
    return np.char.add(prefix, np.char.zfill(np.asarray(codes).astype(str), 4))


def simulate_maximal(term_count, subject_count, trial_count, family="gaussian"):
    """Simulate subjects whose intercept and `term_count` - 1 slopes are correlated."""
    rng = np.random.default_rng(term_count)
    subject = np.repeat(np.arange(subject_count), trial_count)
    x = rng.choice([-0.5, 0.5], (len(subject), term_count - 1))
    shared = rng.normal(size=(subject_count, 2)) @ rng.normal(0, 0.4, (2, term_count))
    effects = (shared + rng.normal(size=shared.shape)) * np.r_[0.8, rng.uniform(0.05, 0.6, term_count - 1)]
    coefficients = (effects + rng.normal(0, 0.3, term_count))[subject]
    y = draw_outcome(rng, coefficients[:, 0] + (coefficients[:, 1:] * x).sum(axis=1), family)
    columns = {f"x{index + 1}": column for index, column in enumerate(x.T)}
    return pd.DataFrame(columns | {"subject": label_levels("s", subject), "y": y})


def make_maximal_case(term_count, subject_count, trial_count, family="gaussian"):
    terms = " + ".join(f"x{index}" for index in range(1, term_count))
    simulate = partial(simulate_maximal, term_count, subject_count, trial_count, family)
    return FormulaCase(f"y ~ {terms} + ({terms}|subject)", simulate, family)


def simulate_crossed(subject_count, item_count, family):
    """Simulate a 2 x 2 experiment with 10% of trials missing, whose effects vary by subject and by item."""
    rng = np.random.default_rng(subject_count)
    trials = np.flatnonzero(rng.random(subject_count * item_count) > 0.1)
    subject, item = np.divmod(trials, item_count)
    a, b = (subject + item) % 2 - 0.5, (subject + item) // 2 % 2 - 0.5
    design = np.column_stack([np.ones(len(a)), a, b, a * b])
    effects = rng.normal(0, [1, 0.5, 0.3, 0.2], (subject_count, 4))[subject]
    effects += rng.normal(0, [0.6, 0.3, 0.1, 0.1], (item_count, 4))[item]
    y = draw_outcome(rng, ((effects + np.array([0.3, 0.4, 0.2, 0.1])) * design).sum(axis=1), family)
    labels = {"subject": label_levels("s", subject), "item": label_levels("i", item)}
    return pd.DataFrame(labels | {"a": a, "b": b, "y": y})


def make_crossed_case(slopes, subject_count, item_count, family):
    formula = f"y ~ a * b + ({slopes}|subject) + ({slopes}|item)"
    return FormulaCase(formula, partial(simulate_crossed, subject_count, item_count, family), family)


def simulate_two_factors(row_count, f_count, g_count, family="gaussian"):
    """Simulate a slope and two crossed factors, `f` and `g`, of `f_count` and `g_count` levels."""
    rng = np.random.default_rng(f_count)
    f, g = rng.permutation(row_count) % f_count, rng.integers(0, g_count, row_count)
    x = rng.normal(size=row_count)
    predictor = 0.3 + 0.5 * x + rng.normal(0, 0.5, f_count)[f] + rng.normal(0, 0.7, g_count)[g]
    y = draw_outcome(rng, predictor, family)
    return pd.DataFrame({"y": y, "x": x, "f": label_levels("f", f), "g": label_levels("g", g)}).round(6)


def make_two_factor_case(formula, row_count, f_count, g_count, family="gaussian"):
    return FormulaCase(formula, partial(simulate_two_factors, row_count, f_count, g_count, family), family)


def simulate_nominal(row_count, category_count, group_count=20):
    """Simulate a choice among `category_count` categories that depends on a slope and a group."""
    rng = np.random.default_rng(category_count)
    x, g = rng.normal(size=row_count), rng.integers(0, group_count, row_count)
    intercepts, slopes = rng.normal(0, 0.5, (2, category_count))
    scores = intercepts + np.outer(x, slopes) + rng.normal(0, 0.4, (group_count, category_count))[g]
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return pd.DataFrame({"y": label_levels("c", y), "x": x, "g": label_levels("g", g)}).round(6)


def load_verbagg():
    data = pd.read_csv(get_data_path("VerbAgg.csv"))
    return data.assign(y=1 * (data.r2 == "Y"))[["y", "Anger", "Gender", "btype", "situ", "id", "item"]]


def load_insteval():
    return pd.read_csv(get_data_path("InstEval.csv"))[["y", "service", "s", "d", "dept"]]


HARD_MODELS = {
    "maximal_12": make_maximal_case(12, 40, 60),
    "maximal_24": make_maximal_case(24, 40, 96),
    "three_levels": make_two_factor_case("y ~ x + (1|f) + (1|g)", 600, 3, 4),
    "four_levels_binary": make_two_factor_case("y ~ x + (1|f) + (1|g)", 1000, 4, 30, "bernoulli"),
    "factor_600": make_two_factor_case("y ~ x + f + (1|g)", 6000, 600, 40),
    "nominal_30": FormulaCase("y ~ x", partial(simulate_nominal, 3000, 30), "categorical"),
    "shifted_lognormal": make_crossed_case("a + b", 48, 40, "shifted_lognormal"),
    "binary_slopes": make_crossed_case("a * b", 60, 48, "bernoulli"),
}

LME4_MODELS = {
    "VerbAgg": FormulaCase(
        "y ~ Anger + Gender + btype + situ + (1|id) + (1|item)", load_verbagg, "bernoulli"
    ),
    "InstEval": FormulaCase("y ~ service + (1|s) + (1|d) + (1|dept)", load_insteval),
    "normal_slopes": make_crossed_case("a * b", 80, 64, "gaussian"),
    "binary_slopes": HARD_MODELS["binary_slopes"],
    "crossed_counts": make_two_factor_case("y ~ x + (1|f) + (1|g)", 20_000, 500, 100, "poisson"),
}
