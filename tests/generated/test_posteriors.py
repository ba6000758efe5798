"""A quick share of the generated posteriors, and a check that the comparison can fail."""

from dataclasses import replace

import pytest

import mixlang
from tests.generated.posterior_cases import generate_case
from tests.generated.posteriors import check_case, find_errors, integrate_posterior


@pytest.mark.parametrize("seed", range(10, 34))
def test_generated_posterior_is_right_or_has_several_modes(seed):
    outcome, is_dominant, details = check_case(seed)

    assert outcome == "right" or (outcome == "diagnosed" and not is_dominant), details


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
def test_comparison_rejects_the_posterior_of_a_tempered_likelihood():
    case = generate_case(11)
    tempered = replace(case, compute_log_likelihood=lambda *values: case.compute_log_likelihood(*values) / 4)

    fit = mixlang.Model(case.source).fit(case.data, seed=1, progress=False)

    assert list(find_errors(case, integrate_posterior(tempered), fit))
