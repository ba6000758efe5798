"""Rewritings that must leave a model's density as it was."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiler.study import DATA, ROWS, check_source, compute_log_density, draw_parameter_values

# A term, and the lines that it needs.
TERMS = {
    "x": ["x ~ N(0, 1)"],
    "C": ["C ~ N(0, 2)"],
    "A + L[L[i]] + A:L[L[i]]": [
        "[L[.], A:L[.]] ~ MVNormal(0, Sigma)",
        "A, sigma_L, sigma_A:L ~ N(0, 1)",
        "R ~ LKJCorr(2)",
    ],
    "(slope + tau * raw[home[i]]) * (z[i] - mean(z))": ["slope, raw[.] ~ N(0, 1)", "tau ~ N+(0, 1)"],
    "unit[L[i]] * w[i]": ["unit[j] ~ N(area[site[j]] + gain * uranium[j], 1)", "area[.], gain ~ N(0, 3)"],
    "top / (1 + exp(knee - x[i]))": ["top, knee ~ N(1, 1)"],
    "skill[home[i]] - skill[away[i]]": ["skill[.] ~ N(0, spread)", "spread ~ N(0, 1)"],
}
RENAMED = {
    name: f"{name}_new" for name in ("base", "slope", "raw", "unit", "skill", "top", "home", "uranium", "mu")
}

terms = st.lists(st.sampled_from(list(TERMS)), min_size=1, max_size=4, unique=True)
quick = settings(max_examples=15)


def build_model_lines(selected_terms, predictor=None):
    needed = [line for term in selected_terms for line in TERMS[term]]
    mu = predictor or " + ".join(["base", *selected_terms])
    return ["y[i] ~ N(mu[i], noise)", f"mu[i] = {mu}", "centered(base), noise ~ N(0, 5)", *needed]


def assert_same_density(selected_terms, lines, data=DATA, names=None):
    model = check_source("\n".join(build_model_lines(selected_terms)))
    values = draw_parameter_values(model)
    moved = {(names or {}).get(name, name): value for name, value in values.items()}
    assert compute_log_density(check_source("\n".join(lines), data), moved) == pytest.approx(
        compute_log_density(model, values)
    )


@quick
@given(terms, st.data())
def test_the_order_of_lines_and_terms(selected_terms, data):
    shuffled = " + ".join(data.draw(st.permutations(["base", *selected_terms])))
    assert_same_density(
        selected_terms, data.draw(st.permutations(build_model_lines(selected_terms, shuffled)))
    )


@quick
@given(terms, st.permutations(range(ROWS)))
def test_the_order_of_rows(selected_terms, rows):
    assert_same_density(selected_terms, build_model_lines(selected_terms), DATA.iloc[list(rows)])


@quick
@given(terms)
def test_renaming(selected_terms):
    lines = [
        re.sub(r"\w+", lambda word: RENAMED.get(word[0], word[0]), line)
        for line in build_model_lines(selected_terms)
    ]
    assert_same_density(selected_terms, lines, DATA.rename(columns=RENAMED), RENAMED)


@quick
@given(terms)
def test_naming_and_inlining(selected_terms):
    inline, definition, *priors = build_model_lines(selected_terms)
    assert_same_density(
        selected_terms, [inline.replace("mu[i]", definition.removeprefix("mu[i] = ")), *priors]
    )
    named = [f"part{k}[i] = {term}" for k, term in enumerate(selected_terms)]
    named = [line.replace("z[i] - mean(z)", "z_c[i]") for line in named] + [
        "z_c[i] = z[i] - middle",
        "middle = mean(z)",
    ]
    total = " + ".join(["base", *(f"part{k}[i]" for k in range(len(selected_terms)))])
    assert_same_density(selected_terms, [*build_model_lines(selected_terms, total), *named])
