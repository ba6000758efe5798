"""Latent normal values are integrated out and drawn exactly. The data is simulated.

The written density is quadratic in those values, so its gradients give their integral and distribution.
"""

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from scipy import stats

import mixlang
from mixlang.backends.pytensor.log_density import build_log_likelihood, build_log_prior
from mixlang.codegen import compile_density
from mixlang.inference.native import latent_integration
from mixlang.inference.native.latent_integration import draw_latent_values, integrate_latent_values

DRAW_COUNT = 6000
X_MODEL = "x | mi() ~ z"


def simulate_rows(row_count):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(row_count, 5)), columns=["y", "x", "v", "z", "q"])
    data = data.assign(y=data.y + data.x, r=data.y, g=np.arange(row_count) % 4, id=np.arange(row_count))
    data = data.assign(s=rng.uniform(0.3, 1, row_count), k=1 * (data.q > -0.5), n=rng.poisson(2, row_count))
    return data.assign(**{name: data[name].mask(rng.random(row_count) < 0.35) for name in ("x", "v", "r")})


def build_model(source, row_count=30):
    data = simulate_rows(row_count)
    if isinstance(source, str):
        return mixlang.Model(source).build_checked_model(data)
    return mixlang.formula(source, data, rescor=False).build_checked_model()


def compile_written_density(model, fixed_values, names):
    """Return the density of `model` as a function of the vectors `names`, given `fixed_values`."""
    inputs = {name: pt.tensor(shape=model.get_shape(name)) for name in names}
    values = {name: pt.as_tensor(value) for name, value in fixed_values.items()} | inputs
    logp = build_log_prior(model.priors, model, values)
    logp += sum(build_log_likelihood(each, model.design.rows, values).sum() for each in model.likelihoods)
    return compile_density(list(inputs.values()) or [pt.tensor(shape=(1,))], logp, tune=False)


@pytest.mark.parametrize(
    ("source", "vector_count"),
    [
        (["y ~ mi(x) * z + (1|g)", X_MODEL], 1),
        (["r | mi() ~ mi(x)", "x | mi() ~ z + (1|g)", "sigma ~ q"], 1),
        (["y | subset(k) ~ mi(x)", "q ~ mi(x) + z", X_MODEL], 1),
        (["y ~ mi(x) + mi(v)", X_MODEL, "v | mi() ~ z"], 2),
        (["r | mi() ~ mi(x) + mi(v)", X_MODEL, "v | mi() ~ mi(x) * z"], 2),
        (["y ~ mi(v)", "q ~ mi(v) + mi(x)", X_MODEL, "v | mi() ~ mi(x)"], 2),
        (["y ~ mi(x) * mi(v)", X_MODEL, "v | mi() ~ z"], 1),
        (["y ~ me(q, s) * z + (1|g)"], 1),
        (["y | se(s) ~ z + (1|id)"], 1),
        ("y[i] ~ N(a - (z[i] - t * u[id[i]]) / b, s[i])\nu[.] ~ N(a, 1)\na, b, t ~ N(0, 1)", 1),
    ],
)
def test_marginal_density_and_draws_match_the_closed_form(source, vector_count, monkeypatch):
    model, rng = build_model(source), np.random.default_rng(1)
    integrated = integrate_latent_values(model)
    names = list(integrated.latent.levels)
    assert len(names) == vector_count
    values = {name: rng.uniform(0.4, 1.2, model.get_shape(name)) for name in integrated.marginal.parameters}
    density = compile_written_density(model, values, names)
    logp, gradient = density(np.zeros(density.size))
    precision = np.array([gradient - density(step)[1] for step in np.eye(density.size)])
    mean, root = np.linalg.solve(precision, gradient), np.linalg.cholesky(precision)
    expected = (
        logp + gradient @ mean / 2 + density.size / 2 * np.log(2 * np.pi) - np.log(root.diagonal()).sum()
    )
    actual = compile_written_density(integrated.marginal, values, [])(np.zeros(1))[0]
    assert actual == pytest.approx(expected, abs=1e-8)

    monkeypatch.setattr(latent_integration, "BLOCK_ELEMENTS", 3 * DRAW_COUNT)
    repeated = {name: np.broadcast_to(x, (2, DRAW_COUNT // 2, *x.shape)) for name, x in values.items()}
    draws = draw_latent_values(integrated, repeated, rng, cores=2)
    assert list(draws) == list(model.parameters)
    scores = (np.hstack([draws[name].reshape(DRAW_COUNT, -1) for name in names]) - mean) @ root
    limit = stats.norm.isf(1e-9) / np.sqrt(DRAW_COUNT)
    assert np.abs(scores.mean(axis=0)).max() < limit
    assert np.abs(scores.T @ scores / DRAW_COUNT - np.eye(density.size)).max() < 1.5 * limit


@pytest.mark.parametrize(
    "statements",
    [
        "y[i] ~ N(u[g[i]], sigma)\nu[.] ~ N(a, 1)",
        "y[i] ~ N(exp(u[id[i]]), sigma)\nu[.] ~ N(a, 1)",
        "y[i] ~ N(u[id[i]] * (1 + u[id[i]]), sigma)\nu[.] ~ N(a, 1)",
        "y[i] ~ N(u[id[i]], sigma * exp(u[id[i]]))\nu[.] ~ N(a, 1)",
        "y[i] ~ t(4, u[id[i]], sigma)\nu[.] ~ N(a, 1)",
        "y[i] ~ N(u[id[i]], sigma)\nu[.] ~ t(4, a, 1)",
        "y[i] ~ N(u[id[i]], sigma)\nu[.] ~ N(a, 1) T[0, ]",
        "y[i] ~ N(u[id[i]], sigma * (3 + sin(a * z[i])))\nu[.] ~ N(0, 1)",
        "y[i] ~ N(u[id[i]], sigma)\nn[i] ~ Poisson(exp(u[id[i]]))\nu[.] ~ N(a, 1)",
        "y[i] ~ AR(N(u[id[i]], sigma), a, time=id[i])\nu[.] ~ N(0, 1)",
    ],
)
def test_a_vector_without_a_closed_form_stays_in_the_model(statements):
    assert integrate_latent_values(build_model(f"{statements}\na ~ N(0, 1)\nsigma ~ Gamma(2, 2)")) is None


def test_a_fit_agrees_with_the_unoptimized_one_and_does_not_depend_on_the_cores():
    model = mixlang.formula(["y ~ mi(x) + z", X_MODEL], simulate_rows(500), rescor=False)
    fit, parallel = (model.fit(seed=1, cores=cores, progress=False) for cores in (1, 2))
    expected = model.fit(seed=1, optimize=False, progress=False).posterior.draws
    assert list(fit.posterior.draws) == list(expected)
    for name, draws in fit.posterior.draws.items():
        np.testing.assert_array_equal(draws, parallel.posterior.draws[name])
        samples = (each[::8].reshape(500, -1)[:, -1] for each in (draws, expected[name]))
        assert stats.ks_2samp(*samples).pvalue > 1e-6
