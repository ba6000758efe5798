"""Resolves the dimension of each vector, and builds the arrays that expressions read along each axis."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.diagnostic_collector import DiagnosticCollector, LimitExceededError
from mixlang.common.errors import MixlangError, Span
from mixlang.compiler.limits import MAX_DESIGN_CELLS
from mixlang.compiler.resolve.expressions import LevelIndex
from mixlang.data.levels import encode_levels, merge_levels
from mixlang.ir.data_expressions import DataExpr, IndexKey, format_index_key
from mixlang.ir.design_spec import LEVEL_INDEX_KEY, DesignSpec, IndexSpec
from mixlang.ir.expressions import AxisData, Data, Expr, Ref, walk_expression
from mixlang.ir.model import Dimension
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.model_data.level_values import reduce_to_levels


@dataclass(frozen=True, eq=False)
class _Axis:
    labels: tuple[str, ...]
    codes: Mapping[IndexKey, Ints]  # each row's level, under each index; none for thresholds and the like


class DimensionResolver:
    """Unifies dimensions: vectors in one stack, or with one index `j`, share the union of their levels."""

    def __init__(self, evaluator: DataEvaluator, collector: DiagnosticCollector) -> None:
        self._evaluator, self._collector = evaluator, collector
        self._axes: dict[str, _Axis] = {}
        self._names: dict[frozenset[IndexKey], str] = {}
        self._keys: dict[str, dict[IndexKey, None]] = defaultdict(dict)  # linked vectors share one dict
        self._members: dict[int, list[str]] = {}
        self._fixed_dimensions: dict[str, str] = {}
        self.values: dict[str, DataExpr] = {}
        self.index_specs: dict[str, IndexSpec] = {}

    def unify_dimensions(self, index_uses: Iterable[tuple[str, IndexKey | LevelIndex, Span | None]]) -> None:
        """Unify the dimensions of the vectors in `index_uses`, which are (vector, index, span) triples."""
        for vector, index, span in sorted(
            index_uses, key=lambda index_use: isinstance(index_use[1], LevelIndex)
        ):
            with self._collector.catch_errors():
                if isinstance(index, LevelIndex):
                    self._merge_dimensions(vector, index.owner, span)
                    continue
                if (first := next(iter(self._keys[vector]), None)) and len(first) != len(index):
                    message = (
                        f"`{vector}` is indexed by `{format_index_key(index)}` here, but elsewhere by "
                        f"`{format_index_key(first)}`."
                    )
                    raise MixlangError(message, span, "give it the same number of indices everywhere")
                self._keys[vector][index] = None

    def _merge_dimensions(self, vector: str, other: str, span: Span | None) -> None:
        vector_keys, other_keys = self._keys[vector], self._keys[other]
        if vector_keys is other_keys:
            return
        if vector_keys and other_keys and not vector_keys.keys() & other_keys.keys():
            first, second = (format_index_key(next(iter(keys))) for keys in (vector_keys, other_keys))
            raise MixlangError(
                f"`{vector}` has a value for each `{first}`, but `{other}` has one for each `{second}`.",
                span,
                f"a stack has one grouping column; for nested groups write {vector}[{first}[j]] on the right",
            )
        other_keys.update(vector_keys)
        merged_vectors = self._members.pop(id(vector_keys), [vector])
        self._members.setdefault(id(other_keys), [other]).extend(merged_vectors)
        self._keys.update(dict.fromkeys(merged_vectors, other_keys))

    def find_dimension(self, vector: str) -> str | None:
        """Return the name of the dimension of `vector`, or None if nothing determines it."""
        if not (keys := self._keys.get(vector)):
            return self._fixed_dimensions.get(vector)
        if frozenset(keys) not in self._names:
            ordered = sorted(keys, key=format_index_key)
            groups = [self._evaluator.evaluate_grouping(key) for key in ordered]
            labels = merge_levels(groups)
            codes = {key: encode_levels(group, labels) for key, group in zip(ordered, groups, strict=True)}
            self._names[frozenset(keys)] = self._add_axis(
                "|".join(map(format_index_key, ordered)), _Axis(labels, codes)
            )
        return self._names[frozenset(keys)]

    def ensure_dimension(self, vector: str, name: str, labels: Sequence[str]) -> str:
        """Return the dimension of `vector`, and create it from `name` and `labels` if there is none."""
        if (dimension := self.find_dimension(vector)) is None:
            dimension = self._fixed_dimensions[vector] = self._add_axis(name, _Axis(tuple(labels), {}))
        return dimension

    def _add_axis(self, name: str, axis: _Axis) -> str:
        while name in self._axes or (not axis.codes and name in self._evaluator.table.columns):
            name += "_"
        self._axes[name] = axis
        return name

    def get_labels(self, dimension: str) -> tuple[str, ...]:
        """Return the level labels of `dimension`."""
        return self._axes[dimension].labels

    def get_index_keys(self, dimension: str) -> tuple[IndexKey, ...]:
        """Return the subscripts whose levels form `dimension`."""
        return tuple(self._axes[dimension].codes)

    def register_index(self, dimension: str, index: IndexKey | LevelIndex) -> str:
        """Register `index` as a subscript into `dimension`, and return its key in `AxisData.codes`."""
        if isinstance(index, LevelIndex):
            return LEVEL_INDEX_KEY
        code = (
            dimension
            if len(self.get_index_keys(dimension)) == 1
            else f"{format_index_key(index)} in {dimension}"
        )
        self.index_specs[code] = IndexSpec(dimension, index)
        return code

    def register_data(self, data_expr: DataExpr) -> Data:
        """Register `data_expr` as a design column, and return its IR node."""
        self.values.setdefault(data_expr.key, data_expr)
        return Data(data_expr.key)

    def validate_cell_count(self, span: Span | None) -> None:
        """Raise `LimitExceededError` at `span` if the computed columns exceed `MAX_DESIGN_CELLS`."""
        column_count = sum(data_expr.kind != "column" for data_expr in self.values.values())
        if column_count * (row_count := len(self._evaluator.table)) > MAX_DESIGN_CELLS:
            message = (
                f"The design has {column_count:,} computed columns of {row_count:,} rows: over "
                f"{MAX_DESIGN_CELLS:,} cells."
            )
            raise LimitExceededError(
                message, span, "index a factor with many levels, as in a[g[i]], instead of coding it"
            )

    def build_row_data(self, exprs: Iterable[Expr]) -> AxisData:
        """Evaluate the columns and indices that `exprs` read, for each row."""
        values: dict[str, Floats] = {}
        codes: dict[str, Ints] = {}
        for part in dict.fromkeys(
            p for expr in exprs for p in walk_expression(expr) if isinstance(p, Data | Ref)
        ):
            with self._collector.catch_errors():
                if isinstance(part, Data):
                    values[part.key] = self._evaluator.evaluate_numeric(self.values[part.key])
                elif isinstance(part.index, str) and part.index != LEVEL_INDEX_KEY:
                    index_spec = self.index_specs[part.index]
                    codes[part.index] = self._axes[index_spec.dimension].codes[index_spec.key]
        return AxisData(len(self._evaluator.table), values, codes)

    def build_dimension(self, name: str, exprs: Sequence[Expr]) -> Dimension:
        """Build the dimension `name`, with the data that `exprs` read reduced to its levels."""
        axis, rows = self._axes[name], self.build_row_data(exprs)
        values: dict[str, Floats] = {}
        codes = {LEVEL_INDEX_KEY: np.arange(len(axis.labels))}
        for key, column in rows.values.items():
            with self._collector.catch_errors():
                values[key] = self._reduce_to_levels(name, column, self.values[key])
        for key, parents in rows.codes.items():
            with self._collector.catch_errors():
                codes[key] = self._reduce_to_levels(name, parents, self.index_specs[key].key[0])
        return Dimension(name, axis.labels, AxisData(len(axis.labels), values, codes))

    def _reduce_to_levels[T: np.generic](
        self, name: str, column: np.typing.NDArray[T], source: DataExpr
    ) -> np.typing.NDArray[T]:
        axis = self._axes[name]
        if not axis.codes:
            message = (
                f"`{source.display_name}` has a value for each row, but this vector is not indexed "
                "by a column."
            )
            raise MixlangError(message, source.span, "use numbers and parameters here")
        return reduce_to_levels(self._evaluator, column, list(axis.codes.values()), axis.labels, name, source)

    def build_design_spec(self, **key_sets: frozenset[str]) -> DesignSpec:
        """Return the spec that rebuilds the design on new data. `key_sets` are further fields of it."""
        keys = {name: tuple(axis.codes) for name, axis in self._axes.items()}
        return DesignSpec(self.values, self.index_specs, keys, self._evaluator.factors, **key_sets)

    @property
    def names(self) -> list[str]:
        """Return the names of the dimensions that exist so far."""
        return list(self._axes)
