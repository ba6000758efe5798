"""Families, links and addition terms."""

import numpy as np
import pandas as pd
import pytest

from mixlang.formulas.families import FORMULA_FAMILIES, find_family
from mixlang.ir.distributions import CensoredNode
from mixlang.ir.evaluate import evaluate_expression
from tests.formulas.simulated import FRAME, check_formula, expand_to_text, get_population_labels

RESPONSES = {
    **dict.fromkeys(["lognormal", "shifted_lognormal", "gamma", "weibull", "exponential"], "rt"),
    **dict.fromkeys(["cox", "frechet", "inverse.gaussian"], "rt"),
    **dict.fromkeys(["sratio", "cratio", "acat"], "rating"),
    **{"wiener": "rt | dec(hit)", "dirichlet": "cbind(I(k / n + 0.01), I(1 - (n - rest - hit) / n - 0.01))"},
    **dict.fromkeys(["hurdle_gamma", "hurdle_lognormal"], "spend"),
    **dict.fromkeys(
        ["beta", "zero_inflated_beta", "zero_one_inflated_beta", "ordbeta", "von_mises"], "share"
    ),
    **{"bernoulli": "hit", "cumulative": "rating", "categorical": "C"},
    "multinomial": "cbind(rest, k, hit) | trials(n)",
}


@pytest.mark.parametrize("family", FORMULA_FAMILIES.values(), ids=lambda family: family.name)
def test_every_family_is_accepted_with_each_link_and_a_formula_for_each_parameter(family):
    response = RESPONSES.get(family.name, "k | trials(n)" if "trials" in family.additions else "k")
    for link in family.links:
        model = check_formula(f"{response} ~ x + (1 | g)", family=family.name, link=link)
        assert {auxiliary.name for auxiliary in family.auxiliaries} - {"disc"} <= model.parameters.keys()
        assert not model.warnings
    others = [f"{auxiliary.name} ~ A" for auxiliary in family.auxiliaries]
    labels = get_population_labels(check_formula([f"{response} ~ 1", *others], family=family.name))
    assert {f"A1_{auxiliary.name}" for auxiliary in family.auxiliaries} <= set(labels)


@pytest.mark.parametrize(
    ("spelling", "name", "link"),
    [
        ('bernoulli("probit")', "bernoulli", "probit"),
        ("Gamma(link = 'log')", "gamma", "log"),
        ("Gamma", "gamma", "log"),
        ("Beta()", "beta", "logit"),
        ("binomial(link=cloglog)", "binomial", "cloglog"),
        ("zi_poisson", "zero_inflated_poisson", "log"),
    ],
)
def test_family_aliases_are_resolved(spelling, name, link):
    family = find_family(spelling)
    assert (family.name, family.link) == (name, link)


@pytest.mark.parametrize(
    ("formula", "family", "line"),
    [
        ("y ~ x", "exgaussian", "y[i] ~ ExGaussian(mean=mu[i], sd=sigma, tau=beta)"),
        ("y ~ x", "skew_normal", "y[i] ~ SkewNormal(mean=mu[i], sd=sigma, alpha=alpha)"),
        ("rt ~ x", "weibull", "rt[i] ~ Weibull(mean=mu[i], shape=shape)"),
        ("scale(y) ~ x", "gaussian", "scale(y[i]) ~ N(mu[i], sigma)"),
        ("A ~ x", "bernoulli", '(A[i] == "c") ~ Bernoulli(mu[i])'),
        ("I(hit + 1) ~ x", "bernoulli", "(hit[i] + 1 == 2) ~ Bernoulli(mu[i])"),
        ("cbind(k, rest) ~ x", "binomial", "k[i] ~ Binomial(k[i] + rest[i], mu[i])"),
        ("C ~ x", "categorical", "C[i] ~ Categorical(softmax(0, mug[i], muw[i]))"),
        ("rating ~ 1", 'cumulative("probit")', "rating[i] ~ OrderedProbit(mu[i], Intercept, disc=disc)"),
        ("y | se(x) ~ 1", "gaussian", "y[i] ~ N(mu[i], x[i])"),
        ("y | se(x, sigma=TRUE) ~ 1", "gaussian", "y[i] ~ N(mu[i], sqrt(x[i]^2 + sigma^2))"),
        ("y | trunc(ub=300) ~ 1", "gaussian", "y[i] ~ N(mu[i], sigma) T[, 300]"),
        (
            "y | cens(1 - hit) + trunc(0) ~ 1",
            "gaussian",
            "y[i] ~ Censored(N(mu[i], sigma) T[0, ], right=1 - hit[i])",
        ),
    ],
)
def test_likelihood_statement_matches_family(formula, family, line):
    assert line in expand_to_text(formula, family=family).splitlines()
    assert len(check_formula(formula, family=family).likelihoods) == 1


@pytest.mark.parametrize(
    "flags", [FRAME.side, FRAME.side.map({"left": -1, "none": 0, "right": 1})], ids=["text", "codes"]
)
def test_censoring_follows_brms_codes(flags):
    model = check_formula("y | cens(c) ~ 1", FRAME.assign(c=flags))
    distribution = model.likelihoods[0].distribution
    assert isinstance(distribution, CensoredNode)
    for side in ("left", "right"):
        np.testing.assert_array_equal(
            evaluate_expression(getattr(distribution, side), model.design.rows, {})[0], FRAME.side == side
        )


def test_ordered_column_sets_level_order_and_disc_is_reported():
    frame = FRAME.assign(C=pd.Categorical(FRAME.C, ["w", "b", "g"], ordered=True))
    model = check_formula("C ~ x", frame, family="cumulative")
    assert model.likelihoods[0].categories == ("w", "b", "g")
    assert get_population_labels(model) == ["Intercept[1]", "Intercept[2]", "x"]
    assert "disc" in [derived.name for derived in model.derived]


def test_category_accepts_separate_formula():
    labels = get_population_labels(check_formula(["C ~ x", "muw ~ z"], family="categorical"))
    assert labels == ["Intercept_mug", "x_mug", "Intercept_muw", "z_muw"]
