"""Booleans, stored contrasts, `Intercept` and names. The expected values are those of brms 2.23."""

import re
from dataclasses import replace

import numpy as np
import pytest

from mixlang.common.errors import MixlangError, MixlangWarning
from mixlang.compiler.pipeline import check_model
from mixlang.data.read import read_table
from mixlang.data.table import StoredContrasts
from mixlang.formulas.expand import expand_formula
from mixlang.formulas.priors import prior
from mixlang.ir.evaluate import evaluate_expression
from mixlang.results.estimates.name_lookup import build_level_getters, build_scalar_getters
from mixlang.syntax.parser import parse_program
from tests.formulas import simulated
from tests.formulas.simulated import check_formula, expand_to_text, get_group_labels, get_population_labels

FRAME = simulated.FRAME.assign(flag=simulated.FRAME.hit == 1)


def compute_columns(model):
    labels = get_population_labels(model)
    draws = dict(zip(labels, np.eye(len(labels)), strict=True))
    return dict(
        zip(
            labels,
            evaluate_expression(model.likelihoods[0].distribution.args["mu"], model.design.rows, draws),
            strict=True,
        )
    )


def build_table(contrasts):
    table = read_table(FRAME)
    return replace(table, columns={**table.columns, "C": replace(table.columns["C"], contrasts=contrasts)})


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("flag * x", "Intercept flag x flag:x"),
        ("0 + flag + A", "flagFALSE flagTRUE Ac"),
        ("0 + A + flag", "Aa Ac flag"),
        ("flag / x", "Intercept flag flagFALSE:x flagTRUE:x"),
        ("0 + x:C + x:flag", "x:Cb x:Cg x:Cw x:flag"),
        ("0 + I(x > 2) + flag", "Ix>2FALSE Ix>2TRUE flag"),
        ("0 + hit", "hit"),
        ("0 + I(1 * flag)", "I1MUflag"),
    ],
)
def test_boolean_is_coded_as_factor(right, expected):
    assert get_population_labels(check_formula(f"y ~ {right}", FRAME, coding="treatment")) == expected.split()


def test_boolean_takes_coding_given_by_name():
    columns = compute_columns(check_formula("y ~ flag", FRAME, coding={"flag": "sum"}))
    np.testing.assert_array_equal(columns["flag1"], np.where(FRAME.flag, -1, 1))


@pytest.mark.parametrize(
    ("right", "coef", "expected_name"),
    [
        ("flag + x", "flagTRUE", "flag"),
        ("C + C1", "C1", "C1_"),
        ("C + C1", "C11", "C1"),
        ("C + C2", "C2", "C2"),
        ("0 + spaced", "spaceda b", "`spaceda b`"),
        ("0 + spaced", "spacedab", "spacedab"),
    ],
)
def test_prior_applies_to_one_coefficient(right, coef, expected_name):
    frame = FRAME.assign(C1=FRAME.B, C2=FRAME.x, spaced=np.where(FRAME.flag, "a b", "ab"))
    source = expand_to_text(f"y ~ {right}", frame, priors=prior("N(0, 0.125)", coef=coef))
    assert re.findall(r"(.*) ~ N\(0, 0.125\)", source) == [expected_name]


def test_stored_contrasts_are_written_in_expansion():
    table = build_table(StoredContrasts(((-1.0, 1 / 3), (0.0, -2 / 3), (1.0, 1 / 3)), (".L", ".Q")))
    source = expand_formula("y ~ C", table, coding="treatment")
    columns = compute_columns(check_model(parse_program(source), read_table(FRAME)))
    np.testing.assert_array_equal(columns["C.L"], FRAME.C.map({"b": -1, "g": 0, "w": 1}))
    np.testing.assert_array_equal(columns["C.Q"], np.where(FRAME.C == "g", -2 / 3, 1 / 3))
    assert "coding(poly)" in expand_formula("y ~ C", table, coding={"C": "poly"})
    assert "coding(sum)" in expand_formula("y ~ factor(C)", table)


def test_stored_contrasts_are_dropped_with_warning_when_level_has_no_rows():
    table = build_table(StoredContrasts(function_name="contr.helmert")).take(np.flatnonzero(FRAME.C != "g"))
    with pytest.warns(MixlangWarning, match='no row has "g"'):
        assert "coding(sum)" in expand_formula("y ~ C", table)


def test_scale_uses_rows_dropped_for_another_missing_value():
    frame = FRAME.assign(y=FRAME.y.where(FRAME.z < 5), z=(FRAME.z - 9).where(FRAME.index > 2))
    columns = compute_columns(check_formula("y ~ scale(z)", frame, missing="drop"))
    expected = (frame.z - frame.z.mean()) / frame.z.std()
    np.testing.assert_allclose(columns["scalez"], expected[frame.y.notna() & frame.z.notna()])


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("0 + Intercept + x + (0 + Intercept + x | g)", "Intercept|g x|g"),
        ("0 + Intercept + (0 + Intercept + A | g)", "Intercept|g Aa:g|g Ac:g|g"),
        ("(0 + Intercept | g)", "Intercept|g"),
    ],
)
def test_reserved_intercept_in_group_term(right, expected):
    assert get_group_labels(check_formula(f"y ~ {right}")) == expected.split()


def test_column_of_ones_is_reserved_intercept():
    assert get_population_labels(check_formula("y ~ 0 + Intercept + C", FRAME.assign(Intercept=1))) == [
        "Intercept_",
        "C1",
        "C2",
    ]


@pytest.mark.parametrize("right", ["Intercept + x", "0 + Intercept * x", "0 + Intercept + (Intercept | g)"])
def test_redundant_intercept_is_rejected(right):
    with pytest.raises(MixlangError, match=r"0 \+ Intercept"):
        expand_to_text(f"y ~ {right}")


@pytest.mark.parametrize(
    ("formulas", "brms_name", "own_name"),
    [
        ("y ~ (z | g)", "sd_g__z", "sigma_z:g"),
        ("y ~ (z | g)", "r_g[2,z]", "z:g[2]"),
        ("y ~ (z | g)", "cor_g__Intercept__z", "cor_g__Intercept__z:g"),
        ("y ~ 0 + C + (1 | g)", "sd_g__Intercept", "sigma_g"),
        ("y ~ (C || g:h)", "sd_g:h__C2", "sigma_C2:g:h"),
        ("y ~ 0 + h + (1 + x | h)", "sd_h__x", "sigma_x:h"),
        ("y ~ flag + (flag | g)", "sd_g__flagTRUE", "sigma_flag:g"),
        ("y ~ flag:x + x", "b_flagTRUE:x", "flag:x"),
        (["y ~ 1", "sigma ~ A + (x | g)"], "b_sigma_A1", "A1_sigma"),
        (["y ~ 1", "sigma ~ A + (x | g)"], "sd_g__sigma_Intercept", "sigma_g_sigma"),
        (["y ~ 1", "sigma ~ A + (x | g)"], "sd_g__sigma_x", "sigma_x:g_sigma"),
        (["y ~ 1", "sigma ~ A + (x | g)"], "r_g__sigma[2,x]", "x:g_sigma[2]"),
    ],
)
def test_brms_name_selects_same_draws(formulas, brms_name, own_name):
    model, rng = check_formula(formulas, FRAME), np.random.default_rng(0)
    draws = {name: rng.uniform(size=(3, *model.get_shape(name))) for name in model.parameters}
    getters = build_scalar_getters(model, draws)
    np.testing.assert_array_equal(getters[brms_name](draws), getters[own_name](draws))


def test_group_scope_takes_brms_name_of_slope_without_population_slope():
    model, rng = check_formula("y ~ (z | g)"), np.random.default_rng(0)
    draws = {name: rng.uniform(size=(3, *model.get_shape(name))) for name in model.parameters}
    np.testing.assert_array_equal(build_level_getters(model, "g", "ranef")["z"](draws), draws["z:g"])


@pytest.mark.parametrize("link", ["identity", "log", "logit", "probit", "cloglog"])
def test_default_sigma_prior_ignores_link(link):
    assert "sigma ~ t(3, 0, 323.1)" in expand_to_text("rt ~ x", family="student", link=link)


def test_default_slope_priors_apply_to_data_without_one_level():
    source = expand_to_text("y ~ C * x + (C | g)")
    model = check_model(parse_program(source), read_table(FRAME[FRAME.C != "g"]))
    assert get_population_labels(model) == ["Intercept", "C1", "x", "C1:x"]


def test_categories_that_differ_in_punctuation_have_own_priors():
    frame = FRAME.assign(answer=FRAME.C.map({"b": "0", "g": "<5", "w": ">5"}))
    source = expand_to_text(
        "answer ~ x", frame, family="categorical", priors=prior("N(0, 0.125)", dpar="mu5_")
    )
    assert re.findall(r"(.*) ~ N\(0, 0.125\)", source) == ["x_mu5_"]
