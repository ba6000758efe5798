"""Marginal likelihoods and Bayes factors, against closed forms and quadrature."""

import numpy as np
import pytest

import mixlang
from mixlang import MixlangError
from tests.analyses.evidence_oracles import DATA, INTERCEPTS, ORACLES, SAME, compute_normal_log_density
from tests.results.synthetic_fits import make_synthetic_fit


@pytest.mark.parametrize("name", ORACLES)
def test_estimate_matches_oracle(name):
    source, compute_expected = ORACLES[name]
    result = make_synthetic_fit(source, DATA).log_marginal_likelihood(draws=600)
    assert abs(result.estimate - compute_expected()) < min(0.05, 4 * result.error + 0.002)


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")  # the group sds are known
def test_bayes_factor_of_loaded_fits(tmp_path):
    fits = {}
    for sd in (0.6, 0.2):
        source = f"y[i] ~ N(a + b * x[i] + u[g[i]], 1)\nu[.] ~ N(0, {sd})\na, b ~ N(0, 2)"
        mixlang.Model(source).fit(DATA, seed=1, progress=False).save(tmp_path / "fit.nc")
        fits[f"<{sd}>"] = mixlang.load(tmp_path / "fit.nc")
    wide, narrow = (compute_normal_log_density(sd**2 * SAME["g"] + np.eye(len(DATA))) for sd in (0.6, 0.2))
    result = mixlang.bayes_factor(fits)
    assert result.estimate == pytest.approx(np.exp(wide - narrow), rel=4 * result.log_error)
    assert result.log_error < 0.02
    assert "&lt;0.6&gt;" in result._repr_html_()


def test_different_data_are_rejected():
    fit = make_synthetic_fit(INTERCEPTS, DATA)
    for data in (DATA[1:], DATA.assign(y=DATA["y"][::-1].to_numpy())):
        with pytest.raises(MixlangError, match="different rows"):
            mixlang.bayes_factor(fit, make_synthetic_fit(INTERCEPTS, data))
    with pytest.raises(MixlangError, match="different outcomes"):
        mixlang.bayes_factor(fit, make_synthetic_fit(ORACLES["Poisson"][0], DATA))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("y[i] ~ N(a + slope * x[i], 1)\na ~ N(0, 1)\nslope ~ flat()", "`slope` is improper"),
        ("y[i] ~ Mixture([0.5, 0.5], N(a, 1), N(b, 1))\na, b ~ N(0, 1)", "swap labels"),
        ("y[i] ~ N((a - 1) * (a + 1) * x[i], 0.3)\na ~ N(0, 1)", "2 modes"),
    ],
)
def test_undefined_or_multimodal_evidence_is_rejected(source, message):
    with pytest.raises(MixlangError, match=message):
        make_synthetic_fit(source, DATA).log_marginal_likelihood(draws=150)
