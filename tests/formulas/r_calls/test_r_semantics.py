"""Names, levels and missing values have R's meaning or are refused, on simulated data."""

import pytest
from numpy.testing import assert_allclose

from mixlang import MixlangError, from_r
from tests.formulas.r_calls.simulated import simulate_table

TABLE = simulate_table()
TABLE = TABLE.assign(m=TABLE.x3.where(TABLE.time % 9 > 0), ym=TABLE.y.where(TABLE.x1 < 1))


def get_statements(text):
    model = from_r(text, TABLE)
    model.build_checked_model()
    return [line for line in model.source.splitlines() if line and not line.startswith("#")]


@pytest.mark.parametrize(
    ("setup", "data", "expected_condition"),
    [
        ('A <- "a"', "d[d$A == A, ]", 'A == "a"'),
        ("n <- -1", "d[d$x1 > n, ]", "x1 > -1"),
        ('C <- c("c", "d")', "d[d$C %in% C, ]", 'C %in% c("c", "d")'),
        ("x2 <- log(d$size)", "d[x2 > 0, ]", "log(size) > 0"),
        ("x2 <- 0", "filter(d, x1 > .env$x2)", "x1 > 0"),
        ("x2 <- 0", "filter(d, x1 > (!!x2))", "x1 > 0"),
        ("x2 <- 0", "filter(d, .data$x1 > x2)", "x1 > x2"),
        ("x2 <- 0", "subset(d, x1 > x2)", "x1 > x2"),
        ("q <- 0; keep <- d$x1 > q; q <- 1", "d[keep, ]", "x1 > 0"),
    ],
)
def test_row_condition_resolves_names_as_in_r(setup, data, expected_condition):
    assert get_statements(f"{setup}\nlmer(y ~ x1 + (1 | g), {data})") == get_statements(
        f"lmer(y ~ x1 + (1 | g), subset(d, {expected_condition}))"
    )


@pytest.mark.parametrize(
    ("setup", "formula", "expected_formula"),
    [
        ("q <- 1; f <- y ~ I(x1 - q) + (1 | g); q <- 5", "f", "y ~ I(x1 - 5) + (1 | g)"),
        ("q <- 2; v <- d$x1 * q; q <- 3", "y ~ v + (1 | g)", "y ~ I(x1 * 2) + (1 | g)"),
        (
            "f <- function(a) a * 2; v <- f(d$x1); f <- function(a) a * 3",
            "y ~ v + f(x2) + (1 | g)",
            "y ~ I(x1 * 2) + I(x2 * 3) + (1 | g)",
        ),
        ("log <- 2", "y ~ log(size) + (1 | g)", "y ~ log(size) + (1 | g)"),
        ("f <- y ~ offset(x2) + (1 | g)", "update(f, ~ . - offset(x2))", "y ~ offset(x2) + (1 | g)"),
        ("", 'reformulate(c("A", "(1 | g)"), "y", intercept = FALSE)', "y ~ 0 + A + (1 | g)"),
        ("", "y ~ x1 + (ns(x1, 2) || g)", "y ~ x1 + (1 | g) + (0 + ns(x1, 2) | g)"),
        ("", "y ~ m + x1 - x1 + (1 | g)", "y ~ m + (1 | g)"),
    ],
)
def test_formula_has_the_meaning_in_r(setup, formula, expected_formula):
    assert get_statements(f"{setup}\nlmer({formula}, d)") == get_statements(f"lmer({expected_formula}, d)")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("lmer(y ~ (1 | g), d[d$A == A, ])", "`A` in this row index"),
        ("for (A in labels)\nlmer(y ~ (1 | g), d[d$A == A, ])", "`A` in this row index"),
        ("library(data.table); n <- 4\nlmer(y ~ (1 | g), d[n > 5, ])", "`n` in this row index"),
        ("lmer(y ~ (1 | g), filter(d, x1 > .env$x2))", "must be a number or a string"),
        ("lmer(y ~ (1 | g), subset(d, x1 > limits$x2))", "an element of `limits`"),
        ("log <- sqrt\nlmer(y ~ log(size) + (1 | g), d)", "`log` may be another function"),
        ("log <- Vectorize(f)\nlmer(y ~ log(size) + (1 | g), d)", "`log` may be another function"),
        ("q <- 1; f <- y ~ I(x1 - q) + (1 | g)\nrun <- function() { q <- 2; lmer(f, d) }", "no column `q`"),
        ("lmer(y ~ x1 + m - m + (1 | g), d)", "removes `m`"),
        ("lmer(y ~ . - g - m + (1 | g), select(d, y, x1, m, g))", "removes `m`"),
        ('lmer(y ~ ifelse(A == "a", m, 0) + (1 | g), d)', "keeps a row that lacks `m`"),
        ("lmer(y ~ I(m > 0 & x1 > 0) + (1 | g), d)", "keeps a row that lacks `m`"),
        ("lmer(y ~ I(m %in% c(0, 1)) + (1 | g), d)", "keeps a row that lacks `m`"),
        ("lmer(y ~ I(size %% 0.1) + (1 | g), d)", "must be an integer constant, got `0.1`"),
        ("size <- 2\nlmer(y ~ I(time %/% size) + (1 | g), d)", "must be an integer constant, got `size`"),
    ],
)
def test_call_with_different_semantics_in_r_raises(text, expected_message):
    with pytest.raises(MixlangError, match=expected_message):
        from_r(text, TABLE)


@pytest.mark.parametrize(
    "text",
    [
        "lmer(y ~ between(m, 0, 1) + (1 | g), d)",
        'lmer(y ~ m + ifelse(A == "a", m, 0) + (1 | g), d)',
        "lmer(y ~ x1 + m - m + (1 | g), subset(d, !is.na(m)))",
    ],
)
def test_model_drops_the_rows_that_lack_a_required_column(text):
    assert from_r(text, TABLE).fit_ml(TABLE).nobs == TABLE.m.count()


def test_factor_numbers_only_the_selected_levels():
    fit = from_r('lmer(y ~ as.numeric(factor(C)) + (1 | g), subset(d, C != "d"))', TABLE).fit_ml(TABLE)
    rows = TABLE[TABLE.C != "d"].assign(number=lambda frame: frame.C.map({"c": 1, "e": 2}))
    expected = from_r("lmer(y ~ number + (1 | g), d)", rows).fit_ml(rows)
    assert_allclose(fit.fixef()["Estimate"], expected.fixef()["Estimate"], atol=1e-5)


def test_cut_divides_the_range_of_all_rows():
    def get_definitions(response):
        lines = get_statements(f"lmer({response} ~ cut(x1, 2) + (1 | g), d)")
        return [line for line in lines if "x1[i]" in line]

    assert get_definitions("ym") == get_definitions("y") != []


def test_cmc_does_not_change_a_nonlinear_formula():
    template = "brm(bf(y ~ a * x1, a ~ 0 + A, nl = TRUE{}), d, prior = prior(normal(0, 1), nlpar = a))"
    assert get_statements(template.format(", cmc = FALSE")) == get_statements(template.format(""))
