import numpy as np
import pytest
from numpy.testing import assert_allclose

from mixlang.ir.distributions import DistributionCall, TruncatedNode
from mixlang.ir.expressions import Const, Ref
from tests.compiler.study import DATA, check_source, draw_parameter_values, evaluate_at, get_prior, get_value

STANDARD = DistributionCall("Normal", {"mu": Const(0), "sd": Const(1)})


@pytest.mark.parametrize(
    ("prior", "distribution", "bounds"),
    [
        ("N(0, 1)", TruncatedNode(STANDARD, Const(0), None), (0, None)),
        ("N+(0, 1)", TruncatedNode(STANDARD, Const(0), None), (0, None)),
        ("N(0, 1) T[-3, 4]", TruncatedNode(STANDARD, Const(0), Const(4)), (0, 4)),
        ("N(0, 1) T[2, inf]", TruncatedNode(STANDARD, Const(2), None), (2, None)),
        ("flat()", TruncatedNode(DistributionCall("Flat", {}), Const(0), None), (0, None)),
        ("Exp(mean=4) T[0, ]", DistributionCall("Exponential", {"rate": Const(0.25)}), (0, None)),
        ("Uniform(1, 2)", DistributionCall("Uniform", {"lower": Const(1), "upper": Const(2)}), (1, 2)),
    ],
)
def test_scale_prior_is_truncated_only_if_it_allows_negative_values(prior, distribution, bounds):
    model = check_source(f"y[i] ~ N(0, s); s ~ {prior}")
    parameter = model.parameters["s"]
    assert model.priors[0].distribution == distribution
    assert tuple(bound and bound.value for bound in (parameter.lower, parameter.upper)) == bounds


def test_an_sd_named_after_a_coded_term_is_coded_with_it():
    model = check_source(
        "y[i] ~ N(a + C + L[L[i]] + C:L[L[i]], 1); [L[.], L:C[.]] ~ MVNormal(0, Sigma_L); "
        "a, C, sigma_L, sigma_C:L ~ N(0, 1); sigma_C2:L ~ Exp(1); R_L ~ LKJCorr(1)"
    )
    stack = get_prior(model, "L")
    assert stack.names == ("L", "C1:L", "C2:L")
    assert [sorted(sd.name.removeprefix("sigma_").split(":")) for sd in stack.distribution.sds] == [
        ["L"],
        ["C1", "L"],
        ["C2", "L"],
    ]
    assert get_prior(model, stack.distribution.sds[2].name).distribution.name == "Exponential"
    assert model.design.dimensions[model.parameters["R_L"].dimension].labels == ("a", "C1", "C2")
    indices = [
        next(k for k, prior in enumerate(model.priors) if name in prior.names)
        for name in ("R_L", "sigma_L", "L")
    ]
    assert indices[2] == max(indices)


def test_level_wise_priors_read_columns_and_parents():
    model = check_source(
        "y[i] ~ N(b[L[i]], 1); b[j] ~ N(a[site[j]] + g * uranium[j], 1); "
        "a[.], g ~ N(0, 1); twice[j] = 2 * b[j]"
    )
    p, axis_data = draw_parameter_values(model), model.design.dimensions["L"].axis_data
    levels = DATA.groupby("L").first()
    expected = evaluate_at(model, p, "a", levels.site) + p["g"] * levels.uranium
    assert_allclose(get_value(get_prior(model, "b").distribution.args["mu"], axis_data, p), expected)
    assert_allclose(get_value(model.derived[0].expr, axis_data, p), 2 * p["b"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "y[i] ~ N(a + x + u[L[i]] + z[i], 1); u[.] ~ N(0, s); s, x ~ N(0, 1)",
            lambda p: p["x"] * DATA.x.mean(),
        ),
        ("y[i] ~ N(0, s[i]); log(s[i]) = a + x_s; x_s ~ N(0, 1)", lambda p: p["x_s"] * DATA.x.mean()),
        (
            "y[i] ~ N(u[L[i]] + v[L[i]] * x[i], 1); u[j] ~ N(a + g * uranium[j], 1); "
            "v[j] ~ N(b, 1); b, g ~ N(0, 1)",
            lambda p: p["g"] * DATA.uranium.mean() + p["b"] * DATA.x.mean(),
        ),
        (
            "y[i] ~ N(a + v[A[i]] * x[i], 1); v[.] ~ N(0, 1)",
            lambda p: (p["v"][1 * (DATA.A == "c")] * DATA.x).mean(),
        ),
    ],
)
def test_centering_shifts_by_the_mean_of_the_population_predictor(text, expected):
    model = check_source(f"{text}; centered(a) ~ N(0, 1)")
    p = draw_parameter_values(model)
    assert_allclose(get_value(get_prior(model, "a").shift, model.design.get_axis_data(None), p), expected(p))


def test_centred_thresholds_shift_the_other_way():
    model = check_source(
        "rating[i] ~ OrderedProbit(x, theta, disc=disc); centered(theta[.]), x ~ N(0, 1); disc = 1"
    )
    p = draw_parameter_values(model)
    assert (model.parameters["theta"].kind, model.get_shape("theta")) == ("ordered", (3,))
    assert_allclose(
        get_value(get_prior(model, "theta").shift, model.design.get_axis_data(None), p),
        -p["x"] * DATA.x.mean(),
    )
    assert [(each.name, each.expr) for each in model.derived] == [("disc", Const(1))]


def test_ordered_means_and_simplex_weights():
    model = check_source("y[i] ~ Mixture(p, N(m1, 1), N(m2, 1)); ordered(m1, m2) ~ N(0, 1); p ~ Dirichlet(2)")
    assert get_prior(model, "m1").ordered and get_prior(model, "m1").names == ("m1", "m2")
    assert model.parameters["p"].kind == "simplex"
    assert model.likelihoods[0].distribution.weights == (Ref("p", 0), Ref("p", 1))
    assert get_prior(model, "p").distribution.args["alpha"] == (Const(2), Const(2))


def test_softmax_weights_of_a_mixture():
    model = check_source("y[i] ~ Mixture(softmax(0, a + x), N(0, 1), N(3, 1)); a, x ~ N(0, 1)")
    p = draw_parameter_values(model)
    weights = [
        get_value(weight, model.design.rows, p) for weight in model.likelihoods[0].distribution.weights
    ]
    assert_allclose(np.log(weights[1] / weights[0]), p["a"] + p["x"] * DATA.x)
    assert_allclose(sum(weights), 1)


@pytest.mark.parametrize(
    "text",
    [
        "flag[i] ~ Bernoulli(g + (1 - g) * logistic(a + x)); g ~ Beta(1, 9); a, x ~ N(0, 1)",
        "k[i] ~ Poisson(top - drop * logistic(x[i])); top, drop ~ Gamma(2, 1)",
        "y[i] ~ t(1 + excess, 0, s / sqrt(w[i])); excess, s ~ Exp(1)",
        "y[i] ~ N(0, sqrt(w[i]^2 + tau^2)); tau ~ N+(0, 1)",
        "y[i] ~ N(0, var=v); v ~ N(0, 1)",
        "y[i] ~ N(0, s[L[i]]); s[.] ~ N(0, 1)",
        "y[i] ~ N(a + a^2 * x[i], 1); a ~ N(0, 1)",
        "k[i] ~ Binomial(k[i] + rating[i], p); p ~ Beta(1, 1)",
        "y[i] - x[i] ~ N(b * x[i], 1); b ~ N(0, 1)",
        "rating[i] ~ OrderedLogistic(x, [c, c + d, c + 2 * d]); c, x ~ N(0, 1); d ~ Exp(1)",
        "C[i] ~ Categorical([a, b * (1 - a), (1 - b) * (1 - a)]); a, b ~ Beta(1, 1)",
        "y[i] ~ N(p[1] * x[i] + p[2] * z[i], 1); p ~ Dirichlet(1, 1)",
        "x[i] ~ N(true[row[i]], w[i]); y[i] ~ N(a + b * true[row[i]], 1); "
        "true[j] ~ N(g * z[j], 1); a, b, g ~ N(0, 1)",
        "[y[i], x[i]] ~ MVNormal([a, b], D * R * D); D = diag([s, t]); a, b, s, t ~ N(0, 1); R ~ LKJCorr(1)",
    ],
)
def test_valid_models_are_accepted(text):
    model = check_source(text)
    assert not model.warnings
    assert {name for prior in model.priors for name in prior.names} == set(model.parameters)
