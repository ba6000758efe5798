"""Thresholds, mixtures, decisions, intervals and links in formulas, on simulated data."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mixlang import Model, formula, prior
from mixlang.backends.pymc.model import export_model
from mixlang.backends.pytensor.log_density import build_log_prior
from mixlang.codegen import evaluate_tensors
from mixlang.common.errors import MixlangError
from mixlang.common.tensors import make_constant
from tests.distributions.test_brms_families import compute_model_log_likelihood
from tests.formulas.simulated import FRAME, check_formula, expand_to_text

MIXTURE = {
    "family": "mixture(gaussian, gaussian)",
    "priors": [
        prior("normal(0, 1)", "Intercept", dpar="mu1"),
        prior("student_t(3, 1, 2)", "Intercept", dpar="mu2"),
        *(prior("normal(0, 1)", "b", dpar=dpar) for dpar in ("mu1", "mu2")),
    ],
}
MIXTURE_VALUES = {"Intercept_mu1": 2.0, "Intercept_mu2": 0.5, "x_mu1": -1.0, "x_mu2": 0.3}
MIXTURE_VALUES |= {"sigma1": 9.0, "sigma2": 20.0, "theta": [0.3, 0.7]}


@pytest.mark.parametrize("response", ["hit", "A", "x > 2"])
def test_binomial_without_trials_is_bernoulli(response):
    actual = expand_to_text(f"{response} ~ z", family='binomial("probit")')
    assert actual == expand_to_text(f"{response} ~ z", family='bernoulli("probit")')


@pytest.mark.parametrize(
    ("text", "family", "message"),
    [
        ("I(2 * hit) ~ x", "binomial", "number of trials"),
        ("C ~ x", "binomial", "number of trials"),
        ("rating ~ cs(x)", "cumulative", "not supported for the family"),
        ("rating ~ x + cs(x)", "sratio", "common effect"),
        ("rating ~ (cs(1) | g)", "acat", "group term"),
        ("rating | thres(gr=A) ~ cs(x)", "acat", "by group"),
        ("rating | thres(2) ~ x", "cumulative", "number of thresholds"),
        ("rt | dec(A) ~ x", "wiener", "not a valid `dec"),
        ("rt | dec(rating) ~ x", "wiener", "must be 0 or 1"),
        ("cbind(share, x) ~ z", "dirichlet", "sum of the shares|below 1"),
        ("x | cens(I(2 * hit), share) ~ z", "weibull", "censoring interval"),
        ("share | trunc(lb=0) ~ z", "von_mises", "not supported for the family"),
        ("y ~ 0 + x", "mixture(gaussian, gaussian)", "order of their intercepts"),
        ("y ~ x", "mixture(gaussian)", "2 to 9"),
        ("k ~ x", "mixture(gaussian, poisson)", "counts with continuous"),
        ("y ~ x", 'gaussian(link_sigma="logit")', "link_sigma `logit`"),
        ("y ~ x", "gaussian(" * 300 + ")" * 300, "Cannot read"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_model_is_rejected(text, family, message):
    with pytest.raises(MixlangError, match=message):
        check_formula(text, family=family)


@pytest.mark.parametrize("family", ["sratio", 'cumulative(threshold="equidistant")'])
def test_threshold_priors_are_centered(family):
    (shift,) = filter(None, (item.shift for item in check_formula("rating ~ x", family=family).priors))
    assert shift.terms[0].column.value == pytest.approx(-FRAME.x.mean())


@pytest.mark.parametrize("family", ["sratio", "cumulative"])
def test_one_threshold_has_its_own_centered_prior(family):
    priors = [prior("normal(1, 0.5)", "Intercept", coef="2"), prior("normal(0, 3)", "Intercept")]
    model = check_formula("rating ~ x", family=family, priors=priors)
    thresholds = np.array([-1, 0.5, 2])
    values = {f"Intercept_{k + 1}": value for k, value in enumerate(thresholds)} | {"x": 0.4}
    selected = [item for item in model.priors if item.names != ("x",)]
    logp = build_log_prior(selected, model, {name: make_constant(value) for name, value in values.items()})
    expected = stats.norm.logpdf(thresholds - 0.4 * FRAME.x.mean(), [0, 1, 0], [3, 0.5, 3]).sum()
    assert evaluate_tensors([logp], {})[0] == pytest.approx(expected)


def test_specific_effects_move_each_threshold():
    model = check_formula("rating ~ cs(x)", family="sratio")
    thresholds, effects = np.array([1, -0.5, 0.2]), np.array([0.3, -0.6, 0.1])
    stop = np.c_[stats.logistic.cdf(thresholds - np.outer(FRAME.x, effects)), np.ones(len(FRAME))]
    reached = np.cumprod(np.c_[np.ones(len(FRAME)), 1 - stop[:, :-1]], axis=1)
    expected = np.log(stop * reached)[np.arange(len(FRAME)), FRAME.rating - 1]
    actual = compute_model_log_likelihood(model, {"Intercept": thresholds, "bcs_x": effects})
    assert_allclose(actual, expected)


def test_each_group_has_its_own_number_of_thresholds():
    frame = FRAME.assign(rating=np.where(FRAME.A == "a", FRAME.rating.clip(upper=3), FRAME.rating))
    model = check_formula("rating | thres(gr=A) ~ x", frame, family='cumulative("probit")')
    values = {"Intercept_a": [-1, 0.5], "Intercept_c": [0, 1, 3], "x": 0.4}
    cutpoints = [[-np.inf, *values[f"Intercept_{level}"], np.inf] for level in frame.A]
    expected = [
        np.diff(stats.norm.cdf(row, 0.4 * x))[rating - 1]
        for row, x, rating in zip(cutpoints, frame.x, frame.rating, strict=True)
    ]
    assert_allclose(compute_model_log_likelihood(model, values), np.log(expected))


def test_hurdle_category_is_zero_even_if_no_row_has_it():
    model = check_formula("rating ~ 1", family="hurdle_cumulative")
    assert model.likelihoods[0].categories == tuple("01234")
    expected = 0.8 * np.diff(stats.logistic.cdf([-np.inf, -1, 0, 2, np.inf]))[FRAME.rating - 1]
    assert_allclose(
        compute_model_log_likelihood(model, {"Intercept": [-1, 0, 2], "hu": 0.2}), np.log(expected)
    )


def test_upper_limit_may_be_missing_outside_intervals():
    frame = pd.DataFrame({"y": [0, 2, 3, 4], "upper": [1, None, np.inf, 6]})
    frame["status"] = ["interval", "none", "right", "interval"]
    model = check_formula("y | cens(status, upper) ~ 1", frame, family="exponential", missing="drop")
    expected = [np.log1p(-np.exp(-1)), -2, -3, np.log(np.exp(-4) - np.exp(-6))]
    assert_allclose(compute_model_log_likelihood(model, {"Intercept": 0}), expected)


def test_mixture_orders_its_centered_intercepts_in_both_backends():
    model = check_formula("y ~ x", **MIXTURE)
    (ordered,) = (item for item in model.priors if item.ordered)

    def compute_log_prior(values):
        tensors = {name: make_constant(value) for name, value in values.items()}
        return evaluate_tensors([build_log_prior([ordered], model, tensors)], {})[0]

    mean = FRAME.x.mean()
    expected = stats.norm.logpdf(2 - mean) + stats.t.logpdf(0.5 + 0.3 * mean, 3, 1, 2)
    assert compute_log_prior(MIXTURE_VALUES) == pytest.approx(expected)
    assert compute_log_prior(MIXTURE_VALUES | {"x_mu1": 0.0}) == -np.inf
    export = export_model(model)
    name = export.free_names[model.priors.index(ordered)]
    point = export.convert_point({key: np.array(value) for key, value in MIXTURE_VALUES.items()})
    assert evaluate_pymc_logp(export.model[name], point[name]) == pytest.approx(expected)


def evaluate_pymc_logp(variable, value):
    return pm.logp(variable, value).eval(mode="FAST_COMPILE")


def test_prior_draws_of_ordered_members_are_those_of_rejection():
    fit = formula("y ~ x", FRAME, **MIXTURE).fit(FRAME, prior_only=True, chains=2, seed=1, progress=False)
    draws, rng = fit.parameters(summary=False), np.random.default_rng(2)
    first, second = rng.normal(size=20_000), 1 + 2 * rng.standard_t(3, 20_000)
    for dpar, reference in (("mu1", first), ("mu2", second)):
        centered = draws[f"Intercept_{dpar}"] + FRAME.x.mean() * draws[f"x_{dpar}"]
        assert stats.ks_2samp(centered, reference[first < second]).pvalue > 1e-3


def test_sampler_draws_ordered_centered_members_from_their_posterior():
    source = """
        y[i] ~ N(a + b * x[i], 1)
        z[i] ~ N(c + d * x[i], 1)
        ordered(centered(a), centered(c)) ~ [N(0, 1), N(0.5, 2)]
        b, d ~ N(0, 1)
    """
    frame = pd.DataFrame({"x": [1.0, 2, 6], "y": [0.5, -1, 1], "z": [0.2, 0.1, -1]})
    draws = Model(source).fit(frame, chains=2, seed=1, progress=False).parameters(summary=False)
    rng = np.random.default_rng(1)  # the centred intercepts have conjugate normal posteriors
    first = rng.normal(frame.y.sum() / 4, 4**-0.5, 100_000)
    second = rng.normal((frame.z.sum() + 0.125) / 3.25, 3.25**-0.5, 100_000)
    for actual, reference in ((draws["a"] + 3 * draws["b"], first), (draws["c"] + 3 * draws["d"], second)):
        assert actual.mean() == pytest.approx(reference[first < second].mean(), abs=4 * 0.5 / np.sqrt(500))


@pytest.mark.parametrize(
    ("text", "family", "values"),
    [
        ("rt | dec(hit) ~ x", "wiener", {"Intercept": 0.1, "x": 0.2, "bs": 90, "ndt": 1e-4, "bias": 0.4}),
        ("x ~ z", "cox", {"Intercept": 0.1, "z": 0.01, "sbhaz": [0.1, 0.3, 0.15, 0.25, 0.2]}),
        ("rating ~ cs(x)", "acat", {"Intercept": [1, 0, 2], "bcs_x": [0.1, 0.2, -0.1]}),
    ],
)
def test_pymc_has_the_same_log_likelihood(text, family, values):
    model = check_formula(text, family=family)
    export = export_model(model)
    ((name, observed),) = export.observed_values.items()
    point = export.convert_point({key: np.array(value, float) for key, value in values.items()})
    logp = pm.logp(export.model[name], observed)
    actual = logp.eval({export.model[key]: value for key, value in point.items()}, mode="FAST_COMPILE")
    assert_allclose(actual, compute_model_log_likelihood(model, values))


@pytest.mark.filterwarnings("ignore::mixlang.common.errors.MixlangWarning")
def test_chains_start_inside_the_range_of_an_identity_link():
    model = formula("k | trials(n) ~ x + z + (1 | g)", FRAME, family='binomial("identity")')
    fit = model.fit(FRAME, chains=2, warmup=200, draws=200, seed=1, progress=False)
    assert fit.fitted().Estimate.mean() == pytest.approx(FRAME.k.mean(), rel=0.15)
