"""Default priors, and the matching of user priors to parameters."""

import re

import numpy as np
import pytest

import mixlang
from mixlang.common.errors import MixlangError
from mixlang.formulas.priors import prior
from tests.formulas.simulated import FRAME, ROW_COUNT, check_formula, expand_to_text


def get_priors(formulas, frame=FRAME, **options):
    """Return the distribution of each name in the expansion of `formulas`."""
    lines = expand_to_text(formulas, frame, **options).partition("Priors:\n")[2].splitlines()
    pairs = (line.split(" ~ ") for line in lines if " ~ " in line)
    return {name: distribution for names, distribution in pairs for name in names.split(", ")}


def parse_prior_sd(distribution):
    return float(re.fullmatch(r"N\(0, (.*)\)", distribution)[1])


# From brms 2.23's default_prior() on the same simulated table.
@pytest.mark.parametrize(
    ("formulas", "family", "expected"),
    [
        (
            "y ~ x + (x | g)",
            "student",
            {
                "centered(Intercept)": "t(3, 160.4, 9.7)",
                **dict.fromkeys(["sigma", "sigma_g", "sigma_x:g"], "t(3, 0, 9.7)"),
                "nu": "Gamma(2, 0.1) T[1, ]",
                "R": "LKJCorr(1)",
            },
        ),
        (
            "rt ~ x",
            "shifted_lognormal",
            {"centered(Intercept)": "t(3, 5.4, 2.9)", "sigma": "t(3, 0, 2.9)", "ndt": "Uniform(0, min(rt))"},
        ),
        (
            "k ~ x + offset(log(n))",
            "negbinomial",
            {"centered(Intercept)": "t(3, -2.5052, 2.5)", "shape": "InvGamma(0.4, 0.3)"},
        ),
        (
            "spend ~ x",
            "hurdle_gamma",
            {"centered(Intercept)": "t(3, 1.1, 2.8)", "hu": "Beta(1, 1)", "shape": "Gamma(0.01, 0.01)"},
        ),
        (
            ["rt ~ 1", "sigma ~ x"],
            "gaussian",
            {"Intercept": "t(3, 227.2, 323.1)", "centered(Intercept_sigma)": "t(3, 0, 2.9)"},
        ),
        ("k | trials(n) ~ x", "binomial", {"centered(Intercept)": "t(3, 0, 2.5)"}),
        ("log(rt) ~ 1", "gaussian", {"Intercept": "t(3, 5.4, 2.9)", "sigma": "t(3, 0, 2.9)"}),
    ],
)
def test_default_priors_match_brms(formulas, family, expected):
    assert expected.items() <= get_priors(formulas, family=family).items()


def test_default_slope_prior_matches_rstanarm():
    two_digits = 0.05
    assert parse_prior_sd(get_priors("y ~ x + z")["z"]) == pytest.approx(
        2.5 * FRAME.y.std() / FRAME.z.std(), two_digits
    )
    assert parse_prior_sd(get_priors("hit ~ z", family="bernoulli")["z"]) == pytest.approx(
        2.5 / FRAME.z.std(), two_digits
    )


@pytest.mark.parametrize("right", ["year * sign", "year + I(year^2)", "0 + C", "0 + Intercept + year"])
def test_default_slope_priors_cover_least_squares_fit_of_ill_conditioned_designs(right):
    year, sign = 2000 + 10 * FRAME.x, np.where(FRAME.A == "a", 1, -1)
    frame = FRAME.assign(year=year, sign=sign, y=1e5 + (year - 2020) * sign + (year - 2020) ** 2 / 5)
    columns = {
        "year * sign": {"": 1, "year": year, "sign": sign, "year:sign": year * sign},
        "year + I(year^2)": {"": 1, "year": year, "IyearE2": year**2},
        "0 + C": {f"C{level}": level == FRAME.C for level in "bgw"},
        "0 + Intercept + year": {"Intercept": 1, "year": year},
    }[right]
    matrix = np.column_stack([np.ones(ROW_COUNT) * column for column in columns.values()])
    fitted = dict(zip(columns, np.linalg.lstsq(matrix, frame.y, rcond=1e-15)[0], strict=True))
    distributions = get_priors(f"y ~ {right}", frame)
    assert all(
        abs(value) < 1.1 * parse_prior_sd(distributions[name]) for name, value in fitted.items() if name
    )


def test_most_specific_prior_takes_precedence():
    user_priors = [
        prior("N(0, 1)"),
        prior("N(0, 2)", coef="C2"),
        prior("N(0, 3)", "sd"),
        prior("N(0, 4)", "sd", group="g"),
        prior("N(0, 5)", "sd", group="g", coef="C1"),
        prior("N(0, 6)", dpar="sigma"),
        prior("N(0, 7)", coef="A1:log(x)"),
        prior("lkj(2)", "L", group="g"),
    ]
    formulas = ["y ~ C + log(x) * A + (C | g) + (1 | h)", "sigma ~ z + (1 | h)"]
    sds = {
        "C1": 1,
        "A": 1,
        "C2": 2,
        "sigma_h": 3,
        "sigma_g": 4,
        "sigma_C2:g": 4,
        "sigma_C1:g": 5,
        "z_sigma": 6,
        "logx:A": 7,
    }
    expected = {name: f"N(0, {sd})" for name, sd in sds.items()} | {
        "R": "lkj(2)",
        "sigma_h_sigma": "t(3, 0, 9.7)",
    }
    assert expected.items() <= get_priors(formulas, priors=user_priors).items()
    assert expand_to_text(formulas, priors=user_priors[::-1]) == expand_to_text(formulas, priors=user_priors)
    assert "sigma_C1:g" in check_formula(formulas, priors=user_priors).parameters


def test_plus_concatenates_priors():
    first, second, third = prior("N(0, 1)"), prior("N(0, 2)", "sd"), prior("", "sigma")
    assert first + second + third == [first, second, third]
    assert third.text == "flat()"


def test_bounds_expand_to_truncation():
    user_priors = [prior("normal(0, 1)", lb=0), prior("normal(0, 0.2)", "zi")]
    distributions = get_priors("k ~ x", family="zero_inflated_poisson", priors=user_priors)
    assert (distributions["x"], distributions["zi"]) == ("normal(0, 1) T[0, ]", "normal(0, 0.2) T[0, 1]")


def test_a_constant_fixes_a_parameter():
    model = check_formula("y ~ x", family="student", priors=prior("constant(4)", "nu"))
    assert set(model.parameters) == {"Intercept", "x", "sigma"}


@pytest.mark.parametrize(
    ("formulas", "user_priors", "expected_text"),
    [
        ("y ~ x", prior("N(0, 1)", "sd"), "Intercept, b, sigma"),
        ("y ~ 1", prior("N(0, 1)"), "matches no parameter"),
        ("y ~ C", prior("N(0, 1)", coef="C"), 'coef="C1"'),
        ("y ~ (1 | g)", prior("lkj(2)", "cor"), "matches no parameter"),
        ("y ~ (1 | g)", prior("N(0, 1)", "sd", group="h"), 'group="g"'),
        (["y ~ 1", "sigma ~ x"], prior("N(0, 1)", "sigma"), 'dpar="sigma"'),
        ("y ~ 0 + Intercept", prior("N(0, 1)", "Intercept"), "matches no parameter"),
        ("y ~ x", [prior("N(0, 1)"), prior("N(0, 2)")], "same parameters"),
        ("y ~ x", "N(0, 1)", "is not a prior"),
    ],
)
def test_inapplicable_prior_is_rejected(formulas, user_priors, expected_text):
    with pytest.raises(MixlangError, match=re.escape(expected_text)):
        expand_to_text(formulas, priors=user_priors)


@pytest.mark.parametrize(
    ("distribution", "cls", "expected_text"),
    [
        ("nromal(0, 1)", "b", "did you mean"),
        ("student_t(0, 1)", "b", "needs its"),
        ("lasso(1)", "b", "`lasso` is not supported"),
        ("normal(0, tau)", "b", "`tau` is a name"),
        ("normal(0, 1)", "cor", "lkj"),
        ("constant(1)", "b", "offset"),
        ("5", "b", "is a distribution"),
        ("N(0, 1)\nx ~ N(0, 2)", "b", "operator is missing"),
    ],
)
def test_invalid_prior_is_rejected_on_construction(distribution, cls, expected_text):
    with pytest.raises(MixlangError, match=re.escape(expected_text)):
        prior(distribution, cls)


def test_coefficient_name_that_r_gives_to_another_coefficient_is_rejected():
    frame = {"y": [1.0, 2, 4, 3], "Q": ["0", "1", "0", "1"], "Q1": [True, True, False, False]}
    options = {"coding": "treatment", "priors": prior("N(0, 7)", coef="Q1")}

    with pytest.raises(MixlangError, match=r'two readings(?s:.*)coef="Q1TRUE".*coef="Q1_"'):
        expand_to_text("y ~ Q + Q1", frame, **options)


def test_zeros_are_not_shifted_under_a_square_root_link():
    counts = [0, 0, 0, 100, 400, 400, 400]  # roots with a median of 10 and a median deviation of 10
    model = mixlang.formula("y ~ 1", {"y": counts}, family="poisson", link="sqrt")
    assert "t(3, 10, 14.8)" in model.source
