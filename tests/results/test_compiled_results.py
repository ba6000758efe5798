"""Large results, which run as compiled kernels, equal those that NumPy computes."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from mixlang import MixlangError
from mixlang.common import parallel
from mixlang.results import row_blocks
from mixlang.results.criteria.psis import compute_psis_loo
from mixlang.results.prediction.request import prepare_prediction
from mixlang.results.summary_table import LazyBlocks, summarize_blocks
from tests.results.synthetic_fits import CHAINS, DRAWS, LINE, SLOPES, make_synthetic_fit, simulate_study

ETA = "eta[i] = a + b * x[i] + u[S[i]]\nu[.] ~ N(0, 1)\na, b ~ N(0, 1)\ns ~ Exp(1)\n"
LIKELIHOODS = [
    "y[i] ~ StudentT(4 + s, eta[i], s)",
    "positive[i] ~ ShiftedLogNormal(eta[i], s, s / 100)",
    "positive[i] ~ Gamma(4 * s, exp(eta[i]))",
    "positive[i] ~ Weibull(4 * s, exp(eta[i]))",
    "binary[i] ~ Bernoulli(Phi(s * eta[i]))",
    "count[i] ~ Binomial(trials[i], logistic(s * eta[i]))",
    "count[i] ~ NegBinomial(exp(eta[i]), 4 * s)",
    "count[i] ~ ZeroInflated(logistic(s), Poisson(exp(eta[i])))",
    "count[i] ~ Hurdle(logistic(s), Poisson(exp(eta[i])))",
    "rating[i] ~ OrderedProbit(eta[i], [-1, s])",
    "rating[i] ~ Categorical(softmax(0, eta[i], s * eta[i]))",
    "y[i] ~ Gumbel(eta[i], s)",
    "count[i] ~ Hurdle(logistic(s), NegBinomial(exp(eta[i]), s))",
    "count[i] ~ Hurdle(logistic(s), Binomial(trials[i], logistic(eta[i] - 7)))",
    "positive[i] ~ N(eta[i] - 2, s) T[0, ]",
    "positive[i] ~ LogNormal(eta[i], s) T[0.05 * binary[i], 1e9 * trials[i]]",
    "y[i] ~ Censored(StudentT(4 + s, eta[i], s), right=binary[i])",
]


def make_fit(source):
    data = simulate_study()
    rng = np.random.default_rng(1)
    columns = {"count": rng.poisson(2, len(data)), "rating": rng.integers(1, 4, len(data)), "trials": 20}
    return make_synthetic_fit(
        source, data.assign(positive=0.1 + np.exp(data.y), binary=1 * (data.y > 0), **columns)
    )


@pytest.fixture
def enable_compilation(monkeypatch):
    return lambda: monkeypatch.setattr(row_blocks, "MIN_COMPILED_VALUES", 0)


@pytest.mark.parametrize(
    "source", [SLOPES, *(ETA + line for line in LIKELIHOODS)], ids=["slopes", *LIKELIHOODS]
)
def test_compiled_results_equal_numpy(source, enable_compilation):
    def compute_results():
        fit = make_fit(source)
        return [fit.log_lik(), fit.fitted(), fit.residuals(), fit.posterior_predict()]

    *expected, expected_draws = compute_results()
    enable_compilation()
    *actual, draws = compute_results()

    for a, b in zip(actual, expected, strict=True):
        pd.testing.assert_frame_equal(a, b, rtol=1e-10, atol=1e-12)
    for limits in np.quantile(expected_draws, [0.1, 0.5, 0.9], axis=0):
        differences = (draws <= limits).mean() - (expected_draws <= limits).mean()
        assert abs(differences.mean()) < 4 * np.sqrt(0.5 / draws.size) + 1 / len(draws)
        assert differences.abs().max() < 5 * np.sqrt(0.5 / len(draws))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("distribution", "reference"),
    [
        ("Hurdle(0.3, Poisson(a[i]))", stats.poisson(0.02)),
        ("Hurdle(0.3, Poisson(200 * a[i]))", stats.poisson(4)),
        ("Hurdle(0.3, NegBinomial(200 * a[i], 0.5))", stats.nbinom(0.5, 0.5 / 4.5)),
        ("Hurdle(0.3, Binomial(3, a[i]))", stats.binom(3, 0.02)),  # a kernel leaves some of these to NumPy
    ],
)
def test_hurdle_draws_follow_scipy(distribution, reference, is_compiled, enable_compilation):
    data = pd.DataFrame({"y": [0, 1] * 50, "x": np.arange(100)})
    source = f"y[i] ~ {distribution}\na[i] = 0.02 + 1e-12 * b * x[i]\nb ~ Uniform(0, 1)"
    if is_compiled:
        enable_compilation()

    draws = make_synthetic_fit(source, data).posterior_predict().to_numpy().ravel()

    for count in (0, 1, 2, 5):
        probability = 0.7 * reference.sf(count) / reference.sf(0)
        assert stats.binomtest(int((draws > count).sum()), len(draws), probability).pvalue > 1e-6


def test_multivariate_draws_have_their_covariance(enable_compilation):
    def whiten_errors():
        fit = make_fit(
            ETA
            + "[y[i], positive[i]] ~ MVNormal([eta[i], s * x[i]], diag(s, 2) * R * diag(s, 2))\nR ~ LKJ(1)"
        )
        errors = (fit.posterior_predict() - fit.posterior_epred()).to_numpy().reshape(CHAINS * DRAWS, -1, 2)
        z = errors / np.column_stack([fit.posterior.draws["s"], np.full(len(errors), 2)])[:, None]
        correlation = fit.posterior.draws["R"][:, 0, 1, None]
        return z[..., 0], (z[..., 1] - correlation * z[..., 0]) / np.sqrt(1 - correlation**2)

    enable_compilation()
    first, second = whiten_errors()

    for values in (first, second, (first + second) / np.sqrt(2)):
        assert stats.kstest(values.ravel(), "norm").pvalue > 1e-6


def test_many_columns_equal_numpy(enable_compilation):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40, 21)), columns=["y", *(f"x{k}" for k in range(20))])
    names = [f"b{k}" for k in range(20)]
    terms = " + ".join(f"b{k} * x{k}[i]" for k in range(20))
    fit = make_synthetic_fit(f"y[i] ~ N({terms}, 9)\n{', '.join(names)} ~ N(0, 1)", data)
    expected = fit.fitted()

    enable_compilation()

    pd.testing.assert_frame_equal(fit.fitted(), expected, rtol=1e-11)


def test_predictions_do_not_depend_on_blocks_or_threads(enable_compilation, monkeypatch):
    enable_compilation()
    fit = make_fit(LINE)
    request = prepare_prediction(fit.checked_model, fit.posterior)
    assert request.kernels.draw_outcomes(np.random.default_rng, 0, request.axis_data) is not None
    expected = fit.posterior_predict()

    monkeypatch.setattr(row_blocks, "VALUES_PER_COMPILED_BLOCK", 7 * CHAINS * DRAWS)
    monkeypatch.setattr(parallel, "MAX_THREADS", 1)

    pd.testing.assert_frame_equal(fit.posterior_predict(), expected, check_exact=True)
    np.testing.assert_allclose(fit.predict()["Q97.5"], expected.quantile(0.975), rtol=1e-12)
    assert not np.allclose(fit.posterior_predict(seed=99), expected)


def test_argument_out_of_range_is_still_an_error(enable_compilation):
    enable_compilation()
    fit = make_fit("y[i] ~ N(0, b * positive[i])\nb ~ Exp(1)")

    with pytest.raises(MixlangError, match="must be positive"):
        fit.predict({"positive": [1, -100]})


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
@pytest.mark.parametrize("method", ["loo", "waic"])
def test_criteria_equal_numpy_and_reject_infinite_rows(method, enable_compilation):
    expected = getattr(make_fit(LINE), method)().pointwise
    enable_compilation()

    pd.testing.assert_frame_equal(getattr(make_fit(LINE), method)().pointwise, expected, rtol=1e-8)
    with pytest.raises(MixlangError, match="not finite"):
        getattr(make_fit(ETA + "positive[i] ~ ShiftedLogNormal(eta[i], 1, s)"), method)()


@pytest.mark.parametrize(("chain_count", "length"), [(4, 1000), (3, 101)])
def test_compiled_psis_equals_numpy(chain_count, length):
    rng = np.random.default_rng(length)
    noise = rng.normal(size=(8, chain_count * length))
    series = [signal.lfilter([1], [1, -phi], noise) for phi in (-0.5, 0, 0.7, 0.9, 0.99)]
    log_lik = np.vstack([*series, *(-scale * noise**2 for scale in (0, 1e-12, 0.5, 10, 300)), noise.round()])

    actual = compute_psis_loo(log_lik, chain_count, is_compiled=True)

    for name, expected in vars(compute_psis_loo(log_lik, chain_count)).items():
        # The autocorrelations of a row that varies by 1e-12 are mostly rounding error.
        is_stable = np.ptp(log_lik, axis=1) > 1e-6 if name in ("ess", "r_eff") else slice(None)
        np.testing.assert_allclose(
            getattr(actual, name)[is_stable], expected[is_stable], 1e-7, 1e-8, err_msg=name
        )


@pytest.mark.parametrize("probs", [(0.025, 0.975), (0, 0.1, 1), (0.5,), ()])
def test_compiled_summary_equals_a_full_sort(probs):
    rng = np.random.default_rng(0)
    size = (1003, 6)
    draws = np.hstack(
        [1e6 + rng.normal(size=size), rng.poisson(0.1, size), np.exp(30 * rng.normal(size=size))]
    )
    draws[:, 0], draws[5, 1], draws[7, 2], draws[9, 3] = 0.1, np.nan, np.inf, -np.inf
    labels = list(map(str, range(draws.shape[1])))

    actual = summarize_blocks(LazyBlocks(lambda function: [function(draws)], True), labels, probs=probs)

    pd.testing.assert_frame_equal(actual, summarize_blocks([draws], labels, probs=probs), rtol=1e-12, atol=0)


@pytest.mark.parametrize("options", [{}, {"dpar": "hu"}, {"scale": "linear"}], ids=str)
@pytest.mark.parametrize("target", ["population", "typical", "given"])
def test_compiled_effects_over_many_blocks_equal_numpy(target, options, enable_compilation, monkeypatch):
    source = (
        "count[i] ~ Hurdle(hu[i], Poisson(exp(eta[i])))\nlogit(hu[i]) = s * x[i] + v[S[i]]\nv[.] ~ N(0, s)\n"
    )
    fit = make_fit(ETA + source)
    grid = {"x": np.linspace(-2, 2, 9), "S": [*"ppq"] * 3, "cell": [*"abbabbaab"]}
    arguments = {"newdata": grid, "weights": np.arange(1, 10), "target": target, "ndraws": 101, **options}
    expected = fit.slopes("x", "cell", **arguments)

    enable_compilation()
    for name in ("VALUES_PER_BLOCK", "VALUES_PER_COMPILED_BLOCK"):
        monkeypatch.setattr(row_blocks, name, 4 * 101)

    pd.testing.assert_frame_equal(fit.slopes("x", "cell", **arguments), expected, rtol=1e-6)


@pytest.mark.parametrize("line", [LIKELIHOODS[4], LIKELIHOODS[6], LIKELIHOODS[9]])
def test_compiled_analyses_equal_numpy(line, enable_compilation):
    def compute_results():
        fit, grid = make_fit(ETA + line), {"x": np.linspace(-2, 2, 9), "S": ["p"] * 9}
        means = [fit.marginal_means(newdata=grid, target=target) for target in ("population", "given")]
        return [*means, fit.multilevel_R2(), fit.loo_R2(), fit.bayes_R2()]

    expected = compute_results()
    enable_compilation()

    for actual, table in zip(compute_results(), expected, strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(actual), pd.DataFrame(table), rtol=1e-8)
