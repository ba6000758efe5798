import numpy as np
import pytest
from numpy.testing import assert_allclose

from mixlang import MixlangError
from mixlang.tables import FORMATS, render
from tests.results.synthetic_fits import CHAINS, DRAWS, LINE, SLOPES, make_synthetic_fit, simulate_study


@pytest.fixture(scope="module")
def fit():
    return make_synthetic_fit(SLOPES)


def test_fixef_has_the_coded_population_effects(fit):
    assert list(fit.fixef().index) == ["Intercept", "A1"]
    assert_allclose(fit.fixef().loc["A1", "Estimate"], fit.posterior.draws["A1"].mean())


def test_coef_adds_draw_by_draw(fit):
    draws = fit.posterior.draws
    assert list(fit.ranef()["L"]["A1"].index) == ["2", "7", "30"]
    assert_allclose(fit.ranef(summary=False)["L"]["A1"], draws["A1:L"])
    total = draws["A1:L"] + draws["A1"][:, None]
    assert_allclose(fit.coef(probs=0.9)["L"]["A1"]["Q90"], np.quantile(total, 0.9, axis=0))


def test_a_centred_effect_deviates_from_its_mean():
    fit = make_synthetic_fit("y[i] ~ N(a[S[i]], 1)\na[j] ~ N(m, tau)\nm ~ N(0, 5)\ntau ~ Exp(1)")
    draws = fit.posterior.draws
    [ranef], [coef] = (method(summary=False)["S"].values() for method in (fit.ranef, fit.coef))
    assert_allclose(ranef, draws["a"] - draws["m"][:, None])
    assert_allclose(coef, draws["a"])


def test_manually_scaled_effect_is_reported_as_the_product():
    fit = make_synthetic_fit("y[i] ~ N(m + tau * z[S[i]], 1)\nz[.] ~ N(0, 2)\nm ~ N(0, 5)\ntau ~ Exp(1)")
    draws = fit.posterior.draws
    [ranef] = fit.ranef(summary=False)["S"].values()
    assert_allclose(ranef, draws["z"] * draws["tau"][:, None])
    assert_allclose(fit.VarCorr(summary=False)["S"].sd.iloc[:, 0], 2 * draws["tau"])


def test_varcorr_has_sds_correlations_and_covariances(fit):
    draws, actual = fit.posterior.draws, fit.VarCorr()
    cor = draws["R"][:, 0, 1]
    assert_allclose(actual["L"].sd.loc["A1", "Estimate"], draws["sigma_A1:L"].mean())
    assert_allclose(actual["L"].cor.loc[("Intercept", "A1"), "Estimate"], cor.mean())
    covariance = cor * draws["sigma_L"] * draws["sigma_A1:L"]
    assert_allclose(actual["L"].cov.loc[("Intercept", "A1"), "Estimate"], covariance.mean())
    assert_allclose(actual["S"].cov["Estimate"], (draws["sigma_S"] ** 2).mean())
    assert actual["S"].cor.empty
    assert_allclose(actual["residual__"].sd["Estimate"], draws["sigma"].mean())
    assert actual.to_frame().loc[("L", "cor(Intercept,A1)"), "Estimate"] == pytest.approx(cor.mean())


def test_an_unknown_group_or_term_names_the_known_ones(fit):
    with pytest.raises(MixlangError, match="`L` and `S`"):
        fit.ranef()["Subject"]
    with pytest.raises(KeyError, match="did you mean `A1`"):
        fit.coef()["L"]["A"]
    assert "Subject" not in fit.VarCorr()


def test_parameters_has_definitions_and_pairs_but_no_diagonal():
    fit = make_synthetic_fit(SLOPES + "wide = 2 * sigma")
    table = fit.parameters()
    assert_allclose(table.loc["wide", "Estimate"], 2 * table.loc["sigma", "Estimate"])
    assert {"L[30]", "A1:L[2]", "S[q]"} < set(table.index)
    assert sum(name.startswith("R[") for name in table.index) == 1
    assert (table["Est.Error"] > 0).all()


def test_wide_long_and_idata_hold_the_same_draws(fit):
    wide, long = fit.draws(), fit.draws("long")
    assert list(wide.columns) == ["chain", "draw", *fit.parameters().index]
    assert len(long) == CHAINS * DRAWS * len(fit.parameters())
    expected = fit.posterior.values["L"][2, 17, 1]
    assert wide.query("chain == 2 and draw == 17")["L[7]"].item() == expected
    assert long.query("chain == 2 and draw == 17 and parameter == 'L[7]'")["value"].item() == expected
    assert fit.idata["posterior"]["L"].sel(chain=2, draw=17, L_level="7") == expected


def test_a_parameter_may_be_called_chain():
    fit = make_synthetic_fit(LINE.replace("sigma", "chain"))
    assert list(fit.draws().columns[:2]) == [".chain", "draw"]
    assert_allclose(fit.idata["posterior"]["chain_"], fit.posterior.values["chain"])


def test_results_cannot_mutate_the_fit(fit):
    before = fit.parameters()
    for table in (fit.draws(), fit.fixef(summary=False), fit.ranef(summary=False)["S"]["Intercept"]):
        table.iloc[:, -1] = 0.0
    with pytest.raises(ValueError, match="read-only"):
        fit.idata["posterior"]["sigma"].values[:] = 0
    assert fit.parameters().equals(before)


def test_summary_shows_each_parameter_once_in_its_section(fit):
    summary = fit.summary()
    assert list(summary.groups["L"].index) == ["sd(Intercept)", "sd(A1)", "cor(Intercept,A1)"]
    assert list(summary.family.index) == ["sigma"]
    assert summary.other.empty
    assert summary.family.loc["sigma", "Bulk_ESS"] == fit.diagnostics().parameters.loc["sigma", "Bulk_ESS"]
    for text in ("48 rows", "L (3 levels)", "A = a", "y[i] ~ N(mu[i], sigma)"):
        assert text in str(fit)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_printed_precision_follows_the_error(unit):
    slope = unit * (1.234 + 0.01 * np.random.default_rng(0).normal(size=(CHAINS, DRAWS)))
    line = next(
        line for line in str(make_synthetic_fit(LINE, values={"b": slope})).splitlines() if line[:2] == "b "
    )
    assert float(line.split()[1]) == pytest.approx(slope.mean(), abs=0.001 * unit)


@pytest.mark.parametrize("format", FORMATS)
def test_every_result_can_be_written_in_every_format(fit, format):
    for result, text in ((fit, "Intercept"), (fit.ranef(), "30"), (fit.VarCorr(), "residual")):
        assert text in render(result.grids(), format)


def test_a_label_stays_text_in_a_notebook():
    fit = make_synthetic_fit(
        SLOPES, simulate_study().replace({"A": {"a": "<b>a</b>"}, "S": {"p": "<b>p</b>"}})
    )
    for result in (fit, fit.ranef()):
        assert "&lt;b&gt;" in result._repr_html_()
        assert "<b>" not in result._repr_html_()


def test_model_without_groups_prints_a_notice():
    assert "no group effects" in str(make_synthetic_fit(LINE).ranef())


"""`fixef`, `ranef`, `coef`, `VarCorr`, draws and summaries, on synthetic draws."""
