"""Bases and default priors against brms 2.23, whose results reference.R stores in reference.json."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixlang
from mixlang.ir.data_expressions import walk_data_exprs
from mixlang.model_data.bases.evaluation import evaluate_basis
from mixlang.model_data.evaluator import DataEvaluator

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
DATA, TERMS = pd.DataFrame(REFERENCE["data"]), REFERENCE["terms"]


def select_terms(pattern):
    return [term for term in TERMS if re.match(pattern, term)]


def compute_bases(term):
    """Return the checked model of `term`, and the state and the matrix of each of its bases."""
    model = mixlang.formula(f"y ~ {term}", DATA).build_checked_model()
    evaluator = DataEvaluator(
        model.table, model.design_spec.factors, model.transform_state, validate_labels=False
    )
    columns = {e.basis.key: e for e in walk_data_exprs(*model.design_spec.data_exprs.values()) if e.basis}
    return model, [
        (model.transform_state["bases"][key], evaluate_basis(evaluator, e)) for key, e in columns.items()
    ]


def assert_equal_up_to_rotation(actual, expected, tolerance=1e-6):
    expected = np.array(expected) @ np.array(expected).T
    np.testing.assert_allclose(actual @ actual.T, expected, atol=tolerance * np.abs(expected).max())


def assert_same_span(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual @ np.linalg.lstsq(actual, expected)[0], expected, atol=1e-6)


@pytest.mark.parametrize("term", select_terms(r"s\((?!.*fs)|t2.*tp"))
def test_a_smooth_has_the_prior_covariance_of_brms(term):
    expected, slopes = TERMS[term]["data"], []
    for number, (state, matrix) in enumerate(compute_bases(term)[1], 1):
        *blocks, unpenalized = np.split(matrix, np.cumsum(state["blocks"]), axis=1)
        for block_number, block in enumerate(blocks, 1):
            assert_equal_up_to_rotation(block, expected[f"Zs_{number}_{block_number}"])
        slopes.append(unpenalized)
    if (slopes := np.hstack(slopes)).size:
        assert_same_span(slopes, expected["Xs"])
        np.testing.assert_allclose(
            np.linalg.norm(slopes, axis=0), np.linalg.norm(expected["Xs"], axis=0), 1e-6
        )


@pytest.mark.parametrize("term", select_terms(r"s\(.*fs|t2\((?!.*tp)"))
def test_a_smooth_with_an_arbitrary_null_basis_is_close_to_brms(term):
    """brms takes these unpenalised columns from a repeated eigenvalue, so rounding selects them."""
    ((state, matrix),), expected = compute_bases(term)[1], TERMS[term]["data"]
    blocks = np.split(matrix, np.cumsum(state["blocks"]), axis=1)[:-1]
    assert_equal_up_to_rotation(blocks[0], expected["Zs_1_1"], 0.1)
    assert_same_span(np.hstack(blocks), np.hstack([expected[f"Zs_1_{k}"] for k in (1, 2, 3)]))


@pytest.mark.parametrize("term", select_terms(r"gp\(.*k ="))
def test_a_hilbert_basis_equals_that_of_brms(term):
    expected, bases = TERMS[term]["data"], compute_bases(term)[1]
    for number, (state, matrix) in enumerate(bases, 1):
        suffix = f"1_{number}" if bases[1:] else "1"
        values = np.array(expected[f"Xgp_{suffix}"])
        values = values[np.array(expected.get(f"Jgp_{suffix}", np.arange(len(values)) + 1)) - 1]
        rows = np.array(expected.get(f"Igp_{suffix}", DATA.index + 1)) - 1
        weights = DATA["w"].to_numpy()[:, None] if "by = w" in term else 1
        np.testing.assert_allclose(matrix[rows], values * weights, atol=1e-7)
        assert not np.delete(matrix, rows, axis=0).any()
        np.testing.assert_allclose(state["frequencies"], expected[f"slambda_{suffix}"], 1e-7)


@pytest.mark.parametrize("term", select_terms(r"poly|ns|bs"))
def test_unpenalized_columns_equal_those_of_r(term):
    ((_, matrix),) = compute_bases(term)[1]
    np.testing.assert_allclose(matrix, np.array(TERMS[term]["data"]["X"])[:, 1:], rtol=1e-7, atol=1e-7)


def test_monotonic_steps_count_the_categories_of_brms():
    for number, (state, matrix) in enumerate(compute_bases("mo(o) * w")[1], 1):
        assert state["blocks"] == [4]
        np.testing.assert_array_equal(matrix.mean(axis=1), TERMS["mo(o) * w"]["data"][f"Xmo_{number}"])


@pytest.mark.parametrize("term", TERMS)
def test_default_priors_and_their_names_are_those_of_brms(term):
    model, priors = compute_bases(term)[0], pd.DataFrame(TERMS[term]["priors"])
    assert {effect.label for effect in model.population_effects} - {"Intercept"} == set(
        priors.query("`class` == 'b' and coef != ''")["coef"]
    )
    for text, cls, coef in priors.query(
        "`class` in ('sds', 'sdgp', 'lscale', 'simo') and prior != ''"
    ).values:
        expected = [float(number) for number in re.findall(r"[\d.]+", text)]
        names = [name for name in model.parameters if name.startswith(f"{cls}_{coef}")]
        assert names
        for prior in (prior for prior in model.priors if prior.names[0] in names):
            actual = [expr.value for expr in prior.distribution.untruncated.own_exprs]
            np.testing.assert_allclose(actual, expected * (len(actual) // len(expected)), rtol=1e-3)
    # Each coefficient that brms lists can be given a prior of its own.
    for cls, coef in priors.query("coef != ''")[["class", "coef"]].values:
        prior = mixlang.prior("dirichlet(7)" if cls == "simo" else "normal(7, 7)", cls, coef=coef)
        assert re.search(r"7, 7|alpha=7", mixlang.formula(f"y ~ {term}", DATA, priors=prior).source)
