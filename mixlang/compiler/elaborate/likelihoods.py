"""Builds each likelihood, and validates its outcome's categories and support."""

from collections.abc import Iterator, Sequence

import numpy as np

from mixlang.common.arrays import Bools, Floats
from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_float, format_line_reference, format_list
from mixlang.compiler.elaborate.arguments import (
    DistributionBuilder,
    get_display_name,
    iter_distribution_specs,
    validate_wrappers,
)
from mixlang.compiler.elaborate.censoring import validate_intervals
from mixlang.compiler.elaborate.dimensions import DimensionResolver
from mixlang.compiler.elaborate.outcome_jacobian import derive_log_jacobian
from mixlang.compiler.elaborate.row_clauses import attach_clauses, select_observed_rows
from mixlang.compiler.elaborate.stack_values import validate_stack_values
from mixlang.compiler.limits import MAX_CATEGORIES, MAX_MULTIVARIATE_SIZE
from mixlang.compiler.resolve.distributions import ResolvedDistribution
from mixlang.compiler.resolve.expressions import ResolvedCall, ResolvedExpr, unwrap_definitions
from mixlang.compiler.resolve.program import ResolvedLikelihood
from mixlang.data.levels import drop_unused_levels, is_numeral
from mixlang.data.table import AmbiguousColumn, CategoricalColumn
from mixlang.ir.data_expressions import (
    COMPARISON_OPERATORS,
    ZERO,
    DataExpr,
    make_category_code,
    make_derived_column,
    make_literal,
    make_operation,
    walk_data_exprs,
)
from mixlang.ir.design_spec import FactorDeclaration
from mixlang.ir.model import Likelihood
from mixlang.model_data.evaluator import DataEvaluator


def build_likelihood(
    likelihood: ResolvedLikelihood,
    evaluator: DataEvaluator,
    dimensions: DimensionResolver,
    builder: DistributionBuilder,
    *,
    has_outcomes: bool,
) -> Likelihood:
    """Build the IR of `likelihood`. Unless `has_outcomes`, the outcome's values are not read."""
    distribution, outcomes, names = (
        likelihood.distribution,
        likelihood.outcomes,
        [outcome.display_name for outcome in likelihood.outcomes],
    )
    name = names[0] if len(names) == 1 else f"[{', '.join(names)}]"
    builder.subject, builder.dimension = f"`{name}`", None
    kind = _get_outcome_kind(likelihood)
    if has_outcomes:
        evaluator = select_observed_rows(likelihood, evaluator)
    categories: Sequence[str] = names if kind in ("counts", "simplex") else ()
    if kind == "category":
        category_code = make_category_code(outcomes[0])
        if category_code.key not in evaluator.transform_state["levels"]:
            evaluator.transform_state["levels"][category_code.key] = list(
                _find_categories(outcomes[0], distribution, evaluator, has_outcomes)
            )
        categories, outcomes = evaluator.transform_state["levels"][category_code.key], (category_code,)
    if kind == "joint":
        node = builder.build_joint_distribution(
            distribution, [(index, None) for index in range(len(names))], names
        )
    else:
        node = builder.build_distribution(distribution, None, categories)
    jacobian = None
    if has_outcomes:
        if kind == "counts":
            _validate_count_total(likelihood, evaluator)
        # A decision is 0 or 1, whatever the bounds of its time.
        for outcome in outcomes[: 1 if kind == "decision" else None]:
            _validate_outcome_support(outcome, distribution, evaluator)
        validate_intervals(outcomes[0], distribution, evaluator)
        validate_stack_values(kind, outcomes, evaluator)
        log_jacobians = [
            derive_log_jacobian(outcome, _build_point_mass_conditions(outcome, distribution), evaluator)
            for outcome in outcomes[: 1 if kind == "decision" else None]
            if kind in ("real", "joint", "decision")
        ]
        if terms := [term for term in log_jacobians if term]:
            jacobian = dimensions.register_data(
                make_derived_column(f"log Jacobian of {name}", make_operation("+", *terms))
            ).key
    columns = tuple(dict.fromkeys(column for outcome in outcomes for column in sorted(outcome.columns)))
    keys = tuple(dimensions.register_data(outcome).key for outcome in outcomes)
    built = Likelihood(name, keys, node, likelihood.span, columns, tuple(categories), jacobian)
    return attach_clauses(built, likelihood, dimensions)


def _build_point_mass_conditions(outcome: DataExpr, distribution: ResolvedDistribution) -> list[DataExpr]:
    """Return conditions for the rows of `outcome` whose likelihood is a probability, not a density."""
    conditions = [
        mass for child in distribution.children for mass in _build_point_mass_conditions(outcome, child)
    ]
    if distribution.has_zero_mass:
        conditions.append(make_operation("==", outcome, ZERO))
    for value in distribution.spec.point_masses if distribution.spec else ():
        conditions.append(make_operation("==", outcome, make_literal(value)))
    return conditions + [
        flag
        for key, flag in distribution.args.items()
        if distribution.is_censored and key != "upper" and isinstance(flag, DataExpr)
    ]


def _get_outcome_kind(likelihood: ResolvedLikelihood) -> str:
    distribution, count = likelihood.distribution, len(likelihood.outcomes)
    spec = next(iter_distribution_specs(distribution), None)
    kind = spec.support.kind if spec else "joint"
    validate_wrappers(distribution)
    if kind == "correlation" or (spec and spec.is_improper):
        raise MixlangError(
            f"`{get_display_name(distribution)}` can only be a prior.",
            distribution.span,
            "use one such as N(mu, sigma)",
        )
    if kind == "decision" and count != 2:
        message = f"`{get_display_name(distribution)}` takes a stack of a response time and a decision."
        raise MixlangError(message, distribution.span, "write [rt[i], choice[i]] on the left")
    is_stack = spec is None or spec.is_joint
    if is_stack and not 2 <= count <= MAX_MULTIVARIATE_SIZE:
        message = (
            f"`{get_display_name(distribution)}` takes a stack of 2 to {MAX_MULTIVARIATE_SIZE} outcomes."
        )
        raise MixlangError(message, distribution.span, "write [y1[i], y2[i]] on the left")
    if not is_stack and count > 1:
        fix = "use MVNormal or Multinomial, or give each outcome its own line"
        raise MixlangError(
            f"`{get_display_name(distribution)}` takes one outcome, not a stack.", distribution.span, fix
        )
    return kind


def _find_categories(
    outcome: DataExpr, distribution: ResolvedDistribution, evaluator: DataEvaluator, has_outcomes: bool
) -> Sequence[str]:
    if declared_levels := evaluator.factors.get(outcome.name, FactorDeclaration()).levels:
        categories: Sequence[str] = declared_levels
    elif has_outcomes:
        categories = _find_observed_categories(outcome, distribution, evaluator)
    else:
        categories = _infer_design_categories(outcome, distribution, evaluator)
    has_hurdle = bool(distribution.spec and distribution.spec.unranked_category_count)
    if has_hurdle and not declared_levels and categories[0] == "1" and has_outcomes:
        message = f"`{outcome.display_name}` has no 0, so its hurdle category is not known."
        raise MixlangError(message, outcome.span, f"declare it first: factor {outcome.key} levels(0, 1, ...)")
    if not 2 <= len(categories) <= MAX_CATEGORIES:
        raise _make_category_count_error(outcome, len(categories))
    return categories


def _make_category_count_error(outcome: DataExpr, count: int) -> MixlangError:
    message = (
        f"A categorical outcome has 2 to {MAX_CATEGORIES} categories, but `{outcome.display_name}` "
        f"has {count:,}."
    )
    fix = f"declare them all: factor {outcome.key} levels(...)" if count < 2 else "model it as a number"
    return MixlangError(message, outcome.span, fix)


def _find_observed_categories(
    outcome: DataExpr, distribution: ResolvedDistribution, evaluator: DataEvaluator
) -> Sequence[str]:
    column = evaluator.evaluate_column(outcome)
    if isinstance(column, AmbiguousColumn):
        evaluator.evaluate_numeric(outcome)
    labels = drop_unused_levels(evaluator.evaluate_categorical(outcome)).levels
    if not (distribution.spec and distribution.spec.is_ordinal):
        return labels
    if isinstance(column, CategoricalColumn) and column.ordered:
        return column.levels
    is_integer = all(map(is_numeral, labels)) and all(float(label).is_integer() for label in labels)
    if is_integer and (np.diff([float(label) for label in labels]) == 1).all():
        return labels
    label_text = ", ".join(label if is_numeral(label) else f'"{label}"' for label in labels[:8])
    raise MixlangError(
        f"The scale of the ordinal outcome `{outcome.display_name}` is not known: its values "
        + ("are not consecutive whole numbers." if all(map(is_numeral, labels)) else "have no order."),
        outcome.span,
        f"list all its categories from low to high: factor {outcome.key} "
        f"levels({label_text}{', ...' * (len(labels) > 8)})",
    )


def _infer_design_categories(
    outcome: DataExpr, distribution: ResolvedDistribution, evaluator: DataEvaluator
) -> Sequence[str]:
    columns = [evaluator.table.columns.get(name) for name in outcome.columns]
    if all(column is not None and not column.missing.all() for column in columns):
        if outcome.kind == "column" and columns[0] and not isinstance(columns[0], CategoricalColumn):
            rows = evaluator.table.take(np.flatnonzero(~columns[0].missing))
            evaluator = DataEvaluator(
                rows, evaluator.factors, evaluator.transform_state, validate_labels=False
            )
        if len(categories := _find_observed_categories(outcome, distribution, evaluator)) > 1:
            return categories
    is_ordinal = bool(distribution.spec and distribution.spec.is_ordinal)
    extra_count = is_ordinal + (distribution.spec.unranked_category_count if distribution.spec else 0)
    vector = unwrap_definitions(distribution.args["theta" if is_ordinal else "p"])
    if isinstance(vector, ResolvedCall):
        return [str(k + 1) for k in range(len(vector.args) + extra_count)]
    message = f"The categories of `{outcome.display_name}` are not known, as the data does not have them."
    raise MixlangError(message, outcome.span, f"declare them: factor {outcome.key} levels(1, 2, 3)")


def _validate_outcome_support(
    outcome: DataExpr, distribution: ResolvedDistribution, evaluator: DataEvaluator
) -> None:
    is_binary = any(spec.is_binary for spec in iter_distribution_specs(distribution))
    if evaluator.is_factor(outcome):
        levels = evaluator.evaluate_categorical(outcome).levels
        fix = (
            f'write ({outcome.key}[i] == "{levels[-1]}") ~ ...'
            if is_binary
            else "use Categorical or OrderedLogistic"
        )
        message = (
            f"The outcome `{outcome.display_name}` is a factor, with levels {format_list(levels, '"', 4)}, "
            f"but `{get_display_name(distribution)}` takes numbers."
        )
        raise MixlangError(message, outcome.span, fix)
    values = evaluator.evaluate_numeric(outcome)
    in_support, expected = _check_support(values, distribution, evaluator)
    if isinstance(flag := distribution.args.get("interval"), DataExpr):
        # An interval may start at the edge of the support, as the first one of a survival time does.
        limits = distribution.args["upper"]
        assert isinstance(limits, DataExpr)
        ends = np.broadcast_to(evaluator.evaluate_numeric(limits), len(values))
        in_support |= (evaluator.evaluate_numeric(flag) != 0) & _check_support(ends, distribution, evaluator)[
            0
        ]
    if not (in_support := in_support & np.isfinite(values)).all():
        fix = "correct the data, or choose a distribution that allows this value"
        raise MixlangError(
            f"`{outcome.display_name}` is {format_float(values[in_support.argmin()])} in "
            f"{evaluator.format_row_location(~in_support)}, "
            f"but `{get_display_name(distribution)}` takes {expected}.",
            outcome.span,
            f"write a comparison, such as ({outcome.key}[i] == 1) ~ ..." if is_binary else fix,
        )


def _check_support(
    values: Floats, distribution: ResolvedDistribution, evaluator: DataEvaluator
) -> tuple[Bools, str]:
    """Return which `values` are in the support of `distribution`, and a description of that support."""
    child_results = [_check_support(values, child, evaluator) for child in distribution.children]
    in_support = (
        np.any([child for child, _ in child_results], axis=0) if child_results else np.ones(len(values), bool)
    )
    expected = child_results[0][1] if child_results else "finite numbers"
    if distribution.is_censored:
        return in_support, expected
    if distribution.has_zero_mass:
        return in_support | (values == 0), expected if "from 0" in expected else f"0 or {expected}"
    bounds: tuple[float | str, ...] = ("lower", "upper")
    is_open = False
    if spec := distribution.spec:
        bounds, is_open = (spec.support.lower, spec.support.upper), spec.support.open
        expected = "whole numbers" if spec.is_discrete else "numbers"
        in_support &= (values == np.round(values)) | (not spec.is_discrete)
    words = ("above", "and below") if is_open else ("from", "up to")
    for bound, sign, word in zip(bounds, (1, -1), words, strict=True):
        limit = distribution.args.get(bound) if isinstance(bound, str) else make_literal(bound)
        if isinstance(limit, DataExpr) and np.isfinite(limit.value):
            distance = sign * (values - evaluator.evaluate_numeric(limit))
            in_support &= distance > 0 if is_open else distance >= 0
            expected = expected.removesuffix(" from 0") if sign > 0 else expected
            expected += (
                f" {word} `{limit.display_name}`" if limit.is_rowwise else f" {word} {limit.display_name}"
            )
    return in_support, "0 or 1" if spec and spec.is_binary else expected


def _validate_count_total(likelihood: ResolvedLikelihood, evaluator: DataEvaluator) -> None:
    trials = likelihood.distribution.args["n"]
    assert isinstance(trials, DataExpr)
    total = evaluator.evaluate_numeric(make_operation("+", *likelihood.outcomes))
    if (is_mismatch := total != evaluator.evaluate_numeric(trials)).any():
        actual = (
            f"{format_float(total[is_mismatch.argmax()])} in {evaluator.format_row_location(is_mismatch)}"
        )
        message = f"The counts add up to {actual}, not to `{trials.display_name}`."
        raise MixlangError(
            message, trials.span, "give the row's total as `n`, and a count for every category"
        )


def iter_predictor_arguments(distribution: ResolvedDistribution) -> Iterator[ResolvedExpr]:
    """Yield the arguments of `distribution`, except censoring flags."""
    if not distribution.is_censored:
        yield from distribution.args.values()
    for child in distribution.children:
        yield from iter_predictor_arguments(child)


def reject_duplicate_outcomes(
    likelihoods: Sequence[ResolvedLikelihood], collector: DiagnosticCollector
) -> None:
    """Add to `collector` each outcome that occurs in two of `likelihoods`."""
    seen: dict[object, ResolvedLikelihood] = {}
    for likelihood in likelihoods:
        for outcome in likelihood.outcomes:
            is_comparison = any(part.name in COMPARISON_OPERATORS for part in walk_data_exprs(outcome))
            key = outcome if is_comparison or len(outcome.columns) > 1 else outcome.columns
            if key in seen:
                message = (
                    f"`{outcome.display_name}` has two likelihoods: here and on "
                    f"{format_line_reference(seen[key].span)}."
                )
                collector.add(message, outcome.span, "keep one: the rows would count twice")
            seen[key] = likelihood
