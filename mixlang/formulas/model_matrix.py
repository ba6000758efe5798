"""Codes terms as R's `model.matrix` does, and names their coefficients as the compiler does."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.formulas.name_allocator import NameAllocator, append_suffix
from mixlang.formulas.term_algebra import TermList
from mixlang.formulas.variables import FormulaVariable, VariableRegistry
from mixlang.syntax.identifiers import NameParts

MAX_COEFFICIENTS = 2_000


@dataclass(frozen=True, eq=False)
class DesignColumn:
    """A design matrix column: a product of numeric variables and contrasts. The intercept has no parts."""

    parts: NameParts
    factors: tuple[tuple[FormulaVariable, Floats | None], ...] = ()
    r_label: str = "Intercept"  # differs from `label` for a boolean, and after a name collision

    @property
    def label(self) -> str:
        """Return the coefficient's label, such as `A1:x`."""
        return ":".join(self.parts) or "Intercept"

    def compute_values(self, rows: slice) -> Floats:
        """Compute the column's values on `rows`."""
        values = np.ones(rows.stop - rows.start)
        for variable, weights in self.factors:
            values *= variable.evaluate_rows(rows, weights)
        return values


@dataclass(frozen=True)
class CodedTerm:
    """A term of the model source, such as `A:G`, with the columns that the compiler expands it to."""

    parts: NameParts
    columns: tuple[DesignColumn, ...]

    @property
    def names(self) -> list[NameParts]:
        """Return the term's name, followed by those of its coded columns."""
        return [self.parts, *(column.parts for column in self.columns)]


def find_colliding_factors(variables: Collection[FormulaVariable]) -> set[FormulaVariable]:
    """Return the factors with a coded name that is the name, or a coded name, of another of `variables`."""
    coded_names = {variable: get_coded_names(variable) for variable in variables}
    counts = Counter(variable.name for variable in variables)
    counts.update(name for names in coded_names.values() for name in names)
    return {variable for variable, names in coded_names.items() if any(counts[name] > 1 for name in names)}


def get_coded_names(variable: FormulaVariable) -> list[str]:
    """Return the names that the compiler generates for the coefficients of `variable`, if it is a factor."""
    if variable.coding is None or variable.is_boolean:
        return []
    return [variable.name + suffix for suffix in variable.coding.suffixes]


def build_coded_terms(
    terms: TermList,
    variables: VariableRegistry,
    names: NameAllocator,
    suffix: str,
    colliding: Collection[FormulaVariable],
) -> list[CodedTerm]:
    """Code the `terms` of a population or group part, the intercept first. `suffix` ends their names.

    The factors in `colliding` are written as derived columns, which can be renamed.
    """
    variable_terms = [tuple(map(variables.get_variable, term)) for term in terms.terms]
    indicators = _find_indicator_factors(variable_terms, terms.has_intercept or not terms.has_cell_means)
    _validate_coefficient_count(variable_terms, indicators, terms)
    coded_terms = [CodedTerm((), (DesignColumn(()),))] if terms.has_constant else []
    # The compiler codes a factor only if the lower-order terms are present by name.
    named_terms: set[frozenset[FormulaVariable]] = {frozenset()} if terms.has_constant else set()
    for term in variable_terms:
        if not any(variable.labels for variable in term):
            names.reserve_name(append_suffix(tuple(variable.name for variable in term), suffix))
    for term, indicator_factors in zip(variable_terms, indicators, strict=True):
        start_index, columns = len(coded_terms), tuple(_generate_design_columns(term, indicator_factors))
        factors = [variable for variable in term if variable.labels and not variable.is_boolean]
        is_marginal = all(
            frozenset(term) - {factor} in named_terms and factor not in colliding for factor in factors
        )
        are_names_available = not factors or all(
            names.is_available(append_suffix(column.parts, suffix)) for column in columns
        )
        if not indicator_factors and is_marginal and are_names_available:
            named_terms.add(frozenset(term))
            coded_terms.append(CodedTerm(tuple(variable.name for variable in term), columns))
        else:
            derived_columns = (materialize_column(column, variables) for column in columns)
            coded_terms += (CodedTerm(column.parts, (column,)) for column in derived_columns)
        for parts in (parts for effect in coded_terms[start_index:] for parts in effect.names):
            names.reserve_name(append_suffix(parts, suffix))
    return coded_terms


def _find_indicator_factors(
    terms: Sequence[tuple[FormulaVariable, ...]], has_intercept: bool
) -> list[set[FormulaVariable]]:
    """Return, for each of `terms`, the factors that get an indicator column for every level.

    R codes a factor by contrasts if the rest of its term is contained in an earlier term. Unless
    `has_intercept`, the first factor replaces the intercept.
    """
    factors_by_term: list[set[FormulaVariable]] = []
    earlier_terms: set[frozenset[FormulaVariable]] = {frozenset()}
    for term in terms:
        factors = [variable for variable in term if variable.labels]
        margins = {factor: frozenset(term) - {factor} for factor in factors}
        indicator_factors = {
            factor
            for factor, margin in margins.items()
            if margin not in earlier_terms and not any(map(margin.issubset, earlier_terms))
        }
        earlier_terms.add(frozenset(term))
        if factors and not has_intercept:
            indicator_factors.add(factors[0])
            has_intercept = True
        factors_by_term.append(indicator_factors)
    return factors_by_term


def _validate_coefficient_count(
    terms: Sequence[tuple[FormulaVariable, ...]], indicators: list[set[FormulaVariable]], term_list: TermList
) -> None:
    coefficient_count = sum(
        prod(variable.count_columns(indicators=variable in indicator_factors) for variable in term)
        for term, indicator_factors in zip(terms, indicators, strict=True)
    )
    if coefficient_count > MAX_COEFFICIENTS:
        level_counts = {
            variable.name: len(variable.labels.levels)
            for term in terms
            for variable in term
            if variable.labels
        }
        largest_factor = max(level_counts, key=level_counts.__getitem__)
        message = f"This expands to {coefficient_count:,} coefficients; the limit is {MAX_COEFFICIENTS:,}."
        raise MixlangError(
            message,
            term_list.span,
            f"`{largest_factor}` has {level_counts[largest_factor]:,} levels: write `(1 | {largest_factor})`",
        )


def _generate_design_columns(
    term: tuple[FormulaVariable, ...], indicators: set[FormulaVariable]
) -> Iterator[DesignColumn]:
    columns_by_variable = [
        list(variable.generate_columns(indicators=variable in indicators)) for variable in term
    ]
    # As in R, the first factor varies fastest.
    for reversed_combination in product(*reversed(columns_by_variable)):
        combination = list(zip(term, reversed(reversed_combination), strict=True))
        yield DesignColumn(
            tuple(name for _, (name, _) in combination),
            tuple((variable, weights) for variable, (_, weights) in combination),
            ":".join(
                variable.format_r_label(name, indicators=variable in indicators)
                for variable, (name, _) in combination
            ),
        )


def materialize_column(column: DesignColumn, variables: VariableRegistry) -> DesignColumn:
    parts = (
        part if weights is None else variables.define_coded_column(variable, part, weights)
        for part, (variable, weights) in zip(column.parts, column.factors, strict=True)
    )
    return replace(column, parts=tuple(parts))
