"""Builds the residual structure of a likelihood, and validates its times and series."""

from dataclasses import replace

import numpy as np

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_count, format_list
from mixlang.compiler.elaborate.arguments import DistributionBuilder
from mixlang.compiler.elaborate.dimensions import DimensionResolver
from mixlang.compiler.elaborate.symbol_table import SymbolTable
from mixlang.compiler.limits import MAX_MULTIVARIATE_SIZE
from mixlang.compiler.resolve.dependence import ResolvedDependence
from mixlang.compiler.resolve.expressions import ParameterReference
from mixlang.data.table import AmbiguousColumn, CategoricalColumn
from mixlang.ir.data_expressions import DataExpr, format_index_key
from mixlang.ir.dependence import (
    ArmaStructure,
    CompoundSymmetryStructure,
    ResidualStructure,
    RowDependence,
    StationaryArmaStructure,
    UnstructuredStructure,
)
from mixlang.ir.distributions import DistributionCall, DistributionNode
from mixlang.ir.expressions import Apply, Const, Expr, Ref, is_scalar
from mixlang.ir.model import Likelihood, Prior
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.model_data.series import make_level_code, make_timestamp, parse_timestamps

_MAX_LISTED_ROWS = 6


class DependenceBuilder:
    """Adds residual structures to the likelihoods of one model."""

    def __init__(
        self,
        evaluator: DataEvaluator,
        dimensions: DimensionResolver,
        symbols: SymbolTable,
        builder: DistributionBuilder,
    ) -> None:
        self._evaluator, self._dimensions = evaluator, dimensions
        self._symbols, self._builder = symbols, builder

    def add_dependence(self, likelihood: Likelihood, resolved: ResolvedDependence | None) -> Likelihood:
        """Return `likelihood` with the structure `resolved`, if there is one."""
        if resolved is None:
            return likelihood
        return replace(likelihood, dependence=self.build_dependence(likelihood.distribution, resolved))

    def build_dependence(self, distribution: DistributionNode, resolved: ResolvedDependence) -> RowDependence:
        """Return the structure `resolved` around `distribution`."""
        series, time = make_level_code(resolved.groups), self._encode_time(resolved)
        longest_size = self._validate_times(resolved, series, time)
        structure = self._build_structure(resolved, time)
        _validate_distribution(distribution, resolved, structure)
        if self._evaluator.is_first_check and longest_size <= (lag := max([1, *resolved.orders.values()])):
            message = (
                f"`{resolved.name}` needs a series of more than {format_count(lag, 'row')}, but the longest "
                f"has {longest_size}."
            )
            raise MixlangError(message, resolved.span, "check the grouping column, or use fewer lags")
        return RowDependence(
            structure,
            self._dimensions.register_data(time).key,
            self._dimensions.register_data(series).key,
            resolved.time.display_name,
            format_index_key(resolved.groups) or None,
        )

    def _encode_time(self, resolved: ResolvedDependence) -> DataExpr:
        """Return the time of `resolved` as numbers that sort the rows of a series."""
        time, evaluator = resolved.time, self._evaluator
        if "R" in resolved.args:
            return make_level_code((time,))
        column = evaluator.evaluate_column(time)
        if isinstance(column, AmbiguousColumn) and parse_timestamps(column.to_categorical()) is not None:
            return make_timestamp(time)
        if not isinstance(column, CategoricalColumn):
            return time
        declaration = evaluator.factors.get(time.name)
        is_ordered = column.ordered or bool(declaration and declaration.levels)
        if not is_ordered and parse_timestamps(column) is not None:
            return make_timestamp(time)
        if resolved.orders and not is_ordered and evaluator.is_first_check:
            raise MixlangError(
                f"The time `{time.display_name}` has no order: its values are "
                f"{format_list(column.levels, '"', 4)}.",
                time.span,
                f"use numbers, ISO dates or an ordered factor, or declare: factor {time.key} levels(...)",
            )
        return make_level_code((time,))

    def _validate_times(self, resolved: ResolvedDependence, series: DataExpr, time: DataExpr) -> int:
        """Raise if `time` repeats within a `series`. Return the row count of the longest series."""
        evaluator = self._evaluator
        codes, times = evaluator.evaluate_numeric(series), evaluator.evaluate_numeric(time)
        order = np.lexsort((times, codes))
        repeats = order[1:][(np.diff(codes[order]) == 0) & (np.diff(times[order]) == 0)]
        if not len(repeats):
            return int(np.bincount(codes.astype(np.int64)).max())
        row = repeats.min()

        def format_value(expr: DataExpr) -> str:
            column = evaluator.evaluate_categorical(expr)
            return f"`{expr.display_name}` = {column.levels[column.codes[row]]}"

        numbers = evaluator.table.row_numbers[(codes == codes[row]) & (times == times[row])]
        within = f" for {', '.join(map(format_value, resolved.groups))}" if resolved.groups else ""
        raise MixlangError(
            f"A time must be unique in its series, but {format_value(resolved.time)} occurs{within} in rows "
            f"{format_list(list(map(str, numbers)), '', _MAX_LISTED_ROWS)}. "
            f"Rows that repeat a time: {len(repeats):,}.",
            resolved.time.span,
            "correct the data, or group by every column that separates the series",
        )

    def _build_structure(self, resolved: ResolvedDependence, time: DataExpr) -> ResidualStructure:
        if resolved.orders:
            lags = self._build_lags(resolved, "phi"), self._build_lags(resolved, "theta")
            if not resolved.name.startswith("Stationary"):
                return ArmaStructure(*lags)
            if (order := max(resolved.orders.values())) > 1:
                message = f"`{resolved.name}` takes one lag of each kind, got {order}."
                raise MixlangError(
                    message, resolved.span, "use AR, MA or ARMA, which is `cov=FALSE` in a formula"
                )
            return StationaryArmaStructure(*lags)
        if "rho" in resolved.args:
            description = f"The `rho` of `{resolved.name}`"
            return CompoundSymmetryStructure(
                self._builder.build_argument(resolved.args["rho"], "probability", description, None)
            )
        matrix, labels = resolved.args["R"], self._evaluator.transform_state["levels"][time.key]
        if not isinstance(matrix, ParameterReference) or matrix.index is not None:
            message = f"The `R` of `{resolved.name}` must be the name of a correlation matrix."
            raise MixlangError(message, matrix.span, "write R, with the prior R ~ LKJCorr(1)")
        if not 2 <= len(labels) <= MAX_MULTIVARIATE_SIZE:
            message = (
                f"`{resolved.name}` takes 2 to {MAX_MULTIVARIATE_SIZE} distinct times, but "
                f"`{resolved.time.display_name}` has {len(labels):,}."
            )
            raise MixlangError(message, resolved.time.span, "use AR or CompoundSymmetry for many times")
        return UnstructuredStructure(self._symbols.declare_correlation(matrix, labels, shared=False))

    def _build_lags(self, resolved: ResolvedDependence, argument: str) -> tuple[Expr, ...]:
        if (expr := resolved.args.get(argument)) is None:
            return ()
        if not isinstance(expr, ParameterReference):
            description = f"The `{argument}` of `{resolved.name}`"
            return tuple(
                self._builder.build_argument(item, "real", description, None)
                for item in getattr(expr, "children", ())
            )
        order, name = resolved.orders[argument], self._symbols.resolve_symbol(expr, None).name
        labels = tuple(str(lag + 1) for lag in range(order))
        dimension = self._dimensions.ensure_dimension(expr.canonical_name, f"{name}_lag", labels)
        if self._dimensions.get_labels(dimension) != labels or self._dimensions.get_index_keys(dimension):
            message = f"`{name}` needs {format_count(order, 'element')} here, but has another use elsewhere."
            raise MixlangError(message, expr.span, "use two names")
        return tuple(Ref(name, index) for index in range(order))


def apply_marginal_sd(prior: Prior) -> Prior:
    """Return `prior` with the stationary distribution in place of its innovations', if it is dependent."""
    if prior.dependence is None:
        return prior
    distribution, (phi,), one = prior.distribution, prior.dependence.structure.exprs, Const(1.0)
    sd = distribution.scale
    if not (distribution.is_normal and distribution.location == Const(0.0) and sd and is_scalar(sd)):
        message = (
            f"The innovations of `{prior.names[0]}` must be N(0, sd) with one sd, and it cannot be a scale."
        )
        raise MixlangError(message, prior.span, "add its mean to the predictor")
    variance_ratio = Apply("*", (Apply("-", (one, phi)), Apply("+", (one, phi))))
    marginal_sd = Apply("/", (sd, Apply("sqrt", (variance_ratio,))))
    return replace(prior, distribution=DistributionCall("Normal", {"mu": Const(0.0), "sd": marginal_sd}))


def _validate_distribution(
    distribution: DistributionNode, resolved: ResolvedDependence, structure: ResidualStructure
) -> None:
    """Raise unless `distribution` has additive residuals that `structure` can take."""
    spec = distribution.family_spec
    has_residuals = bool(spec and spec.is_symmetric and distribution.location and distribution.scale)
    nu = distribution.get_argument("nu")
    if has_residuals and (distribution.is_normal or not structure.is_standardized or (nu and is_scalar(nu))):
        return
    expected = (
        "N, or t with one `nu` for all rows" if structure.is_standardized else "a distribution such as N or t"
    )
    raise MixlangError(
        f"`{resolved.name}` takes {expected}, with no truncation or censoring, got "
        f"`{distribution.display_name}`.",
        resolved.span,
        "use N(mu[i], sigma), or model the dependence with group effects",
    )
