"""Type III tests of the terms of one likelihood fit, and likelihood-ratio tests between fits."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic, MixlangError, issue_warnings
from mixlang.inference.likelihood.design import build_mixed_design
from mixlang.inference.likelihood.estimate import LikelihoodEstimate
from mixlang.inference.likelihood.estimator import Estimator
from mixlang.ir.model import CheckedModel
from mixlang.results.criteria.observations import align_observations, collect_observations
from mixlang.results.likelihood.term_contrasts import build_term_contrasts

_RANK_TOLERANCE = 1e-10
_NESTING_TOLERANCE = 1e-2  # of the deviance


def compute_term_tests(model: CheckedModel, estimate: LikelihoodEstimate) -> pd.DataFrame:
    """Return a type III test for each term of `model`: F if `estimate` has Satterthwaite's df, else Wald."""
    coefficients = build_mixed_design(model).predictors[0].coefficients
    contrasts = build_term_contrasts(model, coefficients)
    rows = [_test_contrasts(matrix, estimate) for matrix in contrasts.values()]
    columns = ["NumDF", "DenDF", "F", "p"] if estimate.satterthwaite else ["Df", "Chisq", "p"]
    return pd.DataFrame(rows, pd.Index(list(contrasts), name="term"), columns)


def _test_contrasts(contrasts: Floats, estimate: LikelihoodEstimate) -> tuple[float, ...]:
    count, satterthwaite = contrasts.shape[1], estimate.satterthwaite
    covariance = estimate.covariance[:count, :count]
    rank = int(np.linalg.matrix_rank(contrasts, rtol=_RANK_TOLERANCE))
    if not rank or contrasts[:, np.isnan(covariance.diagonal())].any():
        return rank, *[np.nan] * (3 if satterthwaite else 2)
    variances, vectors = np.linalg.eigh(contrasts @ np.nan_to_num(covariance) @ contrasts.T)
    independent = vectors[:, -rank:].T @ contrasts
    chi_squared = float(((independent @ estimate.estimates[:count]) ** 2 / variances[-rank:]).sum())
    if not satterthwaite:
        return rank, chi_squared, float(special.chdtrc(rank, chi_squared))
    df = _combine_df(satterthwaite.compute_df(independent))
    p = special.fdtrc(rank, df, chi_squared / rank) if df != np.inf else special.chdtrc(rank, chi_squared)
    return rank, df, chi_squared / rank, float(p)


def _combine_df(df: Floats) -> float:
    """Return the denominator df of the mean of squared t statistics on `df` (Fai and Cornelius, 1996)."""
    if np.allclose(df, df[0], rtol=1e-5):
        return float(df.mean())
    return 2.0 if (df <= 2).any() else float(2 + len(df) / (1 / (df - 2)).sum())


def compare_likelihoods(fits: Mapping[str, tuple[CheckedModel, LikelihoodEstimate]]) -> pd.DataFrame:
    """Test each of `fits` against the one with the next fewer parameters. REML fits are refitted by ML."""
    _validate_comparability(fits)
    estimates = {
        name: Estimator(model, reml=False).fit_model() if estimate.reml else estimate
        for name, (model, estimate) in sorted(fits.items(), key=lambda item: len(item[1][1].keys))
    }
    rows = [
        (len(each.keys), each.aic, each.compute_bic(len(fits[name][0].table)), each.log_likelihood)
        for name, each in estimates.items()
    ]
    table = pd.DataFrame(rows, pd.Index(list(estimates), name="model"), ["npar", "AIC", "BIC", "logLik"])
    table["deviance"] = -2 * table["logLik"]
    differences, df = -table["deviance"].diff(), table["npar"].diff()
    table["Chisq"], table["Df"] = differences.clip(lower=0), df
    table["p"] = special.chdtrc(df.where(df > 0), table["Chisq"])
    warnings = [
        Diagnostic(f"The ML fit of `{name}` did not converge.", fix="simplify the model")
        for name, each in estimates.items()
        if not each.converged
    ]
    for name in table.index[(differences < -_NESTING_TOLERANCE) & (df > 0)]:
        table.loc[name, "p"] = np.nan
        message = f"`{name}` has more parameters but a lower likelihood, so the models are not nested."
        warnings.append(Diagnostic(message, fix="compare their AIC"))
    issue_warnings(warnings)
    return table


def _validate_comparability(fits: Mapping[str, tuple[CheckedModel, LikelihoodEstimate]]) -> None:
    for (first_name, (first, _)), (name, (model, _)) in pairwise(fits.items()):
        order = align_observations(
            collect_observations(first), collect_observations(model), (first_name, name)
        )
        # The log-likelihood has no Jacobian, so `y` and `log(y)` are not comparable, as they are by `loo`.
        outcomes = [each.design.rows.values[each.likelihoods[0].outcomes[0]] for each in (first, model)]
        if not first.likelihoods[0].categories and not np.allclose(outcomes[0], outcomes[1][order], 1e-9, 0):
            names = " and ".join(f"`{each.likelihoods[0].name}`" for each in (first, model))
            message = f"`{first_name}` and `{name}` have different outcomes: {names}."
            raise MixlangError(message, fix="fit both models to the same outcome")
    points = {
        e.quadrature_points for model, e in fits.values() if model.group_effects and not e.satterthwaite
    }
    if len(points) > 1:
        message = f"The fits differ in `quadrature_points`: {sorted(points)}."
        raise MixlangError(message, fix="fit every model with the same `quadrature_points`")
