"""Every family and wrapper against SciPy: the graph, its compiled gradient, and the NumPy distribution."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

from mixlang.backends.numpy import build_numpy_distribution, compute_prior_quantiles
from mixlang.backends.pytensor.log_density import build_log_likelihood
from mixlang.codegen import compile_density, evaluate_tensors
from mixlang.common.errors import MixlangError
from mixlang.distributions.combinators import Truncated
from mixlang.distributions.registry import FAMILIES as FAMILY_CLASSES
from mixlang.distributions.scipy_adapter import SciPyDistribution
from mixlang.distributions.spec import DISTRIBUTION_SPECS
from mixlang.ir.distributions import CensoredNode, DistributionCall, MixtureNode, TruncatedNode
from mixlang.ir.expressions import AxisData, Const, Data
from mixlang.ir.model import Likelihood
from tests.distributions.cases import (
    CASES,
    CATEGORIES,
    FAMILIES,
    VECTORS,
    WITHOUT_SCIPY_CASE,
    get_parameter_values,
    make_apply,
    make_call,
    make_parameter_ref,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DRAWS = 20_000


def build_graph(node, y, **columns):
    outcomes = {f"y{k}": np.array(column, float) for k, column in enumerate(np.atleast_2d(y))}
    axis_data = AxisData(
        len(outcomes["y0"]), outcomes | {key: np.array(x, float) for key, x in columns.items()}
    )
    inputs = {name: pt.dscalar(name) for name in get_parameter_values(node)}
    logp = build_log_likelihood(Likelihood("y", tuple(outcomes), node, None, ()), axis_data, inputs)
    assert logp.type.shape == (axis_data.size,)
    return list(inputs.values()), logp


def compute_log_density(node, y, **columns):
    inputs, logp = build_graph(node, y, **columns)
    return evaluate_tensors([logp], {x: np.array(float(x.name)) for x in inputs})[0]


def build_distribution(node):
    return build_numpy_distribution(
        node, AxisData(1), {name: np.array([x]) for name, x in get_parameter_values(node).items()}
    )


def draw_values(node, count):
    return build_distribution(node).draw(np.random.default_rng(1), (1, count))[0]


def make_censored(node):
    return CensoredNode(node, Data("left"), Data("right"))


def assert_gradient(node, y, **columns):
    inputs, logp = build_graph(node, y, **columns)
    kernel, point = compile_density(inputs, logp.sum()), np.array([float(x.name) for x in inputs])
    value, gradient = kernel(point)
    assert value == pytest.approx(compute_log_density(node, y, **columns).sum(), rel=1e-9)
    steps = 1e-5 * np.eye(len(point)) * np.clip(np.abs(point), 0.01, 1)
    differences = [(kernel(point + step)[0] - kernel(point - step)[0]) / (2 * step.sum()) for step in steps]
    np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-5)


def test_the_cases_cover_every_family_with_draws():
    assert DISTRIBUTION_SPECS.keys() - {*FAMILIES, *CATEGORIES, *VECTORS} == {
        "Flat",
        "LKJCorr",
        *WITHOUT_SCIPY_CASE,
    }


@pytest.mark.parametrize("name", ["Normal", "StudentT", "Gamma", "Beta", "Poisson", "Binomial"])
@pytest.mark.parametrize("upper", [None, 5.0])
def test_the_scipy_adapter_matches_the_closed_forms(name, upper):
    family = FAMILY_CLASSES[name]
    args = {key: np.full((1, 1), float(value)) for key, value in family.example.args.items()}
    bounds = np.array([[0.05, 0.1 if name == "Beta" else 3]]), np.array(upper or np.inf)
    actual = Truncated(SciPyDistribution(family.build_scipy, args), *bounds)
    expected = Truncated(family.build_numpy(**args), *bounds)
    np.testing.assert_allclose(actual.mean(), expected.mean(), rtol=1e-7)
    np.testing.assert_allclose(actual.quantile(np.array(0.3)), expected.quantile(np.array(0.3)), rtol=1e-7)
    y = actual.draw(np.random.default_rng(1), (2000, 2))
    assert (abs(y.mean(axis=0) - expected.mean()) < 4 * y.std(axis=0) / np.sqrt(len(y))).all()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_density(case):
    outside = [end for end in (case.lower - 1, case.upper + 1) if np.isfinite(end)]
    y = np.r_[draw_values(case.distribution, 30), case.tail_points, outside]
    np.testing.assert_allclose(compute_log_density(case.distribution, y), case.logp(y), rtol=1e-9, atol=1e-9)
    if case.discrete:
        assert np.exp(compute_log_density(case.distribution, np.arange(200))).sum() == pytest.approx(
            1, abs=1e-12
        )


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_draws_expectation_and_quantiles(case):
    y, node = draw_values(case.distribution, DRAWS), build_distribution(case.distribution)
    assert np.isfinite(case.logp(y)).all()
    if case.has_mean:
        mean = case.integrate_density(lambda y: y)
        assert node.mean().item() == pytest.approx(mean, rel=1e-7)
        assert abs(y.mean() - mean) <= 4 * y.std() / np.sqrt(DRAWS) + 1e-12
    for probability in (0.03, 0.6, 0.97):
        point = node.quantile(np.array(probability)).item()
        mass = case.compute_mass(high=point + 1e-300)
        assert case.compute_mass(high=point - 1e-6 - 0.6 * case.discrete) < probability < mass + 1e-7
        assert abs((y <= point + 1e-300).mean() - mass) <= 4 * np.sqrt(mass * abs(1 - mass) / DRAWS) + 1e-9


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_censored_rows_and_gradient(case):
    y = np.quantile(draw_values(case.distribution, 200), [0.2, 0.5, 0.8, 0.45, 0.05], method="lower")
    flags = {"left": [0, 0, 0, 1, 0], "right": [0, 0, 0, 0, int(y[4] < case.upper)]}
    tails = np.exp(compute_log_density(make_censored(case.distribution), y, **flags)[3:])
    assert tails[0] == pytest.approx(case.compute_mass(high=y[3]), rel=1e-7)
    assert not flags["right"][4] or tails[1] == pytest.approx(1 - case.compute_mass(high=y[4]), rel=1e-7)
    if case in FAMILIES.values() or case is CASES["Normal between"]:
        assert_gradient(make_censored(case.distribution), y, **flags)
    elif (
        case is CASES["Poisson between"]
        or not isinstance(case.distribution, TruncatedNode)
        or not case.distribution.upper
    ):
        assert_gradient(case.distribution, y)  # the tails of the others are those that censoring has covered


def _integrate_log_tail(case, y, upper):
    """Return the log tail at `y` by integration in log space, since SciPy's own tails underflow."""
    if case.discrete:
        return special.logsumexp(case.logp(np.arange(y + 1, y + 500) if upper else np.arange(y + 1)))
    width = min(case.upper - y if upper else y - case.lower, 1e14 * abs(y))
    step = (1 if upper else -1) * width

    def compute_integrand(log_fraction):
        return np.exp(case.logp(y + step * np.exp(log_fraction)) - case.logp(y) + log_fraction)

    cutpoints = np.linspace(-70, 0, 36)
    return case.logp(y) + np.log(
        width
        * integrate.tanhsinh(compute_integrand, cutpoints[:-1], cutpoints[1:], maxlevel=5).integral.sum()
    )


@pytest.mark.parametrize("name", [name for name, case in FAMILIES.items() if case.tail_points])
def test_far_tails(name):
    case = FAMILIES[name]
    expected = [
        _integrate_log_tail(case, y, upper) for y, upper in zip(case.tail_points, (False, True), strict=True)
    ]
    flags = {"left": [1, 0], "right": [0, 1]}
    np.testing.assert_allclose(
        compute_log_density(make_censored(case.distribution), case.tail_points, **flags),
        expected,
        rtol=0,
        atol=1e-5,
    )
    assert_gradient(make_censored(case.distribution), case.tail_points, **flags)


@pytest.mark.parametrize(("node", "probabilities"), CATEGORIES.values(), ids=CATEGORIES)
def test_categories(node, probabilities):
    codes = np.arange(len(probabilities))
    np.testing.assert_allclose(np.exp(compute_log_density(node, codes)), probabilities)
    np.testing.assert_allclose(build_distribution(node).mean()[0, 0], probabilities)
    assert (
        stats.chisquare(np.bincount(draw_values(node, DRAWS).astype(int)), DRAWS * probabilities).pvalue
        > 1e-3
    )
    assert_gradient(node, codes)


@pytest.mark.parametrize(("node", "reference"), VECTORS.values(), ids=VECTORS)
def test_vectors(node, reference):
    y = draw_values(node, DRAWS)
    expected = reference.logpmf(y[:9]) if node.name == "Multinomial" else reference.logpdf(y[:9].T)
    np.testing.assert_allclose(compute_log_density(node, y[:9].T), expected)
    np.testing.assert_allclose(build_distribution(node).mean()[0, 0], reference.mean())
    assert (abs(y.mean(axis=0) - reference.mean()) < 4 * y.std(axis=0) / np.sqrt(DRAWS)).all()
    assert_gradient(node, y[:9].T)


_THRESHOLDS = (-1, 1)
_POISSON = stats.poisson(3)
EXTREMES = {
    "logit": (make_call("Bernoulli", p=make_apply("logistic", 800)), [0, 1], [-800, 0]),
    "one minus": (
        make_call("Bernoulli", p=make_apply("-", Const(1.0), make_apply("logistic", 50))),
        [0, 1],
        [0, -50],
    ),
    "probit": (make_call("Bernoulli", p=make_apply("Phi", 40)), [0, 1], [special.log_ndtr(-40), 0]),
    "cloglog high": (make_call("Bernoulli", p=make_apply("inv_cloglog", 5)), [0, 1], [-np.exp(5), 0]),
    "cloglog low": (make_call("Bernoulli", p=make_apply("inv_cloglog", -800)), [0, 1], [0, -800]),
    "Binomial": (
        make_call("Binomial", n=2, p=make_apply("logistic", 50)),
        [0, 1, 2],
        [-100, np.log(2) - 50, 0],
    ),
    "Poisson": (
        make_call("Poisson", rate=make_apply("*", make_apply("exp", -800), 2)),
        [0, 1],
        [0, np.log(2) - 800],
    ),
    "Poisson as a limit": (
        make_call("NegBinomial", mean=3, shape=1e14),
        [0, 1, 9],
        _POISSON.logpmf([0, 1, 9]),
    ),
    "normal as a limit": (make_call("StudentT", nu=1e14, mu=0, scale=1), [0, 3], stats.norm.logpdf([0, 3])),
    "softmax": (make_call("Categorical", p=(0, 900)), [0, 1], [-900, 0]),
    "OrderedLogistic": (
        make_call("OrderedLogistic", eta=-800, theta=_THRESHOLDS),
        [0, 1, 2],
        [0, -799 + np.log1p(-np.exp(-2)), -801],
    ),
    "OrderedProbit low": (
        make_call("OrderedProbit", eta=-40, theta=_THRESHOLDS),
        [1, 2],
        special.log_ndtr([-39, -41]),
    ),
    "OrderedProbit high": (
        make_call("OrderedProbit", eta=40, theta=_THRESHOLDS),
        [0, 1],
        special.log_ndtr([-41, -39]),
    ),
    "truncated": (
        TruncatedNode(make_call("Normal", mu=-50, sd=1), Const(0.0), None),
        [0.1],
        stats.truncnorm.logpdf([50.1], 50, np.inf),
    ),
}


@pytest.mark.parametrize(("node", "y", "expected"), EXTREMES.values(), ids=EXTREMES)
def test_extreme_predictors(node, y, expected):
    np.testing.assert_allclose(compute_log_density(node, y), expected, rtol=1e-10, atol=1e-10)
    assert_gradient(node, y)


@pytest.mark.parametrize(
    "node",
    [
        make_call("Normal", mu=0, sd=-1),
        make_call("Poisson", rate=-3),
        make_call("Bernoulli", p=1.5),
        make_call("Binomial", n=1, p=1.5),
        make_call("Gamma", shape=-0.5, rate=1),
        make_call("Uniform", lower=2, upper=0),
        make_call("OrderedProbit", eta=0, theta=(1, 2, 1.5)),
        TruncatedNode(make_call("Normal", mu=0, sd=1), make_parameter_ref(1.0), make_parameter_ref(-1)),
        MixtureNode(
            (make_parameter_ref(0.5), make_parameter_ref(0.7)),
            (FAMILIES["Normal"].distribution, FAMILIES["Cauchy"].distribution),
        ),
    ],
)
def test_invalid_arguments(node):
    assert (compute_log_density(node, [1, 1]) == -np.inf).all()
    with pytest.raises(MixlangError, match="must be"):
        build_distribution(node)


def test_no_exposure_gives_no_count():
    node = make_call("Poisson", rate=make_apply("*", make_apply("exp", 1), Data("hours")))
    np.testing.assert_allclose(compute_log_density(node, [0, 1, 1], hours=[0, 0, 1]), [0, -np.inf, 1 - np.e])
    assert_gradient(node, [0, 1], hours=[0, 1])


def test_many_categories_and_a_discrimination_for_each_row():
    theta, disc = np.linspace(-3, 3, 20), np.linspace(0.5, 2, 21)
    node = make_call("OrderedLogistic", eta=0.25, theta=tuple(theta.tolist()), disc=Data("disc"))
    cutpoints = np.r_[-np.inf, theta, np.inf] - 0.25
    expected = np.log(special.expit(disc * cutpoints[1:]) - special.expit(disc * cutpoints[:-1]))
    np.testing.assert_allclose(compute_log_density(node, np.arange(21), disc=disc), expected)
    assert_gradient(node, np.arange(21), disc=disc)


def test_quantiles_of_joint_and_improper_priors():
    def compute_interval(name, args, *bounds):
        node = DistributionCall(name, args)
        return compute_prior_quantiles(TruncatedNode(node, *bounds) if bounds else node, (0.025, 0.975))

    zero, one = Const(0.0), Const(1.0)
    np.testing.assert_allclose(compute_interval("LKJCorr", {"eta": one}), [-0.95, 0.95])
    np.testing.assert_allclose(compute_interval("Dirichlet", {"alpha": (one, one)}), [[0.025, 0.975]] * 2)
    np.testing.assert_allclose(compute_interval("Flat", {}, zero, one), [0.025, 0.975])
    half_t = compute_interval("StudentT", {"nu": Const(3.0), "mu": zero, "scale": Const(12.0)}, zero, None)
    np.testing.assert_allclose(half_t, stats.t.ppf([0.5125, 0.9875], 3, 0, 12))
