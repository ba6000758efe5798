"""Compare the Gibbs sampler with importance sampling from the prior, written with SciPy on simulated data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixlang
from mixlang.common.autocorrelation import compute_ess
from mixlang.inference.gibbs import blocks, confounding, preliminary_run, system
from mixlang.inference.gibbs.run import sample_with_gibbs
from mixlang.inference.gibbs.structure import recognize_model
from mixlang.inference.posterior import Settings

PROPOSAL_COUNT, DRAW_COUNT, ROW_COUNT = 60_000, 4000, 14
PROBABILITIES = np.array([0.01, 0.1, 0.5, 0.9, 0.99])


def simulate_rows():
    rng = np.random.default_rng(5)
    f, g = np.repeat([0, 1, 2, 3], [7, 4, 2, 1]), rng.permutation(ROW_COUNT) % 3
    x, w = rng.normal(2, 0.5, ROW_COUNT), rng.normal(size=ROW_COUNT)
    y = 0.5 + 0.3 * x + np.array([-1, 0.5, 1, 0])[f] + rng.normal(size=ROW_COUNT)
    labels = {"f": np.array([*"abcd"])[f], "g": np.array([*"pqr"])[g], "h": np.array([*"abbc"])[f]}
    return pd.DataFrame(labels | {"x": x, "w": w, "y": y, "rt": np.exp(y)})


DATA = simulate_rows()


@dataclass
class GroupTerm:
    """Effects `names` of the `columns` by `group`, with draws of their covariance from its prior."""

    group: str
    names: list[str]
    columns: list[np.ndarray]
    covariance: np.ndarray


def draw_covariances(rng, sds, eta):
    """Draw LKJ(`eta`) correlations by normalising Wishart draws, and scale them by `sds`."""
    size = len(sds)
    wishart = stats.wishart(size - 1 + 2 * eta, np.eye(size)).rvs(PROPOSAL_COUNT, rng)
    norms = np.sqrt(np.einsum("nkk->nk", wishart))
    correlations = wishart / norms[:, :, None] / norms[:, None]
    return correlations, correlations * np.einsum("kn,ln->nkl", sds, sds)


def weigh_proposals(rng, means, sigma, terms, outcome=None, log_jacobian=0.0):
    """Return importance weights with the group effects integrated out, and draws of the first level's."""
    covariance = sigma[:, None, None] ** 2 * np.eye(ROW_COUNT)
    for term in terms:
        columns, codes = np.column_stack(term.columns), DATA[term.group].to_numpy()
        covariance += (columns @ term.covariance @ columns.T) * (codes == codes[:, None])
    residuals = (DATA.y.to_numpy() if outcome is None else outcome) - means
    term = terms[0]
    cross = term.covariance @ (np.array(term.columns) * (DATA[term.group] == "a").to_numpy())
    solved = np.linalg.solve(covariance, np.stack([residuals, cross[:, 0]], -1))
    log_weights = -0.5 * (np.vecdot(residuals, solved[..., 0]) + np.linalg.slogdet(covariance)[1])
    log_weights += log_jacobian
    weights = np.exp(log_weights - log_weights.max())
    sd = np.sqrt(term.covariance[:, 0, 0] - np.vecdot(cross[:, 0], solved[..., 1]))
    return weights / weights.sum(), rng.normal(np.vecdot(cross[:, 0], solved[..., 0]), sd)


def sample_gibbs(source):
    model = mixlang.Model(source).build_checked_model(DATA)
    settings = Settings(draws=DRAW_COUNT, warmup=300)
    return sample_with_gibbs(
        model, recognize_model(model), settings, cores=1, progress=False, stop=None
    ).values


def assert_same_distribution(draws, proposals, weights):
    """Compare the distribution functions at `PROBABILITIES`, within 4.5 standard errors."""
    for name, values in proposals.items():
        limits = np.quantile(values, PROBABILITIES, weights=weights, method="inverted_cdf")
        indicators = (draws[name] <= limits[:, None, None]).astype(float)
        variances = PROBABILITIES * (1 - PROBABILITIES) / compute_ess(indicators)
        variances += ((values <= limits[:, None]) - PROBABILITIES[:, None]) ** 2 @ weights**2
        deviations = (indicators.mean(axis=(1, 2)) - PROBABILITIES) / np.sqrt(variances)
        assert np.abs(deviations).max() < 4.5, (name, deviations)


def compare_crossed_slopes(likelihood="y[i] ~ N(mu[i], sigma)", eta=2):
    draws = dict(
        sample_gibbs(f"""
        {likelihood}
        mu[i] = a + b * x[i] + u[f[i]] + v[f[i]] * x[i] + s[f[i]] * w[i] + r[g[i]] + q[g[i]] * w[i]
        [u[.], v[.], s[.]] ~ MVNormal(0, Sigma)
        r[.] ~ N(0, sigma_r)
        q[.] ~ N(0, sigma_q)
        centered(a) ~ t(3, 1, 0.7)
        b ~ Laplace(0, 0.4)
        sigma_u ~ t(3, 0, 1)
        sigma_v ~ Exponential(3)
        sigma_s ~ LogNormal(-1, 0.4)
        sigma_r, sigma_q ~ N(0, 0.7)
        R ~ LKJCorr({eta})
        sigma ~ Gamma(8, 8)
        """)
    )
    rng, x, w, ones = np.random.default_rng(0), DATA.x.to_numpy(), DATA.w.to_numpy(), np.ones(ROW_COUNT)
    priors = {
        "a": stats.t(3, 1, 0.7),
        "b": stats.laplace(0, 0.4),
        "sigma_u": stats.t(3),
        "sigma_v": stats.expon(0, 1 / 3),
        "sigma_s": stats.lognorm(0.4, 0, np.exp(-1)),
        "sigma_r": stats.norm(0, 0.7),
        "sigma_q": stats.norm(0, 0.7),
        "sigma": stats.gamma(8, 0, 1 / 8),
    }
    values = {name: prior.rvs(PROPOSAL_COUNT, rng) for name, prior in priors.items()}
    values |= {name: np.abs(value) for name, value in values.items() if name.startswith("sigma")}
    values["a"] -= values["b"] * x.mean()
    correlations, covariance = draw_covariances(rng, [values[f"sigma_{name}"] for name in "uvs"], eta)
    terms = [
        GroupTerm("f", [*"uvs"], [ones, x, w], covariance),
        GroupTerm("g", ["r"], [ones], values["sigma_r"][:, None, None] ** 2),
        GroupTerm("g", ["q"], [w], values["sigma_q"][:, None, None] ** 2),
    ]
    means = values["a"][:, None] + values["b"][:, None] * x
    weights, values["u"] = weigh_proposals(rng, means, values["sigma"], terms)
    draws["u"] = draws["u"][..., 0]
    for pair in ((0, 1), (0, 2), (1, 2)):
        values[pair], draws[pair] = correlations[:, *pair], draws["R"][..., *pair]
    assert_same_distribution(draws, values, weights)


def test_correlated_and_independent_slopes_with_a_whole_factor_as_partner():
    compare_crossed_slopes()


def test_log_normal_outcome_with_a_partial_partner(monkeypatch):
    def find_random_bases(mixed_system, _):
        rng = np.random.default_rng(1)
        first, second = (np.linalg.qr(rng.normal(size=(f.size, 2))).Q.T.copy() for f in mixed_system.factors)
        return [{1: second}, {0: first}]

    monkeypatch.setattr("mixlang.inference.gibbs.run.find_partner_bases", find_random_bases)
    compare_crossed_slopes("rt[i] ~ LogNormal(mu[i], sigma)", eta=1)


def test_products_by_a_pass_over_the_rows_without_partners(monkeypatch):
    monkeypatch.setattr(blocks, "ROW_OVERHEAD", -100)
    monkeypatch.setattr(confounding, "MAX_FREE_FLOPS", 0)
    monkeypatch.setattr(confounding, "MIN_SQUARED_CORRELATION", 1)
    compare_crossed_slopes(eta=0.8)


@pytest.mark.parametrize("is_diagonalized", [False, True])
def test_population_vector_and_group_effects_around_a_regression(monkeypatch, is_diagonalized):
    if is_diagonalized:
        monkeypatch.setattr(system, "MAX_DENSE_COUNT", 1)
        monkeypatch.setattr(system, "MAX_DENSE_FLOPS", 0)
        monkeypatch.setattr(preliminary_run, "MAX_JOINT_DEVIATION", 100)
    draws = dict(
        sample_gibbs("""
        y[i] ~ N(u[f[i]] + c[g[i]] * w[i] + b * x[i], sigma)
        u[.] ~ N(m, tau)
        c[.] ~ N(0.2, 0.5)
        b ~ N(0.1, 0.3)
        m ~ Cauchy(0.5, 0.6)
        tau ~ Uniform(0, 2)
        sigma ~ N(0, 1.5)
        """)
    )
    rng, ones = np.random.default_rng(0), np.ones(ROW_COUNT)
    c = rng.normal(0.2, 0.5, (PROPOSAL_COUNT, 3))
    values = {
        "b": rng.normal(0.1, 0.3, PROPOSAL_COUNT),
        "m": stats.cauchy(0.5, 0.6).rvs(PROPOSAL_COUNT, rng),
        "tau": rng.uniform(0, 2, PROPOSAL_COUNT),
        "sigma": np.abs(rng.normal(0, 1.5, PROPOSAL_COUNT)),
        "c": c[:, 2],
    }
    means = c[:, pd.factorize(DATA.g, sort=True)[0]] * DATA.w.to_numpy()
    means += values["m"][:, None] + np.outer(values["b"], DATA.x)
    terms = [GroupTerm("f", ["u"], [ones], values["tau"][:, None, None] ** 2)]
    weights, deviations = weigh_proposals(rng, means, values["sigma"], terms)
    values["u"] = values["m"] + deviations
    draws["u"], draws["c"] = draws["u"][..., 0], draws["c"][..., 2]
    assert_same_distribution(draws, values, weights)


@pytest.mark.parametrize(("unit", "intercept"), [(1.0, "m + "), (0.5, "")])
def test_shifted_outcome_with_an_offset(unit, intercept):
    draws = dict(
        sample_gibbs(f"""
        rt[i] ~ ShiftedLogNormal(mu[i], sigma, {unit} * shift)
        mu[i] = {intercept}b * x[i] + 0.2 * w[i] + u[f[i]] + v[f[i]] * w[i] + r[g[i]]
        [u[.], v[.]] ~ MVNormal(0, Sigma)
        r[.] ~ N(0, sigma_r)
        {"m ~ t(3, 0.5, 1)" if intercept else ""}
        b ~ N(0.3, 0.4)
        sigma_u, sigma_v, sigma_r ~ N(0, 0.7)
        R ~ LKJCorr(2)
        sigma ~ Gamma(6, 8)
        shift ~ N(-1, 1.5) T[, 0]
        """)
    )
    rng, x, w, ones = np.random.default_rng(0), DATA.x.to_numpy(), DATA.w.to_numpy(), np.ones(ROW_COUNT)
    values = {f"sigma_{name}": np.abs(rng.normal(0, 0.7, PROPOSAL_COUNT)) for name in "uvr"}
    priors = {
        "b": stats.norm(0.3, 0.4),
        "sigma": stats.gamma(6, 0, 1 / 8),
        "shift": stats.truncnorm(-np.inf, 1 / 1.5, -1, 1.5),
    } | ({"m": stats.t(3, 0.5, 1)} if intercept else {})
    values |= {name: prior.rvs(PROPOSAL_COUNT, rng) for name, prior in priors.items()}
    terms = [
        GroupTerm(
            "f", [*"uv"], [ones, w], draw_covariances(rng, [values["sigma_u"], values["sigma_v"]], 2)[1]
        ),
        GroupTerm("g", ["r"], [ones], values["sigma_r"][:, None, None] ** 2),
    ]
    means = np.outer(values.get("m", 0.0), ones) + np.outer(values["b"], x) + 0.2 * w
    outcome = np.log(DATA.rt.to_numpy() - unit * values["shift"][:, None])
    weights, values["u"] = weigh_proposals(rng, means, values["sigma"], terms, outcome, -outcome.sum(axis=1))
    draws["u"] = draws["u"][..., 0]
    assert_same_distribution(draws, values, weights)


def test_nested_intercepts_without_partners(monkeypatch):
    monkeypatch.setattr("mixlang.inference.gibbs.run.find_partner_bases", lambda *_: [{}, {}])
    draws = dict(
        sample_gibbs("""
        y[i] ~ N(m + u[f[i]] + v[h[i]], sigma)
        u[.] ~ N(0, tau_u)
        v[.] ~ N(0, tau_v)
        m, sigma, tau_u, tau_v ~ N(0, 1.5)
        """)
    )
    rng, ones = np.random.default_rng(0), np.ones(ROW_COUNT)
    values = {name: np.abs(rng.normal(0, 1.5, PROPOSAL_COUNT)) for name in ("sigma", "tau_u", "tau_v")}
    values["m"] = rng.normal(0, 1.5, PROPOSAL_COUNT)
    terms = [
        GroupTerm(group, [name], [ones], values[f"tau_{name}"][:, None, None] ** 2)
        for group, name in ("hv", "fu")
    ]
    weights, values["v"] = weigh_proposals(rng, values["m"][:, None], values["sigma"], terms)
    draws["v"] = draws["v"][..., 0]
    assert_same_distribution(draws, values, weights)
