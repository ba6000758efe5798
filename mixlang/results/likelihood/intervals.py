"""Confidence intervals of a likelihood fit: Wald, profile likelihood and parametric bootstrap."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic, MixlangError, issue_warnings
from mixlang.common.messages import suggest_names
from mixlang.common.validation import resolve_seed, validate_integer
from mixlang.inference.likelihood.estimate import LikelihoodEstimate, ProfilePoint
from mixlang.inference.likelihood.estimator import Estimator
from mixlang.inference.progress import report_wait_progress
from mixlang.ir.model import CheckedModel
from mixlang.results.likelihood.delta_method import (
    compute_wald_limits,
    find_variance_names,
    get_interval_probabilities,
)
from mixlang.results.likelihood.estimates import get_key_labels
from mixlang.results.likelihood.prediction import iter_bootstrap_outcomes

type IntervalMethod = Literal["profile", "wald", "bootstrap"]

DEFAULT_REPLICATES = 500
_MAX_EXPANSIONS = 30
_MAX_INTERPOLATIONS = 5
_MAX_INTERPOLATED_EXCESS = 1e-3  # the last interpolation removes nearly all of it
_MAX_BOUND_FRACTION = 0.8  # of the distance to a bound, near which a constrained fit is unreliable
_MAX_SIGNED_ROOT_ERROR = 0.01
_LOG_LIKELIHOOD_TOLERANCE = 1e-3


def compute_intervals(
    model: CheckedModel,
    estimate: LikelihoodEstimate,
    parameters: str | Iterable[str] | None,
    method: IntervalMethod,
    level: float,
    replicates: int | None,
    seed: int | None,
) -> pd.DataFrame:
    """Return intervals of coverage `level` for `parameters` by `method`, as `LikelihoodFit.confint` does."""
    if method not in ("profile", "wald", "bootstrap"):
        raise MixlangError(f'`method` must be "profile", "wald" or "bootstrap", got {method!r}.')
    if method != "bootstrap" and (replicates, seed) != (None, None):
        raise MixlangError(f'`replicates` and `seed` require method="bootstrap", got {method!r}.')
    probabilities, labels = get_interval_probabilities(level), get_key_labels(model, estimate)
    indices = _select_keys(parameters, labels, estimate)
    reml = estimate.reml and method != "profile"  # the REML criterion does not depend on the coefficients
    estimator = Estimator(model, reml=reml, quadrature_points=estimate.quadrature_points)
    bounds = estimator.compute_bounds()
    if method == "wald":
        errors = np.sqrt(estimate.covariance.diagonal())
        limits = np.column_stack([*compute_wald_limits(estimate.estimates, errors, bounds, level).values()])
        limits = limits[indices]
    elif method == "profile":
        estimate = estimator.fit_model() if estimate.reml else estimate
        roots = special.ndtri(list(probabilities.values()))
        limits = np.empty((len(indices), len(roots)))
        for row, k in enumerate(indices):
            report_wait_progress(row, len(indices))
            limits[row] = [_find_profile_limit(estimator, estimate, k, root, bounds[k]) for root in roots]
    else:
        count = validate_integer("replicates", DEFAULT_REPLICATES if replicates is None else replicates, 2)
        estimates = _bootstrap_estimates(estimator, estimate, count, seed := resolve_seed(seed))
        limits = np.quantile(estimates[:, indices], list(probabilities.values()), axis=0).T
    table = pd.DataFrame(limits, pd.Index([labels[index] for index in indices]), list(probabilities))
    table.insert(0, "Estimate", estimate.estimates[indices])
    table.attrs.update(method=method, seed=seed)
    return table


def _select_keys(
    parameters: str | Iterable[str] | None, labels: list[str], estimate: LikelihoodEstimate
) -> list[int]:
    if parameters is None:
        return list(range(len(labels)))
    is_collection = isinstance(parameters, Iterable) and not isinstance(parameters, str)
    indices: list[int] = []
    for name in list(parameters) if is_collection else [parameters]:
        matches = [k for k, key in enumerate(estimate.keys) if name in (labels[k], key.label, key.name)]
        if not matches:
            raise MixlangError(f"The fit has no parameter `{name}`.", fix=suggest_names(str(name), labels))
        indices += matches
    if not indices:
        raise MixlangError("`parameters` is empty.", fix="name a parameter, or pass None for all")
    return list(dict.fromkeys(indices))


class _ProfileError(Exception):
    """A constrained fit failed, or exceeded the unconstrained maximum."""


def _find_profile_limit(
    estimator: Estimator, estimate: LikelihoodEstimate, index: int, signed_root: float, bounds: Floats
) -> float:
    """Return the value of key `index` at which the signed root of the deviance is `signed_root`.

    Return the bound if the profile does not fall that far, and NaN with a warning if it cannot be computed.
    """
    key, center = estimate.keys[index], float(estimate.estimates[index])
    bound, direction = float(bounds[int(signed_root > 0)]), float(np.sign(signed_root))
    is_attainable = key.name in find_variance_names(estimator.design.model)
    excesses, inner_point = {center: -abs(signed_root)}, None

    def compute_excess(value: float) -> float:
        nonlocal inner_point
        if value not in excesses:
            point = _profile_with_restart(estimator, estimate, key.label, value, inner_point)
            root = np.sqrt(2 * max(estimate.log_likelihood - point.log_likelihood, 0.0))
            excesses[value] = root - abs(signed_root)
            inner_point = point if excesses[value] < 0 else inner_point
        return excesses[value]

    error = float(np.sqrt(estimate.covariance[index, index]))
    inner, step = center, abs(signed_root) * error if error > 0 else _get_default_step(estimate, index)
    with suppress(_ProfileError):
        if (
            error > 0
            and (limit := _interpolate_root(compute_excess, center, direction * step, bound)) is not None
        ):
            return limit
    from scipy.optimize import brentq  # slow to import

    try:
        for _ in range(_MAX_EXPANSIONS):
            outer = inner + direction * step
            if direction * (outer - bound) >= 0:
                # A constrained fit is unreliable on the bound itself, so it is approached geometrically.
                if abs(inner - bound) <= (1e-4 if is_attainable else 1e-8) * abs(center - bound):
                    break
                outer = bound + 0.2 * (inner - bound)
            if compute_excess(outer) > 0:
                limit = brentq(compute_excess, inner, outer, xtol=1e-5 * abs(outer - inner))
                if abs(compute_excess(limit)) > _MAX_SIGNED_ROOT_ERROR:
                    raise _ProfileError("it is discontinuous")
                return float(limit)
            inner, step = outer, 2 * step
    except _ProfileError as failure:
        message = (
            f"The profile of `{key.label}` has no {'upper' if direction > 0 else 'lower'} limit: {failure}."
        )
        issue_warnings([Diagnostic(message, fix='pass method="bootstrap"')])
        return np.nan
    return bound


def _interpolate_root(
    compute_excess: Callable[[float], float], center: float, step: float, bound: float
) -> float | None:
    """Return the root of `compute_excess` near `center + step`, or None unless that is nearly linear.

    A signed root of the deviance usually is, and inverse interpolation then needs two or three fits.
    """
    distances, excesses, distance = [0.0], [compute_excess(center)], 1.0  # in steps
    for _ in range(_MAX_INTERPOLATIONS):
        if not 0.5 < distance < min(2.0, _MAX_BOUND_FRACTION * (bound - center) / step):
            return None
        distances.append(distance)
        excesses.append(compute_excess(center + distance * step))
        if not (np.diff(np.array(excesses)[np.argsort(distances)]) > 0).all():
            return None
        nodes = np.array(excesses[-3:])
        distance = float(np.linalg.solve(np.vander(nodes), distances[-3:])[-1])
        if abs(excesses[-1]) < _MAX_INTERPOLATED_EXCESS:
            return center + distance * step
    return None


def _get_default_step(estimate: LikelihoodEstimate, index: int) -> float:
    """Return the first step for key `index`, which has no standard error. Later steps double."""
    return 0.1 * max(abs(float(estimate.estimates[index])), 1.0)


def _profile_with_restart(
    estimator: Estimator, estimate: LikelihoodEstimate, label: str, value: float, initial: ProfilePoint | None
) -> ProfilePoint:
    """Return the profile point of `label` at `value`, starting from `initial` and else from `estimate`."""
    for start in dict.fromkeys([initial, None]):
        try:
            point = estimator.profile_parameter(label, value, estimate, start)
        except MixlangError:  # the likelihood is not finite at this start
            continue
        if point.log_likelihood > estimate.log_likelihood + _LOG_LIKELIHOOD_TOLERANCE:
            raise _ProfileError(f"the likelihood at {value:.6g} exceeds that of the fit")
        if point.converged:
            return point
    raise _ProfileError(f"the fit at {value:.6g} did not converge")


def _bootstrap_estimates(estimator: Estimator, estimate: LikelihoodEstimate, count: int, seed: int) -> Floats:
    """Return the estimates of `count` refits to simulated outcomes, and warn of those that fail."""
    if (likelihood := estimator.design.model.likelihoods[0]).weight:
        message = "The bootstrap does not support weights, which do not say how rows are generated."
        raise MixlangError(message, likelihood.span, 'use method="profile"')
    rows = []
    for index, outcome in enumerate(iter_bootstrap_outcomes(estimator.design.model, estimate, count, seed)):
        report_wait_progress(index, count)
        try:
            refit = estimator.refit_outcome(outcome, estimate)
        except MixlangError:
            continue
        if refit.converged:
            rows.append(refit.estimates)
    if len(rows) < count:
        message = f"{count - len(rows):,} of {count:,} bootstrap refits did not converge."
        if len(rows) < count / 2:
            raise MixlangError(message, fix="simplify the model")
        issue_warnings(
            [Diagnostic(message, fix="the intervals omit these; simplify the model if they are many")]
        )
    return np.array(rows)
