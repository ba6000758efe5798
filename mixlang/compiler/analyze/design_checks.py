"""Errors and warnings about the design matrix of each predictor."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from mixlang.common.arrays import Floats, Ints
from mixlang.common.diagnostic_collector import DiagnosticCollector
from mixlang.common.errors import Diagnostic
from mixlang.common.messages import find_closest_name, format_list
from mixlang.compiler.analyze.effect_roles import find_ordinal_predictors
from mixlang.compiler.elaborate.linear_expansion import ExpandedPredictor, UnfoldedTerm
from mixlang.compiler.resolve.expressions import ParameterReference, ResolvedExpr
from mixlang.compiler.resolve.program import ResolvedProgram
from mixlang.data.levels import find_similar_labels
from mixlang.data.table import CategoricalColumn
from mixlang.ir.data_expressions import ONE, DataExpr, make_product
from mixlang.ir.expressions import AxisData, Const, Data, Linear, find_refs, walk_expression
from mixlang.ir.model import CheckedModel, collect_model_exprs
from mixlang.model_data.evaluator import DataEvaluator

_SAMPLE_ROW_COUNT = 4_000  # rows on which a question about the span of columns is tried first
_MAX_QR_COST = 4e9  # rows times columns squared, beyond which the rank is not examined
_MAX_NARROW_COLUMNS = 16  # columns for which finding the thread pools costs more than it saves
_MAX_REPORTED_COLUMNS = 5  # dependent columns that a warning names
_RANK_TOLERANCE = 1e-7  # as in R's lm


@dataclass(frozen=True)
class _TermSignature:
    """The subscripts, coded factors and numeric columns of a term."""

    index: frozenset[DataExpr]
    factors: frozenset[DataExpr]
    numeric_product: DataExpr


def _get_term_signature(unfolded: UnfoldedTerm) -> _TermSignature:
    return _TermSignature(
        frozenset(unfolded.reference.index if isinstance(unfolded.reference.index, tuple) else ()),
        frozenset(part.args[0] for part in unfolded.data_factors if part.kind == "contrast"),
        make_product([part for part in unfolded.data_factors if part.is_rowwise and part.kind != "contrast"]),
    )


class DesignChecker:
    """Checks that the terms of each predictor are unambiguous and identifiable."""

    def __init__(
        self,
        model: CheckedModel,
        resolved: ResolvedProgram,
        evaluator: DataEvaluator,
        collector: DiagnosticCollector,
    ) -> None:
        self._model, self._resolved, self._evaluator, self._collector = model, resolved, evaluator, collector
        self._group_effects = {group.parameter for group in model.group_effects}
        self._fixed_location_effects = {
            group.parameter for group in model.group_effects if not find_refs(group.location)
        }
        self._covariances = {name: prior.covariance for prior in model.priors for name in prior.names}
        self._ordinal_predictors = find_ordinal_predictors(model)
        self._reference_counts = Counter(ref.name for ref in find_refs(*collect_model_exprs(model)))

    def report_errors(self, predictors: Sequence[ExpandedPredictor]) -> None:
        """Report ambiguous slopes, duplicate terms and missing marginal terms in `predictors`."""
        self._reject_slopes_without_constant()
        self._reject_ids_as_slopes()
        for predictor in predictors:
            self._reject_duplicate_terms(predictor)
        for predictor in () if self._collector else predictors:
            self._reject_missing_marginal_terms(predictor)

    def _is_constant(self, expr: ResolvedExpr) -> bool:
        if isinstance(expr, ParameterReference):
            return not expr.columns and expr.name not in self._fixed_location_effects
        return not isinstance(expr, DataExpr) and not expr.is_rowwise

    def _reject_slopes_without_constant(self) -> None:
        for predictor_sum in self._resolved.term_binder.sums:
            if not (predictor_sum.has_constant or any(map(self._is_constant, predictor_sum.terms))):
                reference = predictor_sum.slopes[0]
                column = reference.columns[0][1]
                if self._evaluator.is_factor(column):
                    fix = (
                        "for effects add an Intercept; "
                        f"for level means write {reference.name}[{column.key}[i]]"
                    )
                else:
                    fix = (
                        f"for the column write {column.key}[i]; for a slope begin with `Intercept +` or `0 +`"
                    )
                self._collector.add(
                    f"`{reference.name}` has two readings: a constant, and the slope of column "
                    f"`{column.name}`.",
                    reference.span,
                    f"{fix}; for a constant use another name",
                )

    def _reject_ids_as_slopes(self) -> None:
        indices = set(self._resolved.get_index_exprs())
        for reference in self._resolved.term_binder.references:
            for _, column in reference.columns:
                if column in indices and not self._evaluator.is_factor(column):
                    self._collector.add(
                        f"`{reference.name}` is a slope on the numbers in `{column.name}`, "
                        "which are also the labels of an index.",
                        reference.span,
                        f"for a value per level write {reference.name}[{column.key}[i]]; "
                        f"for a trend write b * {column.key}[i]",
                    )

    def _reject_duplicate_terms(self, predictor: ExpandedPredictor) -> None:
        seen: dict[object, UnfoldedTerm] = {}
        for term, unfolded in zip(predictor.linear.terms, predictor.unfolded_terms, strict=True):
            if term.scale is None and self._reference_counts[term.ref.name] == 1:
                index = term.ref.index if isinstance(term.ref.index, str) else None
                column = term.column.key if isinstance(term.column, Data) else None
                if (
                    first := seen.setdefault((index, column, self._covariances.get(term.ref.name)), unfolded)
                ) is not unfolded:
                    reason = f"both multiply `{column}`" if column else "are both constants"
                    reason += f" within each level of `{index}`" if index else ""
                    self._collector.add(
                        f"`{first.reference.name}` and `{unfolded.reference.name}` {reason}, "
                        "so the data cannot tell them apart.",
                        unfolded.reference.span,
                        self._suggest_duplicate_fix(unfolded.reference, first.reference),
                    )

    def _suggest_duplicate_fix(self, *references: ParameterReference) -> str:
        for reference in references:
            for part in (part for part in reference.parts if part not in dict(reference.columns)):
                if part in self._resolved.columns and reference.index is None:
                    return (
                        f"for a slope here write b * {part}[j]: a name multiplies its column only row by row"
                    )
                if part not in self._resolved.columns and (
                    closest_name := find_closest_name(part, self._resolved.columns)
                ):
                    return f"`{part}` is not a column: did you mean `{closest_name}`?"
        return "remove one of the two"

    def _reject_missing_marginal_terms(self, predictor: ExpandedPredictor) -> None:
        """Report a coded factor without its marginal term: J - 1 columns alone do not span J levels."""
        signatures = {
            _get_term_signature(unfolded): unfolded for unfolded in reversed(predictor.unfolded_terms)
        }
        present = set(signatures)
        if predictor.has_constant or predictor.linear in self._ordinal_predictors:
            present.add(_TermSignature(frozenset(), frozenset(), ONE))
        cells = [signature for signature, unfolded in signatures.items() if signature.index]
        for signature, unfolded in signatures.items():
            for factor in sorted(signature.factors, key=lambda factor: factor.key):
                marginal = replace(signature, factors=signature.factors - {factor})
                if not (
                    marginal in present
                    or any(self._covers_marginal_term(cell, signatures[cell], marginal) for cell in cells)
                    or self._is_spanned(predictor, unfolded, factor)
                ):
                    self._report_missing_marginal_term(unfolded.reference, factor)
                    break

    def _covers_marginal_term(
        self, cell: _TermSignature, unfolded: UnfoldedTerm, marginal: _TermSignature
    ) -> bool:
        """Return whether the vector `cell`, such as `A[A[i]]`, spans the term `marginal`."""
        is_free = bool(marginal.index) or unfolded.ref.name not in self._fixed_location_effects
        is_finer = (
            marginal.index <= cell.index and cell.factors <= marginal.factors <= cell.factors | cell.index
        )
        return is_free and is_finer and cell.numeric_product == marginal.numeric_product

    def _is_spanned(self, predictor: ExpandedPredictor, unfolded: UnfoldedTerm, factor: DataExpr) -> bool:
        """Return whether other columns of `predictor`, such as indicators, span the term without `factor`."""
        other_factors = [
            part for part in unfolded.data_factors if not (part.kind == "contrast" and part.args[0] == factor)
        ]
        other_columns = [
            term.column
            for term, other in zip(predictor.linear.terms, predictor.unfolded_terms, strict=True)
            if term.ref.index == unfolded.ref.index and factor not in _get_term_signature(other).factors
        ]
        size = self._model.design.rows.size
        rows = _sample_rows(size, len(other_columns))
        marginal_column = np.broadcast_to(
            self._evaluator.evaluate_numeric(make_product(other_factors)), size
        )[rows]
        if not other_columns or len(rows) * len(other_columns) ** 2 > _MAX_QR_COST:
            return False
        matrix = _build_scaled_matrix(other_columns, self._model.design.rows, rows)
        residual = marginal_column - matrix @ np.linalg.lstsq(matrix, marginal_column)[0]
        return bool(np.linalg.norm(residual) <= _RANK_TOLERANCE * np.linalg.norm(marginal_column))

    def _report_missing_marginal_term(self, reference: ParameterReference, factor: DataExpr) -> None:
        factor_part = next(part for part, column in reference.columns if column == factor)
        index = (
            [f"{subscript.key}[i]" for subscript in reference.index]
            if isinstance(reference.index, tuple)
            else []
        )
        marginal = ":".join(part for part in reference.parts if part != factor_part)
        marginal = f"{marginal}[{', '.join(index)}]" if index else marginal
        coded = [f"{column.key}[i]" for _, column in reference.columns if self._evaluator.is_factor(column)]
        self._collector.add(
            f"`{reference.name}` is a contrast between levels of `{factor.name}`, but its predictor has no "
            + (f"term `{marginal}` to contrast with." if marginal else "intercept to contrast with."),
            reference.span,
            f"add {f'`{marginal}`' if marginal else 'an Intercept'}, or write "
            f"{reference.name}[{', '.join([*coded, *index])}] for a value per cell",
        )

    def find_warnings(self, predictors: Sequence[ExpandedPredictor]) -> Iterator[Diagnostic]:
        """Yield warnings about rank deficiency and nesting in `predictors`, and about similar labels."""
        design = self._model.design
        axes = [design.rows, *(dimension.axis_data for dimension in design.dimensions.values())]
        for predictor in predictors:
            if axis_data := next((axis for axis in axes if _matches_axis(predictor.linear, axis)), None):
                yield from self._find_rank_warnings(predictor, axis_data)
            if axis_data is design.rows:
                yield from self._find_level_warnings(predictor)
        for name, column in self._model.table.columns.items():
            if isinstance(column, CategoricalColumn) and (similar_labels := find_similar_labels(column)):
                yield Diagnostic(
                    f"In column `{name}`, {format_list(similar_labels)} are different levels.",
                    fix="if they are meant as one, spell them alike in the data",
                )

    def _find_rank_warnings(self, predictor: ExpandedPredictor, axis_data: AxisData) -> Iterator[Diagnostic]:
        pairs = zip(predictor.linear.terms, predictor.unfolded_terms, strict=True)
        dense = [(term, unfolded) for term, unfolded in pairs if term.ref.index is None]
        columns, names = [term.column for term, _ in dense], [term.ref.name for term, _ in dense]
        # A parameter that appears elsewhere too may be identified there.
        if any(self._reference_counts[name] > 1 for name in names):
            return
        if threshold_count := int(predictor.linear in self._ordinal_predictors):
            columns, names = (
                [Const(1.0), *columns],
                [self._ordinal_predictors[predictor.linear] or "thresholds", *names],
            )
        if not threshold_count and not any(isinstance(column, Data) for column in columns):
            return
        for rows in (_sample_rows(axis_data.size, len(columns)), np.arange(axis_data.size)):
            if len(rows) * len(columns) ** 2 > _MAX_QR_COST or len(rows) * len(columns) > 5e7:
                return
            if not (dependencies := _find_dependent_columns(_build_scaled_matrix(columns, axis_data, rows))):
                return
        causes = [
            f"the column of `{names[index]}` "
            + (f"follows from {format_list([names[k] for k in others])}" if others else "is all zeros")
            for index, others in dependencies.items()
        ]
        suffix = "; and there are more" * (len(causes) > _MAX_REPORTED_COLUMNS)
        yield Diagnostic(
            f"The design is rank deficient: {'; '.join(causes[:_MAX_REPORTED_COLUMNS])}{suffix}.",
            dense[min(dependencies) - threshold_count][1].reference.span,
            f"remove {'these terms' if causes[1:] else 'a term'}; otherwise only the priors separate them",
        )

    def _find_level_warnings(self, predictor: ExpandedPredictor) -> Iterator[Diagnostic]:
        rows, terms = self._model.design.rows, predictor.linear.terms
        scalars = {term.column: term.ref.name for term in terms if term.ref.index is None}
        for term, unfolded in zip(terms, predictor.unfolded_terms, strict=True):
            if not (isinstance(index := term.ref.index, str) and isinstance(unfolded.reference.index, tuple)):
                continue
            name = unfolded.reference.name
            if term.ref.name not in self._group_effects:
                if (
                    term.column in scalars
                    and term.scale is None
                    and self._reference_counts[term.ref.name] == 1
                ):
                    yield Diagnostic(
                        f"Only the priors separate `{scalars[term.column]}` from the mean of `{name}`.",
                        unfolded.reference.span,
                        f"remove `{scalars[term.column]}`, or pool the levels: {name}[.] ~ N(0, tau)",
                    )
            elif isinstance(term.column, Data) and unfolded.reference.index[0].kind != "row":
                others = [t.column for t in terms if t.ref.index == index and t is not term]
                if _is_nested_slope(term.column, others, rows, index):
                    column_names = format_list(
                        [
                            (part.args[0] if part.kind == "contrast" else part).display_name
                            for part in unfolded.data_factors
                            if part.is_rowwise
                        ]
                    )
                    yield Diagnostic(
                        f"{column_names} never varies within a level of `{index}`, "
                        f"so `{name}` is not a slope in any level.",
                        unfolded.reference.span,
                        "remove the term: the two are nested, not crossed",
                    )


def _is_nested_slope(column: Data, others: list[Const | Data], rows: AxisData, index: str) -> bool:
    """Test whether `column` is constant in each level of `index`, beside the varying columns `others`.

    An indicator that no other such column overlaps is the intercept of some levels, and so no slope.
    """
    codes, values = rows.codes[index], rows.values[column.key]

    def is_level_wise(values: Floats) -> bool:
        level_values = np.zeros(codes.max() + 1)
        level_values[codes] = values
        return bool((level_values[codes] == values).all())

    if not (others and is_level_wise(values)):
        return False
    return not np.isin(values, (0, 1)).all() or any(
        isinstance(other, Const) or (is_level_wise(x := rows.values[other.key]) and (x * values).any())
        for other in others
    )


def _matches_axis(linear: Linear, axis_data: AxisData) -> bool:
    keys = {part.key for part in walk_expression(linear) if isinstance(part, Data)}
    codes = {ref.index for ref in find_refs(linear) if isinstance(ref.index, str)}
    return keys <= axis_data.values.keys() and codes <= axis_data.codes.keys()


def _build_scaled_matrix(columns: Sequence[Const | Data], axis_data: AxisData, rows: Ints) -> Floats:
    """Return `rows` of `columns`, each scaled to a maximum absolute value of 1."""
    matrix = np.array(
        [
            axis_data.values[c.key][rows] if isinstance(c, Data) else np.full(len(rows), c.value)
            for c in columns
        ]
    )
    magnitudes = np.abs(matrix).max(axis=1, keepdims=True)
    return np.asarray((matrix / np.where(magnitudes > 0, magnitudes, 1)).T)


def _sample_rows(row_count: int, column_count: int) -> Ints:
    count = max(_SAMPLE_ROW_COUNT, 4 * column_count)
    return (
        np.arange(row_count)
        if row_count <= count
        else np.random.default_rng(0).choice(row_count, count, replace=False)
    )


def _find_dependent_columns(matrix: Floats) -> dict[int, list[int]]:
    """Map the first few linearly dependent columns of `matrix` to the earlier columns that span them."""
    dependencies: dict[int, list[int]] = {}
    remaining, norms = np.arange(matrix.shape[1]), np.linalg.norm(matrix, axis=0)
    # On a busy machine, BLAS's threads wait on each other for many times what the work takes.
    with threadpool_limits(1) if matrix.shape[1] > _MAX_NARROW_COLUMNS else nullcontext():
        while len(remaining) and len(dependencies) <= _MAX_REPORTED_COLUMNS:
            matrix = np.linalg.qr(matrix, mode="r")
            residual_norms = np.zeros(len(remaining))
            residual_norms[: len(matrix)] = np.abs(np.diag(matrix))
            if not (dependent := residual_norms <= _RANK_TOLERANCE * norms[remaining]).any():
                break
            index = int(dependent.argmax())
            weights = np.linalg.solve(matrix[:index, :index], matrix[:index, index])
            dependencies[int(remaining[index])] = remaining[:index][np.abs(weights) > 1e-6].tolist()
            remaining, matrix = np.delete(remaining, index), np.delete(matrix, index, axis=1)
    return dependencies
