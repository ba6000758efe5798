"""R's other spellings of terms and formulas give the models of their plain forms, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixlang
from mixlang import MixlangError, MixlangWarning, from_r
from tests.formulas.r_calls.simulated import simulate_table

TABLE = simulate_table()
X1, SHARE = TABLE.x1, TABLE.share
FUNCTIONS = """
z <- function(x, k = 2) {
  (x - mean(x)) / (k * sd(x))
}
s = \\(x) return(scale(x))
scale <- function(x) base::scale(x, scale = FALSE)
column <- "x1"
doubled <- 2 * d$x1 + 1
"""


def get_statements(text, **options):
    model = from_r(text, TABLE, **options)
    model.build_checked_model()
    return [line for line in model.source.splitlines() if line and not line.startswith("#")]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("asin(sqrt(share))", np.arcsin(np.sqrt(SHARE))),
        ("asin(sign(x1))", np.sign(X1) * np.pi / 2),
        ("atan(x1)", np.arctan(X1)),
        ("tan(share)", np.tan(SHARE)),
        ("atanh(share)", np.arctanh(SHARE)),
        ("asinh(x1)", np.arcsinh(X1)),
        ("expm1(x1)", np.expm1(X1)),
        ("log1m(share)", np.log1p(-SHARE)),
        ("pmax(x1, 0.5)", np.maximum(X1, 0.5)),
        ("pmin(-x1, share)", np.minimum(-X1, SHARE)),
        ("pow(fabs(x1), 1 + share)", abs(X1) ** (1 + SHARE)),
        ("step(time - 5)", TABLE.time >= 5),
        ("I(-time %% 7)", -TABLE.time % 7),
        ("I(time %/% 7)", TABLE.time // 7),
        ("(A == 'a')", TABLE.A == "a"),
        ("between(n, 4, 6)", TABLE.n.between(4, 6)),
        ("if_else(flag, x1, 2)", X1.where(TABLE.flag, 2)),
        ("dummy(C, 'd')", TABLE.C == "d"),
        ("base::scale(x1)[, 1]", (X1 - X1.mean()) / X1.std()),
        ("c(base::scale(x1, T, F))", X1 - X1.mean()),
        ("base::scale(x1 + 1, -2, 3)", (X1 + 3) / 3),
        ("base::scale(x1, scale = 1)", X1 - X1.mean()),
        ("I(x1 - mean(x1, na.rm = TRUE))", X1 - X1.mean()),
        ("exp(d[[column]] + d[, 'share'] + get(column))", np.exp(2 * X1 + SHARE)),
        ("z(1 - x1, k = 3)", (X1.mean() - X1) / (3 * X1.std())),
        ("doubled", 2 * X1 + 1),
        ("s(x1)", X1 - X1.mean()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_term_has_its_values_in_r(term, expected):
    model = from_r(f"{FUNCTIONS}lmer(y ~ {term} + (1 | g), d)", TABLE)
    columns = model.build_checked_model().design.rows.values
    (actual,) = (values for name, values in columns.items() if name not in TABLE)
    assert_allclose(actual, np.asarray(expected, float), atol=1e-12)


@pytest.mark.parametrize(
    ("text", "canonical_text"),
    [
        (
            "f <- y ~ x1 + x2 + (1 | h)\nlmer(update(f, log(size) ~ . - x1 - (1 | h) + (1 | g)), d)",
            "lmer(log(size) ~ x2 + (1 | g), d)",
        ),
        ("brm(update(y ~ x1 * x2 + x1, ~ . - x1), d)", "brm(y ~ x1 * x2 - x1, d)"),
        ("brm(update(y ~ x1 + x2, ~ . * A), d)", "brm(y ~ (x1 + x2) * A, d)"),
        ("brm(reformulate(c('x1', sprintf('(%s | g)', 'x2')), 'y'), d)", "brm(y ~ x1 + (x2 | g), d)"),
        ("v <- 'y'\nbrm(glue('{v} ~ x1'), d)", "brm(y ~ x1, d)"),
        ("brm(y ~ fct_relevel(C, 'd'), d)", "brm(y ~ relevel(as.factor(C), ref = 'd'), d)"),
        (
            "brm(bf(y ~ 2 * u, nl = TRUE) + nlf(u ~ a - v) + nlf(v ~ b * x1 + x2) + lf(a + b ~ 1), d)",
            "brm(bf(y ~ 2 * (a - (b * x1 + x2)), a + b ~ 1, nl = TRUE), d)",
        ),
        ("a <- 2\nbrm(bf(y ~ 1) + nlf(mu ~ a * x1, a ~ A), d)", "brm(bf(y ~ a * x1, a ~ A, nl = TRUE), d)"),
        (
            "exp <- function(x) 2^x\nbrm(bf(y ~ exp(a * x1), a ~ 1, nl = TRUE), d)",
            "brm(bf(y ~ exp(a * x1), a ~ 1, nl = TRUE), d)",
        ),
        ("brm(bf(y ~ x1, lf(sigma ~ A), decomp = 'QR'), d)", "brm(bf(y ~ x1, sigma ~ A), d)"),
        ("brm(bf(y ~ x1, flist = list(sigma ~ A)), d)", "brm(bf(y ~ x1, sigma ~ A), d)"),
        ("brm(bf(y ~ x1) + acformula(~ ar(time, g)), d)", "brm(y ~ x1 + ar(time, g), d)"),
        (
            "glmmTMB(share ~ x1, d, list(family = 'beta', link = 'probit'))",
            "glmmTMB(share ~ x1, d, beta_family('probit'))",
        ),
        (
            "stan_glmer.nb(count ~ (1 | g), d, link = 'sqrt')",
            "stan_glmer(count ~ (1 | g), d, neg_binomial_2('sqrt'))",
        ),
        ("brm(y ~ ., subset(d, n > 4, select = c(y, x1)))", "brm(y ~ x1, subset(d, n > 4))"),
        ("brm(y ~ ., d[d$n > 4, c('y', 'x1'), drop = FALSE])", "brm(y ~ x1, subset(d, n > 4))"),
    ],
    ids=lambda text: text[:30],
)
def test_call_has_the_equations_of_its_canonical_form(text, canonical_text):
    assert get_statements(text) == get_statements(canonical_text)


def test_cov_ranef_gives_a_known_covariance():
    levels = sorted(set(TABLE.g))
    data2 = {"V": pd.DataFrame(np.eye(len(levels)) * 0.8 + 0.2, levels, levels)}
    actual = get_statements("brm(y ~ (1 | g) + (1 | h), d, cov_ranef = list(g = V))", data2=data2)
    assert actual == get_statements("brm(y ~ (1 | gr(g, cov = V)) + (1 | h), d)", data2=data2)


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("brm(bf(rating ~ 1) + lf(disc ~ 0 + C, cmc = FALSE), d, cumulative)", {"Cd_disc", "Ce_disc"}),
        ("brm(bf(y ~ 0 + C, sigma ~ 0 + A, cmc = FALSE), d)", {"Cd", "Ce", "Aa_sigma", "Ab_sigma"}),
        ("brm(C ~ 1, d, categorical(refcat = 'd'))", {"Intercept_muc", "Intercept_mue"}),
    ],
)
def test_coefficients_are_those_of_brms(text, expected_names):
    names = set(from_r(text, TABLE).build_checked_model().parameters)
    assert names - {"Intercept", "sigma"} == expected_names


@pytest.mark.parametrize(
    ("formula", "expected_warning", "expected_log_likelihood"),
    [("y ~ (x1 | g) + (x2 | g)", "further intercept", -338.321), ("y ~ (x1 | g) * A", "nothing", -339.371)],
)
def test_unusual_group_term_has_the_likelihood_of_lme4(formula, expected_warning, expected_log_likelihood):
    with pytest.warns(MixlangWarning, match=expected_warning):
        model = from_r(f"lmer({formula}, d)", TABLE)
    assert model.fit_ml().log_likelihood == pytest.approx(expected_log_likelihood, abs=2e-3)


def test_treatment_contrasts_have_their_base():
    text = "lmer(y ~ C + (1 | g), d, contrasts = list(C = contr.treatment(3, base = 2)))"
    assert "[1, 0, 0]" in (source := from_r(text, TABLE).source)
    assert "[0, 0, 1]" in source


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("lmer(y ~ s(x1) + (1 | g), d)", "no function of lme4"),
        ("logit <- function(p) {\n q <- p / 2\n q\n}\nbrm(logit(share) ~ x1, d)", "is never run"),
        ("f <- function(x) x * x2\nbrm(y ~ f(x1), d)", "is never run"),
        ("f <- function(k = 1, x) x / k\nbrm(y ~ f(2, x1), d)", "is never run"),
        ("if (a) log <- function(x) x\nbrm(y ~ log(size), d)", "is never run"),
        ("f <- function(x) x + x\nbrm(y ~ " + "f(" * 30 + "x1" + ")" * 30 + ", d)", "at most 8"),
        ("brm(y ~ " + "asin(" * 30 + "x1" + ")" * 30 + ", d)", "more than 1,000"),
        ("f <- y ~ x1\n" + "f <- update(f, ~ . * .)\n" * 40 + "brm(f, d)", "limit of 100,000"),
        ("brm(bf(y ~ x1) + nlf(sigma ~ a * x1, a ~ 1), d)", "got `sigma`"),
        ("brm(bf(y ~ a + sigma, a ~ 1, nl = TRUE) + nlf(sigma ~ a), d)", "got `sigma`"),
        ("brm(bf(y ~ a, nl = TRUE) + nlf(a ~ b) + nlf(b ~ a), d)", "by itself"),
        ("brm(bf(y ~ x2) + nlf(mu ~ a * x1, a ~ 1), d)", "must have no terms"),
        ("brm(bf(y ~ x1, decomp = 'QR'), d, prior = prior(normal(0, 1)))", "flat slopes"),
        ("brm(y ~ (1 | g:h), d, cov_ranef = list(g = V))", "`cov_ranef`"),
        ("z <- d$x1\nd$x1 <- d$x2\nbrm(y ~ z, d)", "no column `z`"),
        ("z <- other$x1\nbrm(y ~ z, d)", "no column `z`"),
        ("z <- d$x1 + x2\nbrm(y ~ z, d)", "no column `z`"),
        ("z <- d$x1\nbrm(y ~ z, subset(d, x2 > 0))", "not among the rows"),
        ("brm(y ~ scale(x1, 1), d)", "numbers for both"),
        ("brm(y ~ x1, d[other[['x1']] > 0, ])", "never run"),
        ("brm(y ~ (1 | g) + (x1 | g), d)", "twice"),
    ],
    ids=lambda text: text[:30],
)
def test_spelling_without_an_exact_model_is_rejected(text, expected_message):
    with pytest.raises(MixlangError, match=expected_message):
        from_r(text, TABLE)


def test_to_brms_rejects_contrasts_without_an_intercept():
    with pytest.raises(MixlangError, match="cmc"):
        mixlang.formula("y ~ 0 + C + cmc(FALSE)", TABLE).to_brms()
