import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mixlang import MixlangError
from tests.results.synthetic_fits import CHAINS, DRAWS, LINE, SLOPES, make_synthetic_fit, simulate_study

NORMAL = stats.norm.ppf((np.arange(CHAINS * DRAWS) + 0.5) / (CHAINS * DRAWS)).reshape(CHAINS, DRAWS)


@pytest.fixture(scope="module")
def fit():
    return make_synthetic_fit(SLOPES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Intercept + A1 = 2 * sigma", lambda d: d["Intercept"] + d["A1"] - 2 * d["sigma"]),
        ("-(b_A1 - 1)^2 / 2 < exp(sigma)", lambda d: -((d["A1"] - 1) ** 2) / 2 - np.exp(d["sigma"])),
        ('L[7] > S["q"] + S[r]', lambda d: d["L"][:, 1] - d["S"][:, 1] - d["S"][:, 2]),
        ("L:A1[30.0] == 0", lambda d: d["A1:L"][:, 2]),
        ("r_L[2,Intercept] - r_L[7, A1] = 0", lambda d: d["L"][:, 0] - d["A1:L"][:, 1]),
        ("sd_L__A1 > sigma_{A1:L} / 2", lambda d: d["sigma_A1:L"] / 2),
        ("cor_L__Intercept__A1 < 0", lambda d: d["R"][:, 0, 1]),
    ],
)
def test_estimate_is_left_minus_right_for_every_syntax(fit, text, expected):
    assert_allclose(fit.hypothesis(text, summary=False)[text], expected(fit.posterior.draws))


def test_every_name_in_parameters_can_be_used(fit):
    draws = fit.parameters(summary=False)
    assert_allclose(fit.hypothesis([f"{name} > 0" for name in draws], summary=False), draws)


def test_labels_keep_their_spelling():
    fit = make_synthetic_fit(
        SLOPES, simulate_study().replace({"S": {"p": "007", "q": "7", "r": "a=b", "s": "x y"}})
    )
    actual = fit.hypothesis(["S[007] = 0", "S[7] = 0", 'S["a=b"] = 0', "`S[x y]` = 0"], summary=False)
    assert_allclose(actual, fit.parameters(summary=False)[["S[007]", "S[7]", "S[a=b]", "S[x y]"]])


def test_a_direction_has_its_probability_and_odds():
    table = make_synthetic_fit(LINE, values={"b": 1 + NORMAL}).hypothesis({"up": "b > 0", "down": "b < 0"})
    assert_allclose(table["Post.Prob"], [0.841, 0.159])
    assert table.loc["up", "Evid.Ratio"] == pytest.approx(841 / 159)


def test_a_point_has_the_savage_dickey_ratio():
    row = make_synthetic_fit(LINE, values={"b": 1 + NORMAL}).hypothesis("b = 0").iloc[0]
    exact = stats.norm.pdf(0, 1, 1) / stats.norm.pdf(0, 0, 5)
    assert row["Evid.Ratio"] == pytest.approx(exact, rel=0.05)
    assert row["Post.Prob"] == pytest.approx(exact / (1 + exact), rel=0.02)


def test_a_point_has_no_ratio_under_a_flat_prior_or_at_a_bound():
    fit = make_synthetic_fit(LINE.replace("a, b ~", "a ~ flat()\nb ~"))
    ratios = fit.hypothesis(["a = 0", "sigma = 0", "1 = 1", "b = 0.5"])["Evid.Ratio"]
    assert list(ratios.isna()) == [True, True, True, False]


def test_hypothesis_is_evaluated_for_each_level(fit):
    coef, ranef = fit.coef(summary=False), fit.ranef(summary=False)
    text = "Intercept + A1 = 2"
    by_level = fit.hypothesis(text, group="L", scope="coef")
    assert list(by_level.loc[text].index) == ["2", "7", "30"]
    assert_allclose(by_level["Estimate"], (coef["L"]["Intercept"] + coef["L"]["A1"]).mean() - 2)
    assert by_level["Evid.Ratio"].notna().all()
    assert_allclose(fit.hypothesis("A1 > 0", group="L", scope="ranef", summary=False), ranef["L"]["A1"])
    unvaried = fit.hypothesis("Intercept + A1 = 0", group="S", summary=False)
    assert_allclose(unvaried, coef["S"]["Intercept"].add(fit.posterior.draws["A1"], axis=0))


@pytest.mark.parametrize(
    ("text", "options", "expected_message"),
    [
        ("A > 0", {}, "did you mean `A1`"),
        ("L > 0", {}, "is a vector"),
        ("L[1] > 0", {}, "no such element"),
        ("A1 + 1", {}, "compares two sides"),
        ("0 < A1 < 1", {}, "hypothesis"),
        ("eval(A1) > 0", {}, "cannot hold"),
        ("log(A1 - 0.5) > 0", {}, "undefined in"),
        ([], {}, "is text"),
        (3, {}, "is text"),
        ("A1 > 0", {"group": "K"}, "no grouping factor"),
        ("A1 > 0", {"scope": "coef"}, "needs a grouping factor"),
        ("A1 > 0", {"group": "L", "scope": "all"}, "no scope"),
        ("A1 > 0", {"group": "S", "scope": "ranef"}, "does not vary"),
    ],
)
def test_invalid_hypotheses_raise(fit, text, options, expected_message):
    with pytest.raises(MixlangError, match=expected_message):
        fit.hypothesis(text, **options)
