"""Labelled matrices are matched by label, and an invalid one is an error that names the entry."""

import numpy as np
import pandas as pd
import pytest

import mixlang
from mixlang.data import matrices
from mixlang.data.matrices import read_matrix
from mixlang.frontends.cli import main

LABELS = ["a", "b", "c"]
VALUES = [[1, 0.5, 0.1], [0.5, 2, 0.3], [0.1, 0.3, 3]]
DATA = {"g": LABELS * 2, "y": [0.1, 0.5, 0.9, 0.2, 0.3, 1.5]}


def make_frame(values=VALUES, index=LABELS, columns=LABELS):
    return pd.DataFrame(values, index, columns)


def test_columns_are_matched_to_rows_by_label(tmp_path):
    make_frame()[["c", "a", "b"]].to_csv(tmp_path / "A.csv")
    matrix = read_matrix("A", tmp_path / "A.csv")
    assert matrix.labels == tuple(LABELS)
    np.testing.assert_array_equal(matrix.values, VALUES)


def test_labels_keep_their_spelling(tmp_path):
    labels = ["007", "7", "NA"]
    make_frame(index=labels, columns=labels).to_csv(tmp_path / "A.csv")
    assert read_matrix("A", tmp_path / "A.csv").labels == tuple(labels)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        (make_frame([[1, 0.5, 0], [0.4, 1, 0], [0, 0, 1]]), r'not symmetric: `A\["a", "b"\]` is 0.5'),
        (make_frame([[1, 0, 0], [0, 1, 2], [0, 2, 1]]), r'not positive definite.*`A\["c", "b"\]` is 2'),
        (make_frame([[1, 1, 0], [1, 1, 0], [0, 0, 1]]), r'not positive definite.*`A\["b", "a"\]` is 1'),
        (make_frame(np.diag([1, -1, 1])), r'not positive definite: `A\["b", "b"\]` is -1'),
        (make_frame([[1, 0, 0], [0, 1, "x"], [0, 0, 1]]), r'`A\["b", "c"\]` must be a finite number'),
        (make_frame().iloc[:2, :2], 'lacks the level "c" of `g`'),
        (make_frame().iloc[:2], "must be square, got 2 by 3"),
        (make_frame(columns=["a", "b", "d"]), 'a row "c" but no such column'),
        (make_frame(index=["a", "b", "a"]), 'the label "a" 2 times'),
        (pd.DataFrame(VALUES), "no row labels"),
        (np.eye(3), "must be a DataFrame or a path, got ndarray"),
        ("absent.csv", "does not exist"),
    ],
)
def test_invalid_covariance_is_rejected(matrix, expected):
    with pytest.raises(mixlang.MixlangError, match=expected):
        mixlang.formula("y ~ (1 | gr(g, cov = A))", DATA, data2={"A": matrix}).check()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[0, 1, 0], [1, 0, 2], [0, 2, 0]], r'not an adjacency matrix: `W\["b", "c"\]` is 2'),
        ([[0, 1, 0], [1, 0, 0], [0, 0, 0]], 'no path leads from "a" to "c"'),
    ],
)
def test_invalid_adjacency_is_rejected(values, expected):
    with pytest.raises(mixlang.MixlangError, match=expected):
        mixlang.formula("y ~ car(W, gr = g, type = 'icar')", DATA, data2={"W": make_frame(values)}).check()


def test_size_limit_is_checked_on_the_header(tmp_path):
    (tmp_path / "A.csv").write_text(",".join(map(str, range(matrices.MAX_MATRIX_SIZE + 2))))
    with pytest.raises(mixlang.MixlangError, match="3,001 columns; the limit of a dense matrix is 3,000"):
        read_matrix("A", tmp_path / "A.csv")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("matrix A\nu[.] ~ N(0, s)", "declared but never used"),
        ("matrix A\nu[.] ~ MVNormal(0, s^2 * A + A)", "not a variance times a matrix"),
        ("matrix A\nu[.] ~ MVNormal(0, kron(Sigma, A))", "a stack of vectors"),
        ("matrix A\nu[j] ~ MVNormal(0, v[j]^2 * A)\nv[.] ~ Exp(s)", "sd must be one number"),
        ("matrix A\nu[.] ~ ICAR(W, s)", "`W` is not a matrix"),
        ("u[.] ~ N(0, s)", "which the model does not declare"),
    ],
)
def test_invalid_equations_are_rejected(lines, expected):
    with pytest.raises(mixlang.MixlangError, match=expected):
        mixlang.Model(f"y[i] ~ N(u[g[i]], 1)\ns ~ Exp(1)\n{lines}", data2={"A": make_frame()}).check(DATA)


def test_expansion_names_its_matrix_file_relative_to_the_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    make_frame().to_csv("A.csv")
    pd.DataFrame(DATA).to_csv("data.csv", index=False)
    arguments = ["y ~ (1 | gr(g, cov = A))", "--data", "data.csv", "--data2", "A=A.csv", "-o", "models/m.mix"]
    assert main(["expand", *arguments]) == 0
    assert 'matrix A "../A.csv"' in (tmp_path / "models" / "m.mix").read_text()
    assert main(["check", "models/m.mix"]) == 0


def test_formula_source_does_not_disclose_the_path(tmp_path):
    make_frame().to_csv(tmp_path / "A.csv")
    model = mixlang.formula("y ~ (1 | gr(g, cov = A))", DATA, data2={"A": tmp_path / "A.csv"})
    assert "matrix A\n" in model.source
