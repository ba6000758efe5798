"""The columns that an outcome's distribution depends on, and the role of each."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixlang.analyses.latent_effects import find_effect_dependencies
from mixlang.common.arrays import Ints
from mixlang.common.errors import MixlangError
from mixlang.common.messages import suggest_names
from mixlang.data.levels import find_level_indices, sort_labels
from mixlang.data.pandas_export import to_dataframe
from mixlang.data.table import format_label
from mixlang.ir.data_expressions import DataExpr, walk_data_exprs
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import Data, walk_expression
from mixlang.ir.model import CheckedModel
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.results.summary_table import to_index

MAX_ENUMERATED_VALUES = 5  # a numeric column with at most this many values is evaluated at each
PREFIX_LENGTH = 100  # the rows that usually show that a column has many values


def sort_levels(column: pd.Series[Any]) -> pd.Index[Any]:
    """Return the distinct values of `column`: categories in their order, numerals by value, text sorted."""
    distinct = column.drop_duplicates()
    if isinstance(column.dtype, pd.StringDtype):
        return to_index(sort_labels(distinct))
    return to_index(distinct.sort_values().tolist())


class PredictorRoles:
    """The columns of a single-likelihood model, as row values, indices and group-level predictors."""

    def __init__(self, model: CheckedModel) -> None:
        self.model, design_spec = model, model.design_spec
        argument_exprs = iter_argument_exprs(model.likelihoods[0].distribution)
        data_keys = dict.fromkeys(
            subexpr.key
            for expr in argument_exprs
            for subexpr in walk_expression(expr)
            if isinstance(subexpr, Data)
        )
        self.vector_names = vectors = {
            name
            for name, _ in find_effect_dependencies(model, model.design, model.design.rows.take(np.arange(1)))
        }
        self.group_effects = [effect for effect in model.group_effects if effect.parameter in vectors]
        names = sorted({str(model.parameters[name].dimension) for name in vectors})
        self.index_keys = {name: design_spec.dimension_indices.get(name, ()) for name in names}
        self.level_values = {
            name: [design_spec.data_exprs[key] for key in model.design.get_axis_data(name).values]
            for name in names
        }
        self._levels: dict[str, pd.Index[Any]] = {}
        self._row_values = [design_spec.data_exprs[key] for key in data_keys]
        self._index_exprs = [expr for keys in self.index_keys.values() for key in keys for expr in key]
        self._root_exprs = root_exprs = [
            *self._row_values,
            *self._index_exprs,
            *(expr for level_exprs in self.level_values.values() for expr in level_exprs),
        ]
        self.data_exprs = {
            expr.name: expr for expr in walk_data_exprs(*root_exprs) if expr.kind in ("column", "derived")
        }
        used_columns = set[str]().union(*(expr.columns for expr in root_exprs))
        self.columns = [name for name in model.table.columns if name in used_columns]
        subexprs = list(walk_data_exprs(*root_exprs))
        coded_exprs = [subexpr.args[0] for subexpr in subexprs if subexpr.kind == "contrast"]
        coded_exprs += [
            arg
            for subexpr in subexprs
            if subexpr.basis
            for arg in subexpr.basis.select_discrete_inputs(subexpr.args)
        ]
        by_exprs = [by for subexpr in subexprs if subexpr.kind == "statistic" for by in subexpr.args[1:]]
        self._factors = set[str]().union(
            *(expr.names for expr in (*coded_exprs, *by_exprs, *self._index_exprs))
        )

    @cached_property
    def fitted_data(self) -> pd.DataFrame:
        """Return the predictor columns, including derived ones, on the fitted rows."""
        model = self.model
        evaluator = DataEvaluator(
            model.table, model.design_spec.factors, deepcopy(model.transform_state), validate_labels=False
        )
        return to_dataframe(
            replace(
                model.table,
                columns={name: evaluator.evaluate_column(expr) for name, expr in self.data_exprs.items()},
            )
        )

    @cached_property
    def grouping_columns(self) -> set[str]:
        """Return the columns that index group effects."""
        return self.get_index_columns(self.get_dimension(effect.parameter) for effect in self.group_effects)

    @cached_property
    def term_columns(self) -> list[frozenset[str]]:
        """Return the columns of each row-wise value, and of each index of a vector that is not pooled."""
        pooled = {self.get_dimension(effect.parameter) for effect in self.group_effects}
        keys = (key for name, keys in self.index_keys.items() if name not in pooled for key in keys)
        indices = [frozenset[str]().union(*(expr.names for expr in key)) for key in keys]
        # The `by` column of a statistic is not nested in the columns beside it.
        statistics = (
            subexpr for subexpr in walk_data_exprs(*self._row_values) if subexpr.kind == "statistic"
        )
        by_columns = [subexpr.names for subexpr in statistics if subexpr.names]
        return [*(expr.names for expr in self._row_values), *indices, *by_columns]

    def get_levels(self, name: str) -> pd.Index[Any]:
        """Return the distinct fitted values of the column `name`, in declared or else natural order."""
        if name not in self._levels:
            self._levels[name] = sort_levels(self.fitted_data[name])
        return self._levels[name]

    def encode(self, name: str, values: pd.Series[Any] | pd.Index[Any]) -> Ints:
        """Return the index of each of `values` among the fitted levels of `name`, or -1."""
        codes, distinct = pd.factorize(values)
        indices = find_level_indices(
            list(map(format_label, distinct)), list(map(format_label, self.get_levels(name)))
        )
        return np.append(indices, -1)[codes]

    def validate_name(self, name: object) -> str:
        """Return `name`, or raise if it is not a predictor of the outcome."""
        if not isinstance(name, str) or name not in self.data_exprs:
            outcome = self.model.likelihoods[0].name
            fix = (
                suggest_names(str(name), self.data_exprs)
                if self.data_exprs
                else "the model has no predictors"
            )
            raise MixlangError(f"`{name}` is not a predictor of `{outcome}`.", fix=fix)
        return name

    def is_numeric(self, name: str) -> bool:
        """Test whether the model uses the column `name` as a number and not as a factor."""
        return name not in self._factors and pd.api.types.is_numeric_dtype(self.fitted_data[name])

    def is_discrete(self, name: str) -> bool:
        """Test whether the column `name` is a factor, or a number with two values."""
        return not self.is_numeric(name) or (self.has_few_values(name, 2) and len(self.get_levels(name)) == 2)

    def has_few_values(self, name: str, limit: int) -> bool:
        """Test whether the column `name` has at most `limit` distinct fitted values."""
        first_values = self.fitted_data[name].array[:PREFIX_LENGTH]
        return len(first_values.unique()) <= limit and len(self.get_levels(name)) <= limit

    def get_default_values(self, name: str, *, include_range: bool) -> pd.Index[Any]:
        """Return the levels of the factor `name`, or the mean of a numeric column.

        With `include_range`, add the values one sd below and above the mean.
        """
        column = self.fitted_data[name]
        limit = MAX_ENUMERATED_VALUES if include_range else 2
        if not self.is_numeric(name) or self.has_few_values(name, limit):
            return self.get_levels(name)
        reference_values = np.clip(
            column.mean() + column.std() * np.array([-1, 0, 1]), column.min(), column.max()
        )
        rounded = (
            [float(f"{x:.{self._count_significant_digits(column)}g}") for x in reference_values]
            if include_range
            else [column.mean()]
        )
        return to_index(np.unique(rounded).tolist())

    @staticmethod
    def _count_significant_digits(column: pd.Series[float]) -> int:
        return 3 + max(0, int(np.log10(column.abs().max() / column.std())))

    def find_replaced_columns(self, names: Iterable[str]) -> set[str]:
        """Return the source columns that the derived columns among `names` replace.

        Raise if the model also uses such a source column elsewhere.
        """
        derived_names = {name for name in names if self.data_exprs[name].kind == "derived"}

        def find_required_columns(expr: DataExpr) -> set[str]:
            if expr.kind == "column" or (expr.kind == "derived" and expr.name in derived_names):
                return {expr.name}
            return set[str]().union(*map(find_required_columns, expr.row_args))

        required_columns = set[str]().union(*map(find_required_columns, self._root_exprs))
        for name in sorted(derived_names):
            if shared_columns := sorted(self.data_exprs[name].columns & required_columns):
                message = f"`{name}` cannot vary alone: its source `{shared_columns[0]}` has other uses."
                raise MixlangError(message, self.data_exprs[name].span, f"ask about `{shared_columns[0]}`")
        return set[str]().union(*(self.data_exprs[name].names - {name} for name in derived_names))

    def find_dependent_columns(self, names: Collection[str]) -> set[str]:
        """Return the derived columns that depend on any of `names`."""
        return {name for name, expr in self.data_exprs.items() if (expr.names - {name}) & set(names)}

    def get_dimension(self, parameter: str) -> str:
        """Return the dimension of the vector `parameter`."""
        return str(self.model.parameters[parameter].dimension)

    def get_index_columns(self, dimensions: Iterable[str]) -> set[str]:
        """Return the columns that index `dimensions`."""
        return {
            name
            for dimension in dimensions
            for key in self.index_keys[dimension]
            for expr in key
            for name in expr.columns
        }

    def get_index_only_columns(self, dimensions: Collection[str]) -> set[str]:
        """Return the columns whose only use is to index `dimensions`."""
        other_indices = [
            expr
            for name, keys in self.index_keys.items()
            for key in keys
            for expr in key
            if name not in dimensions
        ]
        values = [
            *self._row_values,
            *(expr for level_exprs in self.level_values.values() for expr in level_exprs),
        ]
        computed_indices = [expr for expr in self._index_exprs if expr.kind != "column"]
        used_columns = set[str]().union(
            *(expr.columns for expr in (*other_indices, *values, *computed_indices))
        )
        return self.get_index_columns(dimensions) - used_columns
