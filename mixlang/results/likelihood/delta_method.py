"""Standard errors, tests and intervals for any function of the parameters, by the delta method.

The estimates and their perturbations are arranged as draws, so that the code for a posterior evaluates the
function.
"""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from mixlang.common.arrays import Bools, Floats
from mixlang.common.errors import MixlangError
from mixlang.inference.likelihood.estimate import LikelihoodEstimate
from mixlang.inference.likelihood.terms import list_smooth_effects
from mixlang.inference.posterior import Posterior, Settings
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import find_refs
from mixlang.ir.model import CheckedModel
from mixlang.results.summary_table import IndexLabels, to_index

_MODE_STEP = 1e-3  # relative to the root mean square of a group effect
_MIN_EIGENVALUE = 1e-10


@dataclass(frozen=True, eq=False)
class DeltaMethod:
    """Perturbs `estimate` by `relative_step` standard errors.

    With `is_predictive`, group sds and correlations on a boundary count as known, and correlation matrices
    are positive definite.
    """

    model: CheckedModel
    estimate: LikelihoodEstimate
    relative_step: float = 1e-5
    is_predictive: bool = False

    @cached_property
    def _steps(self) -> Floats:
        estimates, errors = self.estimate.estimates, np.sqrt(self.estimate.covariance.diagonal())
        steps = self.relative_step * np.where(errors > 0, errors, np.maximum(np.abs(estimates), 1.0))
        steps = np.maximum(steps, np.minimum(1e-9 * np.abs(estimates), np.nan_to_num(errors)))
        return np.asarray((estimates + steps) - estimates)  # exactly representable

    @cached_property
    def _is_known(self) -> Bools:
        names = find_variance_names(self.model) if self.is_predictive else set()
        is_variance = [key.name in names for key in self.estimate.keys]
        return np.asarray(np.isnan(self.estimate.covariance.diagonal()) & is_variance, bool)

    @cached_property
    def draws(self) -> Draws:
        """Return the estimates, then each one increased by its step, then perturbed conditional modes.

        The perturbations of the smooths' coefficients precede that of the modes.
        """
        estimate, smooth_errors = self.estimate, self.estimate.smooth_errors
        draw_count = len(estimate.keys) + 2 + (len(smooth_errors.root) if smooth_errors else 0)
        draws = {name: np.repeat(value[None], draw_count, axis=0) for name, value in estimate.values.items()}
        for index in map(int, np.flatnonzero(~self._is_known)):
            key, step = estimate.keys[index], self._steps[index]
            for element in {key.index, key.index[::-1]}:  # a correlation matrix is symmetric
                draws[key.name][index + 1, *element] += step
        if smooth_errors:
            shifts = np.vstack(
                [smooth_errors.jacobian * self._steps[:, None], self.relative_step * smooth_errors.root]
            )
            for vector in (draws[effect.parameter] for effect in list_smooth_effects(self.model)):
                part, shifts = np.hsplit(shifts, [vector.shape[1]])
                vector[1:-1] += part
        for seed, name in enumerate(estimate.conditional_modes):
            values = estimate.values[name]
            scale = _MODE_STEP * (np.sqrt(np.mean(values**2)) or 1.0)
            draws[name][-1] += scale * np.random.default_rng(seed).uniform(0.5, 1.5, values.shape)
        return regularize_correlations(self.model, draws) if self.is_predictive else draws

    def propagate_errors(self, values: Floats, labels: IndexLabels) -> pd.DataFrame:
        """Return the estimate and error of each column of `values`, which were computed on `draws`.

        The error is NaN for a column that depends on a conditional mode or on a parameter that has no error.
        """
        jacobian, covariance = self._compute_jacobian(values), self.estimate.covariance
        variances = np.abs((np.nan_to_num(covariance) @ jacobian * jacobian).sum(axis=0))
        errors = np.sqrt(variances + self._compute_smooth_variances(values))
        has_modes = np.abs(values[-1] - values[0]) > 1e-5 * errors + 1e-13 * np.abs(values[0])
        errors[has_modes | jacobian[np.isnan(covariance.diagonal())].any(axis=0)] = np.nan
        return pd.DataFrame({"Estimate": values[0], "Est.Error": errors}, to_index(labels))

    def summarize_values(
        self, values: Floats, labels: IndexLabels, level: float, *, include_tests: bool
    ) -> pd.DataFrame:
        """Extend `propagate_errors` with intervals of coverage `level`, and tests if `include_tests`."""
        table, satterthwaite = self.propagate_errors(values, labels), self.estimate.satterthwaite
        estimates, errors = table["Estimate"].to_numpy(), table["Est.Error"].to_numpy()
        df = self._compute_df(values, errors)
        if satterthwaite:
            table["df"] = df
        if include_tests:
            with np.errstate(divide="ignore", invalid="ignore"):
                table["t" if satterthwaite else "z"] = statistics = estimates / errors
            table["p"] = 2 * special.stdtr(df, -np.abs(statistics))
        for name, probability in get_interval_probabilities(level).items():
            table[name] = estimates + special.stdtrit(df, probability) * errors
        return table

    def _compute_jacobian(self, values: Floats) -> Floats:
        differences = values[1 : 1 + len(self._steps)] - values[0]
        return np.where(self._is_known[:, None], 0.0, differences / self._steps[:, None])

    def _compute_smooth_variances(self, values: Floats) -> Floats:
        """Return the variance of each column of `values` that the smooths add, given the estimates."""
        differences = values[1 + len(self._steps) : -1] - values[0]
        return np.asarray(((differences / self.relative_step) ** 2).sum(axis=0))

    def _compute_df(self, values: Floats, errors: Floats) -> Floats:
        """Return Satterthwaite's df where the error comes from a normal mean's coefficients, else inf.

        The variance that the smooths add has the residual df.
        """
        df = np.where(np.isnan(errors), np.nan, np.inf)
        if satterthwaite := self.estimate.satterthwaite:
            count = len(satterthwaite.transform)
            contrasts = self._compute_jacobian(values)[:count].T
            variances = (contrasts @ self.estimate.covariance[:count, :count] * contrasts).sum(axis=1)
            totals = variances + self._compute_smooth_variances(values)
            is_linear = (totals > 0.999 * errors**2) & (variances > 0)
            df[is_linear] = satterthwaite.compute_df(contrasts[is_linear])
            if self.estimate.smooth_errors:
                shares, residual_df = variances[is_linear] / totals[is_linear], len(self.model.table) - count
                df[is_linear] = 1 / (shares**2 / df[is_linear] + (1 - shares) ** 2 / residual_df)
        return df


def find_variance_names(model: CheckedModel) -> set[str]:
    """Return the parameters of the group sds, correlations and sds of smooths in `model`."""
    sds = (
        effect.sd for effect in (*model.group_effects, *list_smooth_effects(model)) if effect.sd is not None
    )
    correlations = {name for name, each in model.parameters.items() if each.kind == "correlation"}
    return correlations | {ref.name for ref in find_refs(*sds)}


def regularize_correlations(model: CheckedModel, draws: Draws) -> dict[str, Floats]:
    """Return `draws` with each singular correlation matrix shrunk until it has a Cholesky factor."""
    result = dict(draws)
    for name in (name for name, each in model.parameters.items() if each.kind == "correlation"):
        shift = np.maximum(_MIN_EIGENVALUE - np.linalg.eigvalsh(draws[name])[:, :1, None], 0.0)
        result[name] = (draws[name] + shift * np.eye(draws[name].shape[-1])) / (1 + shift)
    return result


def wrap_draws(draws: Draws, seed: int = 1) -> Posterior:
    """Return `draws` as the one chain of a posterior with `seed`, for the functions that predict."""
    settings = Settings(chains=1, warmup=0, draws=len(next(iter(draws.values()))), seed=seed)
    return Posterior({name: values[None] for name, values in draws.items()}, {}, settings, {})


def get_interval_probabilities(level: object) -> dict[str, float]:
    """Return the two tail probabilities of a central interval of coverage `level`, by column name."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise MixlangError(f"`level` must be a number between 0 and 1, got {level!r}.")
    return {f"Q{100 * p:.10g}": p for p in ((1 - float(level)) / 2, (1 + float(level)) / 2)}


def compute_wald_limits(estimates: Floats, errors: Floats, bounds: Floats, level: float) -> dict[str, Floats]:
    """Return Wald limits of coverage `level` by column name, within the (lower, upper) rows of `bounds`.

    The interval is symmetric on the log scale above a lower bound, and on the logit scale between two.
    """
    lower, upper = bounds.T
    limits = {}
    with np.errstate(all="ignore"):
        above, width = estimates - lower, upper - lower
        for name, probability in get_interval_probabilities(level).items():
            shift = special.ndtri(probability) * errors
            logit = special.logit(above / width) + shift * width / (above * (upper - estimates))
            limits[name] = np.select(
                [np.isfinite(width), np.isfinite(lower)],
                [lower + width * special.expit(logit), lower + above * np.exp(shift / above)],
                estimates + shift,
            )
    return limits


def restrict_to_mean_range(
    table: pd.DataFrame, model: CheckedModel, level: float, trial_counts: Floats | float = 1.0
) -> pd.DataFrame:
    """Return `table` of expectations with limits of coverage `level` inside the range of the outcome.

    They are then symmetric on the scale of a log or logit link. `trial_counts` bounds a binomial mean.
    """
    distribution = model.likelihoods[0].distribution
    support = distribution.family_calls[0].spec.support
    if not (distribution.has_categories or support.lower == 0):
        return table
    is_proportion = distribution.has_categories or distribution.trials is not None or support.upper == 1
    bounds = np.zeros((len(table), 2))
    bounds[:, 1] = trial_counts if is_proportion else np.inf
    limits = compute_wald_limits(table["Estimate"].to_numpy(), table["Est.Error"].to_numpy(), bounds, level)
    return table.assign(**{name: np.where(np.isnan(x), table[name], x) for name, x in limits.items()})
