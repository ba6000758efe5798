"""Each table is held against a formula of the same draws, so agreement is to rounding or quadrature error."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit, softmax

import mixlang
from mixlang import MixlangError
from tests.results.synthetic_fits import make_synthetic_fit

LOGISTIC = """
y[i] ~ Bernoulli(p[i])
logit(p[i]) = Intercept + A + b * log(x[i]) + u[g[i]]
u[.] ~ N(0, tau)
Intercept, A, b ~ N(0, 1)
tau ~ LogNormal(0, 0.3)
"""


@pytest.fixture(scope="module")
def data():
    rows = mixlang.design(g=5, room=2, item=3, A=["a", "b"], nested={"room": "g"})
    rng, size = np.random.default_rng(1), len(rows)
    x = rng.uniform(1, 3, size) + 2 * (rows.A == "a")
    return rows.assign(x=x, y=rng.integers(2, size=size), c=rng.integers(1, 4, size))


@pytest.fixture(scope="module")
def fit(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("fits") / "fit.nc"
    mixlang.Model(LOGISTIC).fit(data, seed=1, chains=2).save(path)
    return mixlang.load(path)


def fit_prior(source, data):
    """Such draws cost no sampling, and range more widely than a posterior's."""
    fit = mixlang.Model(source).fit(data, seed=1, chains=1, draws=40, prior_only=True)
    return fit, fit.draws()


def compute_probability(draws, level, x, u=0):
    return expit(draws.Intercept + {"a": 1, "b": -1}[level] * draws.A1 + draws.b * np.log(x) + u)


def compute_expectation(function, distribution=stats.norm):
    return integrate.quad_vec(
        lambda z: np.asarray(function(z)) * distribution.pdf(z), -np.inf, np.inf, epsrel=1e-7
    )[0]


def assert_draws(table, *columns, error=1e-6):
    np.testing.assert_allclose(table, np.column_stack(columns), rtol=error, atol=error / 100)


def test_the_typical_group_is_not_the_population_average(data):
    source = "y[i] ~ Bernoulli(logistic(a + u[g[i]]))\nu[.] ~ N(0, tau)\na, tau ~ N(2, 0.0001)"
    fit = mixlang.Model(source).fit(data, seed=1, chains=2)
    typical, population = fit.marginal_means(), fit.marginal_means(target="population")
    assert typical["Estimate"].item() == pytest.approx(0.881, abs=0.0005)
    assert population["Estimate"].item() == pytest.approx(0.775, abs=0.0005)
    assert "Target: a typical g" in repr(typical)
    assert "Target: the population average over the distribution of g" in repr(population)


def test_means_for_each_target(fit, data):
    draws, x = fit.draws(), data.x.mean()
    assert_draws(
        fit.marginal_means("A", summary=False),
        compute_probability(draws, "a", x),
        compute_probability(draws, "b", x),
    )
    assert_draws(
        fit.marginal_means(summary=False),
        (compute_probability(draws, "a", x) + compute_probability(draws, "b", x)) / 2,
    )
    conditional_means = fit.marginal_means("g", at={"A": "b", "x": 2}, summary=False)
    assert_draws(
        conditional_means, *(compute_probability(draws, "b", 2, draws[f"u[{g}]"]) for g in range(1, 6))
    )
    population_means = fit.marginal_means(at={"A": "a", "x": 3}, target="population", summary=False)
    assert_draws(
        population_means, compute_expectation(lambda z: compute_probability(draws, "a", 3, z * draws.tau))
    )


def test_contrasts_and_slopes(fit):
    draws = fit.draws()
    table = fit.contrasts("A", at={"x": [1, 4]}, summary=False)
    assert table.columns.tolist() == [("a - b", 1), ("a - b", 4)]
    assert_draws(
        table, *(compute_probability(draws, "a", x) - compute_probability(draws, "b", x) for x in (1, 4))
    )
    assert_draws(fit.contrasts("A", method="reference", scale="linear", summary=False), -2 * draws.A1)
    slopes = fit.slopes("x", by="A", at={"x": 2}, summary=False)
    assert_draws(
        slopes,
        *(
            draws.b / 2 * compute_probability(draws, A, 2) * (1 - compute_probability(draws, A, 2))
            for A in "ab"
        ),
    )


def test_post_stratification(fit):
    census = pd.DataFrame({"g": [1, 1, 2], "A": ["a", "b", "b"], "x": [1, 2, 3], "n": [10, 30, 60]})
    draws = fit.draws()
    cells = [
        row.n * compute_probability(draws, row.A, row.x, draws[f"u[{row.g}]"]) for row in census.itertuples()
    ]
    options = {"newdata": census, "weights": "n", "summary": False}
    assert_draws(fit.marginal_means(**options), sum(cells) / 100)
    assert_draws(fit.marginal_means("g", **options), sum(cells[:2]) / 40, cells[2] / 60)


def test_a_contrast_on_given_rows_is_not_confounded_by_them(fit, data):
    draws = fit.draws()
    expected = np.mean(
        [compute_probability(draws, "a", x) - compute_probability(draws, "b", x) for x in data.x], axis=0
    )
    assert_draws(fit.contrasts("A", newdata=fit.data, target="typical", summary=False), expected)


def test_many_normal_effects_under_a_log_link(data):
    fit, draws = fit_prior(
        """
        c[i] ~ Poisson(exp(u[g[i]] + v[g[i]] * x[i] + r[room[i]] + s * z[item[i]]))
        [u[.], v[.]] ~ MVNormal([m, 0], Sigma)
        r[j] ~ N(w[g[j]], s)
        w[.] ~ N(0, s)
        z[.] ~ N(0, 1)
        m ~ N(0, 1)
        s, sigma_u, sigma_v ~ LogNormal(-0.3, 0.1)
        R ~ LKJCorr(2)
        """,
        data,
    )
    covariance = draws.filter(like="R[").iloc[:, 0] * draws.sigma_u * draws.sigma_v
    variance = draws.sigma_u**2 + 4 * covariance + 4 * draws.sigma_v**2 + 3 * draws.s**2
    table = fit.marginal_means(at={"x": 2}, target="population", summary=False)
    assert_draws(table, np.exp(draws.m + variance / 2))


def test_non_normal_effects_in_nonlinear_predictor(data):
    source = "y[i] ~ N(top[g[i]] * (1 - exp(-rate[g[i]] * x[i])), 1)\ntop[.] ~ N(m, 1)\nrate[.] ~ Gamma(3, b)"
    fit, draws = fit_prior(source + "\nm, b ~ LogNormal(1, 0.2)", data)
    table = fit.marginal_means(at={"x": 2}, target="population", summary=False)
    assert_draws(table, draws.m * (1 - (draws.b / (draws.b + 2)) ** 3), error=1e-4)


def test_imprecise_average_is_rejected(data):
    terms = "a[g[i]] + b[room[i]] + e[item[i]] + f[A[i]]"
    source = f"c[i] ~ Poisson(exp({terms}))\na[.], b[.], e[.], f[.] ~ t(200, 0, s)\ns ~ N(1.5, 0.001)"
    with pytest.raises(MixlangError, match="cannot be computed precisely"):
        fit_prior(source, data)[0].marginal_means(target="population")


def test_one_vector_in_two_roles():
    games = {"home": list("abca"), "away": list("bcab"), "y": [0, 1, 1, 0]}
    source = "y[i] ~ Poisson(exp(u[home[i]] - u[away[i]] + 0.1 * (home[i] == away[i])))\nu[.] ~ N(0, s)"
    fit, draws = fit_prior(source + "\ns ~ LogNormal(-1, 0.1)", games)
    assert_draws(fit.marginal_means(newdata=games, target="population", summary=False), np.exp(draws.s**2))


def test_category_probabilities_match_quadrature(data):
    effects = "\nu[.] ~ N(0, s)\ns ~ LogNormal(0, 0.2)\nb ~ N(0, 1)"
    options = {"at": {"x": 2}, "target": "population", "summary": False}
    fit, draws = fit_prior("c[i] ~ OrderedProbit(b * x[i] + u[g[i]], t)\nt[.] ~ N(0, 2)" + effects, data)
    low, high = (stats.norm.cdf((draws[f"t[{k}]"] - 2 * draws.b) / np.hypot(1, draws.s)) for k in (1, 2))
    assert_draws(fit.marginal_means(**options), low, high - low, 1 - high)
    fit, draws = fit_prior("c[i] ~ Categorical(softmax(0, b * x[i], u[g[i]]))" + effects, data)
    assert_draws(
        fit.marginal_means(**options),
        *compute_expectation(lambda z: softmax([0 * draws.b, 2 * draws.b, z * draws.s], axis=0)),
    )


def test_a_scale_with_its_own_predictor_and_a_transformed_outcome(data):
    source = "log(x[i]) ~ t(5, m, sigma[i])\nlog(sigma[i]) = b * c[i] + u[g[i]]\nu[.] ~ N(0, s)"
    fit, draws = fit_prior(source + "\nm, b, s ~ N(0, 0.5)", data)
    table = fit.marginal_means("c", dpar="sigma", target="population", summary=False)
    assert_draws(table, *(np.exp(draws.b * c + draws.s**2 / 2) for c in (1, 2, 3)))
    assert repr(fit.marginal_means()).startswith("Mean of log(x):")


def test_a_latent_value_for_each_row(data):
    fit, draws = fit_prior("c[i] ~ Poisson(exp(e[row[i]]))\ne[.] ~ N(m, 1)\nm ~ N(0, 1)", data)
    assert_draws(fit.marginal_means(target="population", summary=False), np.exp(draws.m + 0.5))


def test_the_plot_shows_the_table_and_its_target(fit):
    table = fit.marginal_means("A", target="population")
    figure = table.plot()
    assert figure.axes[0].lines[0].get_xdata().tolist() == table["Estimate"].tolist()
    assert [tick.get_text() for tick in figure.axes[0].get_yticklabels()] == ["a", "b"]
    assert "population average" in figure.get_supxlabel()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("marginal_means", {"of": "B"}, "not a predictor"),
        ("marginal_means", {"at": {"A": "z"}}, "no level 'z'"),
        ("marginal_means", {"at": {"x": "tall"}}, "`at` for `x` must be finite numbers, got 'tall'"),
        ("marginal_means", {"target": "all"}, "`target` has the unknown value 'all'"),
        ("marginal_means", {"weights": [1]}, "rows of `newdata`"),
        ("marginal_means", {"newdata": {"A": ["a"], "x": [1]}, "weights": [-1]}, "weight of row 1"),
        ("marginal_means", {"newdata": {"A": ["a"], "x": [1], "g": [9]}}, "did not have"),
        ("contrasts", {"of": "A", "at": {"A": "a"}}, "no two values"),
        ("slopes", {"of": "A"}, "is a factor"),
    ],
)
def test_invalid_options_are_rejected(fit, method, options, message):
    with pytest.raises(MixlangError, match=message):
        getattr(fit, method)(**options)


def test_slope_at_discontinuity_is_rejected(data):
    with pytest.raises(MixlangError, match="jumps"):
        fit_prior("y[i] ~ N(b * (x[i] > 2), 1)\nb ~ N(0, 1)", data)[0].slopes("x", at={"x": 2})


def test_contrasts_follow_declared_level_order():
    source = 'factor arm levels("placebo", "low", "high") coding(treatment)\ny[i] ~ N(Intercept + arm, 1)'
    fit, draws = fit_prior(
        source + "\nIntercept, arm ~ N(0, 1)", {"arm": ["high", "low", "placebo"], "y": [1, 2, 3]}
    )
    successive = fit.contrasts("arm", method="successive", summary=False)
    assert successive.columns.tolist() == ["low - placebo", "high - low"]
    assert_draws(successive, draws.armlow, draws.armhigh - draws.armlow)
    split = fit.marginal_means("arm", newdata={"arm": ["high", "placebo", "low"]})
    assert split.index.tolist() == ["placebo", "low", "high"]


@pytest.mark.parametrize(
    "effects", ["u[g[i]] + r[room[i]], 1)\nr[.] ~ N(0, s)", "r[room[i]], 1)\nr[j] ~ N(u[g[j]], s)"]
)
def test_nested_level_includes_effect_of_its_parent(data, effects):
    fit, _ = fit_prior(f"x[i] ~ N({effects}\nu[.] ~ N(0, s)\ns ~ Exp(1)", data)
    rooms = data.drop_duplicates("room")
    expected = fit.posterior_epred(rooms).to_numpy()
    assert_draws(fit.marginal_means("room", summary=False), expected)
    assert_draws(fit.marginal_means("room", newdata=rooms[["room"]], summary=False), expected)
    assert_draws(fit.marginal_means("g", target="given", summary=False), expected.reshape(40, 5, 2).mean(2))


def test_contrast_on_rows_keeps_nested_population_factor_in_its_parent():
    rows = pd.DataFrame({"site": list("pqrr"), "status": list("abbb"), "y": [1, 2, 3, 4]})
    fit, _ = fit_prior('y[i] ~ N(m[site[i]] + b * (status[i] == "b"), 1)\nm[.], b ~ N(0, 1)', rows)
    means = fit.posterior_epred().to_numpy()
    assert_draws(fit.contrasts("status", newdata=rows, summary=False), means[:, 0] - means[:, 1:].mean(1))
    assert_draws(fit.marginal_means(summary=False), means @ [0.5, 0.25, 0.25, 0])


@pytest.mark.parametrize(
    ("likelihood", "effects"),
    [
        ("c[i] ~ Poisson(exp(u[g[i]]))", "t(30, 0, s)"),
        ("c[i] ~ Poisson(exp(u[g[i]]))", "Laplace(0, 6 * s)"),
        ("c[i] ~ Poisson(exp(u[g[i]]))", "LogNormal(0, 2 * s)"),
        ("x[i] ~ N(u[g[i]], 1)", "Cauchy(0, s)"),
        ("x[i] ~ LogNormal(0, exp(u[g[i]]))", "N(0, s)"),
    ],
)
def test_infinite_population_average_is_rejected(data, likelihood, effects):
    fit, _ = fit_prior(f"{likelihood}\nu[.] ~ {effects}\ns ~ LogNormal(-1.5, 0.01)", data)
    with pytest.raises(MixlangError, match="infinite or undefined in 40 of 40 draws"):
        fit.marginal_means(target="population")


@pytest.mark.parametrize(
    ("mean", "effects", "compute_expected"),
    [
        ("exp(u[g[i]])", "N(0, 9 * s)", lambda s: np.exp((9 * s) ** 2 / 2)),
        ("exp(u[g[i]])", "Laplace(0, 0.85 * s)", lambda s: 1 / (1 - (0.85 * s) ** 2)),
        ("1 + u[g[i]]", "t(2, 0, s)", lambda s: 1 + 0 * s),
        ("logistic(u[g[i]])", "Cauchy(0, s)", lambda s: 0.5 + 0 * s),
        ("logit(u[g[i]])", "Beta(s / 2, s / 2)", lambda s: 0 * s),
    ],
)
def test_finite_population_average_includes_far_tails(data, mean, effects, compute_expected):
    fit, draws = fit_prior(f"x[i] ~ N({mean}, 1)\nu[.] ~ {effects}\ns ~ LogNormal(0, 0.02)", data)
    means = fit.marginal_means(target="population", summary=False)
    np.testing.assert_allclose(means["all"], compute_expected(draws.s), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(
    "effects",
    [
        "u[g[i]], 1)\nu[.] ~ N(2, s)",
        "s * u[g[i]], 1)\nu[.] ~ N(2, 1)",
        "u[g[i]], 1)\nu[.] ~ Gamma(2, s)",
        "u[g[i]] + v[item[i]], 1)\nu[.] ~ N(2, s)\nv[.] ~ N(-5, s)",
    ],
)
def test_coef_includes_constant_mean_of_group_effects(data, effects):
    fit, _ = fit_prior(f"x[i] ~ N(a + {effects}\na ~ N(0, 1)\ns ~ Exp(1)", data)
    expected = fit.posterior_epred(data.drop_duplicates("g"), groups="g").to_numpy()
    assert_draws(fit.coef(summary=False)["g"]["a"], expected)


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_a_grid_of_many_predictors_holds_each_at_its_mean():
    names = [f"x{index}_" for index in range(120)]
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 121)), columns=[*names, "y"])
    terms = " + ".join(f"{name}[i]" for name in names)
    fit = make_synthetic_fit(f"y[i] ~ N(b * ({terms}), 1)\nb ~ N(0, 1)", rows)
    expected = fit.posterior.draws["b"].mean() * (rows[names].drop(columns="x7_").mean().sum() + np.arange(2))
    np.testing.assert_allclose(fit.marginal_means("x7_", at={"x7_": [0, 1]})["Estimate"], expected)
