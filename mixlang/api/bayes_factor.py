"""Comparison of two fits by their marginal likelihoods."""

from collections.abc import Mapping

import numpy as np

from mixlang.analyses.evidence.requirements import validate_evidence_model
from mixlang.analyses.evidence.results import (
    MarginalLikelihood,
    ModelBayesFactor,
    divide_marginal_likelihoods,
)
from mixlang.api.comparison import name_fits
from mixlang.api.fit import Fit
from mixlang.common.errors import Diagnostic, MixlangError, issue_warnings
from mixlang.inference.progress import track_wait
from mixlang.results.criteria.observations import Observations, align_observations, collect_observations

type FitOrEvidence = Fit | MarginalLikelihood


@track_wait("bayes_factor")
def bayes_factor(
    fits: Mapping[str, FitOrEvidence] | FitOrEvidence,
    /,
    *more: FitOrEvidence,
    draws: int | None = None,
    seed: int | None = None,
) -> ModelBayesFactor:
    """Estimate the Bayes factor for the first of two `fits`, or marginal likelihoods, over the second.

    A mapping names them. `draws` and `seed` are those of `Fit.log_marginal_likelihood`.
    """
    fits_by_name = name_fits(fits, more)
    if len(fits_by_name) != 2:
        message = f"A Bayes factor requires two fits, got {len(fits_by_name)}."
        raise MixlangError(message, fix="write bayes_factor(richer, simple)")
    first_name, second_name = fits_by_name
    first, second = (_get_observations(name, fit) for name, fit in fits_by_name.items())
    # A total does not depend on how indistinguishable rows are paired.
    align_observations(first, second, (first_name, second_name), [np.zeros(len(first.table))])
    numerator, denominator = (
        fit._compute_marginal_likelihood(draws, seed) if isinstance(fit, Fit) else fit
        for fit in fits_by_name.values()
    )
    for name, fit in fits_by_name.items():
        if isinstance(fit, Fit) and not fit.diagnostics().ok:
            issue_warnings([Diagnostic(f"`{name}` was fitted with warnings.", fix="read its diagnostics()")])
    result = divide_marginal_likelihoods(numerator, denominator, (first_name, second_name))
    issue_warnings(result.warnings)
    return result


def _get_observations(name: str, fit: object) -> Observations:
    """Return the observations of `fit`, after the checks that need no sampling."""
    if isinstance(fit, MarginalLikelihood):
        return fit.observations
    if not isinstance(fit, Fit):
        message = f"`{name}` must be a sampled fit or its marginal likelihood, got a {type(fit).__name__}."
        raise MixlangError(message, fix="fit both models with `fit`, or compare likelihood fits with `anova`")
    validate_evidence_model(fit.checked_model, fit.posterior)
    return collect_observations(fit.checked_model)
