"""The densities of dependent rows agree with dense multivariate normals."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.replace import graph_replace
from scipy import optimize, signal, stats

from mixlang import Model
from mixlang.backends.pytensor.log_density import build_log_likelihood
from mixlang.codegen import compile_density
from mixlang.inference.native.compression import compress_rows
from mixlang.results import dependence
from mixlang.results.criteria.log_likelihood import iter_log_lik_blocks
from tests.dependence.structures import CASES, MEAN_VALUES, compute_mean, iter_series, simulate_panel
from tests.results.synthetic_fits import make_synthetic_fit

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def compute_dense_log_density(case, data):
    return sum(
        stats.multivariate_normal.logpdf(rows["y"], compute_mean(rows), case.compute_covariance(rows))
        for rows in iter_series(data)
    )


def compute_dense_conditionals(case, data):
    """Return each row's log density given the earlier rows for ARMA, and all other rows otherwise."""
    result = pd.Series(np.nan, data.index)
    for rows in iter_series(data):
        covariance, residuals = case.compute_covariance(rows), rows["y"].to_numpy() - compute_mean(rows)
        for k, label in enumerate(rows.index):
            others = np.arange(k) if case.is_conditional else np.delete(np.arange(len(rows)), k)
            weights = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, k])
            sd = np.sqrt(covariance[k, k] - weights @ covariance[others, k])
            result[label] = stats.norm.logpdf(residuals[k], weights @ residuals[others], sd)
    return result


def compile_likelihood(case, data):
    """Return the sampler's likelihood of `case` on `data`, and the point of the case's values."""
    model = Model(case.source).build_checked_model(data)
    values = {name: np.array(value, float) for name, value in (MEAN_VALUES | case.values).items()}
    if "R" in values:
        values["R"] = np.linalg.cholesky(values["R"])
    inputs = {name: pt.tensor(shape=value.shape) for name, value in values.items()}
    logp = sum(
        (
            build_log_likelihood(x.likelihood, x.axis_data, inputs) * (1 if x.counts is None else x.counts)
        ).sum()
        for x in compress_rows(model.likelihoods[0], model.design.rows)
    )
    kernel = compile_density(list(inputs.values()), logp, tune=False)
    return kernel, np.concatenate([value.ravel() for value in values.values()])


@each_case
def test_compiled_density_and_gradient(case):
    data = simulate_panel()
    kernel, point = compile_likelihood(case, data)
    density, gradient = kernel(point)
    assert density == pytest.approx(compute_dense_log_density(case, data), rel=1e-10)
    expected_gradient = optimize.approx_fprime(point, lambda x: kernel(x)[0], 1e-8)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-4, atol=1e-3)


@each_case
@pytest.mark.parametrize("seed", [1, 2])
def test_pointwise_log_likelihood(case, seed, monkeypatch):
    monkeypatch.setattr(dependence, "VALUES_PER_PAGE", 7_000)  # pages split the series
    data = simulate_panel(seed)
    fit = case.make_fit(data)
    np.testing.assert_allclose(fit.log_lik().iloc[-1], compute_dense_conditionals(case, data), rtol=1e-9)
    blocks = iter_log_lik_blocks(fit.checked_model, fit.posterior.draws, sums_to_joint=True)
    assert sum(block[0].sum() for _, block in blocks) == pytest.approx(compute_dense_log_density(case, data))


@pytest.mark.parametrize("case", CASES[-3:], ids=lambda case: case.name)
def test_multivariate_t(case):
    data, case = simulate_panel(), replace(case, family="t(3.5, ")
    joint, conditionals = 0.0, pd.Series(np.nan, data.index)
    for rows in iter_series(data):
        residuals, shape = rows["y"].to_numpy() - compute_mean(rows), case.compute_covariance(rows)
        joint += (total := stats.multivariate_t.logpdf(residuals, shape=shape, df=3.5))
        for label, others in zip(rows.index, ~np.eye(len(rows), dtype=bool), strict=True):
            marginal = others.any() and stats.multivariate_t.logpdf(
                residuals[others], shape=shape[others][:, others], df=3.5
            )
            conditionals[label] = total - marginal
    fit = case.make_fit(data)
    np.testing.assert_allclose(fit.log_lik().iloc[0], conditionals)
    blocks = iter_log_lik_blocks(fit.checked_model, fit.posterior.draws, sums_to_joint=True)
    assert sum(block[0].sum() for _, block in blocks) == pytest.approx(joint)
    kernel, point = compile_likelihood(case, data)
    assert kernel(point)[0] == pytest.approx(joint)


def test_long_series_near_a_unit_root_with_student_innovations_and_a_jacobian():
    ma, rng = np.poly([0.99, -0.9, 0.8 + 0.5j, 0.8 - 0.5j])[1:].real, np.random.default_rng(0)
    innovations = 0.1 * rng.standard_t(4, 3000)
    log_y = signal.lfilter(np.r_[1, ma], [1, -0.95], innovations)
    source = f"log(y[i]) ~ ARMA(t(4, 0, sigma), 0.95, {ma.tolist()}, time=t[i])\nsigma ~ Exp(1)"
    model = Model(source).build_checked_model({"y": np.exp(log_y), "t": np.arange(3000)})
    ((_, log_lik),) = iter_log_lik_blocks(model, {"sigma": np.array([0.1])})
    np.testing.assert_allclose(log_lik[0], stats.t.logpdf(innovations, 4, 0, 0.1) - log_y, atol=1e-7)


def test_arma_agrees_with_brms():
    """The conditional means and the covariance are those of brms 2.23."""
    data = {"y": [1, -2, 0.5, 3, 1], "t": range(5)}
    prior, values = "\ns ~ Exp(1)", {"s": np.ones((4, 250))}
    fit = make_synthetic_fit("y[i] ~ ARMA(N(0, s), [0.5, -0.2], 0.4, time=t[i])" + prior, data, values)
    np.testing.assert_allclose(
        fit.log_lik().iloc[0], stats.norm.logpdf(data["y"], [0, 0.9, -2.36, 1.794, 1.8824])
    )

    source = "y[i] ~ StationaryARMA(N(0, s), 0.6, -0.3, time=t[i])" + prior
    model = Model(source).build_checked_model(pd.DataFrame(data).head(3))
    ((_, log_lik),) = iter_log_lik_blocks(model, {"s": np.ones(1)}, sums_to_joint=True)
    covariance = np.array([1.140625, 0.384375, 0.230625])[np.abs(np.subtract.outer(range(3), range(3)))]
    assert log_lik.sum() == pytest.approx(stats.multivariate_normal.logpdf(data["y"][:3], cov=covariance))


@pytest.mark.parametrize("case", [CASES[2], CASES[-1]], ids=lambda case: case.name)
def test_pymc_model_has_the_same_likelihood(case):
    data = simulate_panel()
    exported = Model(case.source).to_pymc(data, optimize=False)
    values = MEAN_VALUES | case.values
    if "R" in values:
        values["R_cholesky"] = np.linalg.cholesky(values.pop("R"))
    replacements = {exported[name]: pt.constant(np.array(value, float)) for name, value in values.items()}
    outcome = graph_replace(exported["y"], replacements)
    logp = pm.logp(outcome, data["y"].to_numpy()).eval(mode="FAST_COMPILE")
    assert logp == pytest.approx(compute_dense_log_density(case, data))
    assert pm.draw(outcome, random_seed=1, mode="FAST_COMPILE").shape == (len(data),)
