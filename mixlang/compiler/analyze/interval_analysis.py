"""Validates the arguments of distributions against the supports of the priors, by interval arithmetic."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import inf

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.messages import format_source_span
from mixlang.compiler.elaborate.arguments import DeferredConstraint
from mixlang.functions.intervals import Interval, add_intervals, multiply_intervals
from mixlang.functions.registry import FUNCTIONS, LINK_NAMES
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import (
    Apply,
    AxisData,
    Const,
    Data,
    Expr,
    Linear,
    Ref,
    Term,
    find_refs,
    walk_expression,
)
from mixlang.ir.model import CheckedModel, Likelihood, Prior, collect_model_exprs


def compute_parameter_intervals(model: CheckedModel) -> dict[str, Interval]:
    """Return an interval that contains the support of each parameter of `model`."""
    intervals: dict[str, Interval] = {}
    for name in (name for prior in model.priors for name in prior.names):
        parameter = model.parameters[name]
        axis_data = model.design.get_axis_data(parameter.dimension)
        intervals[name] = (
            _compute_interval(parameter.lower, axis_data, intervals)[0] if parameter.lower else -inf,
            _compute_interval(parameter.upper, axis_data, intervals)[1] if parameter.upper else inf,
        )
    return intervals


def _compute_interval(expr: Expr, axis_data: AxisData, intervals: Mapping[str, Interval]) -> Interval:
    """Return an interval that contains `expr`, given the parameters' `intervals`. It need not be tight."""
    match expr:
        case Const(value):
            return value, value
        case Data(key):
            return float(axis_data.values[key].min()), float(axis_data.values[key].max())
        case Ref(name):
            return intervals[name]
        case Linear(terms, offset):
            total = _compute_interval(offset, axis_data, intervals)
            for term in terms:
                term_interval = multiply_intervals(
                    intervals[term.ref.name], _compute_interval(term.column, axis_data, intervals)
                )
                total = add_intervals(
                    total,
                    multiply_intervals(term_interval, _compute_interval(term.scale, axis_data, intervals))
                    if term.scale
                    else term_interval,
                )
            return total
        case Apply(function, args):
            with np.errstate(all="ignore"):
                return FUNCTIONS[function].interval(
                    *(_compute_interval(arg, axis_data, intervals) for arg in args)
                )


def validate_argument_intervals(
    model: CheckedModel, constraints: Sequence[DeferredConstraint], diagnostics: DiagnosticCollector
) -> None:
    """Add to `diagnostics` each of `constraints` that the priors of `model` allow to be violated."""
    intervals = compute_parameter_intervals(model)
    for deferred in dict.fromkeys(constraints):
        axis_data = (
            model.design.dimensions[deferred.dimension].axis_data if deferred.dimension else model.design.rows
        )
        if deferred.constraint in ("scale", "positive", "probability"):
            _validate_scalar_constraint(deferred, axis_data, intervals, diagnostics)
        elif deferred.constraint in ("ordered", None):
            _validate_vector_constraint(model, deferred, axis_data, intervals, diagnostics)
    statements: list[Likelihood | Prior] = [*model.likelihoods, *model.priors]
    for statement in statements:
        structure = statement.dependence and statement.dependence.structure
        if structure and (exprs := structure.unit_interval_exprs):
            limits = [limit for expr in exprs for limit in _compute_interval(expr, AxisData(1), intervals)]
            if (extreme := max(limits, key=abs)) ** 2 > 1:
                message = f"`{structure.display_name}` needs coefficients between -1 and 1, not {extreme:g}."
                diagnostics.add(
                    message, statement.span, "use a prior such as Uniform(-1, 1) or N(0, 0.5) T[-1, 1]"
                )


def _validate_scalar_constraint(
    deferred: DeferredConstraint,
    axis_data: AxisData,
    intervals: Mapping[str, Interval],
    diagnostics: DiagnosticCollector,
) -> None:
    expr, text = deferred.exprs[0], format_source_span(deferred.span)
    if isinstance(expr, Apply) and expr.function in LINK_NAMES:
        return  # under an explicit link, a value out of range has zero density
    lower, upper = _compute_interval(expr, axis_data, intervals)
    unbounded_names = [ref.name for ref in find_refs(expr) if intervals[ref.name][0] == -inf]
    is_parameter = isinstance(expr, Ref)
    if deferred.constraint == "probability":
        has_link = _may_link_probability(expr)
        if (
            (lower < 0 or upper > 1)
            if is_parameter
            else (lower == -inf and unbounded_names) or (upper == inf and not has_link)
        ):
            fix = (
                "give it a prior such as Beta(2, 2)"
                if is_parameter
                else "use a link, as in logit(p[i]) = ..."
            )
            diagnostics.add(
                f"{deferred.description} must be between 0 and 1, but `{text}` need not be.",
                deferred.span,
                fix,
            )
    elif (lower < 0 and is_parameter) or (lower == -inf and unbounded_names) or upper <= 0:
        name = (unbounded_names or [ref.name for ref in find_refs(expr)])[0]
        fix = f"give `{name}` a positive prior, such as N+(0, 1)"
        fix = fix if is_parameter else f"use a link, as in log(m[i]) = ..., or {fix}"
        diagnostics.add(
            f"{deferred.description} must be positive, but `{text}` can be negative.", deferred.span, fix
        )


def _may_link_probability(expr: Expr) -> bool:
    """Return whether `expr` is accepted as a probability although its interval has no upper bound.

    The interval of a non-linear expression is loose, so the density enforces the bound instead.
    """
    if isinstance(expr, Apply) and FUNCTIONS[expr.function].codomain == "positive":
        return False
    return any(isinstance(node, Apply) for node in walk_expression(expr))


def _validate_vector_constraint(
    model: CheckedModel,
    deferred: DeferredConstraint,
    axis_data: AxisData,
    intervals: Mapping[str, Interval],
    diagnostics: DiagnosticCollector,
) -> None:
    """Test the probabilities or thresholds of `deferred` at random values that the priors allow."""
    draws = _draw_trial_values(model, intervals, {ref.name for ref in find_refs(*deferred.exprs)})
    axis_data = axis_data.take(np.arange(0, axis_data.size, axis_data.size // 1000 + 1))
    with np.errstate(all="ignore"):
        values = [evaluate_expression(expr, axis_data, draws) for expr in deferred.exprs]
        if deferred.constraint is None and (np.abs(sum(values) - 1) > 1e-8).any():
            fix = "write [w, 1 - w], softmax(0, z2, z3), or a name with a Dirichlet prior"
            diagnostics.add(
                f"{deferred.description} must sum to 1, but `{format_source_span(deferred.span)}` need not.",
                deferred.span,
                fix,
            )
        if deferred.constraint == "ordered" and any(
            (lower >= upper).any() for lower, upper in pairwise(values)
        ):
            fix = "write ordered(c1, c2) ~ ..., or one name such as theta with the prior theta[.] ~ ..."
            diagnostics.add(
                f"{deferred.description} must increase, but `{format_source_span(deferred.span)}` need not.",
                deferred.span,
                fix,
            )


def _draw_trial_values(
    model: CheckedModel, intervals: Mapping[str, Interval], names: set[str]
) -> dict[str, Floats]:
    rng, draws = np.random.default_rng(0), dict[str, Floats]()
    for prior in (prior for prior in model.priors if names.intersection(prior.names)):
        lower, upper = intervals[prior.names[0]]
        lower = lower if lower > -inf else min(upper - 2, -1)
        upper = upper if upper < inf else max(lower + 2, 1)
        values = lower + (upper - lower) * rng.random(
            (len(prior.names), 24, *model.get_shape(prior.names[0]))
        )
        kind = model.parameters[prior.names[0]].kind
        if prior.ordered or kind == "ordered":
            values.sort(axis=0 if prior.ordered else -1)
        values = values / values.sum(-1, keepdims=True) if kind == "simplex" else values
        draws.update(zip(prior.names, values, strict=True))
    return draws


def validate_sign_identifiability(model: CheckedModel, diagnostics: DiagnosticCollector) -> None:
    """Add to `diagnostics` each parameter of `model` whose sign is not identified.

    A parameter that is only squared, or only scales a symmetric vector, has a posterior symmetric about 0.
    """
    priors = {name: prior for prior in model.priors for name in prior.names}
    symmetric_vectors = {
        group.parameter: group.multiplier
        for group in model.group_effects
        if group.multiplier
        and group.location == Const(0.0)
        and (spec := priors[group.parameter].distribution.family_spec)
        and spec.is_symmetric
    }
    use_counts, sign_invariant_counts = Counter[str](), Counter[str]()
    for node in (node for expr in collect_model_exprs(model) for node in walk_expression(expr)):
        match node:
            case Ref(name):
                use_counts[name] += 1
            case Apply("abs", (base,)):
                sign_invariant_counts.update(_find_factor_names(base))
            case Apply("^", (base, Const(power))) if power % 2 == 0:
                sign_invariant_counts.update(_find_factor_names(base))
            case Apply("*", (Ref() as left, right)) if left == right:
                sign_invariant_counts[left.name] += 2
            case Linear(terms):
                sign_invariant_counts.update(
                    n
                    for t in terms
                    if t.scale and t.ref.name in symmetric_vectors
                    for n in _find_factor_names(t.scale)
                )
    intervals = compute_parameter_intervals(model)
    for name, count in sign_invariant_counts.items():
        if count >= use_counts[name] and intervals[name][0] < 0 < intervals[name][1]:
            fix = f"give it a positive prior, such as {name}{'[.]' * len(model.get_shape(name))} ~ N+(0, 1)"
            diagnostics.add(
                f"The sign of `{name}` cannot matter, but its prior allows both.", priors[name].span, fix
            )


def _find_factor_names(expr: Expr) -> list[str]:
    """Return the parameters whose negation only negates `expr`."""
    match expr:
        case Ref(name) | Linear((Term(Ref(name)),), Const(0.0)):
            return [name]
        case Apply("*" | "/", args):
            return [name for arg in args for name in _find_factor_names(arg)]
    return []
