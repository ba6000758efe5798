"""Equations in equatiomatic's layout have the maximum likelihood of the formulas that they denote."""

import re

import numpy as np
import pandas as pd
import pytest

import mixlang

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")


def simulate_data():
    rng, rows = np.random.default_rng(3), np.arange(480)
    sid, school, item = rows // 8, rows // 40, rng.integers(0, 10, 480)
    wave, treatment = rng.normal(size=480), rng.normal(size=60)[sid]

    def draw_effects(group):
        return rng.normal(size=group.max() + 1)[group]

    mean = sum(map(draw_effects, (sid, school, item))) + treatment * (1 + draw_effects(school))
    mean += wave * (draw_effects(sid) + draw_effects(school))
    exposure = rng.integers(1, 9, 480)
    return pd.DataFrame(
        {
            "y": mean + rng.normal(size=480),
            "z": rng.binomial(1, 1 / (1 + np.exp(-mean / 2))),
            "stops": rng.poisson(exposure * np.exp(mean / 5)),
            "exposure": exposure,
            "wave": wave,
            "treatment": treatment,
            "low": draw_effects(school),
            "sid": [f"p{each}" for each in sid],
            "room": [f"r{each % 5}" for each in sid],
            "school": [f"s{each}" for each in school],
            "item": [f"i{each}" for each in item],
        }
    )


def format_level(column, letter, *means):
    """Return the distribution of one factor's coefficients. `means` alternates symbols and their means."""
    symbols = means[::2]
    means = [mean or rf"\mu_{{{symbol}}}" for symbol, mean in zip(symbols, means[1::2], strict=True)]
    index_range = rf"\text{{, for {column} {letter} = 1,}} \dots \text{{,{letter.upper()}}}"
    if len(symbols) == 1:
        return rf"{symbols[0]} &\sim N \left({means[0]}, \sigma^2_{{{symbols[0]}}} \right) {index_range}"

    def format_array(rows):
        return r"\left(\begin{array}{c}" + r" \\ ".join(rows) + r"\end{array}\right)"

    covariance = format_array(
        " & ".join(rf"\sigma^2_{{{a}}}" if a == b else rf"\rho_{{{a}{b}}}" for b in symbols) for a in symbols
    )
    return rf"{format_array(symbols)} &\sim N \left({format_array(means)}, {covariance}\right) {index_range}"


def format_model(*rows):
    """Return `rows` as a display, with each `@column` as equatiomatic prints it."""
    body = re.sub(r"@([a-zA-Z0-9]+)", r"\\operatorname{\1}", " \\\\\n".join(rows))
    return f"$$\\begin{{aligned}}\n{body}\n\\end{{aligned}}$$\n"


SID = format_level("sid", "j", r"\alpha_{j}", "")
SCHOOL = format_level("school", "k", r"\alpha_{k}", "")
GAMMAS = r"\gamma_{0}^{\alpha} + \gamma_{1}^{\alpha}"
GROUP_PREDICTORS = format_model(
    r"@y_{i} &\sim N \left(\alpha_{j[i],k[i]}, \sigma^2 \right)",
    format_level("sid", "j", r"\alpha_{j}", f"{GAMMAS}(@treatment)"),
    format_level("school", "k", r"\alpha_{k}", f"{GAMMAS}(@low)"),
)
MODELS = {
    "y ~ treatment + low + (1 | sid) + (1 | school)": GROUP_PREDICTORS,
    "y ~ wave + low + (1 | sid) + (1 | school) + (1 | item)": format_model(
        r"@y_{i} &\sim N \left(\alpha_{j[i],k[i],l[i]} + \beta_{1}(@wave), \sigma^2 \right)",
        SID,
        format_level("school", "k", r"\alpha_{k}", f"{GAMMAS}(@low)"),
        format_level("item", "l", r"\alpha_{l}", ""),
    ),
    "y ~ wave * low + (wave | sid) + (wave | school)": format_model(
        r"@y_{i} &\sim N \left(\mu, \sigma^2 \right)",
        r"\mu &=\alpha_{j[i],k[i]} + \beta_{1j[i],k[i]}(@wave)",
        format_level("sid", "j", r"\alpha_{j}", "", r"\beta_{1j}", ""),
        format_level(
            "school",
            "k",
            r"\alpha_{k}",
            f"{GAMMAS}(@low)",
            r"\beta_{1k}",
            r"\gamma^{\beta_{1}}_{0} + \gamma^{\beta_{1}}_{1}(@low)",
        ),
    ),
    "y ~ treatment * low + (1 | sid) + (treatment | school)": format_model(
        r"@y_{i} &\sim N \left(\alpha_{j[i],k[i]}, \sigma^2 \right)",
        format_level("sid", "j", r"\alpha_{j}", r"\gamma_{0}^{\alpha} + \gamma_{1k[i]}^{\alpha}(@treatment)"),
        format_level(
            "school",
            "k",
            r"\alpha_{k}",
            rf"{GAMMAS}(@low) + \gamma_{{2}}^{{\alpha}}(@low \times @treatment)",
            r"\gamma_{1k}",
            "",
        ),
    ),
    "y ~ wave * treatment + (1 | sid)": format_model(
        r"@y_{i} &\sim N \left(\alpha_{j[i]} + \beta_{1}(@wave), \sigma^2 \right)",
        format_level(
            "sid",
            "j",
            r"\alpha_{j}",
            rf"{GAMMAS}(@treatment) + \gamma_{{2}}^{{\alpha}}(@treatment \times @wave)",
        ),
    ),
    "y ~ treatment + (1 | school / room)": format_model(
        r"@y_{i} &\sim N \left(\alpha_{j[i],k[i]}, \sigma^2 \right)",
        format_level("room:school", "j", r"\alpha_{j}", f"{GAMMAS}(@treatment)"),
        SCHOOL,
    ),
    "z ~ wave + (1 | sid) + (1 | school)": format_model(
        r"@z_{i} &\sim @Binomial(n = 1, @prob_{@z = 1} = \widehat{P})",
        r"\log\left[\frac{\hat{P}}{1 - \hat{P}} \right] &=\alpha_{j[i],k[i]} + \beta_{1}(@wave)",
        SID,
        SCHOOL,
    ),
    "z ~ wave": format_model(
        r"@z &\sim Bernoulli\left(@prob_{@z = @1}= \hat{P}\right)",
        r"\log\left[ \frac { \hat{P} }{ 1 - \hat{P} } \right] &= \alpha + \beta_{1}(@wave)",
    ),
    "stops ~ wave + offset(log(exposure)) + (1 | sid)": format_model(
        r"@stops_{i} &\sim @Poisson(\lambda_i)",
        r"\log(\lambda_i) &=\log(@exposure) + \alpha_{j[i]} + \beta_{1}(@wave)",
        SID,
    ),
    "stops ~ wave + offset(log(exposure))": format_model(
        r"@stops_{i} &\sim @Poisson(\lambda_i)",
        r"\log(\lambda_i) &=\alpha + \beta_{1}(@wave) + \operatorname{offset(log(exposure))}",
    ),
    "y ~ wave + log(exposure)": format_model(
        r"@y = \alpha + \beta_{1}(@wave) + \beta_{2}(\operatorname{\log(exposure)}) + \epsilon"
    ),
}
FAMILIES = {"y": "gaussian", "z": "bernoulli", "stops": "poisson"}
DATA = simulate_data()


@pytest.mark.parametrize("formula", MODELS)
def test_log_likelihood_equals_that_of_the_formula(formula):
    model = mixlang.Model.from_latex(MODELS[formula])
    twin = mixlang.formula(formula, DATA, family=FAMILIES[formula.split()[0]])
    actual, expected = model.fit_ml(DATA, reml=False), twin.fit_ml(DATA, reml=False)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-3)
    np.testing.assert_allclose(*(sorted(fit.fixef().iloc[:, 0]) for fit in (actual, expected)), atol=2e-3)
    model.expand(DATA, default_priors=True).check(DATA)


def test_prior_of_a_printed_gamma_applies_at_each_level():
    source = mixlang.Model.from_latex(GROUP_PREDICTORS + "gamma_alpha_1 ~ N(0, 5)").source
    assert "gamma_alpha_j_1, gamma_alpha_k_1 ~ N(0, 5)" in source


def test_one_population_coefficient_takes_one_prior():
    text = format_model(r"@y_{i} &\sim N(\alpha_{j[i],k[i]}, \sigma^2)", SID, SCHOOL)
    source = mixlang.Model.from_latex(text + "mu_alpha_k ~ N(0, 5)").source
    assert "alpha_j ~ N(0, " in source
    assert "alpha_k ~ N(mu_alpha_k, " in source
    with pytest.raises(mixlang.MixlangError, match="one population coefficient"):
        mixlang.Model.from_latex(text + "mu_alpha_j, mu_alpha_k ~ N(0, 5)")


def test_nested_groups_survive_saving_and_a_round_trip(tmp_path):
    model = mixlang.Model.from_latex(MODELS["y ~ treatment + (1 | school / room)"])
    fit = model.fit_ml(DATA)
    fit.save(tmp_path / "fit.nc")
    for copy in (mixlang.load(tmp_path / "fit.nc").model, mixlang.Model.from_latex(model.latex())):
        assert copy.fit_ml(DATA).log_likelihood == pytest.approx(fit.log_likelihood)
