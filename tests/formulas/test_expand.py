"""Formula expansion, its error messages, and formula detection."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixlang.common.errors import MixlangError
from mixlang.compiler.pipeline import check_model
from mixlang.data.read import read_table
from mixlang.formulas.detect import is_formula
from mixlang.formulas.expand import expand_formula
from mixlang.formulas.priors import prior
from mixlang.syntax.parser import parse_program
from tests.formulas.simulated import FRAME, ROW_COUNT, check_formula, expand_to_text, get_population_labels
from tests.reference.datasets import get_data_path
from tests.reference.run import load_cases


def test_expansion_matches_expected_source():
    user_priors = [prior("normal(0, 12)"), prior("lkj(2)", "cor")]
    assert expand_to_text("y ~ A + (A | g) + (1 | h)", priors=user_priors) == (
        "# y ~ A + (A | g) + (1 | h)\n"
        "# Family gaussian, link identity.\n"
        "# Unlike in brms, the default prior of a slope is weak and scaled to the data (not flat),\n"
        "# and the default coding of a factor is sum (not treatment).\n"
        "\n"
        "factor A coding(sum)\n"
        "\n"
        "y[i] ~ N(mu[i], sigma)\n"
        "mu[i] = Intercept + A + g[g[i]] + A:g[g[i]] + h[h[i]]\n"
        "\n"
        "Priors:\n"
        "[g[.], A:g[.]] ~ MVNormal(0, Sigma)\n"
        "Sigma = diag(sigma_g, sigma_A:g) * R * diag(sigma_g, sigma_A:g)\n"
        "h[.] ~ N(0, sigma_h)\n"
        "centered(Intercept) ~ t(3, 160.4, 9.7)\n"
        "A ~ normal(0, 12)\n"
        "sigma_g, sigma_A:g, sigma_h ~ t(3, 0, 9.7)\n"
        "R ~ lkj(2)\n"
        "sigma ~ t(3, 0, 9.7)\n"
    )


def test_book_formulas_have_published_labels():
    def split_words(label):
        return sorted(label.replace(":", "_").split("_"))

    cases = load_cases("book_*")
    assert cases
    for case in cases.values():
        table = read_table(get_data_path(case["data"]))
        priors = [prior(**entry) for entry in case["priors"]]
        source = expand_formula(
            case["formula"], table, family=case["family"], coding=case["coding"], priors=priors
        )
        model = check_model(parse_program(source), table)
        for kind, *location in (entry["at"] for entry in case["expect"]):
            if kind == "fixef":
                assert split_words(location[0]) in map(split_words, get_population_labels(model))
            elif kind == "sd":
                assert split_words(location[1]) in [
                    split_words(g.term) for g in model.group_effects if g.group == location[0]
                ]


def test_missing_value_error_suggests_drop_option():
    frame = FRAME.assign(x=FRAME.x.where(FRAME.index != 2), z=np.nan)
    with pytest.raises(MixlangError, match=r'(?s)`x` has no value in row 3.*missing="drop"'):
        expand_to_text("y ~ log(x)", frame)
    assert check_formula("y ~ log(x)", frame, missing="drop").rows_dropped == 1


def test_levels_and_priors_use_complete_rows():
    frame = FRAME.assign(x=FRAME.x.where(FRAME.C != "g"))
    dropped = expand_to_text("y ~ 0 + C + x", frame, missing="drop")
    assert dropped.replace("missing drop\n\n", "") == expand_to_text("y ~ 0 + C + x", frame.dropna())
    assert get_population_labels(check_formula("y ~ 0 + C + x", frame, missing="drop")) == ["Cb", "Cw", "x"]


@pytest.mark.parametrize("label", ['say "hi"', "a`b", "x # y", "=1+1", "two\nlines", "x\ny ~ N(0, 1)"])
def test_labels_are_escaped(label):
    frame = FRAME.assign(A=FRAME.A.replace("a", label))
    if "\n" in label:
        with pytest.raises(MixlangError, match="line break"):
            expand_to_text("y ~ 0 + A", frame)
    else:
        assert set(get_population_labels(check_formula("y ~ 0 + A", frame))) == {"Ac", f"A{label}"}


@pytest.mark.parametrize(
    ("formulas", "options", "expected_span", "expected_text"),
    [
        ("y ~ te(x, dose)", {}, "te(x, dose)", "`te()` is not supported"),
        ("y ~ (1 | gr(g):A)", {}, "gr(g)", "`gr()`"),
        ("y ~ sar(W)", {}, "sar(W)", "autocorrelation"),
        ("y + z ~ x", {}, "y + z", "two readings"),
        ("k ~ x", {"family": "binomial"}, "k", "trials(n)"),
        ("cbind(k, rest) ~ x", {}, "cbind(k, rest)", "multinomial"),
        ("y | trials(n) ~ 1", {}, "trials(n)", "for the family `gaussian`"),
        ("y | cens(rating) ~ 1", {}, "rating", "Interval"),
        ("y | trunc(lower=0) ~ 1", {}, "trunc(lower=0)", "lb=0"),
        ("y ~ x + dsoe", {}, "dsoe", "did you mean `dose`"),
        ("y ~ sqroot(x)", {}, "sqroot", "did you mean `sqrt`"),
        ("y ~ log(z)", {}, "log(z)", "row"),
        ("y ~ log(A)", {}, "A", "factor"),
        ("y ~ x + x^2", {}, "x^2", "I(x^2)"),
        ("y ~ 2 * x", {}, "2", "I()"),
        ("y ~ x + y", {}, "y", "own predictors"),
        ("y ~ x + 1 | g", {}, "|", "brackets"),
        ("y ~ x * (1 | g)", {}, "(1 | g)", "only be added"),
        ("y ~ (1 | g) + (x | g)", {}, "(x | g)", "twice"),
        ("y ~ (g | g)", {}, "g", "never varies"),
        ("y ~ (0 | g)", {}, "(0 | g)", "Nothing varies"),
        ("A ~ x", {}, "A", "bernoulli"),
        ("C ~ x", {"family": "bernoulli"}, "C", "two values"),
        ("C ~ x", {"family": "cumulative"}, "C", "no order"),
        ("rating ~ 0 + x", {"family": "cumulative"}, "0 + x", "thresholds"),
        (["y ~ x", "zi ~ x"], {}, "zi", "`sigma`"),
        (["y ~ x", "sigma ~ x", "sigma ~ z"], {}, "sigma", "two formulas"),
        ("1 ~ x", {}, "1", "names no column"),
        ("y ~ x; sigma ~ x", {}, ";", "as a list"),
        ("y ~ factor(x, levels=z)", {}, "z", "write its value"),
        ("bf(y ~ x)", {}, "~", "bf()"),
        ("y ~ factor(x) * factor(z)", {}, "factor(x) * factor(z)", "limit"),
        ("y ~ (factor(x) | g)", {}, "(factor(x) | g)", "limit"),
    ],
)
def test_error_span_points_into_formula(formulas, options, expected_span, expected_text):
    with pytest.raises(MixlangError) as error_info:
        expand_to_text(formulas, **options)
    (diagnostic,) = error_info.value.diagnostics
    assert (diagnostic.span.text, diagnostic.span.source.name[:7]) == (expected_span, "formula")
    assert expected_text in f"{diagnostic.message} {diagnostic.fix}"


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"family": "poison"}, "did you mean `poisson`"),
        ({"family": "xbeta"}, "`xbeta` is not supported"),
        ({"family": "Gamma()"}, "two readings"),
        ({"family": "poisson", "link": "logit"}, "`logit` is not supported"),
        ({"family": "bernoulli(probit)", "link": "logit"}, "Two links"),
        ({"family": None}, "Cannot read the family"),
        ({"coding": "dummy"}, "treatment"),
        ({"coding": {"x": "sum"}}, "no factor"),
        ({"missing": "omit"}, "drop"),
    ],
)
def test_invalid_option_is_rejected(options, expected_text):
    with pytest.raises(MixlangError, match=expected_text):
        expand_to_text("hit ~ x", **options)


@pytest.mark.parametrize(
    "right", ["*".join(f"v{k}" for k in range(30)), "(.)^30", "(1 | " + "*".join("abcdefghijkl") + ")"]
)
def test_expansion_above_term_limit_is_rejected(right):
    frame = FRAME.assign(**{f"v{k}": np.arange(ROW_COUNT) for k in range(30)})
    with pytest.raises(MixlangError, match="limit"):
        expand_to_text(f"y ~ {right}", frame)


TERMS = st.recursive(
    st.sampled_from(
        ["x", "A", "C", "g", "dose", "0", "1", "log(x)", "factor(dose)", "offset(z)", "I(x > 2)"]
    ),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from([*"+++*:/-||", "||"]), inner),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.lists(TERMS, min_size=1, max_size=2), st.sampled_from(["sum", "treatment"]))
def test_generated_expansions_pass_checker(terms, coding):
    formulas = [f"{left} ~ {right}" for left, right in zip(("y", "sigma"), terms, strict=False)]
    try:
        source = expand_to_text(formulas, coding=coding)
    except MixlangError as error:
        assert error.diagnostics[0].span.source.name.startswith("formula")
    else:
        assert len(check_model(parse_program(source), read_table(FRAME)).table) == ROW_COUNT


@pytest.mark.parametrize(
    "line",
    [
        "y ~ x",
        "y ~ 1",
        "y~x+(1|g)",
        "y ~ log(x)",
        "log(y) ~ a * b",
        "k | trials(n) ~ x",
        "y ~ s(x)",
        "y ~ x +",
        "`a[1]` ~ x",
    ],
)
def test_formulas_are_recognised(line):
    assert is_formula(line)


@pytest.mark.parametrize(
    "line",
    [
        *("a ~ N(0, 1)", "a, b ~ exp(1)", "s ~ exp(1)", "s ~ N+(0, 1)", "a ~ Nromal(0, 1)", "a ~ flat()"),
        *(
            "y[i] ~ D",
            "m = a + b",
            "a ~ N(0, 1) T[0, ]",
            "a ~ N(0,",
            "model.mix",
            "# y ~ x",
            "sigma_{A:L} ~ N(0, 1)",
        ),
    ],
)
def test_equations_are_not_formulas(line):
    assert not is_formula(line)
