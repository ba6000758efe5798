import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from mixlang import MixlangError, MixlangWarning, loo_compare
from mixlang.results.criteria.comparison import compute_stacking_weights
from tests.results.synthetic_fits import CHAINS, DRAWS, LINE, make_synthetic_fit, simulate_study

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")

MEAN = "y[i] ~ N(a, 1)\na ~ flat()"
BY_LEVEL = "y[i] ~ N(a[S[i]], 1)\na[.] ~ N(0, 1)"
DATA = simulate_study()
POSITIVE = DATA.assign(y=np.ceil(np.exp(DATA.y)), late=DATA.x > 1)


def make_mean_fit(data=DATA):
    """Return a fit with exact draws from the posterior of `MEAN` given `data`."""
    noise = np.random.default_rng(0).normal(size=(CHAINS, DRAWS))
    return make_synthetic_fit(MEAN, data, {"a": data.y.mean() + noise / np.sqrt(len(data))})


def make_outcome_fit(likelihood, data=POSITIVE):
    return make_synthetic_fit(f"{likelihood}\na ~ Exp(1)", data)


def compare_fits(first, second):
    return loo_compare({"first": first, "second": second})


def test_waic_follows_its_definition():
    fit = make_mean_fit()
    log_lik = stats.norm.logpdf(DATA.y.to_numpy(), fit.posterior.draws["a"][:, None])
    penalty = log_lik.var(axis=0, ddof=1)
    elpd = logsumexp(log_lik, axis=0, b=1 / len(log_lik)) - penalty
    waic = fit.waic()
    assert_allclose(fit.log_lik(), log_lik)
    assert_allclose([waic.elpd, waic.p, waic.ic], [elpd.sum(), penalty.sum(), -2 * elpd.sum()])
    assert_allclose([waic.se, waic.p_se], len(elpd) * stats.sem([elpd, penalty], axis=1))


def test_loo_matches_the_closed_form():
    y, loo = DATA.y.to_numpy(), make_mean_fit().loo()
    expected = stats.norm.logpdf(y, (y.sum() - y) / 47, np.sqrt(1 + 1 / 47))
    assert (np.abs(loo.pointwise["elpd"] - expected) < 4 * loo.pointwise["mcse"]).all()
    assert list(loo.pareto_k.index) == list(DATA.index)
    assert "All Pareto k estimates are good (k < 0.67)" in str(loo)
    assert "looic" in str(loo)


def test_outlier_warning_names_its_row():
    fit = make_mean_fit(DATA.assign(y=DATA.y.mask(DATA.index == 9, 60)))
    with pytest.warns(
        MixlangWarning, match=r"1 observation with a pareto_k > 0.67 \(row 10, counting from 1\)"
    ):
        assert np.isnan(fit.loo().mcse)
    with pytest.warns(MixlangWarning, match="p_waic estimates greater than 0.4"):
        fit.waic()
    assert "very bad" in str(fit.loo())
    assert fit.loo() is fit.loo()


def test_memory_does_not_hold_draws_by_rows():
    make_mean_fit().waic()
    fit = make_mean_fit(simulate_study(40_000))
    tracemalloc.start()
    fit.waic()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 40_000 * CHAINS * DRAWS * 8 / 2


def test_comparison_ranks_models_and_reports_se_diff():
    worse, better = make_synthetic_fit(LINE), make_mean_fit()
    table = loo_compare({"worse": worse, "better": better})
    difference = worse.loo().pointwise["elpd"] - better.loo().pointwise["elpd"]
    assert list(table.index) == ["better", "worse"]
    assert_allclose(table["elpd_diff"], [0, difference.sum()])
    assert_allclose(table["se_diff"], [0, 48 * stats.sem(difference)])
    assert_allclose(loo_compare(worse.loo(), better), table)
    assert loo_compare([worse, better], criterion="waic")["elpd"].iloc[0] == better.waic().elpd


def test_stacking_recovers_mixture_weights():
    y = np.concatenate([np.full(30, -9.0), np.full(70, 9.0)])
    assert_allclose(
        compute_stacking_weights(stats.norm.logpdf(y, [[-9], [9], [0]])), [0.3, 0.7, 0], atol=1e-6
    )


def test_log_outcome_matches_lognormal():
    table = compare_fits(make_outcome_fit("log(y[i]) ~ N(a, 1)"), make_outcome_fit("y[i] ~ LogNormal(a, 1)"))
    assert_allclose(table[["elpd_diff", "se_diff"]], 0, atol=1e-9)


def test_rows_in_another_order_are_aligned():
    shuffled = make_synthetic_fit(LINE, DATA.sample(frac=1, random_state=1))
    assert_allclose(
        compare_fits(shuffled, make_mean_fit()),
        compare_fits(make_synthetic_fit(LINE), make_mean_fit()),
        atol=1e-6,
    )


def test_ambiguous_row_order_is_rejected():
    data = DATA.assign(y=DATA.y.round())
    with pytest.raises(MixlangError, match="different orders"):
        compare_fits(make_synthetic_fit(LINE, data), make_synthetic_fit(BY_LEVEL, data[::-1]))


def test_centred_predictor_preserves_row_alignment():
    assert (
        len(compare_fits(make_synthetic_fit(LINE), make_synthetic_fit(LINE, DATA.assign(x=DATA.x - 1)))) == 2
    )


def test_rows_filtered_in_the_model_or_before_it_are_the_same():
    table = compare_fits(make_synthetic_fit("where L > 2" + LINE), make_synthetic_fit(LINE, DATA[DATA.L > 2]))
    assert_allclose(table["elpd_diff"], 0)


@pytest.mark.parametrize(
    ("first", "second", "expected_message"),
    [
        ("where L == 2\ny[i] ~ N(a, 1)", "y[i] ~ N(a, 1)", "different rows: "),
        ("where L == 2\ny[i] ~ N(a, 1)", "where L == 7\ny[i] ~ N(a, 1)", "equally many but different rows"),
        ("y[i] ~ N(a, 1)", "x[i] ~ N(a, 1)", "different outcomes"),
        ("y[i] ~ N(a, 1)", "y[i] ~ Poisson(a)", "probability mass"),
        ("y[i] ~ N(a, 1)", "y[i] ~ Censored(N(a, 1), right=late[i])", "right-censored"),
    ],
)
def test_incomparable_fits_are_rejected(first, second, expected_message):
    with pytest.raises(MixlangError, match=expected_message):
        compare_fits(make_outcome_fit(first), make_outcome_fit(second))


def test_subsets_with_the_same_outcomes_by_chance_are_different_rows():
    data = DATA.assign(y=np.repeat([0, 1], 24))
    halves = [make_outcome_fit(f'where A == "{level}"\ny[i] ~ Poisson(a)', data) for level in "ac"]
    with pytest.raises(MixlangError, match="different rows"):
        compare_fits(*halves)


def test_the_same_outcomes_with_other_predictors_are_different_rows():
    with pytest.raises(MixlangError, match="`x` differs"):
        compare_fits(
            make_synthetic_fit(LINE), make_synthetic_fit(LINE, DATA.assign(x=simulate_study(seed=1).x))
        )


def test_invalid_arguments_raise():
    fit = make_mean_fit()
    for arguments, expected_message in (
        ([fit], "two fits"),
        ([fit, "b"], "not a fit"),
        ([fit, fit.waic()], "criteria"),
    ):
        with pytest.raises(MixlangError, match=expected_message):
            loo_compare(arguments)


"""WAIC, leave-one-out and model comparison, against closed forms. All data are simulated."""
