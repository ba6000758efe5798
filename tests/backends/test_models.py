"""Whole models against their equations, written out again with SciPy."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats
from scipy.special import expit

from mixlang.backends.pymc.model import export_model
from mixlang.backends.pytensor.expressions import lower_expression
from mixlang.backends.pytensor.log_density import build_log_likelihood, build_log_prior
from mixlang.codegen import evaluate_tensors
from mixlang.ir.expressions import AxisData, Data, Linear, Ref, Term
from mixlang.results.criteria.log_likelihood import iter_log_lik_blocks
from tests.backends import models
from tests.backends.models import DATA, sample_prior_fit

X, Y, LISTENER = DATA.x.to_numpy(), DATA.y.to_numpy(), DATA.L.to_numpy() - 300


def build_correlation(r, eta):
    return stats.beta.logpdf(r, eta, eta, -1, 2)


def build_covariance(sds, matrix):
    return np.outer(sds, sds) * matrix


def compute_height_terms(v):
    a = np.where(DATA.A == "a", 1, -1)
    mu = v["Intercept"] + a * (v["A1"] + v["A1:L"][LISTENER]) + v["L"][LISTENER] + v["S"][DATA.S]
    sds = [v[name] for name in ("sigma_L", "sigma_A1:L", "sigma_S", "sigma")]
    return stats.t.logpdf(Y, v["nu"], mu, v["sigma"]), [
        stats.norm.logpdf(v["S"], 0, v["sigma_S"]),
        stats.multivariate_normal.logpdf(np.c_[v["L"], v["A1:L"]], cov=build_covariance(sds[:2], v["R"])),
        stats.t.logpdf([v["Intercept"], v["A1"]], 3, [1, 0], 2),
        stats.t.logpdf(sds, 3, 0, 2) + np.log(2),
        stats.gamma.logpdf(v["nu"], 2, 0, 10),
        build_correlation(v["R"][0, 1], 2),
    ]


def compute_ordinal_terms(v):
    cuts, latent = np.r_[-np.inf, v["theta"], np.inf], stats.norm(v["b"] * X)
    low, high = cuts[DATA.rating - 1], cuts[DATA.rating]
    mass = np.where(low > v["b"] * X, latent.sf(low) - latent.sf(high), latent.cdf(high) - latent.cdf(low))
    thresholds = stats.norm.logpdf(v["theta"] - v["b"] * X.mean(), 0, 2)
    return np.log(mass), [thresholds, np.log(6), stats.norm.logpdf(v["b"])]


def compute_mixture_terms(v):
    scale, means = stats.gamma(3, 0, 0.5), [v["m1"], v["m2"]]
    return np.log(stats.norm.pdf(Y[:, None], means, v["s"]) @ v["w"]), [
        stats.truncnorm.logpdf(means, -np.inf, 1.5, 0, 2),
        np.log(2),
        stats.dirichlet.logpdf(v["w"], [2, 3]),
        scale.logpdf(v["s"]) - np.log(scale.cdf(v["top"]) - scale.cdf(0.1)),
        -np.log(2),
    ]


def compute_censored_terms(v):
    distribution, y = stats.norm(v["Intercept"] + v["b"] * X, v["sigma"]), np.log(DATA.rt)
    return np.where(DATA.flag, distribution.logsf(y), distribution.logpdf(y)), [
        stats.norm.logpdf([v["Intercept"] + v["b"] * X.mean(), v["b"]], [1, 0], [2, 1]),
        stats.truncnorm.logpdf(v["sigma"], -0.5, np.inf, 1, 2),
    ]


def compute_count_terms(v):
    is_unexposed, rate = expit(v["c"] * X), np.exp(v["a"] + v["tau"] * v["z"][LISTENER]) * DATA.rt
    return np.log(is_unexposed * (DATA.k == 0) + (1 - is_unexposed) * stats.poisson.pmf(DATA.k, rate)), [
        stats.norm.logpdf(np.r_[v["a"], v["c"], v["z"]], 0, 0.5),
        stats.expon.logpdf(v["tau"], 0, 0.5),
    ]


def compute_multivariate_terms(v):
    sds = [v["s1"], v["s2"]]
    residuals = np.c_[Y - v["a"] * X, DATA.y2 - v["b"]]
    return stats.multivariate_normal.logpdf(residuals, cov=build_covariance(sds, v["R"])), [
        stats.norm.logpdf([v["a"], v["b"]]),
        stats.lognorm.logpdf(sds, 0.3),
        build_correlation(v["R"][0, 1], 3),
    ]


EQUATIONS = {
    models.HEIGHT: compute_height_terms,
    models.ORDINAL: compute_ordinal_terms,
    models.MIXTURE: compute_mixture_terms,
    models.CENSORED: compute_censored_terms,
    models.COUNTS: compute_count_terms,
    models.STACK: compute_multivariate_terms,
}
parametrize_models = pytest.mark.parametrize(
    "source", EQUATIONS, ids=[f.__name__ for f in EQUATIONS.values()]
)


def select_draw(posterior, draw=0):
    return {name: values[draw] for name, values in posterior.draws.items()}


def create_tensors(values):
    return {name: pt.constant(np.linalg.cholesky(x) if x.ndim == 2 else x) for name, x in values.items()}


def sum_log_priors(parts):
    return sum(map(np.sum, parts))


@parametrize_models
def test_graphs(source):
    model, posterior = sample_prior_fit(source)
    rows, priors = EQUATIONS[source](values := select_draw(posterior))
    graphs = [
        build_log_likelihood(model.likelihoods[0], model.design.rows, create_tensors(values)),
        build_log_prior(model.priors, model, create_tensors(values)),
    ]
    for actual, expected in zip(evaluate_tensors(graphs, {}), (rows, sum_log_priors(priors)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-8)


@parametrize_models
def test_pointwise(source, monkeypatch):
    monkeypatch.setattr("mixlang.results.row_blocks.VALUES_PER_BLOCK", 1 << 16)
    model, posterior = sample_prior_fit(source, draws=4000)
    blocks = list(iter_log_lik_blocks(model, posterior.draws))
    assert len(blocks) > 1
    jacobian = np.where(DATA.flag, 0, -np.log(DATA.rt)) if source == models.CENSORED else 0
    for draw in (0, 3999):
        actual = np.empty(len(DATA))
        for rows, block in blocks:
            actual[rows] = block[draw]
        np.testing.assert_allclose(
            actual, EQUATIONS[source](select_draw(posterior, draw))[0] + jacobian, rtol=1e-6
        )


@pytest.fixture
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), np.errstate(all="ignore"):
        yield


@parametrize_models
def test_pymc(source, uncompiled):
    checked = models.check_source(source)
    model, rng = export_model(checked).model, np.random.default_rng(1)
    point = {name: x + rng.normal(0, 0.3, x.shape) for name, x in model.initial_point().items()}
    named = model.replace_rvs_by_values([model[name] for name in checked.parameters])
    outputs = [model.logp(jacobian=False), *named]
    logp, *actual = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")(point)
    rows, priors = EQUATIONS[source](dict(zip(checked.parameters, actual, strict=True)))
    assert logp == pytest.approx(rows.sum() + sum_log_priors(priors), rel=1e-8)
    prior = pm.sample_prior_predictive(20, model, random_seed=1, return_inferencedata=False)
    assert np.isfinite(prior[checked.likelihoods[0].name]).all()
    if source == models.MIXTURE:
        assert (prior["gap"] > 0).all()
    if source == models.HEIGHT:
        assert model.named_vars_to_dims["A1:L"] == ("L_level",)
        assert model.coords["L_level"] == tuple(map(str, range(300, 306)))


def test_pymc_can_sample_custom_distributions(uncompiled):
    options = {"nuts_sampler": "pymc", "progressbar": False, "compute_convergence_checks": False}
    with export_model(models.check_source(models.ORDINAL)).model:
        trace = pm.sample(
            12,
            tune=12,
            chains=1,
            nuts={"max_treedepth": 2, "early_max_treedepth": 2},
            random_seed=1,
            return_inferencedata=False,
            **options,
        )
    assert (np.diff(trace["theta"]) > 0).all()
    assert len(np.unique(trace["b"])) > 1


def test_a_long_stack():
    names = "abcde"
    model, posterior = sample_prior_fit(
        f"""
        y[i] ~ N({" + ".join(f"{name}[L[i]] * x[i]^{k + 1}" for k, name in enumerate(names))}, 1)
        [{", ".join(f"{name}[.]" for name in names)}] ~ MVNormal(1, Sigma)
        {", ".join(f"sigma_{name}" for name in names)} ~ Exp(1)
        R ~ LKJCorr(2)
        """
    )
    v = select_draw(posterior)
    distribution = stats.multivariate_normal(
        np.ones(5), build_covariance([v[f"sigma_{name}"] for name in names], v["R"])
    )
    (actual,) = evaluate_tensors(
        [build_log_prior([p for p in model.priors if p.names[1:]], model, create_tensors(v))], {}
    )
    assert actual == pytest.approx(distribution.logpdf(np.column_stack([v[name] for name in names])).sum())


def test_lkj_integrates_to_one():
    model = models.check_source(
        """
        [y[i], y2[i], x[i]] ~ MVNormal(0, diag(1, 1, 1) * R * diag(1, 1, 1))
        R ~ LKJCorr(2.5)
        """
    )
    matrix = np.array([[1, 0.3, -0.2], [0.3, 1, 0.5], [-0.2, 0.5, 1]])
    (actual,) = evaluate_tensors([build_log_prior(model.priors, model, create_tensors({"R": matrix}))], {})
    # Given two correlations a and b, the determinant is (1 - a²)(1 - b²)(1 - p²) for the partial one, p.
    direct, partial = (integrate.quad(lambda r, k=k: (1 - r * r) ** k, -1, 1)[0] for k in (2, 1.5))
    assert actual == pytest.approx(np.log(np.linalg.det(matrix) ** 1.5 / (direct**2 * partial)))


def test_many_columns():
    rng = np.random.default_rng(1)
    columns, slopes = rng.normal(size=(30, 5)), rng.normal(size=30)
    frame = AxisData(
        5, {str(k): column for k, column in enumerate(columns)}, {"g": np.array([0, 1, 1, 2, 0])}
    )
    expr = Linear((*(Term(Ref("b", k), Data(str(k))) for k in range(30)), Term(Ref("b", "g"), Data("0"))))
    (actual,) = evaluate_tensors([lower_expression(expr, frame, {"b": pt.constant(slopes)})], {})
    np.testing.assert_allclose(actual, slopes @ columns + slopes[frame.codes["g"]] * columns[0])
