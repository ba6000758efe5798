"""Probable mistakes that `check` rejects, beside valid models that resemble them."""

import numpy as np
import pytest

import mixlang
from mixlang.compiler import pipeline as check
from mixlang.compiler.resolve.incomplete_program import find_undefined_names
from mixlang.data.read import read_table
from tests.results.synthetic_fits import make_synthetic_fit

# Made-up values.
DATA = {
    "y": [1.0, 2, 4, 3, 6, 5],
    "y2": [2.0, 1, 5, 4, 4, 7],
    "x": [0.5, 1, 2, 0.2, 1, 3],
    "n": [10, 12, 20, 14, 9, 30],
    "se": [0.2, 0.3, 0.1, 0.4, 0.2, 0.3],
    "treated": [3, 5, 9, 4, 8, 7],
    "control": [20, 30, 40, 25, 22, 31],
    "g": list("aaabbb"),
}


def check_model(*lines):
    """Check `lines`, with a positive prior for each name that they leave undefined."""

    names = find_undefined_names(mixlang.Model("\n".join(lines)).program, read_table(DATA))
    priors = [f"{name} ~ Exp(1)" for name in names]
    return mixlang.Model("\n".join([*lines, *priors])).build_checked_model(DATA)


PRECISIONS = [
    "1 / s^2",
    "s^-2",
    "s^(-2)",
    "1 / (s * s)",
    "1 / s / s",
    "(1 / s)^2",
    "(s^2)^-1",
    "(1 / s) * (1 / s)",
    "n[i] / s^2",
    "w / s^2",
    "1 / (s^2 / n[i])",
    "1 / se[i]^2",
    "n[i] / (se[i] * se[i])",
    "1 / (s^2 + se[i]^2)",
    "1 / (s^2 + se[i])",
    "1 / s^2 + 1 / w^2",
    "exp(-2 * log(s))",
    "exp(-2 * s)",
    "1 / 10^2",
    "10^-2",
    "1 / (10 * 10)",
    "1 / (100 * sd(x))^2",
    "ifelse(x[i] > 1, 1 / s^2, 1 / w^2)",
]
VARIANCES = [
    "s^2",
    "s * s",
    "s^2 / n[i]",
    "(s * sqrt(x[i]))^2",
    "se[i]^2 + s^2",
    "se[i] + s^2",
    "se[i] * se[i]",
    "1 / s^-2",
    "exp(2 * s)",
    "10^2",
]
SDS = [
    "1 / sqrt(n[i])",
    "1 / sqrt(s)",
    "sqrt(1 / s)",
    "s^-0.5",
    "s^(-1 / 2)",
    "s / sqrt(n[i])",
    "sqrt(s^2 + se[i]^2)",
    "(s^2 + se[i]^2)^0.5",
    "1 / sqrt(1 / s^2 + 1 / w^2)",
    "s * x[i]^2",
    "s / x[i]^2",
    "s + w * x[i]^2",
    "s * w",
    "0.1 * x[i]^2",
    "1 / (1 + x[i]^2)",
    "1 / n[i]",
    "1 / 30",
    "2.5 * 10^-2",
    "exp(s + w * x[i])",
    "exp(s * x[i])",
    "exp(-s / 2)",
]
DISTRIBUTIONS = [
    "N(m, {})",
    "t(4, m, {})",
    "LogNormal(m, {})",
    "Cauchy(m, {}) T[0, ]",
    "Hurdle(0.1, HalfNormal({}))",
]


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(("quantity", "expressions"), [("precision", PRECISIONS), ("variance", VARIANCES)])
def test_positional_variance_or_precision_is_rejected(distribution, quantity, expressions):
    for expression in expressions:
        with pytest.raises(mixlang.MixlangError, match=f"two readings: a {quantity}"):
            check_model(f"y[i] ~ {distribution.format(expression)}")
        with pytest.raises(mixlang.MixlangError, match=f"two readings: a {quantity}"):
            check_model(f"y[i] ~ {distribution.format('q[i]')}", f"q[i] = {expression}")


@pytest.mark.parametrize("expression", SDS)
def test_positional_sd_is_accepted(expression):
    assert check_model(f"y[i] ~ N(m, {expression})").likelihoods
    assert check_model(f"y[i] ~ t(4, m, {expression})").likelihoods


@pytest.mark.parametrize("distribution", ["N(m, sd={})", "N(m, precision={})", "t(4, m, scale={})"])
def test_named_argument_is_accepted(distribution):
    for expression in [*PRECISIONS, *VARIANCES]:
        assert check_model(f"y[i] ~ {distribution.format(expression)}").likelihoods


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["y[i] ~ N(m, tau)", "tau = 1 / v", "v = s * s"], "a precision"),
        (["y[i] ~ N(m, tau)", "s = 1 / sqrt(tau)"], "a precision"),
        (["y[i] ~ N(m, v)", "s = sqrt(v)"], "a variance"),
        (["y[i] ~ N(m, 1 / v)", "s = sqrt(v)"], "a precision"),
        (["y[i] ~ N(m, tau)", "tau = 1 / v"], "three readings"),
        (["y[i] ~ N(m, precision)", "precision ~ Gamma(1, 1)"], "a precision"),
        (["y[i] ~ N(m, 1 / tau)", "tau ~ Gamma(1, 1)"], "three readings"),
        (["y[i] ~ N(m, 1 / (s[i] * s[i]))", "log(s[i]) = a + b * x[i]"], "a precision"),
        (["y[i] ~ N(u[g[i]], 1)", "u[.] ~ N(0, tau^-2)"], "a precision"),
        (["[y[i], y2[i]] ~ MVNormal(0, diag(s^2, w^2) * R * diag(s^2, w^2))"], "is a variance"),
    ],
)
def test_variance_or_precision_is_inferred_from_other_lines(lines, expected):
    with pytest.raises(mixlang.MixlangError, match=expected):
        check_model(*lines)


@pytest.mark.parametrize(
    "lines",
    [
        *(
            [f"y[i] ~ N(a + b * {name}(y, by=g), s)"]
            for name in ("mean", "median", "min", "max", "sum", "sd")
        ),
        ["y[i] ~ N(mean(y) + b * x[i], s)"],
        ["y[i] ~ N(a, s * sd(y, by=g))"],
        ["y[i] ~ N(Intercept + ybar, s)", "ybar[i] = mean(log(y), by=g)"],
        ["y[i] ~ N(a + b * center(ybar), s)", "ybar[i] = mean(y, by=g)"],
        ["y[i] ~ N(u[g[i]], s)", "u[j] ~ N(b * ybar[j], w)", "ybar[i] = mean(y, by=g)"],
        ["y[i] ~ N(e[row[i]], s)", "e[j] ~ N(b * y[j], w)"],
        ["y[i] - x[i] ~ N(b * mean(y - x, by=g), s)"],
        ["y[i] ~ N(a * mean(y2, by=g), s)", "y2[i] ~ N(b * y[i], s)"],
        ["y[i] ~ N(a, 0.1 * y[i])"],
        ["y[i] ~ N(a, s * y[i] / n[i])"],
        ["y[i] ~ N(a, exp(b * (y[i] / n[i])))"],
        ["log(treated[i] / control[i]) ~ N(a * treated[i] + b * control[i], s)"],
    ],
)
def test_outcome_among_its_predictors_is_rejected(lines):
    with pytest.raises(mixlang.MixlangError, match=r"is among its|predict each other"):
        check_model(*lines)


LOG_RATIO = ["r[i] = log(treated[i] / control[i])", "v[i] = 1 / treated[i] + 1 / control[i]"]


@pytest.mark.parametrize(
    "lines",
    [
        [*LOG_RATIO, "r[i] ~ N(m, var=v[i])"],
        [*LOG_RATIO, "r[i] ~ N(m, sqrt(v[i] + tau^2))"],
        [*LOG_RATIO, "r[i] ~ N(m + b * sqrt(v[i]), s * sqrt(v[i]))"],
        [*LOG_RATIO, "r[i] ~ t(4, e[row[i]], sqrt(v[i]))", "e[.] ~ N(m, tau)"],
        ["log(treated[i]) ~ N(m, var=1 / treated[i])"],
        ["y[i] ~ N(m, var=4 / n[i] + y[i]^2 / (2 * n[i]))"],
        ["y[i] ~ N(m, s)", "m ~ N(mean(y), 10 * sd(y))"],
        ["y[i] ~ N(u[g[i]], s)", "u[.] ~ N(mean(y), s)"],
        ["y[i] ~ ShiftedLogNormal(m, s, p * min(y))", "p ~ Beta(1, 1)"],
        ["y[i] ~ N(m, s) T[min(y), ]"],
        ["scale(y[i]) ~ N(b * mean(x, by=g), s)"],
        ["y[i] - x[i] ~ N(b * center(x), s)"],
        ["y[i] ~ N(a * mean(y2, by=g), s)", "y2[i] ~ N(b, s)"],
    ],
)
def test_valid_use_of_outcome_columns_is_accepted(lines):
    assert check_model(*lines).likelihoods


def test_meta_analysis_has_inverse_variance_weighted_mean():
    source = "\n".join([*LOG_RATIO, "r[i] ~ N(m, var=v[i])", "m ~ flat()"])
    treated, control = np.array(DATA["treated"]), np.array(DATA["control"])
    weights = 1 / (1 / treated + 1 / control)

    draws = mixlang.Model(source).fit(DATA, seed=1, progress=False).draws()["m"]

    expected_sd = weights.sum() ** -0.5
    expected_mean = np.average(np.log(treated / control), weights=weights)
    assert draws.mean() == pytest.approx(expected_mean, abs=4 * expected_sd / np.sqrt(1000))
    assert draws.std() == pytest.approx(expected_sd, rel=4 / np.sqrt(2000))


def test_effect_size_with_derived_variance_is_not_simulated():
    model = mixlang.Model("\n".join([*LOG_RATIO, "r[i] ~ N(m, var=v[i])", "m ~ N(0, 1)"]))

    with pytest.raises(mixlang.MixlangError, match="`r` cannot be simulated"):
        model.simulate(DATA, seed=1)


def format_stack(entries, sds, mean="0"):
    first, second = entries.split()
    return [
        f"y[i] ~ N({first}[g[i]] + {second}[g[i]] * x[i], 1)",
        f"[{first}[.], {second}[.]] ~ MVNormal({mean}, diag({sds}) * R * diag({sds}))",
        "R ~ LKJCorr(2)",
    ]


@pytest.mark.parametrize(
    ("entries", "first", "second"),
    [
        ("u v", "sigma_u", "sigma_v"),
        ("u v", "su", "sv"),
        ("u v", "u_sd", "v_sd"),
        ("u v", "exp(log_sd_u)", "exp(log_sd_v)"),
        ("u0 u1", "tau0", "tau1"),
        ("a_cafe b_cafe", "sigma_a", "sigma_b"),
        ("start slope", "sd_int", "sd_slope"),
        ("g x:g", "sigma_g", "sigma_g:x"),
    ],
)
def test_sds_must_follow_stack_order(entries, first, second):
    assert check_model(*format_stack(entries, f"{first}, {second}")).group_effects
    with pytest.raises(mixlang.MixlangError, match="its position makes it the sd"):
        check_model(*format_stack(entries, f"{second}, {first}"))


@pytest.mark.parametrize(
    ("entries", "sds"), [("u0 u1", "s1, s2"), ("u v", "sigma_u, sigma_u"), ("u v", "w, s")]
)
def test_sds_that_name_no_other_entry_are_accepted(entries, sds):
    assert check_model(*format_stack(entries, sds)).group_effects


def test_means_and_outcome_sds_must_follow_stack_order():
    with pytest.raises(mixlang.MixlangError, match="its position makes it the mean"):
        check_model(*format_stack("a_cafe b_cafe", "s, w", mean="[b, a]"))
    with pytest.raises(mixlang.MixlangError, match="its position makes it the sd"):
        check_model(
            "[y[i], y2[i]] ~ MVNormal(0, diag(sd_y2, sd_y) * R * diag(sd_y2, sd_y))", "R ~ LKJCorr(2)"
        )


@pytest.mark.parametrize(
    "lines",
    [
        ["y[i] ~ N(a, 1 / s^2)", "a, s ~ Exp(1)"],
        ["y[i] ~ N(a * mean(y, by=g), 1)", "a ~ Exp(1)"],
        [*format_stack("u v", "sigma_v, sigma_u"), "sigma_u, sigma_v ~ Exp(1)"],
    ],
)
def test_fit_saved_before_its_model_was_rejected_loads(lines, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(check, "_reject_probable_mistakes", lambda *_: None)
        fit = make_synthetic_fit("\n".join(lines), DATA)
    fit.save(tmp_path / "fit.nc")

    loaded = mixlang.load(tmp_path / "fit.nc")

    np.testing.assert_array_equal(loaded.log_lik(), fit.log_lik())
    with pytest.raises(mixlang.MixlangError):
        loaded.model.check(DATA)
