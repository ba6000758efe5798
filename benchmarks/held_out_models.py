"""Define a second set of hard models, with other sizes, unbalanced levels, rare outcomes and zero variances.

All data is simulated.
"""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.hard_models import (
    FormulaCase,
    draw_outcome,
    label_levels,
    make_maximal_case,
    make_two_factor_case,
    simulate_nominal,
)

REACTION_TIME_EQUATIONS = """
y[i] ~ ShiftedLogNormal(mu[i], sigma, shift)
mu[i] = Intercept + a + u0[subject[i]] + u1[subject[i]] * a[i] + w0[item[i]] + w1[item[i]] * a[i]
[u0[.], u1[.]] ~ MVNormal(0, diag(tau0, tau1) * R * diag(tau0, tau1))
[w0[.], w1[.]] ~ MVNormal(0, diag(omega0, omega1) * S * diag(omega0, omega1))
Intercept ~ N(6, 1.5)
a ~ N(0, 0.5)
sigma, tau0, tau1, omega0, omega1 ~ N(0, 0.5)
shift ~ Uniform(0, min(y))
R, S ~ LKJCorr(2)
"""


def draw_unbalanced_levels(rng, row_count, level_count):
    """Draw a level for each of `row_count` rows; the counts of the `level_count` levels vary tenfold."""
    weights = rng.lognormal(0, 0.7, level_count)
    codes = rng.choice(level_count, row_count, p=weights / weights.sum())
    codes[:level_count] = rng.permutation(level_count)
    return codes


def simulate_unbalanced(row_count, subject_sds, item_sds, level_counts, family, intercept):
    """Simulate crossed subjects and items, with the sds of their intercepts and slopes of `a` and `b`."""
    rng = np.random.default_rng(row_count)
    subject, item = (draw_unbalanced_levels(rng, row_count, count) for count in level_counts)
    a, b = rng.integers(0, 2, row_count), rng.normal(size=row_count).round(3)
    effects = rng.normal(0, subject_sds, (level_counts[0], 3))[subject]
    effects += rng.normal(0, item_sds, (level_counts[1], 3))[item] + [intercept, 0.5, -0.3]
    y = draw_outcome(rng, effects[:, 0] + effects[:, 1] * a + effects[:, 2] * b, family)
    labels = {"subject": label_levels("s", subject), "item": label_levels("i", item)}
    return pd.DataFrame(labels | {"a": a, "b": b, "y": y})


def make_unbalanced_case(groups, row_count, level_counts, family, intercept=0.0, item_sds=(0.5, 0.3, 0)):
    simulate = partial(
        simulate_unbalanced, row_count, (0.9, 0.4, 0.3), item_sds, level_counts, family, intercept
    )
    return FormulaCase(f"y ~ a + b + {groups}", simulate, family)


SLOPES, INTERCEPTS = "(a + b|subject) + (a|item)", "(1|subject) + (1|item)"

HELD_OUT_MODELS = {
    "maximal_16": make_maximal_case(16, 30, 64),
    "maximal_binary": make_maximal_case(12, 50, 80, "bernoulli"),
    "three_levels_counts": make_two_factor_case("y ~ x + (1|f)", 450, 3, 2, "poisson"),
    "three_levels_binary": make_unbalanced_case("(a|item)", 800, (2, 3), "bernoulli"),
    "four_levels_ordinal": make_unbalanced_case(INTERCEPTS, 1200, (25, 4), "cumulative"),
    "four_levels_student": make_two_factor_case("y ~ x + (1|f)", 300, 4, 2, "student"),
    "factor_counts": make_two_factor_case("y ~ x + f + (1|g)", 7000, 600, 30, "poisson"),
    "factor_binary": make_two_factor_case("y ~ x + f + (1|g)", 33_000, 1100, 50, "bernoulli"),
    "nominal_40": FormulaCase("y ~ x", partial(simulate_nominal, 2500, 40), "categorical"),
    "nominal_groups": FormulaCase("y ~ x + (1|g)", partial(simulate_nominal, 2000, 30, 15), "categorical"),
    "reaction_times": make_unbalanced_case(SLOPES, 3000, (36, 60), "shifted_lognormal"),
    "reaction_equations": FormulaCase(
        REACTION_TIME_EQUATIONS, make_unbalanced_case("", 1500, (30, 24), "shifted_lognormal").load_data, ""
    ),
    "rare_binary": make_unbalanced_case(SLOPES, 5000, (70, 40), "bernoulli", -3.5),
    "zero_variance": make_unbalanced_case(SLOPES, 2400, (40, 32), "bernoulli", 1.0, (0, 0, 0)),
    "crossed_ordinal": make_unbalanced_case(SLOPES, 2600, (50, 30), "cumulative"),
    "crossed_negbinomial": make_unbalanced_case(INTERCEPTS, 6000, (200, 60), "negbinomial", 2.0),
}
