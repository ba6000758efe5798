"""Comparison of fits by a predictive criterion or by likelihood ratios."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pandas as pd

from mixlang.api.fit import Fit
from mixlang.api.likelihood_fit import LikelihoodFit
from mixlang.common.errors import Diagnostic, MixlangError, issue_warnings
from mixlang.inference.progress import track_wait
from mixlang.results.criteria.comparison import compare_criteria, find_comparison_warnings
from mixlang.results.criteria.loo_waic import Criterion
from mixlang.results.likelihood.anova import compare_likelihoods

type FitOrCriterion = Fit | Criterion


@track_wait("loo_compare")
def loo_compare(
    fits: Mapping[str, FitOrCriterion] | Iterable[FitOrCriterion] | FitOrCriterion,
    *more: FitOrCriterion,
    criterion: Literal["loo", "waic", "kfold"] = "loo",
    **options: Any,
) -> pd.DataFrame:
    """Rank `fits`, or their criteria, best first. Unnamed ones become "model 1", "model 2", ...

    `options` are those of the criterion's method, such as `by=` for "kfold".
    """
    if criterion not in ("loo", "waic", "kfold"):
        raise MixlangError(f"Unknown `criterion` {criterion!r}.", fix='write "loo", "waic" or "kfold"')
    fits_by_name = name_fits(fits, more)
    criteria = {name: _compute_criterion(name, fit, criterion, options) for name, fit in fits_by_name.items()}
    table = compare_criteria(criteria)
    for name, fit in fits_by_name.items():
        if isinstance(fit, Fit) and not fit.diagnostics().ok:
            issue_warnings([Diagnostic(f"`{name}` was fitted with warnings.", fix="read its diagnostics()")])
    issue_warnings(find_comparison_warnings(criteria))
    return table


@track_wait("anova")
def anova(
    fits: Mapping[str, LikelihoodFit] | Iterable[LikelihoodFit] | LikelihoodFit, *more: LikelihoodFit
) -> pd.DataFrame:
    """Test nested `fits` by their likelihood ratios, in order of size. REML fits are refitted by ML.

    Unnamed fits become "model 1", "model 2", ... One fit gets the type III tests of its terms.
    """
    fits_by_name = name_fits(fits, more)
    for name, fit in fits_by_name.items():
        if not isinstance(fit, LikelihoodFit):
            fix = "fit each model with `fit_ml`, or compare posteriors with `loo_compare`"
            raise MixlangError(f"`{name}` is a {type(fit).__name__}, not a likelihood fit.", fix=fix)
    if not fits_by_name:
        raise MixlangError("`fits` is empty.", fix="write anova(simple, richer)")
    if len(fits_by_name) == 1:
        return pd.DataFrame(next(iter(fits_by_name.values())).anova())
    return compare_likelihoods(
        {name: (fit.checked_model, fit.estimate) for name, fit in fits_by_name.items()}
    )


def name_fits(fits: object, more: Iterable[object]) -> dict[str, Any]:
    """Return `fits` and `more` by their keys in a mapping, or else by position."""
    fits_by_name = {str(name): fit for name, fit in fits.items()} if isinstance(fits, Mapping) else {}
    unnamed_fits = [] if isinstance(fits, Mapping) else list(fits) if isinstance(fits, Iterable) else [fits]
    fits_by_name |= {
        f"model {number}": fit for number, fit in enumerate([*unnamed_fits, *more], len(fits_by_name) + 1)
    }
    return fits_by_name


def _compute_criterion(name: str, fit: object, criterion: str, options: Mapping[str, Any]) -> Criterion:
    if options and (criterion == "waic" or not isinstance(fit, Fit)):
        message = f"`{next(iter(options))}` has no use for `{name}`."
        raise MixlangError(message, fix='leave it out, or pass fits with criterion="kfold" or "loo"')
    if isinstance(fit, Fit):
        if criterion == "kfold":
            from mixlang.analyses.cross_validation.kfold import run_kfold

            return run_kfold(fit.checked_model, fit.posterior, **options)
        return fit._compute_loo(**options) if criterion == "loo" else fit._waic
    if isinstance(fit, LikelihoodFit):
        message = f"`{name}` is a likelihood fit, and {criterion} requires posterior draws."
        raise MixlangError(message, fix="compare likelihood fits with `anova`")
    if isinstance(fit, Criterion):
        return fit
    raise MixlangError(
        f"`{name}` is a {type(fit).__name__}, not a fit or a criterion.",
        fix='write loo_compare({"simple": first, "richer": second}, criterion="loo")',
    )
