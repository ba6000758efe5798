"""Posteriors with several modes, priors in conflict with the data, and bounded group effects."""

import numpy as np
import pytest
from scipy import special, stats

import mixlang
from mixlang.inference.reparameterization.optimizer import maximize_density

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")

NOISE = stats.zscore(np.random.default_rng(0).normal(size=100))
GROUPS = np.repeat(np.arange(10), 10)


def fit_model(source, data, **options):
    return mixlang.Model(source).fit(data, seed=1, progress=False, **options)


def assert_mean(fit, name, weights, values):
    mean = np.sum(weights * values)
    assert fit.diagnostics().ok, fit.diagnostics()
    error = fit.diagnostics().parameters.loc[name, "MCSE"]
    assert fit.draws()[name].mean() == pytest.approx(mean, abs=5 * error)


def test_dominant_mode_is_sampled_and_the_conflict_is_reported_at_its_line(tmp_path):
    m, s = np.meshgrid(np.linspace(-4, 44, 961), np.geomspace(0.5, 80, 500))
    log_likelihood = -100 * np.log(s) - 100 * (1 + (m - 40) ** 2) / (2 * s**2)
    weights = special.softmax(log_likelihood - m**2 / 2 + stats.t.logpdf(s, 3, 0, 2.5) + np.log(s))

    with pytest.warns(mixlang.MixlangWarning, match=r"line 2: This prior conflicts .* `m` near 40,"):
        fit = fit_model("y[i] ~ N(m, s)\nm ~ N(0, 1)\ns ~ t(3, 0, 2.5)", {"y": NOISE + 40})

    assert_mean(fit, "m", weights, m)
    fit.save(tmp_path / "fit.nc")
    assert mixlang.load(tmp_path / "fit.nc").posterior.modes == fit.posterior.modes


@pytest.mark.parametrize("intercept", ["a", "centered(a)"])
def test_conflict_that_group_effects_absorb_is_reported(intercept):
    data = {"g": GROUPS, "x": np.tile(np.arange(10.0), 10), "y": 40 + NOISE + NOISE[GROUPS]}
    source = f"""y[i] ~ N(a + b * x[i] + u[g[i]], s)
        {intercept} ~ N(0, 1)
        u[.] ~ N(0, tau)
        b, s, tau ~ t(3, 0, 20)"""

    fit = fit_model(source, data)

    assert abs(fit.draws()["a"].mean()) < 1
    (conflict,) = fit.diagnostics().conflicts
    assert "line 2" in str(conflict)


def test_vague_and_fitting_priors_are_no_conflict():
    source = "y[i] ~ N(m, s)\nm ~ N(0, 1000)\ns ~ N+(0, 100000)"

    assert fit_model(source, {"y": NOISE + 40}).diagnostics().problems == ()


@pytest.mark.parametrize("weight", [0.5, 0.9, 0.98])
def test_separated_modes_are_named_with_their_weights(weight):
    source = f"y[i] ~ N(m, 5)\nm ~ Mixture([{weight}, {1 - weight:.2f}], N(-4, 0.3), N(5, 0.3))"

    fit = fit_model(source, {"y": [0.5]})

    assert not fit.diagnostics().ok
    assert "2 modes" in str(fit.diagnostics()) and "`m` = 4.9" in str(fit.diagnostics())
    assert fit.posterior.modes.modes[0].weight == pytest.approx(weight, abs=0.02)


def test_modes_that_the_chains_move_between_are_no_problem():
    m = np.linspace(-8, 8, 2001)
    weights = special.softmax(np.logaddexp(-((m + 1.5) ** 2) / 2, -((m - 1.5) ** 2) / 2) - (m - 1) ** 2 / 50)

    fit = fit_model("y[i] ~ N(m, 5)\nm ~ Mixture([0.5, 0.5], N(-1.5, 1), N(1.5, 1))", {"y": [1.0]})

    assert len(fit.posterior.modes.modes) == 2
    assert_mean(fit, "m", weights, m)


def test_two_clusters_within_one_group_are_named():
    y = 0.3 * NOISE + 8 * stats.zscore(NOISE[:10])[GROUPS]
    y[:10] = 0.3 * NOISE[:10] + np.tile([-7.0, 7.0], 5)

    fit = fit_model("y[i] ~ t(3, u[g[i]], 0.3)\nu[.] ~ N(0, tau)\ntau ~ Exp(0.1)", {"g": GROUPS, "y": y})

    assert "2 modes" in str(fit.diagnostics()) and "`u[0]`" in str(fit.diagnostics())


@pytest.mark.parametrize(
    ("prior", "create_distribution"),
    [
        ("N(0.5, tau) T[0, ]", lambda tau: stats.truncnorm(-0.5 / tau, np.inf, 0.5, tau)),
        ("N(0.5, tau) T[0, 2]", lambda tau: stats.truncnorm(-0.5 / tau, 1.5 / tau, 0.5, tau)),
        ("HalfNormal(tau)", lambda tau: stats.halfnorm(0, tau)),
        ("Gamma(mean=tau, shape=3)", lambda tau: stats.gamma(3, 0, tau / 3)),
    ],
)
def test_sd_of_bounded_group_effects_matches_quadrature(prior, create_distribution):
    y = np.abs(0.5 + 0.7 * NOISE[:10])[GROUPS] + 2 * NOISE[::-1]
    tau, levels = np.linspace(0.005, 6, 300), (np.arange(400) + 0.5) / 400
    effects = create_distribution(tau[:, None, None]).ppf(levels)
    densities = stats.norm.pdf(y.reshape(10, 10).mean(axis=1)[:, None], effects, 2 / np.sqrt(10))
    weights = special.softmax(
        np.log(densities.mean(axis=-1)).sum(axis=-1) + stats.gamma.logpdf(tau, 3, 0, 1 / 3)
    )

    fit = fit_model(f"y[i] ~ N(u[g[i]], 2)\nu[.] ~ {prior}\ntau ~ Gamma(3, 3)", {"g": GROUPS, "y": y})

    assert_mean(fit, "tau", weights, tau)


@pytest.mark.parametrize("seed", range(5))
def test_optimizer_finds_the_mean_of_a_random_normal(seed):
    rng = np.random.default_rng(seed)
    mean, root = 100 * rng.normal(size=6), rng.normal(size=(6, 6)) + 3 * np.eye(6)

    def evaluate_density(point):
        residual = root @ (point - mean)
        return -residual @ residual / 2, -root.T @ residual

    np.testing.assert_allclose(maximize_density(evaluate_density, np.zeros(6)).point, mean, atol=0.05)


def test_fits_of_different_data_with_one_seed_have_independent_draws():
    first, second = (fit_model("y[i] ~ N(m, 1)\nm ~ N(0, 5)", {"y": NOISE + shift}) for shift in (0, 1))

    assert abs(np.corrcoef(first.draws()["m"], second.draws()["m"])[0, 1]) < 0.15


def test_small_model_with_autocorrelated_draws_is_thinned():
    m = np.linspace(-10, 10, 2001)
    weights = special.softmax(np.logaddexp(-((m + 2.3) ** 2) / 2, -((m - 2.3) ** 2) / 2) - (m - 1) ** 2 / 50)

    fit = fit_model("y[i] ~ N(m, 5)\nm ~ Mixture([0.5, 0.5], N(-2.3, 1), N(2.3, 1))", {"y": [1.0]})

    assert fit.settings.thin > 1 and len(fit.draws()) == 4000
    assert_mean(fit, "m", weights, m)


def test_two_distant_clusters_within_one_level_of_a_formula_are_named():
    rng, groups = np.random.default_rng(1), np.repeat(np.arange(31), 6)
    y = rng.normal(0, 20, 31)[groups] + rng.standard_t(4, 186) / 2
    y[-6:] = [0, 0.2, -0.2, 20, 20.2, 19.8]

    fit = mixlang.formula("y ~ 1 + (1 | g)", {"y": y, "g": groups}, family="student").fit(
        seed=1, progress=False
    )

    assert "2 modes" in str(fit.diagnostics()) and "`g[30]`" in str(fit.diagnostics())


@pytest.mark.parametrize("level_count", [1, 10, 60])
def test_two_clusters_within_one_unpooled_level_are_named(level_count):
    groups = np.repeat(np.arange(level_count), 4)
    y = np.r_[0, 0.1, 30, 30.1, np.resize(NOISE, len(groups) - 4) / 3]

    fit = fit_model("y[i] ~ t(4, u[g[i]], 0.3)\nu[.] ~ N(15, 20)", {"y": y, "g": groups})

    assert "2 modes" in str(fit.diagnostics()) and "`u[0]`" in str(fit.diagnostics())


def test_vague_gamma_prior_of_an_sd_gives_the_closed_form():
    fit = fit_model("y[i] ~ N(0, sd=s)\ns ~ Gamma(0.001, 0.001)", {"y": 5 * NOISE})

    s = np.linspace(2, 10, 801)
    assert_mean(fit, "s", special.softmax(-101 * np.log(s) - 1250 / s**2), s)
