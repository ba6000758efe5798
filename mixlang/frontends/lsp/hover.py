"""Describes the name under the cursor with the tables of `mixlang check`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from mixlang.common.messages import format_count, format_value_list
from mixlang.compiler.resolve.incomplete_program import may_be_coded_name
from mixlang.data.table import Column, NumericColumn
from mixlang.distributions.spec import find_distribution_spec
from mixlang.frontends.lsp.analysis import Analysis
from mixlang.frontends.lsp.symbols import Occurrence, iter_occurrences
from mixlang.ir.model import CheckedModel
from mixlang.results.description import build_prior_table, describe_model, get_factor_codings
from mixlang.syntax import ast
from mixlang.syntax.identifiers import canonicalize_name
from mixlang.tables import DisplayTable


def describe_occurrence(analysis: Analysis, occurrence: Occurrence) -> list[DisplayTable]:
    """Return tables on `occurrence`: a column's values, a term's coding, or a prior's 95% range."""
    model, name = analysis.checked_model, occurrence.name
    if occurrence.role == "function":
        spec = find_distribution_spec(name.id)
        tables = [_create_note(spec.signature)] if spec else []
        return tables + list(_iter_statement_priors(model, analysis, occurrence) if model and spec else ())
    if occurrence.role == "column" and analysis.table:
        return [_create_note(f"Column {name.id}: {describe_column(analysis.table.columns[name.id])}")]
    return list(_iter_variable_tables(model, analysis, name)) if model else []


def describe_column(column: Column) -> str:
    """Return the range or the levels of `column` over all rows of the file, and its missing count."""
    missing_count = int(column.missing.sum())
    if isinstance(column, NumericColumn) and missing_count < len(column.values):
        text = f"numbers from {np.nanmin(column.values):.4g} to {np.nanmax(column.values):.4g}"
    else:
        levels = getattr(column, "labels", column).to_categorical().levels
        text = f"{format_count(len(levels), 'level')} ({format_value_list(levels)})"
    return text + f", {missing_count:,} missing" * bool(missing_count)


def _create_note(text: str) -> DisplayTable:
    return DisplayTable(pd.DataFrame(), "", (text,))


def _iter_statement_priors(
    model: CheckedModel, analysis: Analysis, occurrence: Occurrence
) -> Iterator[DisplayTable]:
    """Yield the table of the priors that the statement around `occurrence` declares, if it has any."""
    for span in (each.span for each in analysis.statements if each.span):
        if span.start <= occurrence.span.start < span.end:
            priors = [each for each in model.priors if each.span and span.start <= each.span.start < span.end]
            yield from [build_prior_table(replace(model, priors=tuple(priors)))] if priors else ()


def _iter_variable_tables(model: CheckedModel, analysis: Analysis, name: ast.Name) -> Iterator[DisplayTable]:
    parameters, description = _find_parameters(model, analysis, name), describe_model(model)
    if priors := tuple(prior for prior in model.priors if parameters.intersection(prior.names)):
        yield build_prior_table(replace(model, priors=priors))
    if len(terms := description.terms[description.terms["Parameter"].isin(parameters)]):
        yield DisplayTable(terms.set_index("Parameter"), "Terms")
    if any(model.parameters[parameter].description for parameter in parameters):
        factors = get_factor_codings(model).keys() & set(name.parts)
        titles = tuple(f"Coding of {factor}: " for factor in factors)
        yield from (table for table in description.grids if table.title.startswith(titles))
    if not parameters:
        for statement in analysis.statements:
            occurrences = iter_occurrences(replace(analysis, statements=(statement,)))
            if statement.span and any(
                each.name == name and each.role == "declaration" for each in occurrences
            ):
                yield _create_note(" ".join(statement.span.text.split()))


def _find_parameters(model: CheckedModel, analysis: Analysis, name: ast.Name) -> set[str]:
    """Return the parameters that `name` stands for: itself, or its coded names, as `A1` for `A`."""
    parts_by_parameter = {parameter: tuple(parameter.split(":")) for parameter in model.parameters}
    key = canonicalize_name(name.parts)
    if exact_matches := {
        each for each, parts in parts_by_parameter.items() if canonicalize_name(parts) == key
    }:
        return exact_matches
    factors = set(get_factor_codings(model))
    # `Age1` starts with `A`, but belongs to the longer name.
    rivals = {each.name.parts for each in iter_occurrences(analysis) if len(each.name.id) > len(name.id)}
    return {
        parameter
        for parameter, parts in parts_by_parameter.items()
        if may_be_coded_name(parts, name.parts, factors)
        and not any(may_be_coded_name(parts, rival, factors) for rival in rivals)
    }
