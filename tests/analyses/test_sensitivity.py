import arviz as az
import numpy as np
import pytest
from scipy import stats

import mixlang
from mixlang import MixlangError

SOURCE = """\
y[i] ~ N(a + b * x[i] + u[g[i]] + v[g[i]] * x[i], sigma)
a ~ N(0, 20)
b ~ N(0, 0.2)
[u[.], v[.]] ~ MVNormal(0, Sigma)
sigma ~ Exp(1)
sigma_u, sigma_v ~ N(0, 0.2)
R ~ LKJCorr(3)
"""
NAMES = ["a", "b", "sigma", "sigma_u", "sigma_v"]


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    rows, rng = mixlang.design(g=8, trial=5), np.random.default_rng(1)
    rows["x"] = rng.normal(size=40)
    path = tmp_path_factory.mktemp("fits") / "fit.nc"
    mixlang.Model(SOURCE).fit(rows.assign(y=rng.normal(1 + 0.7 * rows.x)), seed=1).save(path)
    return mixlang.load(path)


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz_stats")
def test_sensitivity_matches_arviz_on_scipy_densities(fit):
    d, rows = fit.draws(), fit.data
    lines = {
        2: stats.norm.logpdf(d.a, 0, 20),
        3: stats.norm.logpdf(d.b, 0, 0.2),
        5: stats.expon.logpdf(d.sigma),
        6: stats.halfnorm.logpdf(d[["sigma_u", "sigma_v"]], 0, 0.2).sum(axis=1),
        7: stats.beta.logpdf((d.filter(like="R[").iloc[:, 0] + 1) / 2, 3, 3),
    }
    u, v = (d[[f"{name}[{g}]" for g in rows.g]].to_numpy() for name in "uv")
    mean = d[["a"]].to_numpy() + u + (d[["b"]].to_numpy() + v) * rows.x.to_numpy()
    groups = {
        "posterior": {name: d[name].to_numpy() for name in NAMES},
        "log_prior": {f"line{line}": values for line, values in lines.items()},
        "log_likelihood": {"y": stats.norm.logpdf(rows.y, mean, d[["sigma"]]).sum(axis=1)},
    }
    tree = az.from_dict(
        {key: {n: x.reshape(4, -1) for n, x in arrays.items()} for key, arrays in groups.items()}
    )

    def compute_arviz_sensitivity(**options):
        sensitivities = az.psense(tree, **options)
        return pytest.approx([sensitivities[name].item() for name in NAMES], rel=1e-3, abs=1e-4)

    result = fit.sensitivity(NAMES)
    for group in ("prior", "likelihood"):
        assert result.to_frame()[group].tolist() == compute_arviz_sensitivity(group=group)
    for line in lines:
        assert result.by_line[line].tolist() == compute_arviz_sensitivity(
            group="prior", group_var_names=[f"line{line}"]
        )


def test_most_influential_prior_line_is_reported(fit):
    result = fit.sensitivity()
    table = result.to_frame()
    assert table.loc["b", "line"] == 3
    assert "3 | b ~ N(0, 0.2)" in repr(result)
    assert 2 not in [finding.span.line for finding in result.findings]
    assert not table.index.str.startswith("u[").any()


def test_conflict_is_distinguished_from_weak_likelihood():
    source = "y[i] ~ N(a + b * x[i], 1)\na ~ N(0, 0.3)\nb ~ N(0, 1)"
    fit = mixlang.Model(source).fit({"y": [2] * 10, "x": [0.01, -0.01] * 5}, seed=1)
    assert fit.sensitivity().to_frame()[["diagnosis", "line"]].to_numpy().tolist() == [
        ["possible conflict", 2],
        ["strong prior, weak likelihood", 3],
    ]


def test_the_distribution_of_group_effects_is_scaled_only_on_request(fit):
    assert 4 not in fit.sensitivity().by_line
    assert fit.sensitivity("sigma_u", group_priors=True).by_line.loc["sigma_u", 4] > 0.05


def test_invalid_options_are_rejected(fit):
    with pytest.raises(MixlangError, match="no parameter `bb`"):
        fit.sensitivity("bb")
    with pytest.raises(MixlangError, match="`threshold`"):
        fit.sensitivity(threshold=-1)
    with pytest.raises(MixlangError, match="fit of the prior"):
        fit.model.fit(fit.data, prior_only=True).sensitivity()


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
def test_active_bound_of_uniform_prior_is_flagged():
    """`tau` also reaches its bound, but an sd cannot be negative."""
    source = "y[i] ~ N(a + u[g[i]], s)\nu[.] ~ N(0, tau)\na, tau ~ Uniform(0, 50)\ns ~ Uniform(0, 1)"
    data = {"y": np.resize([7.0, 10, 13], 30), "g": np.repeat(np.arange(10), 3)}

    result = mixlang.Model(source).fit(data, seed=1, chains=2, warmup=300, progress=False).sensitivity()

    assert result.to_frame()["diagnosis"].to_dict() == {"a": "", "tau": "", "s": "cut off by a bound"}
    assert [finding.span.line for finding in result.findings] == [4]
