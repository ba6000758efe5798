import numpy as np
import pytest
from scipy import stats

from mixlang.common.errors import MixlangError
from tests.backends import models
from tests.backends.models import DATA, sample_prior_fit


def sample_prior_draws(source, **fixed):
    return sample_prior_fit(source, draws=4000, **fixed)[1].draws


def has_distribution(values, cdf):
    return stats.kstest(values, cdf).pvalue > 1e-3


def test_scales_are_truncated_and_stacks_correlated():
    v = sample_prior_draws(models.HEIGHT)
    assert has_distribution(v["sigma"], lambda x: 2 * stats.t.cdf(x, 3, 0, 2) - 1)
    r, first, second = v["R"][:, 0, 1], v["L"][:, 2] / v["sigma_L"], v["A1:L"][:, 2] / v["sigma_A1:L"]
    assert has_distribution(first, stats.norm.cdf)
    assert has_distribution((second - r * first) / np.sqrt(1 - r**2), stats.norm.cdf)


def test_every_lkj_correlation_has_the_same_distribution():
    source = (
        "[y[i], y2[i], x[i], rt[i]] ~ MVNormal(0, diag(1, 1, 1, 1) * R * diag(1, 1, 1, 1))\nR ~ LKJCorr(1.5)"
    )
    matrices = sample_prior_draws(source)["R"]
    assert all(
        has_distribution(matrices[:, a, b], stats.beta(2.5, 2.5, -1, 2).cdf)
        for a, b in ((0, 1), (1, 3), (2, 3))
    )


def test_ordered_centred_and_simplex():
    v = sample_prior_draws(models.ORDINAL)
    assert has_distribution(v["theta"][:, 2] - v["b"] * DATA.x.mean(), lambda x: stats.norm.cdf(x, 0, 2) ** 3)
    v = sample_prior_draws(models.MIXTURE)
    assert has_distribution(v["m2"], lambda x: stats.truncnorm.cdf(x, -np.inf, 1.5, 0, 2) ** 2)
    assert has_distribution(v["w"][:, 0], stats.beta(2, 3).cdf)
    assert (v["s"] <= v["top"]).all()


def test_the_rest_of_a_stack_is_conditioned_on_a_fixed_entry():
    fixed = {"sigma_L": 2, "sigma_A1:L": 3, "R": [[1, 0.8], [0.8, 1]], "L": [4, *[np.nan] * 5]}
    v = sample_prior_draws(models.HEIGHT, **fixed)
    assert (v["L"][:, 0] == 4).all()
    assert has_distribution(v["A1:L"][:, 0], stats.norm(0.8 * 3 * 2, 3 * 0.6).cdf)
    assert has_distribution(v["A1:L"][:, 1], stats.norm(0, 3).cdf)


def test_a_free_value_stays_in_order_with_a_fixed_one():
    assert has_distribution(
        sample_prior_draws(models.MIXTURE, m1=1)["m2"], stats.truncnorm(0.5, 1.5, 0, 2).cdf
    )


def test_a_flat_prior_has_no_draws():
    source = "y[i] ~ N(m, 1)\nm ~ flat()"
    with pytest.raises(MixlangError, match=r"line 2: `flat\(\)` is improper"):
        sample_prior_draws(source)
    assert (sample_prior_draws(source, m=3)["m"] == 3).all()
