"""The exported PyMC model has the native log density, in any choice of coordinates."""

from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import mixlang
from mixlang.backends.pymc.centering import find_hierarchical_priors
from mixlang.backends.pymc.model import export_model
from mixlang.backends.pytensor.log_density import build_log_likelihood, build_log_prior
from mixlang.codegen import evaluate_tensors
from mixlang.results.criteria.loo_waic import compute_log_lik
from tests.backends import models

EXAMPLE_DIRECTORY = Path(__file__).resolve().parents[2] / "examples"
EXAMPLES = sorted(EXAMPLE_DIRECTORY.glob("*.mix"))
NESTED = """
y[i] ~ N(u[L[i]] + a[S[i]] + b[S[i]] * x[i] + c[S[i]] * y2[i], s[C[i]])
u[j] ~ t(4, m[school[j]], tau)
m[.] ~ Laplace(1, tau)
s[.] ~ LogNormal(0.2, tau)
[a[.], b[.], c[.]] ~ MVNormal([1, 0, tau], Sigma)
tau, sigma_a, sigma_b, sigma_c ~ Exp(1)
R ~ LKJCorr(2)
"""

pytestmark = pytest.mark.usefixtures("python_linker")


@pytest.fixture
def python_linker():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), np.errstate(all="ignore"):
        yield


def compile_outputs(model, outputs):
    return model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")


def generate_points(model, count):
    rng, origin = np.random.default_rng(1), model.initial_point()
    return [{name: x + rng.normal(0, 0.3, x.shape) for name, x in origin.items()} for _ in range(count)]


def compute_native_log_density(checked, values):
    """Return the native log density, on the scale of the Cholesky factor for a correlation matrix."""
    factors = {name: np.linalg.cholesky(x) for name, x in values.items() if x.ndim == 2}
    tensors = {name: pt.constant(x) for name, x in (values | factors).items()}
    graphs = [build_log_likelihood(each, checked.design.rows, tensors).sum() for each in checked.likelihoods]
    log_jacobian = sum(np.arange(len(x))[::-1] @ np.log(np.diag(x)) for x in factors.values())
    return (
        sum(evaluate_tensors([*graphs, build_log_prior(checked.priors, checked, tensors)], {})) + log_jacobian
    )


def estimate_log_jacobian(export, compute_values, point):
    """Return log |d parameters / d standardised values| by finite differences, level by level."""
    total, step = 0.0, 1e-5
    for prior, free_name in zip(export.checked.priors, export.free_names, strict=True):
        if prior.names in export.noncentered:
            columns = []
            for offset in step * np.eye(len(prior.names)):
                shift = offset if len(offset) > 1 else step
                above, below = (
                    compute_values(point | {free_name: point[free_name] + sign * shift}) for sign in (1, -1)
                )
                columns.append([(above[name] - below[name]) / (2 * step) for name in prior.names])
            total += np.linalg.slogdet(np.array(columns).T)[1].sum()
    return total


def assert_same_log_density(checked):
    export = export_model(checked, find_hierarchical_priors(checked))
    model = export.model
    variables = [model[export.variable_names[name]] for name in checked.parameters]
    compute_logp = compile_outputs(model, model.logp(jacobian=False))
    compute_arrays = compile_outputs(model, model.replace_rvs_by_values(variables))

    def compute_values(point):
        return dict(zip(checked.parameters, compute_arrays(point), strict=True))

    differences = [
        compute_logp(point)
        - estimate_log_jacobian(export, compute_values, point)
        - compute_native_log_density(checked, compute_values(point))
        for point in generate_points(model, 3)
    ]
    assert np.ptp(differences) < 1e-5


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_log_density_of_each_example_matches_native(path):
    assert_same_log_density(mixlang.Model.from_file(path).build_checked_model())


def test_log_density_of_nested_and_multivariate_priors_matches_native():
    assert_same_log_density(models.check_source(NESTED))


@pytest.mark.parametrize(
    "source", [NESTED, models.ORDINAL, models.MIXTURE], ids=["nested", "shift", "ordered"]
)
def test_initial_values_survive_a_round_trip(source):
    checked, posterior = models.sample_prior_fit(source)
    values = {name: draws[0] for name, draws in posterior.draws.items()}
    export = export_model(checked, find_hierarchical_priors(checked))
    model = export.model
    point = pm.initial_point.make_initial_point_fn(model=model, overrides=export.convert_point(values))(0)
    outputs = compile_outputs(model, model.replace_rvs_by_values([model[name] for name in values]))(point)
    for actual, expected in zip(outputs, values.values(), strict=True):
        np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(("group_sd", "expected"), [(0.05, "u_standardized"), (5, "u")])
def test_only_weakly_identified_effects_are_noncentered(group_sd, expected):
    rng, groups = np.random.default_rng(2), np.arange(12).repeat(10)
    data = pd.DataFrame({"g": groups, "y": rng.normal(rng.normal(0, group_sd, 12)[groups])})
    model = mixlang.Model("y[i] ~ N(u[g[i]], 1)\nu[.] ~ N(0, tau)\ntau ~ Exp(0.2)")
    assert [value.name for value in model.to_pymc(data).value_vars] == ["tau_log__", expected]
    assert [value.name for value in model.to_pymc(data, optimize=False).value_vars] == ["tau_log__", "u"]


def test_names_that_pymc_reserves_are_escaped():
    source = "y[i] ~ N(chain + `a__` * x[i] + `b::` * y2[i], 1)\nchain, `a__`, `b::` ~ N(0, 1)"
    export = export_model(models.check_source(source))
    prior = pm.sample_prior_predictive(2, export.model, random_seed=1)["prior"]
    assert set(prior.data_vars) == set(export.variable_names.values())
    assert len(prior.data_vars) == 3


def test_pymc_log_likelihood_matches_native_with_a_correlation_matrix():
    checked, posterior = models.sample_prior_fit(models.HEIGHT, draws=2)
    export = export_model(checked, find_hierarchical_priors(checked))
    point = export.convert_point({name: draws[0] for name, draws in posterior.draws.items()})
    trace = az.from_dict({"posterior": {name: value[None, None] for name, value in point.items()}})
    actual = pm.compute_log_likelihood(trace, model=export.model, progressbar=False)["log_likelihood"]["y"]
    np.testing.assert_allclose(actual[0, 0], compute_log_lik(checked, posterior.draws).iloc[0])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_find_map_and_posterior_predictive_run_on_defaults():
    model = mixlang.Model.from_file(EXAMPLE_DIRECTORY / "eight_schools.mix").to_pymc()
    data = pd.read_csv(EXAMPLE_DIRECTORY / "eight_schools.csv")
    point = pm.find_MAP(model=model, progressbar=False)
    precision = 1 / (data["se"] ** 2 + point["tau"] ** 2)
    assert point["mu"] == pytest.approx(precision @ data["y"] / (precision.sum() + 1 / 25), abs=0.01)
    posterior = {rv.name: np.stack([point[rv.name]] * 50)[None] for rv in model.free_RVs}
    trace = az.from_dict({"posterior": posterior})
    draws = pm.sample_posterior_predictive(trace, model, random_seed=1, progressbar=False)[
        "posterior_predictive"
    ]
    errors = (draws["y"].values.mean(axis=(0, 1)) - point["theta"]) / data["se"]
    assert np.abs(errors).max() < 4 / np.sqrt(50)


def test_graphviz_and_dimension_names_of_a_multivariate_prior():
    model = export_model(models.check_source(models.HEIGHT)).model
    assert not any("," in dim for dim in model.coords)  # nutpie splits a name at a comma
    assert "sigma_S -> S" in pm.model_to_graphviz(model).source
