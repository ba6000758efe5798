"""The type III hypothesis of each term of the main predictor, as contrasts of its coefficients.

A coefficient's column is a product of numeric values and of one function of each factor's levels. On the
full grid of levels, with equal weights, the predictor splits into components, one for each subset of factors
and each numeric product. A term tests the components that no lower-order term contains. The split is a
property of the predictor, so it does not depend on the coding.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from itertools import chain, combinations

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.data.table import NumericColumn
from mixlang.ir.data_expressions import DataExpr, IndexKey
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr, Linear, Ref, Term
from mixlang.ir.model import CheckedModel
from mixlang.model_data.evaluator import DataEvaluator

type _Component = tuple[tuple[str, ...], frozenset[str]]  # a numeric product, and a set of factors


@dataclass(frozen=True, eq=False)
class _Multiplicand:
    """A numeric column or, if it has `level_values`, a function of the levels of the factor `name`."""

    name: str
    level_values: Floats | None = None
    label: str = ""  # replaces `name` in the name of a term, so that the columns of a basis share one test


@dataclass(frozen=True, eq=False)
class _Column:
    """`weight` times the product of `parts`, which multiplies the coefficient `ref`."""

    ref: Ref
    weight: float
    parts: tuple[_Multiplicand, ...]

    @property
    def component(self) -> _Component:
        numeric = tuple(sorted(part.name for part in self.parts if part.level_values is None))
        return numeric, frozenset(part.name for part in self.parts if part.level_values is not None)

    def get_level_values(self, factor: str) -> list[Floats]:
        """Return the functions of `factor` among `parts`."""
        return [p.level_values for p in self.parts if p.name == factor and p.level_values is not None]

    def compute_contrasts(self, differenced: frozenset[str], level_counts: Mapping[str, int]) -> Floats:
        """Return the differences from the first level of the factors `differenced`.

        They are taken at each level of the factors in `level_counts`, and averaged over all other factors.
        """
        vectors = [np.array([self.weight])]
        for name in sorted(self.component[1] | level_counts.keys()):
            values = np.prod(self.get_level_values(name) or [np.ones(level_counts[name])], axis=0)
            if name in differenced:
                values = values[1:] - values[0]
            vectors.append(
                values if name in differenced or name in level_counts else values.mean(keepdims=True)
            )
        return np.asarray(reduce(np.kron, vectors))


def build_term_contrasts(model: CheckedModel, coefficients: Sequence[Ref]) -> dict[str, Floats]:
    """Return, by term of `model`, a matrix whose rows weight `coefficients`. The rows may be dependent.

    A smooth has no matrix: a test of its unpenalised columns would not be a test of the smooth.
    """
    indices = {ref: index for index, ref in enumerate(coefficients)}
    slopes = {name for function in model.functions for name in function.slopes}
    refs = {ref for ref in coefficients if ref.name not in slopes}
    columns = [column for column in _ColumnReader(model).read_columns() if column.ref in refs]
    labels: dict[_Component, str] = {}
    for column in columns:
        labels.setdefault(column.component, _format_term(column))
    intercept: _Component = ((), frozenset())
    tested = {intercept} if intercept in labels or model.likelihoods[0].categories else set()
    contrasts = defaultdict(list)
    for (numeric, factors), label in sorted(
        labels.items(), key=lambda item: len(item[0][0]) + len(item[0][1])
    ):
        subsets = chain.from_iterable(combinations(sorted(factors), k) for k in range(len(factors) + 1))
        untested = [each for each in map(frozenset, subsets) if (numeric, each) not in tested]
        tested.update((numeric, each) for each in untested)
        # Satterthwaite's df depend a little on the basis. As in lmerTest, `A + A:B` compares B at each A.
        level_counts = {
            name: next(len(values) for column in columns for values in column.get_level_values(name))
            for name in factors
            if all(each ^ {name} in untested for each in untested)
        }
        for subset in (each for each in untested if each.isdisjoint(level_counts)):
            members = [c for c in columns if c.component[0] == numeric and subset <= c.component[1]]
            values = np.column_stack([column.compute_contrasts(subset, level_counts) for column in members])
            contrasts[label].append(values @ np.eye(len(indices))[[indices[c.ref] for c in members]])
    return {label: np.vstack(blocks) for label, blocks in contrasts.items()}


def _format_term(column: _Column) -> str:
    """Return the names of the parts of `column`, in their order in the name of its coefficient."""
    factors = {part.name: part for part in column.parts if part.level_values is not None}
    parts = [*factors.values(), *(part for part in column.parts if part.level_values is None)]
    coefficient = column.ref.name
    parts.sort(key=lambda part: coefficient.find(part.name) if part.name in coefficient else len(coefficient))
    return ":".join(part.label or part.name for part in parts) or "Intercept"


class _ColumnReader:
    def __init__(self, model: CheckedModel) -> None:
        self._model = model
        self._effects = {effect.parameter: effect for effect in model.group_effects}
        self._evaluator = DataEvaluator(
            model.table, model.design_spec.factors, deepcopy(model.transform_state), validate_labels=False
        )

    def read_columns(self) -> Iterator[_Column]:
        """Yield a column for each use of a population parameter in the likelihood."""
        rows = self._model.design.rows
        for expr in iter_argument_exprs(self._model.likelihoods[0].distribution):
            yield from self._read_expression(expr, rows, np.arange(rows.size), 1.0, ())

    def _read_expression(
        self, expr: Expr, axis: AxisData, indices: Ints, weight: float, parts: tuple[_Multiplicand, ...]
    ) -> Iterator[_Column]:
        """Yield the columns of `expr` times `weight` and `parts`. `indices` map the rows to `axis`."""
        if isinstance(expr, Apply):
            for arg in expr.args:
                yield from self._read_expression(arg, axis, indices, weight, parts)
        terms = expr.terms if isinstance(expr, Linear) else (Term(expr),) if isinstance(expr, Ref) else ()
        for term in terms:
            ref, term_weight, term_parts = term.ref, weight, parts
            if isinstance(term.column, Const):
                term_weight *= term.column.value
            elif isinstance(term.column, Data):
                term_parts += tuple(self._split_product(self._model.design_spec.data_exprs[term.column.key]))
            if not isinstance(ref.index, str):
                yield _Column(ref, term_weight, term_parts)
                continue
            codes = axis.codes[ref.index][indices]
            if effect := self._effects.get(ref.name):
                levels = self._model.design.get_axis_data(self._model.parameters[ref.name].dimension)
                yield from self._read_expression(effect.location, levels, codes, term_weight, term_parts)
                continue
            key = self._model.design_spec.index_specs[ref.index].key
            for level in range(self._model.get_shape(ref.name)[0]):
                indicator = self._tabulate_levels(key, 1.0 * (codes == level))
                yield _Column(Ref(ref.name, level), term_weight, (*term_parts, indicator))

    def _split_product(self, expr: DataExpr) -> Iterator[_Multiplicand]:
        factors = self._find_factors(expr)
        body = expr.args[0] if expr.kind == "derived" else expr
        if factors and len(factors) == 1:
            yield self._tabulate_levels(tuple(factors), self._evaluator.evaluate_numeric(expr))
        elif body.kind == "operation" and body.name == "*" and (body is expr or self._has_factor(body)):
            for arg in body.args:
                yield from self._split_product(arg)
        else:
            yield _Multiplicand(expr.display_name, label=body.basis.key if body.basis else "")

    def _has_factor(self, product: DataExpr) -> bool:
        return any(part.level_values is not None for part in self._split_product(product))

    def _find_factors(self, expr: DataExpr) -> set[DataExpr] | None:
        """Return the factors that determine `expr`, or None if it also depends on a numeric column."""
        if expr.kind == "contrast":
            return {expr.args[0]}
        if expr.kind in ("column", "derived") and self._evaluator.is_factor(expr):
            return {expr}
        if expr.kind == "column":
            column = self._model.table.columns[expr.name]
            return {expr} if isinstance(column, NumericColumn) and column.is_boolean else None
        found = [self._find_factors(arg) for arg in expr.row_args]
        return None if expr.kind == "row" or None in found else set[DataExpr]().union(*filter(None, found))

    def _tabulate_levels(self, key: IndexKey, values: Floats) -> _Multiplicand:
        """Return `values`, which are constant within each level of `key`, as a function of the levels."""
        first_rows = np.unique(self._evaluator.evaluate_grouping(key).codes, return_index=True)[1]
        sources = (
            each.args[0] if each.kind == "derived" and each.args[0].kind == "column" else each for each in key
        )
        return _Multiplicand(":".join(each.display_name for each in sources), values[first_rows])
