import subprocess
import sys

import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mixlang.compiler.resolve.incomplete_program import find_undefined_names, get_statement_keys
from mixlang.data.read import read_table
from mixlang.results.description import describe_model
from mixlang.syntax.parser import parse_program
from tests.compiler.study import DATA, check_source

MODEL = (
    "where k < 6; k[i] ~ NegBinomial(mu[i], phi); "
    "log(mu[i]) = Intercept + A + L[L[i]] + A:L[L[i]] + log(w[i]); "
    "[L[.], A:L[.]] ~ MVNormal(0, Sigma); centered(Intercept) ~ t(3, 1, 2); A, sigma_L, sigma_A:L ~ N(0, 2); "
    "phi ~ Gamma(2, 0.1); R ~ LKJCorr(2)"
)


def test_description_lists_the_column_of_each_term():
    description = describe_model(check_source(MODEL))
    assert (description.nobs, description.parameter_count) == ((DATA.k < 6).sum(), 6 + 2 * 6)
    assert description.terms.to_numpy().tolist() == [
        ["log(mean) of k", "Intercept", "1", ""],
        ["log(mean) of k", "A1", "A[1]", ""],
        ["log(mean) of k", "L", "1", "L"],
        ["log(mean) of k", "A1:L", "A[1]", "L"],
    ]
    for expected_text in (f"{(DATA.k >= 6).sum()} left out by `where`", "Offset: log(w)", "Coding of A: sum"):
        assert expected_text in str(description)


@pytest.mark.parametrize(
    ("name", "distribution"),
    [
        ("centered(Intercept)", stats.t(3, 1, 2)),
        ("sigma_A1:L", stats.halfnorm(scale=2)),
        ("phi", stats.gamma(2, scale=10)),
        ("R", stats.beta(2, 2, -1, 2)),
    ],
)
def test_ranges_are_those_of_the_priors_as_applied(name, distribution):
    row = describe_model(check_source(MODEL)).priors.loc[name]
    assert_allclose([row["Q2.5"], row["Q97.5"]], distribution.interval(0.95), rtol=1e-6)


def test_labels_stay_text_in_a_notebook():
    model = check_source("y[i] ~ N(a + A, 1); a, A ~ N(0, 1)", DATA.replace({"A": {"a": "<b>x</b>"}}))
    assert "&lt;b&gt;x" in describe_model(model)._repr_html_()


def test_check_imports_no_backend():
    code = "import sys, mixlang.compiler.pipeline, mixlang.results.description; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pymc", "pytensor", "scipy.stats"} & set(loaded.split())


@pytest.mark.parametrize(
    ("text", "with_data", "without_data"),
    [
        ("y[i] ~ N(mu[i], sigma)", "mu sigma", "mu sigma"),
        ("y[i] ~ N(mu[i], 1); mu[i] = a + C + b * xx[i]; a ~ N(0, 1)", "C b xx", "C b"),
        ("mu[i] = a + b * x[i]; a ~ N(0, 1)", "b", "b"),
        ("y[i] ~ N(a + C, 1); a, C1, C2 ~ N(0, 1); last = -C1 - C2", "", "C"),
        (
            "y[i] ~ N(u[L[i]] + v[L[i]] * x[i], 1); [u[.], v[.]] ~ MVNormal(0, Sigma)",
            "sigma_u sigma_v R",
            None,
        ),
    ],
)
def test_incomplete_program_lists_undefined_names(text, with_data, without_data):
    program = parse_program(text.replace("; ", "\n"))
    assert find_undefined_names(program, read_table(DATA)) == with_data.split()
    assert find_undefined_names(program, None) == (without_data or with_data).split()


@pytest.mark.parametrize(
    ("old", "new", "replaces"),
    [
        ("a, b ~ N(0, 1)", "b = 3", True),
        ("A:L[.] ~ N(0, 1)", "[L[.], L:A[.]] ~ MVNormal(0, Sigma)", True),
        ("a ~ N(0, 1)", "centered(a) ~ N(0, 2)", True),
        ("y[i] ~ N(0, 1)", "log(y[i]) ~ N(0, 1)", True),
        ("mu[i] = a", "log(mu[i]) = a", True),
        ("where age > 1", "where age > 18", True),
        ("where age > 1", "where sex == 1", False),
        ("x[i] = z[i]", "x ~ N(0, 1)", False),
        ("factor A", "A ~ N(0, 1)", False),
    ],
)
def test_statement_replaces_one_with_the_same_target(old, new, replaces):
    first_statement, other = (get_statement_keys(parse_program(text).statements[0]) for text in (old, new))
    assert bool(first_statement & other) == replaces


"""The tables of `Model.check`."""
