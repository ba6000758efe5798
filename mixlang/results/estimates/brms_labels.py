"""What brms calls a model's terms: `A1_sigma` is its `sigma_A1`, and a boolean `x` its `xTRUE`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from mixlang.compiler.analyze.effect_roles import find_linear_predictors
from mixlang.compiler.resolve.declarations import parse_definition
from mixlang.data.table import NumericColumn
from mixlang.ir.data_expressions import COMPARISON_OPERATORS, DataExpr, walk_data_exprs
from mixlang.ir.expressions import Const
from mixlang.ir.model import CheckedModel, GroupEffect
from mixlang.syntax import ast
from mixlang.syntax.identifiers import format_brms_label


@dataclass(frozen=True)
class BrmsLabel:
    """A coefficient name in brms, with its distributional parameter."""

    dpar: str  # empty for the mean
    coef: str

    def __str__(self) -> str:
        return f"{self.dpar}_{self.coef}" if self.dpar else self.coef


class BrmsLabels:
    """Translates the labels of a model's effects to those of brms."""

    def __init__(self, model: CheckedModel) -> None:
        self._model = model
        statements = (
            statement for statement in model.program.statements if isinstance(statement, ast.Definition)
        )
        targets = (parse_definition(statement).target for statement in statements)
        responses = [
            name.id for s in model.program.statements if isinstance(s, ast.Responses) for name in s.names
        ]
        self._definitions = sorted(
            [*(target.name for target in targets if target.index_variables), *responses],
            key=len,
            reverse=True,
        )
        self._booleans = {
            part.name
            for part in walk_data_exprs(*model.design_spec.data_exprs.values())
            if self._is_boolean(part)
        }
        terms = (term for linear in find_linear_predictors(model) for term in linear.terms)
        self._slopes = {term.ref.name for term in terms if term.column != Const(1.0)}

    def get_population_labels(self) -> dict[str, list[BrmsLabel]]:
        """Return the labels in brms of each population effect, by its own label."""
        return self._add_r_spellings(
            {effect.label: [self._split_dpar(effect.label)] for effect in self._model.population_effects}
        )

    def get_group_labels(self, effects: Sequence[GroupEffect]) -> dict[str, list[BrmsLabel]]:
        """Return the labels in brms of the `effects` of one group, by their terms."""
        return self._add_r_spellings({effect.term: list(self._read_group_term(effect)) for effect in effects})

    def _read_group_term(self, effect: GroupEffect) -> Iterator[BrmsLabel]:
        if effect.term != effect.parameter:
            yield self._split_dpar(effect.term)
        # With no population effect to be named after, `z:g` is still brms's `z`, and `g` its `Intercept`.
        label = self._split_dpar(effect.parameter)
        group = f"{re.escape(effect.group)}|u_{re.escape(effect.group.replace(':', '_'))}_*"
        match = re.fullmatch(f"(?:(.+):)?(?:{group})", label.coef)
        if match and bool(match[1]) == (effect.parameter in self._slopes):
            yield replace(label, coef=match[1] or "Intercept")

    def _split_dpar(self, label: str) -> BrmsLabel:
        if label.rpartition(":")[2] not in self._model.table.columns:
            for name in self._definitions:
                if label.endswith(f"_{name}"):
                    return BrmsLabel(name.rstrip("_"), label.removesuffix(f"_{name}"))
        return BrmsLabel("", label)

    def _add_r_spellings(self, labels: Mapping[str, list[BrmsLabel]]) -> dict[str, list[BrmsLabel]]:
        """Return `labels` with their spellings in R, except those that two terms would share."""
        extended = {
            term: list(dict.fromkeys([*term_labels, *map(self._convert_to_r_label, term_labels)]))
            for term, term_labels in labels.items()
        }
        counts = Counter(label for spellings in extended.values() for label in spellings)
        return {
            term: [label for label in spellings if label in labels[term] or counts[label] == 1]
            for term, spellings in extended.items()
        }

    def _convert_to_r_label(self, label: BrmsLabel) -> BrmsLabel:
        # A generated name ends in `_` if it collided with another.
        parts = (
            format_brms_label(part if part in self._model.table.columns else part.rstrip("_"))
            + "TRUE" * (part in self._booleans)
            for part in label.coef.split(":")
        )
        return replace(label, coef=":".join(parts))

    def _is_boolean(self, data_expr: DataExpr) -> bool:
        match data_expr.kind:
            case "column":
                column = self._model.table.columns.get(data_expr.name)
                return isinstance(column, NumericColumn) and column.is_boolean
            case "derived":
                # An indicator, such as `Cb` or `xTRUE`, already has its level in its name.
                body = data_expr.args[0]
                return self._is_boolean(body) and not data_expr.name.startswith(tuple(body.names))
        return data_expr.kind == "operation" and data_expr.name in (*COMPARISON_OPERATORS, "and", "or", "not")
