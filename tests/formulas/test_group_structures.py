"""`mm`, `gr`, `car` and the shrinkage priors expand to brms's models, under brms's names."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang
from mixlang.inference.reparameterization import partition

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")

_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "g": list("abcd") * 6,
        "h": _rng.choice(list("bcde"), 24),
        "k": list("ppqq") * 6,
        "C": list("uvw") * 8,
        "w1": _rng.uniform(1, 2, 24),
        "w2": _rng.uniform(0, 1, 24),
        "x": _rng.normal(size=24),
        "y": _rng.normal(size=24),
    }
)
PATH_GRAPH = pd.DataFrame(np.eye(4, k=1) + np.eye(4, k=-1), list("abcd"), list("abcd"))


def sample_prior(formula, **options):
    model = mixlang.formula(formula, DATA, data2={"W": PATH_GRAPH}, **options)
    return model.fit(prior_only=True, chains=1, draws=200, seed=1, progress=False)


@pytest.mark.parametrize(
    ("arguments", "weights"),
    [
        ("", np.full((24, 2), 0.5)),
        (", weights = cbind(w1, w2)", DATA[["w1", "w2"]].div(DATA["w1"] + DATA["w2"], axis=0).to_numpy()),
        (", weights = cbind(w1, 1 - w1), scale = FALSE", np.column_stack([DATA["w1"], 1 - DATA["w1"]])),
    ],
)
def test_membership_weights_multiply_every_effect(arguments, weights):
    fit = sample_prior(f"y ~ 0 + (1 + x | mm(h, g{arguments}))")
    draws, expected = fit.posterior.draws, 0
    for column, weight in zip("hg", weights.T, strict=True):
        codes = DATA[column].map("abcde".index)
        expected += weight * (draws["mmhg"][:, codes] + draws["x:mmhg"][:, codes] * DATA["x"].to_numpy())
    np.testing.assert_allclose(fit.fitted(summary=False), expected)
    assert list(fit.VarCorr()["mmhg"].sd.index) == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("formula", "prior", "names"),
    [
        ("y ~ x + (x | mm(g, h))", None, ["sd_mmgh__x", "cor_mmgh__Intercept__x", "r_mmgh[e,Intercept]"]),
        ("y ~ (1 | gr(g, by = k))", None, ["sd_g__Intercept:kp", "sd_g__Intercept:kq"]),
        ("y ~ (1 | gr(g, dist = 'student'))", None, ["sd_g__Intercept", "df_g"]),
        ("y ~ car(W, gr = g, type = 'bym2')", None, ["sdcar", "rhocar"]),
        ("y ~ x + C", "horseshoe()", ["hs_global", "hs_slab", "b_x"]),
        ("y ~ x + C", "R2D2()", ["R2D2_R2", "R2D2_tau2"]),
    ],
)
def test_brms_names_resolve(formula, prior, names):
    fit = sample_prior(formula, priors=prior and mixlang.prior(prior))
    assert len(fit.hypothesis([f"{name} > 0" for name in names])) == len(names)


@pytest.mark.parametrize(
    ("formulas", "prior", "expected_lines"),
    [
        ("y ~ (1 | gr(g, by = k))", None, ["g[j] ~ N(0, sigma_g[k[j]])", "sigma_g[.] ~ t(3, 0, 2.5)"]),
        (
            "y ~ (1 | gr(g, dist = 'student'))",
            None,
            ["g[.] ~ t(df_g, 0, sigma_g)", "df_g ~ gamma(2, 0.1) T[1, ]"],
        ),
        # The diagonal of the pseudo-inverse of a path's Laplacian is 7/8, 3/8, 3/8, 7/8.
        ("y ~ car(W, g, 'bym2')", None, [f"sqrt(rhocar / {np.sqrt(21) / 8:.8g})", "rhocar ~ beta(1, 1)"]),
        ("y ~ x + C", "horseshoe(3, par_ratio = 0.3)", ["HalfT(3, 1)", "scale=0.3 / sqrt(24) * sigma)"]),
        (["y ~ x + C", "sigma ~ x"], "horseshoe(df_slab = 6)", ["HalfT(1, scale=1)", "InvGamma(3, 3)"]),
        ("y ~ x + C", "R2D2(0.3, 4, 1)", ["= sigma^2 * R2D2_R2", "Beta(mean=0.3, phi=4)", "Dirichlet(1)"]),
        ("y ~ x", "R2D2(autoscale = FALSE)", ["x ~ N(0, var=R2D2_tau2)", "R2D2_tau2 = R2D2_R2 /"]),
    ],
)
def test_expansion_has_the_priors_of_brms(formulas, prior, expected_lines):
    model = mixlang.formula(formulas, DATA, priors=prior and mixlang.prior(prior), data2={"W": PATH_GRAPH})
    model.check()
    assert [line for line in expected_lines if line not in model.source] == []


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ (1 | mm(g))", "two or more grouping columns, got 1"),
        ("y ~ (1 | mm(g, h, weights = w1))", "`cbind` of 2 columns"),
        (
            "y ~ (1 | mm(g, h, weights = cbind(w1, x)))",
            "must be 0 or more with a positive sum, got .* in row",
        ),
        ("y ~ (w1 | mm(g, h, weights = cbind(w1, w2)))", "both a varying slope and part of `weights`"),
        ("y ~ (1 | gr(g, pw = w1))", "does not support the argument `pw`"),
        ("y ~ (1 | gr(g, cov = A))", "`data2` has no matrix `A`"),
        ("y ~ (1 | gr(g, by = C))", "`C`"),
        ("y ~ (x | gr(g, by = k))", "`by` with correlated effects"),
        ("y ~ (x | gr(g, dist = 'student'))", "one effect for each level, got 2"),
        ("y ~ car(W, gr = g)", "escar"),
    ],
)
def test_invalid_term_is_rejected(formula, expected):
    with pytest.raises(mixlang.MixlangError, match=expected):
        mixlang.formula(formula, DATA).check()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([("horseshoe(0)", {})], "`df` must be a positive number"),
        ([("R2D2(mean_R2 = 1)", {})], "`mean_R2` must be a number between 0 and 1"),
        ([("horseshoe()", {"lb": 0})], "cannot have bounds"),
        ([("horseshoe()", {"cls": "sd"})], "all slopes of the class `b`"),
        ([("horseshoe()", {}), ("normal(0, 1)", {"coef": "x"})], "no `coef` can have its own prior"),
    ],
)
def test_invalid_shrinkage_prior_is_rejected(arguments, expected):
    with pytest.raises(mixlang.MixlangError, match=expected):
        mixlang.formula("y ~ x + C", DATA, priors=[mixlang.prior(text, **keys) for text, keys in arguments])


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + C"])
@pytest.mark.parametrize("text", ["horseshoe(3)", "R2D2(0.3)"])
def test_brms_call_keeps_the_shrinkage_prior(formula, text):
    model = mixlang.formula(formula, DATA, priors=mixlang.prior(text))
    assert f'set_prior("{text}", class = "b")' in str(model.to_brms())


def draw_horseshoe_variances(rng):
    variances = (0.3 * rng.standard_cauchy((100_000, 2))) ** 2
    return 4 * variances / (4 + variances)


def draw_r2d2_variances(rng):
    return 0.2 * rng.dirichlet([0.1, 0.1], 100_000)


@pytest.mark.parametrize("max_pooled_scalars", [60, 1])
@pytest.mark.parametrize(
    ("priors", "draw_variances"),
    [
        ("Horseshoe(local, 0.3, slab=2)\nlocal[.] ~ HalfCauchy(1)", draw_horseshoe_variances),
        ("R2D2(shares, 0.2)\nshares[.] ~ Dirichlet(0.1)", draw_r2d2_variances),
    ],
)
def test_shrinkage_posterior_matches_importance_sampling(
    priors, draw_variances, max_pooled_scalars, monkeypatch
):
    monkeypatch.setattr(partition, "MAX_POOLED_SCALARS", max_pooled_scalars)
    data = DATA.assign(y=DATA["y"] + 0.5 * DATA["x"])
    model = mixlang.Model(f"y[i] ~ N(0 + x + w2, 1)\nx, w2 ~ {priors}")
    fit = model.fit(data, chains=2, warmup=400, seed=1, progress=False)
    rng = np.random.default_rng(0)
    samples = rng.normal(0, np.sqrt(draw_variances(rng)))
    weights = np.exp(stats.norm.logpdf(data["y"], samples @ data[["x", "w2"]].to_numpy().T).sum(axis=1))
    for name, expected in zip(("x", "w2"), np.average(samples, axis=0, weights=weights), strict=True):
        error = fit.diagnostics().parameters.loc[name, "MCSE"]
        assert error < 0.02
        assert fit.draws()[name].mean() == pytest.approx(expected, abs=4 * error + 0.005)


@pytest.mark.parametrize(
    ("terms", "warning_count"),
    [("(0 + p + p:w1 | g) + (0 + q + q:w1 | g)", 0), ("(0 + p + q || g)", 0), ("(1 + p | g)", 1)],
)
def test_an_indicator_of_levels_is_a_nested_slope_only_beside_an_intercept(terms, warning_count):
    data = DATA.assign(p=1 * (DATA.k == "p"), q=1 * (DATA.k == "q"))
    warnings = mixlang.formula(f"y ~ {terms}", data).build_checked_model().warnings
    assert sum("never varies" in warning.message for warning in warnings) == warning_count
