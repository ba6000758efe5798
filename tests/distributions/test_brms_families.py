"""Families against values stored from brms, and those that have no SciPy case against their own density."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from mixlang import Model, formula
from mixlang.backends.numpy import build_numpy_distribution
from mixlang.backends.pytensor.log_density import build_log_likelihood
from mixlang.codegen import evaluate_tensors
from mixlang.common.errors import MixlangError
from mixlang.common.tensors import make_constant
from mixlang.distributions.families.cox import evaluate_basis
from mixlang.formulas.families import LINK_TEMPLATES
from mixlang.ir.distributions import CensoredNode, TruncatedNode
from mixlang.ir.expressions import Const, Data
from tests.distributions.cases import make_call
from tests.distributions.test_families import (
    assert_gradient,
    build_distribution,
    compute_log_density,
    draw_values,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BRMS = json.loads(Path(__file__).with_name("brms_values.json").read_text(encoding="utf-8"))
DRAWS = 20_000


def compute_model_log_likelihood(model, values):
    tensors = {name: make_constant(value) for name, value in values.items()}
    return evaluate_tensors([build_log_likelihood(model.likelihoods[0], model.design.rows, tensors)], {})[0]


def check_formula(text, frame, family):
    return formula(text, frame, family=family).build_checked_model(frame)


@pytest.mark.parametrize("case", BRMS["densities"], ids=lambda case: f"{case['family']} {case['link']}")
def test_formula_has_the_log_likelihood_of_brms(case):
    family, args, frame = case["family"], dict(case["args"]), pd.DataFrame({"y": case["y"]})
    mu = args.pop("mu")
    if family == "dirichlet":
        frame = pd.DataFrame([case["y"]] * 2, columns=list("abc"))
        model = check_formula("cbind(a, b, c) ~ 1", frame, family)
        args |= {"Intercept_mub": mu[0], "Intercept_muc": mu[1]}
    elif case["link"]:
        frame["x"] = mu
        model = check_formula(["y ~ offset(x)", "disc ~ 1"], frame, f'{family}("{case["link"]}")')
        args = {"Intercept": args["thresholds"], "Intercept_disc": np.log(args["disc"])}
    else:
        addition = "| cens(status, upper)" * ("cens" in args)
        frame = frame.assign(status=args.pop("cens", 0), upper=args.pop("rcens", 0))
        model = check_formula(f"y {addition} ~ 1", frame, f'{family}("identity")')
        args["Intercept"] = mu
    assert_allclose(compute_model_log_likelihood(model, args), case["log_lik"], rtol=0, atol=1e-8)
    if case["link"]:
        draws = {name: np.array([value]) for name, value in args.items()}
        distribution = build_numpy_distribution(model.likelihoods[0].distribution, model.design.rows, draws)
        assert_allclose(np.log(distribution.mean()[0, 0]), case["log_lik"], rtol=0, atol=1e-8)


@pytest.mark.parametrize("link", BRMS["links"])
def test_inverse_link_equals_that_of_brms(link):
    frame = pd.DataFrame({"y": [0.0, 0.0], "x": [0.3, 1.7]})
    definition = LINK_TEMPLATES[link].format(name="mu[i]", eta="b * x[i]")
    model = Model(f"y[i] ~ N(mu[i], 1)\n{definition}\nb ~ N(0, 1)").build_checked_model(frame)
    assert_allclose(compute_model_log_likelihood(model, {"b": 1}), stats.norm.logpdf(BRMS["links"][link]))


def test_cox_has_the_basis_of_brms():
    frame, weights = pd.DataFrame({"y": BRMS["cox"]["y"], "c": [0, 1] * 6}), [0.1, 0.3, 0.15, 0.25, 0.2]
    hazard, cumulative = (1.5 * np.dot(BRMS["cox"][key], weights) for key in ("hazard", "cumulative"))
    model = check_formula("y | cens(c) ~ 1", frame, "cox")
    actual = compute_model_log_likelihood(model, {"Intercept": np.log(1.5), "sbhaz": weights})
    assert_allclose(actual, (1 - frame.c) * np.log(hazard) - cumulative, rtol=0, atol=1e-8)


COX = make_call("Cox", mu=1.7, weights=(0.1, 0.3, 0.15, 0.25, 0.2), knots=tuple(map(Const, (0.2, 1.5, 4.0))))
SCALAR_CASES = {
    "Cox": (COX, 0.2, 150),
    "truncated Cox": (TruncatedNode(COX, Const(1.0), Const(5.0)), 1, 5),
    "VonMises": (make_call("VonMises", mu=2.5, kappa=3), -np.pi, np.pi),
    "narrow VonMises": (make_call("VonMises", mu=-7, kappa=45), -np.pi, np.pi),
}


@pytest.mark.parametrize(("node", "lower", "upper"), SCALAR_CASES.values(), ids=SCALAR_CASES)
def test_draws_follow_the_density(node, lower, upper):
    grid = np.linspace(lower, upper, 100_001)
    density, y = np.exp(compute_log_density(node, grid)), draw_values(node, DRAWS)
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-5)
    assert stats.kstest(y, lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3
    is_angle = node.display_name == "VonMises"
    moment = integrate.trapezoid((np.exp(1j * grid) if is_angle else grid) * density, grid)
    assert build_distribution(node).mean().item() == pytest.approx(
        np.angle(moment) if is_angle else moment, rel=1e-5
    )
    if is_angle:
        assert_gradient(node, y[:9])


def test_cox_basis_integrates_to_one():
    assert_allclose(evaluate_basis((0.0, 1.0, 2.5, 7.0), np.array(7.0), cumulative=True), np.ones(6))


def test_zero_one_inflated_draws_and_gradient():
    node = make_call("ZeroOneInflatedBeta", mean=0.3, phi=10, zoi=0.2, coi=0.6)
    y = draw_values(node, DRAWS)
    counts = [(y == 0).sum(), (y == 1).sum(), (is_interior := (y > 0) & (y < 1)).sum()]
    assert stats.chisquare(counts, DRAWS * np.array([0.08, 0.12, 0.8])).pvalue > 1e-3
    assert stats.kstest(y[is_interior], stats.beta(3, 7).cdf).pvalue > 1e-3
    assert build_distribution(node).mean().item() == pytest.approx(0.12 + 0.8 * 0.3)
    assert_gradient(node, [0, 1, 0.4])


@pytest.mark.parametrize(
    ("mu", "bs", "bias"), [(0.8, 1.5, 0.4), (0, 1.1, 0.9), (-3, 2, 0.7), (1e-7, 0.7, 0.1)]
)
def test_wiener_density_draws_and_mean(mu, bs, bias):
    node = make_call("Wiener", mu=mu, bs=bs, ndt=0.25, bias=bias)
    time, y = np.geomspace(1e-6, 30, 20_001), draw_values(node, DRAWS)
    masses, mean = [], 0.25
    for decision, (drift, start) in enumerate([(mu, bias), (-mu, 1 - bias)]):
        density = np.exp(compute_log_density(node, [time + 0.25, np.full(len(time), decision)]))
        # Feller's series, with enough terms to converge at these times.
        k, rows = np.arange(1, 400)[:, None], np.flatnonzero((time > 0.05) & (time < 5))[::50]
        series = (k * np.exp(-((k * np.pi / bs) ** 2) * time[rows] / 2) * np.sin(k * np.pi * start)).sum(
            axis=0
        )
        expected = np.pi / bs**2 * np.exp(-drift * bs * start - drift**2 * time[rows] / 2) * series
        assert_allclose(density[rows], expected, rtol=1e-8)
        cdf = integrate.cumulative_trapezoid(density, time, initial=0)
        masses.append(cdf[-1])
        mean += integrate.trapezoid(time * density, time)
        transformed = np.interp(y[y[:, 1] == decision, 0] - 0.25, time, cdf / cdf[-1])
        assert stats.kstest(transformed, "uniform").pvalue > 1e-3
    assert sum(masses) == pytest.approx(1, abs=1e-6)
    assert_allclose(build_distribution(node).mean()[0, 0], [mean, masses[1]], rtol=1e-5)
    assert stats.binomtest(int(y[:, 1].sum()), DRAWS, masses[1]).pvalue > 1e-3
    assert_gradient(node, [[0.3, 0.5, 2, 0.4], [0, 1, 0, 1]])
    assert compute_log_density(node, [[0.25, 0.1], [0, 1]]).max() == -np.inf


@pytest.mark.parametrize("name", ["Cumulative", "StoppingRatio", "ContinuationRatio", "AdjacentCategory"])
def test_a_row_with_fewer_steps_ignores_the_other_thresholds(name):
    node = make_call(name, eta=0.3, theta=(-1, 0.5, 2), steps=Const(2.0))
    expected = compute_log_density(make_call(name, eta=0.3, theta=(-1, 0.5)), [0, 1, 2])
    assert_allclose(compute_log_density(node, [0, 1, 2, 3]), [*expected, -np.inf])
    assert_allclose(build_distribution(node).mean()[0, 0], [*np.exp(expected), 0])
    assert_gradient(node, [0, 1, 2])


def test_an_interval_may_start_at_the_edge_or_lie_in_a_tail():
    node = CensoredNode(make_call("Weibull", shape=1.5, scale=2), None, None, (Data("flag"), Data("upper")))
    columns, reference = {"flag": [1, 1, 0], "upper": [1, 201, 0]}, stats.weibull_min(1.5, scale=2)
    expected = [reference.logcdf(1), -1000 + np.log1p(-np.exp(1000 - 100.5**1.5)), reference.logpdf(3)]
    assert_allclose(compute_log_density(node, [0, 200, 3], **columns), expected)
    assert_gradient(node, [0, 200, 3], **columns)


CUSTOM_CASES = {
    "Density(log(a) + (a - 1) * log(y[i]), quantile=p^(1 / a))": stats.beta(2.5, 1),
    "Density(log(a) - (a + 1) * log1p(y[i]), quantile=(1 - p)^(-1 / a) - 1)": stats.lomax(2.5),
}


@pytest.mark.parametrize(("text", "reference"), CUSTOM_CASES.items())
def test_custom_density_has_its_log_likelihood_draws_and_mean(text, reference):
    frame = pd.DataFrame({"y": [0.2, 0.7]})
    model = Model(f"y[i] ~ {text}\na ~ Exp(1)").build_checked_model(frame)
    assert_allclose(compute_model_log_likelihood(model, {"a": 2.5}), reference.logpdf(frame.y))
    node, rows = model.likelihoods[0].distribution, model.design.rows
    distribution = build_numpy_distribution(node, rows, {"a": np.array([2.5])})
    assert distribution.mean().item() == pytest.approx(reference.mean(), rel=1e-6)
    y = distribution.draw(np.random.default_rng(1), (1, DRAWS))[0]
    assert stats.kstest(y, reference.cdf).pvalue > 1e-3


def test_custom_mass_without_a_quantile_function_has_no_draws():
    source = "k[i] ~ Mass(k[i] * log(a) - a - lgamma(k[i] + 1))\na ~ Exp(1)"
    model = Model(source).build_checked_model(frame := pd.DataFrame({"k": [0, 4]}))
    assert_allclose(compute_model_log_likelihood(model, {"a": 2.5}), stats.poisson(2.5).logpmf(frame.k))
    with pytest.raises(MixlangError, match="no quantile function"):
        Model(source).simulate(frame, seed=1)


def test_custom_density_without_a_mean_gives_nan():
    source = "y[i] ~ Density(log(a) - (a + 1) * log1p(y[i]), quantile=(1 - p)^(-1 / a) - 1)\na ~ Exp(1)"
    model = Model(source).build_checked_model(pd.DataFrame({"y": [0.2, 0.7]}))
    node, draws = model.likelihoods[0].distribution, {"a": np.array([0.9])}
    assert np.isnan(build_numpy_distribution(node, model.design.rows, draws).mean()).all()
