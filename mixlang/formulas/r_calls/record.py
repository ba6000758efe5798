"""What an expansion decided, kept without the data so that a model can be written as a `brm` call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mixlang.data.table import CategoricalColumn, Table
from mixlang.formulas.priors import AssignedPrior, PriorMatcher, PriorSelector
from mixlang.formulas.shrinkage import is_expanded_shrinkage
from mixlang.ir.contrasts import Coding
from mixlang.syntax import ast

# A variable's term in the formula, if it has one, and what follows its label in a coefficient's name.
type LabelPart = tuple[ast.Expr | None, str]


@dataclass(frozen=True)
class RecordedPrior:
    """The prior `text` of `selector`, or of the one coefficient of it that `label_parts` name."""

    text: str
    selector: PriorSelector
    label_parts: tuple[LabelPart, ...] | None
    is_default: bool


@dataclass(frozen=True)
class FormulaRecord:
    """The arguments that expanded to `source`, with its priors, codings and row filters."""

    source: str
    formulas: tuple[str, ...]
    options: Mapping[str, Any]  # `family`, `link`, `nl` and `rescor`
    matrix_names: tuple[str, ...]
    columns: tuple[str, ...]
    categorical_columns: frozenset[str]
    priors: tuple[RecordedPrior, ...]
    codings: Mapping[ast.Expr, Coding]  # by the factor's term
    conditions: tuple[ast.Expr, ...]


def create_formula_record(
    source: str,
    formulas: Sequence[str],
    table: Table,
    options: Mapping[str, Any],
    matcher: PriorMatcher,
    conditions: Sequence[ast.Expr] = (),
) -> FormulaRecord:
    """Record that `formulas` expanded to `source` on the rows of `table` that pass the `conditions`.

    `options` are the keywords of the expansion, and `matcher` assigned its priors.
    """
    user_texts = {item.text for item in matcher.user_priors}
    priors = [
        RecordedPrior(item.text, item.selector, _split_label(item), item.text not in user_texts)
        for item in matcher.assigned_priors
        if not is_expanded_shrinkage(item.text)  # brms takes the user's prior for the whole class
    ]
    # Elsewhere the defaults are those of brms, so the user's priors suffice.
    recorded = {key for item in priors for key in item.selector.get_enclosing_selectors()}
    priors += (
        RecordedPrior(item.text, selector, None, False)
        for item in matcher.user_priors
        for selector in [replace(item.selector, dpar=item.selector.dpar or item.selector.nlpar, nlpar=None)]
        if replace(selector, coef=None) not in recorded or selector.cls == "Intercept"
    )
    variables = (
        variable for item in matcher.assigned_priors if item.column for variable, _ in item.column.factors
    )
    return FormulaRecord(
        source,
        tuple(formulas),
        {key: options.get(key) for key in ("family", "link", "nl", "rescor")},
        tuple(options.get("data2") or ()),
        tuple(table.columns),
        frozenset(name for name, column in table.columns.items() if isinstance(column, CategoricalColumn)),
        tuple(priors),
        {
            item.source_expr: item.coding
            for item in variables
            if item.source_expr and item.coding and not item.is_boolean
        },
        tuple(conditions),
    )


def _split_label(item: AssignedPrior) -> tuple[LabelPart, ...] | None:
    if item.column is None:
        return None
    parts = item.column.r_label.split(":")
    if len(parts) != len(item.column.factors):  # the intercept, or a level that contains a colon
        return ((None, item.column.r_label),)
    return tuple(
        (variable.source_expr, part.removeprefix(variable.name) if variable.source_expr else part)
        for part, (variable, _) in zip(parts, item.column.factors, strict=True)
    )
