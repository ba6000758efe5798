"""Models with bases: their densities, fits, predictions, files and errors. The data is simulated."""

from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import gamma, kv

import mixlang
from mixlang.backends.pymc.centering import create_constants
from mixlang.backends.pytensor.log_density import build_log_prior
from mixlang.codegen import evaluate_tensors
from mixlang.ir.evaluate import evaluate_expression

FORMAT_2 = Path(__file__).parents[1] / "storage" / "format_2.nc"
KERNELS = {"exp_quad": np.inf, "matern52": 2.5, "matern32": 1.5, "exponential": 0.5}
TERMS = [
    "s(x) + s(z, bs='cr', k=5) + s(w, bs='cc', k=5)",
    "g + s(x, by=g, k=4) + s(z, by=w, k=4)",
    "s(x, z, k=8) + s(g, bs='re')",
    "s(x, g, bs='fs', k=4) + t2(z, w, k=3)",
    "gp(x, k=6, by=g) + gp(z, w, k=3, iso=FALSE) + gp(o)",
    "mo(o) * g + (mo(o) | h)",
    "poly(x, 2) * g + ns(z, df=3) + (bs(w, df=3) || h)",
]


def simulate_data(row_count=60):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({name: rng.uniform(0, 3, row_count) for name in "xzw"})
    data["o"], data["g"], data["h"] = (
        rng.integers(1, 5, row_count),
        rng.choice(list("abc"), row_count),
        data.index % 5,
    )
    return data.assign(y=np.sin(2 * data["x"]) + rng.normal(0, 0.3, row_count))


DATA = simulate_data()


@cache
def draw_prior(term):
    return mixlang.formula(f"y ~ {term}", DATA).fit(
        prior_only=True, chains=1, draws=20, seed=1, progress=False
    )


def compute_kernel(distances, smoothness):
    if np.isinf(smoothness):
        return np.exp(-(distances**2) / 2)
    radius = np.sqrt(2 * smoothness) * distances + 1e-12
    return 2 ** (1 - smoothness) / gamma(smoothness) * radius**smoothness * kv(smoothness, radius)


def check_process(arguments, inputs="x[i]", data=DATA):
    source = f"y[i] ~ N(f({inputs}), s)\nf(.) ~ GP(scale=0, {arguments})\ns ~ Exp(1)"
    return mixlang.Model(source).build_checked_model(data)


@pytest.mark.parametrize("term", TERMS)
def test_predictions_do_not_depend_on_the_other_rows_or_on_saving(term, tmp_path):
    fit, rows = draw_prior(term), np.random.default_rng(0).permutation(len(DATA))[:7]
    expected = np.asarray(fit.posterior_epred())[:, rows]
    fit.save(tmp_path / "fit.nc")
    for source in (fit, mixlang.load(tmp_path / "fit.nc")):
        np.testing.assert_allclose(source.posterior_epred(DATA.iloc[rows]), expected, rtol=1e-8, atol=1e-8)
    with h5py.File(tmp_path / "fit.nc") as file:
        assert file.attrs["mixlang_format"] == 2


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
def test_format_2_file_loads():
    """format_2.nc is a short fit of simulated data, and format_2.csv what it gave. Never write them again."""
    expected = pd.read_csv(FORMAT_2.with_suffix(".csv"))
    np.testing.assert_allclose(
        mixlang.load(FORMAT_2).fitted(expected)["Estimate"], expected["fitted"], rtol=1e-8
    )


@pytest.mark.parametrize(("kernel", "smoothness"), KERNELS.items())
def test_the_exact_density_is_the_multivariate_normal(kernel, smoothness):
    model = check_process(f'sd=2, length=[0.3, 0.6], kernel="{kernel}"', "x[i], z[i]", DATA[:12])
    points = np.unique(DATA[["x", "z"]][:12], axis=0) / [0.3, 0.6]
    covariance = 4 * compute_kernel(np.linalg.norm(points[:, None] - points, axis=-1), smoothness)
    values = np.random.default_rng(0).multivariate_normal(np.zeros(12), covariance)
    (actual,) = evaluate_tensors(
        [build_log_prior(model.priors[-1:], model, create_constants(model, {"f": values}))], {}
    )
    assert actual == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(values), abs=1e-4)


@pytest.mark.parametrize(("kernel", "smoothness"), KERNELS.items())
@pytest.mark.parametrize(("inputs", "size", "tolerance"), [(["x"], 300, 0.02), (["x", "z"], 40, 0.15)])
def test_the_hilbert_covariance_approaches_the_kernel(kernel, smoothness, inputs, size, tolerance):
    arguments = f'sd=2, length=0.9, kernel="{kernel}", k={size}, c=1.5'
    model = check_process(arguments, ", ".join(f"{name}[i]" for name in inputs), DATA[:10])
    sds = evaluate_expression(model.priors[-1].distribution.scale, model.design.get_axis_data("f_basis"), {})
    terms = model.likelihoods[0].distribution.location.terms
    factor = sds * np.column_stack([model.design.rows.values[term.column.key] for term in terms])
    points = DATA[inputs][:10].to_numpy() / 0.9
    expected = compute_kernel(np.linalg.norm(points[:, None] - points, axis=-1), smoothness)
    # The rough kernel converges slowly, and the others at once.
    np.testing.assert_allclose(factor @ factor.T / 4, expected, atol=tolerance if smoothness < 1 else 0.02)


@pytest.mark.parametrize("options", ["", ", k=12"])
def test_the_posterior_of_a_process_agrees_with_numerical_integration(options):
    data = DATA[:14]
    source = f"y[i] ~ N(f(x[i]), 0.3)\nf(.) ~ GP(sd=1, length=l, scale=0{options})\nl ~ LogNormal(-0.5, 0.3)"
    fit = mixlang.Model(source).fit(data, chains=2, warmup=300, draws=500, seed=1, progress=False)
    lengths, distances = np.linspace(0.1, 2, 100), np.abs(np.subtract.outer(*[data["x"].to_numpy()] * 2))
    covariances = (compute_kernel(distances / length, np.inf) + 0.09 * np.eye(14) for length in lengths)
    weights = [stats.multivariate_normal(cov=covariance).pdf(data["y"]) for covariance in covariances]
    expected = np.average(lengths, weights=weights * stats.lognorm(0.3, scale=np.exp(-0.5)).pdf(lengths))
    assert not fit.posterior.stats["diverging"].any()
    assert fit.draws()["l"].mean() == pytest.approx(
        expected, abs=4 * fit.diagnostics().parameters.loc["l", "MCSE"]
    )


def test_a_smooth_recovers_its_curve_and_slope():
    fit = mixlang.formula("y ~ s(x)", simulate_data(300)).fit(
        chains=2, warmup=300, draws=500, seed=1, progress=False
    )
    assert fit.diagnostics().ok
    x = np.linspace(0.2, 2.8, 9)
    curve = fit.fitted(pd.DataFrame({"x": x}))
    assert (np.abs(curve["Estimate"] - np.sin(2 * x)) < 4 * curve["Est.Error"]).all()
    slope = fit.slopes("x", at={"x": 1.5}).iloc[0]
    assert slope["Estimate"] == pytest.approx(2 * np.cos(3), abs=4 * slope["Est.Error"])


def test_a_monotonic_effect_is_the_mean_step_times_the_cumulative_simplex():
    fit = draw_prior("mo(o)")
    draws = fit.posterior.draws
    steps = np.cumsum(np.pad(draws["simo_moo1"], ((0, 0), (1, 0))), axis=1)
    expected = draws["Intercept"][:, None] + 3 * draws["moo"][:, None] * steps
    np.testing.assert_allclose(fit.posterior_epred(pd.DataFrame({"o": [1, 2, 3, 4]})), expected)


def test_results_report_each_kind_in_its_section_under_the_names_of_brms():
    fit = draw_prior("s(x) + gp(z, k=5) + mo(o)")
    sections = {title: list(table.index) for title, table in fit.summary().functions.items()}
    assert sections == {
        "Smooths": ["sds_sx_1"],
        "Gaussian processes": ["sdgp_gpz", "lscale_gpz"],
        "Monotonic effects": ["simo_moo1[1]", "simo_moo1[2]", "simo_moo1[3]"],
    }
    assert set(fit.fixef().index) == {"Intercept", "sx_1", "moo"} and not fit.ranef()
    estimates = fit.hypothesis(["bs_sx_1 > 0", "bsp_moo > 0"])["Estimate"]
    np.testing.assert_allclose(estimates, fit.fixef().loc[["sx_1", "moo"], "Estimate"])


def test_orthogonal_polynomials_give_the_least_squares_fit():
    fit = mixlang.formula("y ~ poly(x, 3)", DATA).fit_ml()
    x = np.array([-1.0, 1.3, 5.0])
    expected = np.polyval(np.polyfit(DATA["x"], DATA["y"], 3), x)
    np.testing.assert_allclose(fit.fitted(pd.DataFrame({"x": x}))["Estimate"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("s(o)", "`k=10` needs 10 distinct values of `o`, but the fitted rows have 4"),
        ("s(x, k=2)", "`k` must be an integer from 3"),
        ("s(x, bs='ps')", '`basis` must be "tp"'),
        ("s(x, m=1)", "`m` must be 2 unless"),
        ("s(g)", "`g` is a factor, where this basis needs a number"),
        ("s(x):g", "cannot be in an interaction"),
        ("(s(x) | g)", "cannot be in an interaction or a group term"),
        ("log(s(x))", "inside a function"),
        ("te(x, z)", "t2"),
        ("mo(g)", "no order"),
        ("mo(x)", "must be integers"),
        ("(mo(o) | g)", "is no population term"),
        ("gp(x, k=100, cov='periodic')", "`kernel` must be"),
        ("gp(x, z, k=100)", "10,000 columns"),
        ("poly(o, 4)", "needs 5 distinct values"),
        ("ns(x, knots=7)", "must lie strictly between"),
    ],
)
def test_an_invalid_term_is_rejected(term, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        mixlang.formula(f"y ~ {term}", DATA).check()


def test_a_large_exact_process_is_rejected_with_the_approximation():
    with pytest.raises(mixlang.MixlangError, match=r"(?s)at most 200 distinct points, got 201.*Hilbert"):
        mixlang.formula("y ~ gp(x)", simulate_data(201))


@pytest.mark.parametrize(
    ("term", "change", "message"),
    [
        ("mo(o)", {"o": 5}, "outside the range"),
        ("gp(x, k=5)", {"x": 6}, "outside the domain"),
        ("s(x, by=g, k=4)", {"g": "d"}, "a level that the fitted data did not have"),
    ],
)
def test_new_data_outside_a_basis_is_rejected(term, change, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        draw_prior(term).fitted(DATA[:2].assign(**change))


@pytest.mark.parametrize(
    ("mean", "prior", "message"),
    [
        ("f(x[i])", "Spline(sd=s)", "`slope` of `f.*must have 1 value"),
        ("f(x[i])", "Spline(sd=s, slope=0, knots=3)", "no argument `knots`"),
        ("f(x[i])", "Spline(sd=s, slope=0, k=s)", "must be a literal"),
        ("f(x[i])", "Spline(sd=-1, slope=0)", "must be positive"),
        ("f(x[i])", "N(0, s)", "function's prior is"),
        ("f(x[i]) + f(z[i])", "GP(sd=s, length=1)", "other columns"),
        ("f(x[i], by=g[i])", "GP(sd=s, length=1)", "must select one level"),
        ("f(s)", "GP(sd=s, length=1)", "must be made of data"),
        ("0", "GP(sd=s, length=1)", "no likelihood depends on it"),
    ],
)
def test_an_invalid_function_is_rejected(mean, prior, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        mixlang.Model(f"y[i] ~ N({mean}, s)\nf(.) ~ {prior}\ns ~ Exp(1)").check(DATA)


def test_a_null_monotonic_effect_beside_a_smooth_samples_cleanly():
    fit = mixlang.formula("y ~ s(x, k=4) + mo(h)", DATA).fit(
        chains=2, warmup=400, draws=400, seed=1, progress=False
    )
    assert not fit.posterior.stats["diverging"].any()
    assert fit.posterior.stats["n_steps"].mean() < 30
