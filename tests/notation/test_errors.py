"""Notation with two readings, or that the data contradicts, is refused at its position."""

import re

import numpy as np
import pytest

import mixlang
from mixlang import MixlangError
from mixlang.compiler.implicit_priors import check_with_implicit_priors
from mixlang.data.read import read_table
from tests.notation.textbook_models import DATA, TWINS

TABLE = read_table(DATA.assign(y=DATA.score, x=DATA.ses, w=DATA.x1, w_i=DATA.ses, x_1=DATA.se, r=DATA.se))
INTERCEPTS = "index j = school; e_ij ~ N(0, s); y_ij = a + u_j + e_ij; "
LEVELS = "index j = school; e_ij ~ N(0, s); u_j ~ N(0, t); "
STACK = "index j = school; y_ij ~ N(a + u_j + v_j * x_ij, s); [u_j, v_j] ~ N(0, V); V = "


def check_source(source):
    return check_with_implicit_priors(mixlang.Model(source.replace("; ", "\n")).program, TABLE)


@pytest.mark.parametrize(
    ("source", "expected_span", "expected_message"),
    [
        ("y_ij = a + u_j + e_ij; e_ij ~ N(0, s); u_j ~ N(0, t)", "u_j", "`j` of `u_j` is bound to no column"),
        (LEVELS + "y_ij = a + u_j + v_i + e_ij; v_i ~ N(0, t)", "v_i", "`i` of `v_i` is bound to no column"),
        (LEVELS + "y_ij = a + bx_ij + u_j + e_ij", "bx_ij", "but `x` is a column"),
        ("y_i = a + e_i; e_i ~ N(0, V_i)", "V_i", "a variance, and the sd"),
        ("index j = schol; y_ij ~ N(a, s)", "schol", "did you mean `school`"),
        ("index j = school; index j = rater; y_ij ~ N(a, s)", "rater", "and to `school` on line 1"),
        (LEVELS + "y_ij = a + u_j", "y_ij", "no error term"),
        (LEVELS + "y_ij = a + u_j + s * e_ij", "y_ij", "no error term"),
        (LEVELS + "y_ij = a + u_j + b * e_ij + e_ij", "e_ij", "occurs more than once"),
        ("y_i = a + r_i; r_i ~ N(0, s)", "r_i", "an error term, and the column `r`"),
        ("y_i = a + e_i; e_i ~ Gamma(2, s)", "Gamma(2, s)", "with a location"),
        (LEVELS + "y_ij = a + b * x_j + u_j + e_ij", "x_j", "varies within a level"),
        (LEVELS + "y_ij = b_j + e_ij; b_j = a + c * x_j + u_j", "x_j", "must be constant within"),
        (LEVELS + "y_ij = b_j + e_ij; b_j = a + c * x_ij + u_j", "x_ij", "a value for each row"),
        (LEVELS + "y_ij = a + b * (size_j - mean(size_j)) + u_j + e_ij", "mean(size_j)", "two readings"),
        (LEVELS + "y_ij = b_j + e_ij; b_j = a + c * mean(x_ij) + u_j", "mean(x_ij)", "two readings"),
        (LEVELS + "y_ij = a + u_j + size_j + e_ij; size_j ~ N(0, t)", "size_j", "the column `size`"),
        (LEVELS + "y_ij = a + u_j + e_ij; size_j ~ N(0, t)", "size_j", "cannot be an outcome"),
        ("y_i ~ N(a + t * size_school[i], s); size_j ~ N(0, 1)", "size_j", "the column `size`"),
        ("y_i ~ N(a + b * w_i, s)", "w_i", "the column `w_i`, and the column `w`"),
        ("y_i ~ N(a + b * x_1i, s)", "x_1i", "the columns `x_1` and `x1`"),
        (INTERCEPTS + "u_j ~ N(0, sigma_j); sigma_j ~ Exp(1)", "sigma_j", "one number, and one for each `j`"),
        (INTERCEPTS + "u_j ~ N(0, tau_00)", "tau_00", "write var=tau_00 or sd=tau_00"),
        (INTERCEPTS + "u_j ~ N(0, tau_pi)", "tau_pi", "two readings"),
        (INTERCEPTS + "u_j ~ N(0, tau^2)", "tau^2", "two readings"),
        (INTERCEPTS + "var(u_j) = t", "var(u_j)", "no distribution"),
        (INTERCEPTS + "u_j ~ N(0, t), for j = 1..9", "j = 1..9", "9 levels, but `u` has 8"),
        (INTERCEPTS + "u_j ~ N(0, t), for j = 1..J; J = 7", "j = 1..J", "7 levels, but `u` has 8"),
        (INTERCEPTS + "u_j ~ N(0, t) for j = 0..7", "for", "starts at 1"),
        ("y_i ~ N(a, s), for i = 1, ..., 119", "i = 1, ..., 119", "the data has 120 rows"),
        (LEVELS + "y_ij = a + u_j + e_ij, for i in 1:14", "i in 1:14", "has 15 rows"),
        ("index j = school; y_j = a + u_j; u_j ~ N(0, t)", "y_j", "has 15 rows"),
        ("index j = school; index k = classroom; experience_jk ~ N(a, s)", "experience_jk", "repeats it"),
        ("y_i ~ N(a_school[i] + a_rater[i], s); a_j ~ N(0, t)", "a_rater[i]", "one vector for each"),
        (
            "index j = school; index k = rater; y_i ~ N(a_{j[i],k[i]}, s); a_j ~ N(m, t); a_k ~ N(0, t)",
            "a_{j[i],k[i]}",
            "the sum of `a_j` and `a_k`",
        ),
        ("Pr(passed_i = 0) = logistic(a)", "Pr(passed_i = 0)", "is not the probability"),
        (STACK + "[[p^2, rho * p], [rho * p, q^2]]", "rho * p", "neither one name nor"),
        (STACK + "[[p^2, c], [d, q^2]]", "d", "not symmetric"),
        (STACK + "[[p^2, c], [c, q^2]]; c ~ N(0, 1)", "c ~ N(0, 1)", "R ~ LKJCorr"),
        (STACK + "[[p^2, rho], [rho, q^2]]; rho ~ Uniform(0, 1)", "rho ~ Uniform(0, 1)", "only Uniform(-1"),
        (STACK + "[[p^2, c], [c, q^2]]; d = 2 * c", "c", "cannot be defined or used elsewhere"),
        (STACK + "[[sigma_u, 0], [0, sigma_v]]", "sigma_u", "two readings"),
        (STACK + "[[p^2]]", "[[p^2]]", "2 rows of 2 entries"),
        (STACK + "[[p, 0], [0, q]] * R * [[q, 0], [0, p]]", "V", "not a covariance"),
    ],
)
def test_error_has_span_and_message(source, expected_span, expected_message):
    with pytest.raises(MixlangError) as caught:
        check_source(source)
    assert caught.value.diagnostics[0].span.text == expected_span
    assert expected_message in str(caught.value)


def test_error_lists_every_parameter_without_a_prior():
    names = [f"b{number}" for number in range(15)]
    terms = " + ".join(f"{name} * x_i^{power}" for power, name in enumerate(names, 1))
    with pytest.raises(MixlangError, match="16 parameters have no prior") as caught:
        mixlang.Model(f"y_i ~ N({terms}, s)").check(TABLE)
    assert all(f"`{name}`" in caught.value.diagnostics[0].message for name in (*names, "s"))


@pytest.mark.parametrize("seed", range(4))
def test_mutated_models_are_checked_or_rejected(seed):
    rng, outcomes = np.random.default_rng(seed), set()
    for _, source, _, _ in TWINS:
        tokens = re.findall(r"[^\W_]+|.", source, re.DOTALL)
        for index in rng.integers(len(tokens), size=rng.integers(1, 3)):
            tokens[index] = rng.choice(["", *tokens])
        try:
            outcomes.add(type(check_source("".join(tokens))).__name__)
        except MixlangError:
            outcomes.add("MixlangError")
    assert outcomes == {"CheckedModel", "MixlangError"}


def test_subscript_without_an_underscore_is_suggested():
    with pytest.raises(MixlangError, match="write `y_ij` for `yij`"):
        check_source("index j = school; yij = g00 + U0j + Rij; U0j ~ N(0, t); Rij ~ N(0, s)")


def test_unicode_subscripts_equal_those_with_an_underscore():
    sources = (
        "index j = school\nscoreᵢⱼ = g₀₀ + u₀ⱼ + eᵢⱼ\nu₀ⱼ ~ N(0, t)\neᵢⱼ ~ N(0, s)",
        "index j = school\nscore_ij = g_00 + u_0j + e_ij\nu_0j ~ N(0, t)\ne_ij ~ N(0, s)",
    )
    actual, expected = (mixlang.Model(source).expand(DATA).source for source in sources)
    assert actual == expected


def test_error_never_cites_an_implicit_prior():
    with pytest.raises(MixlangError) as caught:
        check_source("y[i] ~ N(a, s); u[.] ~ N(0, t)")
    assert "implicit priors" not in str(caught.value)
    assert "`u" in str(caught.value)
