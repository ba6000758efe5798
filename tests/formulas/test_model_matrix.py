"""Columns and labels. The expected labels are those of brms 2.23, apart from the position of `_sigma`."""

import formulaic
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixlang.ir.evaluate import evaluate_expression
from tests.formulas.simulated import (
    FRAME,
    ROW_COUNT,
    check_formula,
    expand_to_text,
    get_group_labels,
    get_population_labels,
)

CONTRASTS = {
    "sum": "contr.sum",
    "treatment": "contr.treatment",
    "successive": "contr.diff",
    "poly": "contr.poly",
}


def compute_design_columns(model):
    """Return the population-level columns: the mean when one coefficient is 1 and the others are 0."""
    labels = get_population_labels(model)
    draws = dict(zip(labels, np.eye(len(labels)), strict=True))
    mean = evaluate_expression(model.likelihoods[0].distribution.args["mu"], model.design.rows, draws)
    return np.broadcast_to(mean, (len(labels), ROW_COUNT)).T


def assert_same_columns(actual, expected):
    assert actual.shape == expected.shape
    is_same = np.isclose(actual[:, :, None], expected[:, None, :]).all(axis=0)
    assert is_same.any(axis=0).all()
    assert is_same.any(axis=1).all()


@st.composite
def generate_right_sides(draw):
    """Generate formulas on which R and formulaic agree: they differ if a factor's term lacks its margins."""
    a, b, c, d = (f"{{{name}}}" for name in draw(st.permutations("ABCxz"))[:4])
    return draw(
        st.sampled_from(
            [
                f"{a} + {b}",
                f"{a} * {b} + {c}",
                f"{a} * {b} * {c}",
                f"{a} * {b} * {c} - {a}:{b}:{c}",
                f"({a} + {b} + {c})^2 + {d}",
                f"({a} + {b}) * ({c} + {d})",
                f"{a} / {b} + {c}",
                f"0 + {a} + {b}",
                f"{a} * {b} - 1",
            ]
        )
    )


@settings(max_examples=80)
@given(generate_right_sides(), st.sampled_from(list(CONTRASTS)))
def test_population_columns_equal_formulaics(right, coding):
    actual = right.format(A="A", B="B", C="C", x="log(x)", z="scale(z)")
    coded = {name: f"C({column}, {CONTRASTS[coding]})" for name, column in zip("ABC", "ABc", strict=True)}
    expected = right.format(**coded, x="log(x)", z="scale(z)")
    expected = formulaic.model_matrix(expected, FRAME.rename(columns={"C": "c"})).to_numpy(dtype=float)
    assert_same_columns(compute_design_columns(check_formula(f"y ~ {actual}", coding=coding)), expected)


@pytest.mark.parametrize(
    ("right", "labels"),
    [
        ("C + factor(dose)", "Intercept Cg Cw factordose2 factordose10"),
        ("scale(x) + log(x + 1) + I(x^2) + I(x*z/2-1)", "Intercept scalex logxP1 IxE2 IxMUzD2M1"),
        ("scale(x, scale=FALSE)", "Intercept scalexscaleEQFALSE"),
        ("A:x + x + A", "Intercept x Ac Ac:x"),
        ("0 + C + A", "Cb Cg Cw Ac"),
        ("A / C", "Intercept Ac Aa:Cg Ac:Cg Aa:Cw Ac:Cw"),
        ("0 + A:B", "Aa:Bp Ac:Bp Aa:Bq Ac:Bq"),
        ("x:C", "Intercept x:Cb x:Cg x:Cw"),
        ("-1 + x", "x"),
        ("0 + Intercept + C", "Intercept Cg Cw"),
        ("dose * A + (1 | dose)", "Intercept dose Ac dose:Ac"),
    ],
)
def test_population_labels(right, labels):
    assert get_population_labels(check_formula(f"y ~ {right}", coding="treatment")) == labels.split()


@pytest.mark.parametrize(
    ("right", "labels", "correlated_blocks"),
    [
        ("(1 | g/h)", "Intercept|g Intercept|g:h", 0),
        ("x + (x || g)", "Intercept|g x|g", 0),
        ("x + (1 | g) + (0 + x | g)", "Intercept|g x|g", 0),
        ("x + (1 | p | g) + (0 + x | p | g)", "Intercept|g x|g", 1),
        ("C + (C | g) + (C | h)", "Intercept|g C1|g C2|g Intercept|h C1|h C2|h", 2),
        ("0 + C + (0 + C | g)", "Cb|g Cg|g Cw|g", 1),
        ("C + (C | g) + (1 | g:C)", "Intercept|g C1|g C2|g Intercept|g:C", 1),
        ("log(x) + (log(x) | factor(g))", "Intercept|g logx|g", 1),
    ],
)
def test_group_labels_and_correlations(right, labels, correlated_blocks):
    model = check_formula(f"y ~ {right}")
    assert get_group_labels(model) == labels.split()
    assert (
        sum(parameter.kind == "correlation" for parameter in model.parameters.values()) == correlated_blocks
    )


def test_an_id_correlates_effects_across_formulas():
    model = check_formula(["y ~ (1 | p | g)", "sigma ~ A + (A | p | g)"])
    assert get_population_labels(model) == ["Intercept", "Intercept_sigma", "A1_sigma"]
    assert get_group_labels(model) == ["Intercept|g", "Intercept_sigma|g", "A1_sigma|g"]
    assert model.get_shape("R") == (3, 3)


@pytest.mark.parametrize(
    "name", ["sigma", "mu", "nu", "R", "Sigma", "sigma_g", "my col", "i", "pi", "and", "µg"]
)
def test_data_column_is_never_renamed(name):
    frame = FRAME.assign(**{name: FRAME.z})
    model = check_formula(f"y ~ `{name}` + (`{name}` | g)", frame, family="student")
    assert get_population_labels(model) == ["Intercept", name]
    assert get_group_labels(model) == ["Intercept|g", f"{name}|g"]
    assert len(model.parameters) == 9
    assert get_population_labels(check_formula("y ~ x + (x | g)", frame, family="student")) == [
        "Intercept",
        "x",
    ]


def test_generated_name_is_renamed_on_collision():
    frame = FRAME.assign(Intercept=FRAME.z, A1=FRAME.x)
    model = check_formula("y ~ Intercept + A + A1", frame)
    assert get_population_labels(model) == ["Intercept_", "Intercept", "A1_", "A1"]
    expected = np.c_[np.ones(ROW_COUNT), FRAME.z, np.where(FRAME.A == "a", 1, -1), FRAME.x]
    np.testing.assert_allclose(compute_design_columns(model), expected)


def test_dot_expands_to_remaining_columns():
    assert get_population_labels(check_formula("y ~ . - z", FRAME[["x", "y", "z", "A"]])) == [
        "Intercept",
        "x",
        "A1",
    ]


def test_coding_is_set_per_factor():
    assert get_population_labels(check_formula("y ~ A + factor(dose)", coding={"dose": "treatment"}))[
        1:3
    ] == [
        "A1",
        "factordose2",
    ]


def test_an_offset_has_no_coefficient():
    model = check_formula("y ~ offset(log(x, 2) - z)")
    mean = evaluate_expression(
        model.likelihoods[0].distribution.args["mu"], model.design.rows, {"Intercept": np.zeros(1)}
    )
    np.testing.assert_allclose(mean[0], np.log2(FRAME.x) - FRAME.z)


def test_indicator_coding_declares_levels():
    assert 'factor C levels("b", "g", "w")' in expand_to_text("y ~ 0 + C")
