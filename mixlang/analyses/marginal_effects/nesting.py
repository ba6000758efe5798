"""Factors whose levels occur only together with certain levels of other factors."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from mixlang.analyses.marginal_effects.predictor_roles import PredictorRoles
from mixlang.common.arrays import Floats, Ints

type ColumnSet = frozenset[str]


def _is_nested(child_codes: Ints, parent_codes: Ints) -> bool:
    """Test whether each value of `child_codes`, which are -1 or more, has one value of `parent_codes`."""
    parents = np.empty(child_codes.max() + 2, parent_codes.dtype)
    parents[child_codes] = parent_codes
    return np.array_equal(parents[child_codes], parent_codes)


@dataclass(frozen=True, eq=False)
class Nesting:
    """The nesting among the discrete columns of `roles`, from the fitted rows and from the model."""

    roles: PredictorRoles

    @cached_property
    def codes(self) -> pd.DataFrame:
        """Return the distinct fitted combinations of the factors and two-valued numbers, as level indices."""
        roles, fitted = self.roles, self.roles.fitted_data
        names = [name for name in fitted.columns if roles.is_discrete(name)]
        return pd.DataFrame({name: roles.encode(name, fitted[name]) for name in names}).drop_duplicates()

    @cached_property
    def data_pairs(self) -> list[tuple[str, str]]:
        """Return each (child, parent) pair in which every level of the child has one level of the parent."""
        level_counts = self.codes.nunique().to_dict()
        codes = {name: self.codes[name].to_numpy() for name in self.codes.columns}
        factors = {name for name in codes if not self.roles.is_numeric(name)}
        return [
            (child, parent)
            for child, parent in permutations(codes, 2)
            if child in factors
            and level_counts[child] >= level_counts[parent] > 1
            and _is_nested(codes[child], codes[parent])
        ]

    @cached_property
    def model_parents(self) -> dict[str, ColumnSet]:
        """Return, for each population factor, the columns that are in all of its terms: `a` in `a / b`."""
        terms = self.roles.term_columns
        factors = [name for name in self.codes.columns if not self.roles.is_numeric(name)]
        return {
            child: frozenset(self.codes.columns).intersection(*child_terms) - {child}
            for child in factors
            if (child_terms := [term for term in terms if child in term])
        }

    def find_grouping_parents(self, names: Collection[str]) -> set[str]:
        """Return the grouping columns whose level is determined by a grouping column among `names`."""
        if not (children := self.roles.grouping_columns.intersection(names)):
            return set()
        parents = {parent for child, parent in self.data_pairs if child in children}
        return parents & self.roles.grouping_columns

    def find_constraints(self, varied: Collection[str], supplied: Collection[str]) -> list[ColumnSet]:
        """Return the sets of columns that a grid may hold only in their fitted combinations.

        The grid crosses the `varied` columns with rows that hold the `supplied` ones. A supplied group keeps
        its own effect under every level of a population factor, as an average treatment effect requires.
        """
        roles, columns = self.roles, {*varied, *supplied}
        if sum(name in roles.data_exprs and roles.is_discrete(name) for name in columns) < 2:
            return []  # without reading the combinations in all the fitted rows
        keys = (frozenset(expr.name for expr in key) for keys in roles.index_keys.values() for key in keys)
        constraints = [key for key in keys if key <= {*varied} & {*self.codes}]
        constraints += [parents | {child} for child, parents in self.model_parents.items()]
        constraints += [
            frozenset((child, parent))
            for child, parent in self.data_pairs
            if child in varied or child in self.model_parents or parent in roles.grouping_columns
        ]
        return [
            names
            for names in dict.fromkeys(names & columns for names in constraints)
            if len(names) > 1 and not names.isdisjoint(varied)
        ]

    def find_valid_pairs(
        self, rows: pd.DataFrame, name: str, values: pd.Index[Any], constraints: Iterable[ColumnSet]
    ) -> tuple[Ints, Ints] | None:
        """Return the indices into `rows` and `values` of the combinations that satisfy `constraints`.

        Return None if no constraint relates `name` to a column of `rows`. A value that the fit did not see is
        unconstrained.
        """
        related = [sorted(names & {*rows}) for names in constraints if name in names and names & {*rows}]
        if not related or ((value_codes := self.roles.encode(name, values)) < 0).any():
            return None
        # The constraint with the most combinations is joined first, since it yields the fewest pairs.
        related.sort(key=lambda columns: -len(self.codes[columns].drop_duplicates()))
        value_indices = pd.Series(np.arange(len(values)), value_codes)
        pairs = None
        for columns in related:
            row_codes = pd.DataFrame({key: self.roles.encode(key, rows[key]) for key in columns})
            fitted = self.codes.loc[self.codes[name].isin(value_codes), [*columns, name]].drop_duplicates()
            is_unseen = (row_codes < 0).any(axis=1).to_numpy()
            if pairs is None:
                joined = row_codes.reset_index(names=[0]).merge(fitted)
                matches = joined[0].to_numpy() * len(values) + value_indices[joined[name]].to_numpy()
                unseen = np.flatnonzero(is_unseen)[:, None] * len(values) + np.arange(len(values))
                pairs = np.sort(np.append(matches, unseen))
            else:
                row_indices, indices = np.divmod(pairs, len(values))
                candidates = pd.MultiIndex.from_arrays(
                    [*row_codes.to_numpy()[row_indices].T, value_codes[indices]]
                )
                pairs = pairs[is_unseen[row_indices] | candidates.isin(pd.MultiIndex.from_frame(fitted))]
        return None if pairs is None else np.divmod(pairs, len(values))

    def compute_weights(self, rows: pd.DataFrame, source_rows: Ints, varied: Sequence[str]) -> Floats:
        """Return weights for `rows` that sum to 1 within each of `source_rows`.

        The levels of each `varied` population factor have equal weights within each level of its parents. The
        remaining combinations of grouping columns then have equal weights.
        """
        group_columns = self.roles.grouping_columns - self.model_parents.keys()
        factors = [name for name in varied if name not in group_columns]
        factors.sort(key=lambda name: len(self._find_parents(name).intersection(varied)))
        weights, cells = np.ones(len(rows)), source_rows
        for name in factors:
            codes, levels = pd.factorize(rows[name])
            distinct, subcells = np.unique(cells * len(levels) + codes, return_inverse=True)
            weights, cells = weights / np.bincount(distinct // len(levels))[cells], subcells
        return weights / np.bincount(cells)[cells]

    def _find_parents(self, name: str) -> set[str]:
        data_parents = {parent for child, parent in self.data_pairs if child == name}
        return data_parents | self.model_parents.get(name, frozenset())
