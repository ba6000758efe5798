"""With known scales a normal model is jointly normal, so every held-out density has a closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import mixlang
from mixlang import MixlangError, MixlangWarning
from mixlang.analyses.cross_validation.held_out import build_folds, compute_log_scores
from tests.simulated_weights import LINEAR_MODEL, fit_least_squares, simulate_weights

CONJUGATE = """
y[i] ~ N(a[room[i]] + b[g[i]] * x[i] + c[item[i]], 1)
a[j] ~ N(s[g[j]], 0.7)
s[.] ~ N(m, 1.5)
b[.] ~ N(slope, 0.5)
c[.] ~ N(shift, 0.4)
m, slope, shift ~ N(0, 2)
"""
PAIRS = [("Intercept", "Intercept"), ("Intercept", "x"), ("Intercept", "x"), ("x", "x")]


def build_same_level_matrix(labels):
    return np.equal.outer(*[np.asarray(labels)] * 2)


def build_covariance(data):
    g, slopes = build_same_level_matrix(data.g), np.outer(data.x, data.x)
    groups = (
        0.7**2 * build_same_level_matrix(data.room) + 1.5**2 * g + 0.4**2 * build_same_level_matrix(data.item)
    )
    return np.eye(len(data)) + 8 + groups + slopes * (4 + 0.5**2 * g)


def compute_exact_elpd(y, cov, unit, fold):
    """Return the log density of the rows in `unit`, conditional on those outside `fold`."""

    def compute_log_density(rows):
        return stats.multivariate_normal(cov=cov[np.ix_(rows, rows)]).logpdf(np.asarray(y)[rows])

    return compute_log_density(unit | ~fold) - compute_log_density(~fold)


@pytest.fixture(scope="module")
def data():
    rows = mixlang.design(g=6, room=2, item=4, nested={"room": "g"})
    rng = np.random.default_rng(1)
    rows["x"] = rng.normal(size=len(rows))
    rows["y"] = rng.multivariate_normal(np.zeros(len(rows)), build_covariance(rows))
    return rows.assign(half=rows.g % 2, other=np.arange(len(rows)) % 2)


@pytest.fixture(scope="module")
def fit(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("fits") / "fit.nc"
    mixlang.Model(CONJUGATE).fit(data, seed=1).save(path)
    return mixlang.load(path)


@pytest.fixture(scope="module")
def results(fit):
    return {by: fit.kfold(3, by=by) for by in (None, "g", "room")}


@pytest.mark.parametrize("by", [None, "g", "room"])
def test_folds_match_the_closed_form(data, results, by):
    table = results[by].pointwise
    units = data.index.to_numpy() if by is None else data[by].astype(str).to_numpy()
    folds = table["fold"].loc[units].to_numpy()
    expected = [
        compute_exact_elpd(data.y, build_covariance(data), units == u, folds == f)
        for u, f in table["fold"].items()
    ]
    assert (np.abs(table["elpd"] - expected) < 5 * table["mcse"]).all()
    assert table["mcse"].max() < 0.15
    assert np.ptp(table["fold"].value_counts()) == 0


def test_only_rows_with_high_pareto_k_are_refitted():
    x = np.append(np.linspace(-1, 1, 12), 12)
    y = np.append(np.random.default_rng(2).normal(size=12), 9)
    model = mixlang.Model("y[i] ~ N(a + b * x[i], 1)\na, b ~ N(0, 3)")
    fit = model.fit(pd.DataFrame({"x": x, "y": y}, ["same"] * 13), seed=1)
    with pytest.warns(MixlangWarning, match="pareto_k"):
        psis_table = fit.loo().pointwise
    result = fit.loo(refit=True)
    table, cov = result.pointwise, np.eye(13) + 9 + 9 * np.outer(x, x)
    expected = [compute_exact_elpd(y, cov, row, row) for row in np.eye(13, dtype=bool)]
    assert table["refitted"].tolist() == (psis_table["pareto_k"] > 0.7).tolist() == [False] * 12 + [True]
    assert (np.abs(table["elpd"] - expected) < 5 * table["mcse"]).all()
    assert abs(psis_table["elpd"].iloc[-1] - expected[-1]) > 5 * table["mcse"].iloc[-1]
    assert table["elpd"].iloc[:12].equals(psis_table["elpd"].iloc[:12])
    assert not result.warnings
    assert "1 row: 13" in repr(result)


@pytest.mark.filterwarnings("ignore:(?s).*too few effective draws")
def test_correlated_effects_are_integrated_over(data):
    fit = mixlang.formula("y ~ x + (x|g)", data).fit(seed=1, chains=2, draws=250)
    table, draws, effect_covariances = (
        fit.kfold(2, by="g").pointwise,
        fit.draws(),
        fit.VarCorr(summary=False)["g"].cov,
    )
    effect_covariances = effect_covariances.to_numpy()[
        :, [effect_covariances.columns.get_loc(pair) for pair in PAIRS]
    ].reshape(-1, 2, 2)
    for level, rows in data.groupby("g"):
        design = np.column_stack([np.ones(len(rows)), rows.x])
        errors = rows.y.to_numpy() - draws[["Intercept", "x"]].to_numpy() @ design.T
        cov = design @ effect_covariances @ design.T + draws.sigma.to_numpy()[:, None, None] ** 2 * np.eye(
            len(rows)
        )
        squares = (errors * np.linalg.solve(cov, errors[..., None])[..., 0]).sum(axis=1)
        expected = logsumexp(-(squares + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2, b=1 / len(draws))
        assert table.loc[str(level), ["elpd", "p"]].sum() == pytest.approx(expected, abs=0.05)


@pytest.mark.filterwarnings("ignore:(?s).*separat")
def test_logistic_group_matches_quadrature_and_unpooled_prior_warns():
    rows = mixlang.design(g=4, trial=60)
    rows["y"] = (rows.trial <= np.array([60, 45, 20, 2])[rows.g - 1]).astype(int)
    source = "y[i] ~ Bernoulli(logistic(a + u[g[i]]))\nu[.] ~ N(0, 2)\na ~ N(1, 0.001)"
    with pytest.warns(MixlangWarning, match="`u` is not pooled"):
        table = mixlang.Model(source).fit(rows, seed=1, chains=2).kfold(2, by="g").pointwise
    z = np.linspace(-8, 8, 4001)
    p = expit(1 + 2 * z)
    expected = [
        np.log(np.trapezoid(p**k * (1 - p) ** (60 - k) * stats.norm.pdf(z), z)) for k in (60, 45, 20, 2)
    ]
    assert table["elpd"].tolist() == pytest.approx(expected, abs=0.03)


def test_ten_folds_agree_with_closed_form_loo():
    data = simulate_weights()
    residuals, leverages, sigma = fit_least_squares(data)
    expected = stats.norm.logpdf(residuals / (1 - leverages), scale=sigma / np.sqrt(1 - leverages)).sum()
    fit = mixlang.Model(LINEAR_MODEL).fit(data, seed=1, progress=False)
    assert fit.kfold(progress=False).elpd == pytest.approx(expected, abs=4)


def test_comparison_requires_the_same_units(data, fit, results):
    for other in (None, "room"):
        with pytest.raises(MixlangError, match="leave out different units"):
            mixlang.loo_compare([results["g"], results[other]])
    simple = mixlang.Model("y[i] ~ N(m, 3)\nm ~ N(0, 5)").fit(data, seed=1, chains=2)
    with pytest.raises(MixlangError, match="hold different rows"):
        mixlang.loo_compare([results["g"], simple.kfold(2, by="g", data=data.assign(g=np.roll(data.g, 1)))])
    with pytest.raises(MixlangError, match="different levels"):
        mixlang.loo_compare([results["g"], simple.kfold(2, by="g", data=data.assign(g=data.half))])
    with pytest.warns(MixlangWarning, match="numbers of folds differ"):
        mixlang.loo_compare([results[None], simple])

    same = simple.kfold(3, by="g", data=data)
    assert same.pointwise["fold"].equals(results["g"].pointwise["fold"])
    differences = same.pointwise["elpd"] - results["g"].pointwise["elpd"]
    table = mixlang.loo_compare([results["g"], same])
    assert table["se_diff"].max() == pytest.approx(differences.std() * 6**0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1}, "`k`"),
        ({"by": "half"}, "no column `half`"),
        ({"by": "g", "data": {"g": [1, 2]}}, "has 2 rows"),
        ({"data": {"g": [1, 2]}}, "only supplies"),
        ({"executor": "dask"}, "`executor` must be an Executor, got str"),
    ],
)
def test_invalid_options_are_rejected(fit, options, message):
    with pytest.raises(MixlangError, match=message):
        fit.kfold(**options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("y[i] ~ N(a + g, 2)\nfactor g\na, g ~ N(0, 5)", "coded factor"),
        ("y[i] ~ N(a[g[i]], 2)\na[.] ~ flat()", "prior is flat"),
    ],
)
def test_unpredictable_levels_are_rejected(data, source, message):
    with pytest.raises(MixlangError, match=message):
        mixlang.Model(source).fit(data, seed=1, chains=2).kfold(by="g")


@pytest.mark.parametrize("by", ["g", "room", "row"])
def test_batched_units_of_unequal_size_match_the_closed_form(by):
    """The units differ in their slots, and those of `room` and `row` share unobserved levels."""
    rng = np.random.default_rng(3)
    rows = mixlang.design(g=40, room=2, item=2, nested={"room": "g"}).sample(120, random_state=3)
    rows = rows.assign(x=rng.normal(size=120), y=rng.normal(0, 2, 120), row=np.arange(120))
    source = """
        y[i] ~ N(a[room[i]] + b[g[i]] * x[i], 1)
        a[j] ~ N(s[g[j]], 0.7)
        s[.] ~ N(0, 1.5)
        b[.] ~ N(0, 0.5)"""
    model = mixlang.Model(source).build_checked_model(rows)
    units = list(rows.groupby(by).indices.values())
    (fold,) = build_folds(model, [units])
    draws = {name: np.zeros((2000, *model.get_shape(name))) for name in model.parameters}

    scores, errors = compute_log_scores(model, draws, fold, rng)

    cov = np.eye(120) + 0.7**2 * build_same_level_matrix(rows.room)
    cov += build_same_level_matrix(rows.g) * (1.5**2 + 0.5**2 * np.outer(rows.x, rows.x))
    expected = [stats.multivariate_normal(cov=cov[np.ix_(u, u)]).logpdf(rows.y.to_numpy()[u]) for u in units]
    assert (np.abs(scores - expected) < 6 * errors).all()
    assert errors.max() <= 0.02
