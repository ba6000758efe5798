"""Matrix codings, contrasts stored in the data, and coded names that collide, in equations."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mixlang.common.errors import MixlangError
from mixlang.compiler.pipeline import check_model, recheck_model
from mixlang.data.read import read_table
from mixlang.data.table import StoredContrasts
from mixlang.ir.evaluate import evaluate_expression
from mixlang.model_data.new_data import build_design
from mixlang.results.description import describe_model
from mixlang.syntax.parser import parse_program
from mixlang.syntax.printer import format_program

FRAME = pd.DataFrame({"y": np.arange(12.0), "Q1": list("abc") * 4, "Q11": np.repeat(["no", "yes"], 6)})
MODEL = "y[i] ~ N(Intercept + Q1, 1)\nIntercept, Q1 ~ N(0, 10)\n"
COLLIDING_MODEL = "y[i] ~ N(Intercept + Q1 + Q11, 1)\nIntercept, Q1 ~ N(0, 10)\nQ11 ~ N(0, 0.01)\n"
MATRIX = StoredContrasts(((-1.0, 1.0), (0.0, -2.0), (1.0, 1.0)), (".L", ".Q"))


def build_table(contrasts, frame=FRAME):
    table = read_table(frame.astype({"Q1": pd.CategoricalDtype(list("abc"))}))
    return replace(table, columns={**table.columns, "Q1": replace(table.columns["Q1"], contrasts=contrasts)})


def compute_weights(model, levels="abc"):
    """Return the column of each coefficient of `Q1` on new rows with these `levels`."""
    labels = [effect.label for effect in model.population_effects]
    rows = build_design(model, read_table({"Q1": list(levels)})).rows
    draws = dict(zip(labels, np.eye(len(labels)), strict=True))
    return dict(
        zip(
            labels[1:],
            evaluate_expression(model.likelihoods[0].distribution.args["mu"], rows, draws)[1:].tolist(),
            strict=True,
        )
    )


def get_prior_sds(model):
    return {prior.names[0]: prior.distribution.args["sd"].value for prior in model.priors}


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ("coding([1, -1, 0], [1/4, 1/4, -1/2])", {"Q11": [0, -1, 1], "Q12": [-0.5, 0.25, 0.25]}),
        ("coding(trend=[1, 0, -1])", {"Q1trend": [-1, 0, 1]}),
    ],
)
def test_matrix_coding_follows_declared_levels(clause, expected):
    program = parse_program(f'factor Q1 levels("c", "b", "a") {clause}\n{MODEL}')
    assert compute_weights(check_model(program, read_table(FRAME))) == expected
    assert parse_program(format_program(program)).statements == program.statements


def test_matrix_coding_keeps_weights_when_level_has_no_rows():
    program = parse_program(f'factor Q1 levels("a", "b", "c") coding([1, 2, 7])\n{MODEL}')
    assert compute_weights(check_model(program, read_table(FRAME[FRAME.Q1 != "b"])), "ac") == {"Q11": [1, 7]}


@pytest.mark.parametrize(
    ("clauses", "message"),
    [
        ("coding([1, 0, -1])", "needs `levels`"),
        ('levels("a", "b", "c") coding([1, -1])', "a vector of 3 weights"),
        ('levels("a", "b", "c") coding([1, 0, x])', "got `x`"),
        ('levels("a", "b", "c") coding([1, 0, 1/0])', "got `1/0`"),
        ('levels("a", "b", "c") coding([1, 0, -1], q=[1, -2, 1])', "distinct names"),
        ("coding(1, 2)", "one name, or vectors"),
    ],
)
def test_invalid_matrix_coding_is_rejected(clauses, message):
    with pytest.raises(MixlangError, match=re.escape(message)):
        check_model(parse_program(f"factor Q1 {clauses}\n{MODEL}"), read_table(FRAME))


@pytest.mark.parametrize(
    ("declaration", "contrasts", "expected"),
    [
        ("", MATRIX, {"Q1.L": [-1, 0, 1], "Q1.Q": [1, -2, 1]}),
        ('factor Q1 levels("c", "a", "b")', MATRIX, {"Q1.L": [-1, 0, 1], "Q1.Q": [1, -2, 1]}),
        ("factor Q1 coding(sum)", MATRIX, {"Q11": [1, 0, -1], "Q12": [0, 1, -1]}),
        ("", StoredContrasts(function_name="contr.treatment"), {"Q1b": [0, 1, 0], "Q1c": [0, 0, 1]}),
        ("", StoredContrasts(function_name="contr.SAS"), {"Q1a": [1, 0, 0], "Q1b": [0, 1, 0]}),
    ],
)
def test_stored_contrasts_apply_unless_coding_is_declared(declaration, contrasts, expected):
    model = check_model(parse_program(f"{declaration}\n{MODEL}"), build_table(contrasts))
    assert compute_weights(model) == expected
    # A saved fit replays them from its frozen state alone.
    reloaded = recheck_model(model.program, build_table(None), json.loads(json.dumps(model.transform_state)))
    assert compute_weights(reloaded) == expected


def test_check_shows_stored_contrasts():
    grids = describe_model(check_model(parse_program(MODEL), build_table(MATRIX))).grids
    (grid,) = (grid for grid in grids if grid.title == "Coding of Q1: matrix")
    np.testing.assert_array_equal(grid.frame, MATRIX.matrix)


def test_stored_contrasts_are_dropped_with_warning_when_level_has_no_rows():
    model = check_model(parse_program(MODEL), build_table(MATRIX, FRAME[FRAME.Q1 != "b"]))
    assert compute_weights(model, "ac") == {"Q11": [1, -1]}
    assert 'no row has "b"' in model.warnings[0].message


def test_unknown_contrast_function_is_rejected():
    with pytest.raises(MixlangError, match=r"contr\.custom"):
        check_model(parse_program(MODEL), build_table(StoredContrasts(function_name="contr.custom")))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, {"Q11_": 10, "Q12": 10, "Q111": 0.01}),
        ({"Q1": ["a", "b"] * 6}, {"Q11_": 10, "Q111": 0.01}),
        ({"Q11": np.arange(12.0) ** 2}, {"Q11_": 10, "Q12": 10, "Q11": 0.01}),
    ],
)
def test_coded_name_does_not_take_prior_of_another_column(columns, expected):
    model = check_model(parse_program(COLLIDING_MODEL), read_table(FRAME.assign(**columns)))
    assert get_prior_sds(model) == {"Intercept": 10, **expected}
    assert "is named `Q11_`" in model.warnings[0].message
    assert get_prior_sds(recheck_model(model.program, model.table, model.transform_state)) == get_prior_sds(
        model
    )


def test_coded_names_of_group_terms_do_not_share_sds():
    source = """
        y[i] ~ N(Intercept + g[g[i]] + Q1:g[g[i]] + Q11:g[g[i]], 1)
        g[.] ~ N(0, sigma_g)
        Q1:g[.] ~ N(0, sigma_Q1:g)
        Q11:g[.] ~ N(0, sigma_Q11:g)
        Intercept, sigma_g, sigma_Q1:g ~ Exp(1)
        sigma_Q11:g ~ Exp(50)
    """
    model = check_model(parse_program(source), read_table(FRAME.assign(g=[1, 2] * 6)))
    rates = {
        p.names[0]: p.distribution.args["rate"].value
        for p in model.priors
        if p.names[0].startswith("sigma_Q")
    }
    assert rates == {"sigma_Q11_:g": 1, "sigma_Q12:g": 1, "sigma_Q111:g": 50}


def test_coded_name_is_kept_when_no_term_has_it():
    model = check_model(parse_program(MODEL + "Q11 ~ N(0, 2)"), read_table(FRAME))
    assert get_prior_sds(model) == {"Intercept": 10, "Q11": 2, "Q12": 10}


def test_fit_saved_without_frozen_codings_keeps_its_names_and_priors():
    model = check_model(parse_program(COLLIDING_MODEL), read_table(FRAME))
    frozen = {key: value for key, value in model.transform_state.items() if key != "codings"}
    expected = {"Intercept": 10, "Q11": 0.01, "Q12": 10, "Q111": 0.01}
    assert get_prior_sds(recheck_model(model.program, model.table, frozen)) == expected
