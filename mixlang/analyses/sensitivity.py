"""How far each estimate moves when a prior or the likelihood is raised to a power near 1.

The method is that of Kallioinen, Paananen, Bürkner and Vehtari (2023), as in priorsense and ArviZ.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real

import numpy as np
import pandas as pd

from mixlang.analyses.arguments import to_value_list
from mixlang.analyses.power_scaling import compute_sensitivities
from mixlang.backends.dependence.latent_series import LatentSeries
from mixlang.backends.pytensor.elementwise import ElementwiseLowerer
from mixlang.backends.pytensor.log_density import build_log_density
from mixlang.codegen import build_elementwise_function
from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic, MixlangError, Span
from mixlang.common.messages import format_name_list, suggest_names
from mixlang.common.validation import validate_boolean
from mixlang.distributions.joint import compute_cholesky
from mixlang.inference.correlated_levels import decorrelate_draws
from mixlang.inference.posterior import Posterior
from mixlang.ir.design_spec import LEVEL_INDEX_KEY
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import Apply, AxisData, Const, Expr, Ref, find_refs
from mixlang.ir.model import CheckedModel, Prior, get_centered_parameter
from mixlang.ir.ordered_members import get_shifts
from mixlang.results.base import TabularResult, make_text_block
from mixlang.results.criteria.log_likelihood import evaluate_leaf, iter_log_lik_blocks, map_log_lik_blocks
from mixlang.results.variables import collect_variables, count_draws
from mixlang.tables import DisplayTable

MIN_DRAWS = 100
CONFLICT, STRONG_PRIOR = "possible conflict", "strong prior, weak likelihood"
ACTIVE_BOUND = "cut off by a bound"
BOUND_MARGIN = 0.1  # in posterior sds
MIN_FRACTION_AT_BOUND = 0.01  # of the draws within BOUND_MARGIN, for a bound to be active


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(TabularResult):
    """The power-scaling sensitivity of each parameter. Values of `threshold` or more are flagged."""

    _table: pd.DataFrame
    _by_line: pd.DataFrame
    _spans: Mapping[int, Span]
    threshold: float

    @property
    def by_line(self) -> pd.DataFrame:
        """Return each parameter's sensitivity to each prior line alone; the columns are line numbers."""
        return self._by_line.copy()

    def to_frame(self) -> pd.DataFrame:
        """Return `prior`, `likelihood`, `diagnosis`, and the `line` of the most influential prior."""
        return self._table.copy()

    @property
    def findings(self) -> tuple[Diagnostic, ...]:
        """Return a diagnostic for each prior line that an estimate is sensitive to."""
        flagged, diagnostics = self._table[self._table["diagnosis"] != ""], []
        for line, span in self._spans.items():
            sensitive_rows = flagged[
                (flagged["line"] == line) | (self._by_line[line].loc[flagged.index] >= self.threshold)
            ]
            if sensitive_rows.empty:
                continue
            if not (bounded := sensitive_rows[sensitive_rows["diagnosis"] == ACTIVE_BOUND]).empty:
                message = (
                    f"A bound of this prior cuts off the posterior of {format_name_list(bounded.index)}."
                )
                diagnostics.append(
                    Diagnostic(message, span, "widen the bounds, unless no value can lie beyond them")
                )
                continue
            conflict = (sensitive_rows["diagnosis"] == CONFLICT).any()
            explanation = (
                "so does the likelihood: the two may conflict" if conflict else "the likelihood hardly does"
            )
            fix = "check that you believe its centre and scale, and refit with another to see the effect"
            diagnostics.append(
                Diagnostic(
                    f"This prior moves {format_name_list(sensitive_rows.index)}, and {explanation}.",
                    span,
                    fix,
                )
            )
        return tuple(diagnostics)

    def grids(self) -> list[DisplayTable]:
        """Return the table and its findings, for display."""
        title = f"Power-scaling sensitivity ({self.threshold:g} or more is notable):"
        display_frame = self._table.assign(line=self._table["line"].astype("string").fillna(""))
        table = DisplayTable(display_frame, title, decimals={"prior": 3, "likelihood": 3})
        notes = list(map(str, self.findings)) or ["No estimate is sensitive to the priors."]
        return [table, *map(make_text_block, notes)]


def compute_sensitivity(
    model: CheckedModel,
    posterior: Posterior,
    parameters: str | Iterable[str] | None = None,
    *,
    threshold: float = 0.05,
    group_priors: bool = False,
) -> Sensitivity:
    """Return the sensitivity of `parameters`, flagging values of `threshold` or more.

    The distributions of group effects are part of the model, so they are scaled only with `group_priors`.
    """
    draws = posterior.draws
    if posterior.settings.prior_only:
        raise MixlangError("A fit of the prior has no likelihood to weigh it against.", fix="fit the data")
    if count_draws(draws) < MIN_DRAWS:
        raise MixlangError(f"Sensitivity needs {MIN_DRAWS} draws or more.", fix="fit with more draws")
    if not (isinstance(threshold, Real) and threshold > 0):
        raise MixlangError(
            f"`threshold` must be a positive number, got {threshold!r}.", fix="give a number such as 0.05"
        )
    selected_draws = _select_scalars(model, draws, parameters)
    pooled = (
        set()
        if validate_boolean("group_priors", group_priors)
        else {effect.parameter for effect in model.group_effects}
        | {name for name in model.basis_coefficients if model.parameters[name].kind == "free"}
    )
    spans, log_priors, zero = {}, dict[int, Floats](), np.zeros(count_draws(draws))
    for prior in model.priors:
        if prior.span is not None and not pooled.intersection(prior.names):
            spans[prior.span.line] = prior.span
            log_priors[prior.span.line] = log_priors.get(prior.span.line, zero) + evaluate_log_prior(
                model, prior, draws
            )
    values, index = np.array(list(selected_draws.values())), pd.Index(list(selected_draws), name="parameter")
    blocks = map_log_lik_blocks(lambda _, block, __: block.sum(axis=0), model, draws, sums_to_joint=True)
    lines, totals = sorted(log_priors), [sum(log_priors.values(), zero), sum(blocks, zero)]
    distances = compute_sensitivities(values, [*totals, *(log_priors[line] for line in lines)])
    prior_distances, likelihood_distances = distances[:, :2].T
    by_line = pd.DataFrame(distances[:, 2:], index, lines)
    # Two priors that pull opposite ways can cancel in the total.
    flagged = np.fmax(prior_distances, by_line.max(axis=1)) >= threshold
    diagnosis = np.where(flagged, np.where(likelihood_distances >= threshold, CONFLICT, STRONG_PRIOR), "")
    table = pd.DataFrame(
        {"prior": prior_distances, "likelihood": likelihood_distances, "diagnosis": diagnosis}, index
    )
    table["line"] = by_line.idxmax(axis=1).where(flagged).astype("Int64")
    for name, line in _find_active_bounds(model, draws):
        if name in selected_draws:
            table.loc[name, "diagnosis"], table.loc[name, "line"] = ACTIVE_BOUND, line
    return Sensitivity(table, by_line.rename_axis(columns="line"), dict(sorted(spans.items())), threshold)


def _find_active_bounds(model: CheckedModel, draws: Draws) -> Iterator[tuple[str, int]]:
    """Yield each scalar whose draws reach a bound of its uniform prior, with the prior's line.

    Power-scaling leaves such a prior unchanged. A bound that the model needs, such as an sd's 0, is ignored.
    """
    multipliers = {
        ref.name for ref in find_refs(*(x.multiplier for x in model.group_effects if x.multiplier))
    }
    for prior in model.priors:
        name, spec = prior.names[0], prior.distribution.untruncated.family_spec
        if spec is None or not spec.is_uniform or prior.span is None or model.get_shape(name):
            continue
        shifts = evaluate_expression(prior.shift or Const(0.0), AxisData(1), draws)[:, 0]
        values = draws[name] + shifts
        parameter, margin = get_centered_parameter(model, prior), BOUND_MARGIN * values.std()
        for bound, sign in ((parameter.lower, -1), (parameter.upper, 1)):
            if not isinstance(bound, Const) or (name in multipliers and bound.value == 0):
                continue
            if (np.abs(values - bound.value) < margin).mean() >= MIN_FRACTION_AT_BOUND:
                outside_draws = {key: x[:1] for key, x in draws.items()} | {
                    name: np.array([bound.value + sign * margin - shifts[0]])
                }
                with np.errstate(all="ignore"):
                    terms = [
                        evaluate_log_prior(model, other, outside_draws)
                        for other in model.priors
                        if other is not prior
                    ]
                    terms += [
                        block for _, block in iter_log_lik_blocks(model, outside_draws, sums_to_joint=True)
                    ]
                if all(np.isfinite(term).all() for term in terms):
                    yield name, prior.span.line


def evaluate_log_prior(model: CheckedModel, prior: Prior, draws: Draws) -> Floats:
    """Return the log density of `prior` for each of `draws`, on its declared scale, up to a constant."""
    name = prior.names[0]
    parameter = model.parameters[name]
    if parameter.kind == "correlation":
        eta = evaluate_expression(next(iter_argument_exprs(prior.distribution)), AxisData(1), draws)[:, 0]
        return np.asarray((eta - 1) * np.linalg.slogdet(draws[name])[1])
    axis_data = model.design.get_axis_data(parameter.dimension)
    if prior.dependence:
        series = LatentSeries.from_prior(prior, axis_data)
        whitened, log_jacobian = series.compute_whitened(draws[name], series.evaluate_phi(draws))
        return log_jacobian + evaluate_log_prior(
            model, replace(prior, dependence=None), {**draws, name: whitened}
        )
    if prior.covariance:
        prior, draws = decorrelate_draws(prior, axis_data, draws)
    axis_data = AxisData(
        axis_data.size, axis_data.values, {**axis_data.codes, LEVEL_INDEX_KEY: np.arange(axis_data.size)}
    )
    members: list[Expr] = [
        Ref(key, None if parameter.dimension is None else LEVEL_INDEX_KEY) for key in prior.names
    ]
    if parameter.kind == "simplex":
        members, axis_data = [Ref(name, k) for k in range(axis_data.size)], AxisData(1)
    if parameter.kind != "simplex":
        pairs = zip(members, get_shifts(prior), strict=True)
        members = [member if shift is None else Apply("+", (member, shift)) for member, shift in pairs]
    lowerer, get_cholesky = (
        ElementwiseLowerer(axis_data),
        cache(lambda matrix: compute_cholesky(draws[matrix])),
    )
    member_groups = [[member] for member in members] if prior.ordered else [members]
    parts = [
        build_log_density(source.distribution, lowerer, list(map(lowerer, member_group)))
        for source, member_group in zip(
            prior.members or [prior] * len(member_groups), member_groups, strict=True
        )
    ]
    function = build_elementwise_function(list(lowerer.leaves.values()), sum(parts[1:], parts[0]))
    values = function(*(evaluate_leaf(leaf, axis_data, draws, get_cholesky) for leaf in lowerer.leaves))
    return np.broadcast_to(values, (axis_data.size, count_draws(draws))).sum(axis=0)


def _select_scalars(
    model: CheckedModel, draws: Draws, requested: str | Iterable[str] | None
) -> dict[str, Floats]:
    """Return the draws of each `requested` scalar; by default, all that no grouping factor indexes."""
    variables = collect_variables(model, draws)
    scalars = {
        name: x for variable in variables for name, x in zip(variable.names, variable.values.T, strict=True)
    }
    if requested is None:
        grouped = {model.parameters[effect.parameter].dimension for effect in model.group_effects}
        grouped |= {model.parameters[name].dimension for name in model.basis_coefficients}
        return {
            name: scalars[name]
            for variable in variables
            if variable.dimension not in grouped
            for name in variable.names
        }
    scalar_names = {name: [name] for name in scalars} | {
        variable.name: variable.names for variable in variables
    }
    names = to_value_list(requested)
    for name in names or [""]:
        if not isinstance(name, str) or name not in scalar_names:
            raise MixlangError(
                f"The fit has no parameter `{name}`.", fix=suggest_names(str(name), scalar_names)
            )
    return {scalar: scalars[scalar] for name in names for scalar in scalar_names[name]}
