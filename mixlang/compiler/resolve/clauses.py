"""Resolves a likelihood's clauses (`weight`, `where`, `auxiliary`), and `missing impute`."""

from collections.abc import Sequence
from dataclasses import dataclass

from mixlang.compiler.resolve.declarations import LikelihoodDeclaration
from mixlang.compiler.resolve.resolver import Resolver
from mixlang.compiler.resolve.scopes import ROW_SCOPE, UNINDEXED_SCOPE
from mixlang.ir.data_expressions import DataExpr, make_missing_indicator


@dataclass(frozen=True)
class LikelihoodClauses:
    """The data that weight the rows of one likelihood."""

    weight: DataExpr | None = None
    condition: DataExpr | None = None
    missing: DataExpr | None = None  # 1 where the imputed outcome has no value
    is_auxiliary: bool = False

    @property
    def data_exprs(self) -> list[DataExpr]:
        """Return those of the three expressions that are present."""
        return [expr for expr in (self.weight, self.condition, self.missing) if expr]


def resolve_clauses(
    resolver: Resolver, declaration: LikelihoodDeclaration, outcomes: Sequence[DataExpr]
) -> LikelihoodClauses:
    """Resolve the clauses of `declaration`, and whether its `outcomes` are imputed."""
    values = {clause.keyword: clause.value for clause in declaration.clauses}

    def resolve_clause(keyword: str, role: str) -> DataExpr | None:
        if (value := values.get(keyword)) is None:
            return None
        expr = resolver.resolve_data(value, UNINDEXED_SCOPE if keyword == "where" else ROW_SCOPE, role)
        if expr and (imputed := sorted(expr.columns & resolver.declarations.imputed.keys())):
            message = f"{role} cannot depend on the imputed column `{imputed[0]}`."
            resolver.collector.add(message, value.span, "use a column without missing values")
        return expr

    return LikelihoodClauses(
        resolve_clause("weight", "A weight"),
        resolve_clause("where", "A condition"),
        _resolve_missing_indicator(resolver, outcomes),
        "auxiliary" in values,
    )


def _resolve_missing_indicator(resolver: Resolver, outcomes: Sequence[DataExpr]) -> DataExpr | None:
    for outcome in outcomes:
        for name in sorted(outcome.columns & resolver.declarations.imputed.keys()):
            if len(outcomes) == 1 and outcome.columns == {name}:
                return make_missing_indicator(name, outcome.span)
            resolver.collector.add(
                f"`{name}` cannot be imputed: its likelihood is joint with other columns.",
                outcome.span,
                f"give `{name}` a likelihood of its own, with the other outcomes as predictors",
            )
    return None


def validate_imputed_columns(resolver: Resolver, outcome_groups: Sequence[Sequence[DataExpr]]) -> None:
    """Report each imputed column that is in none of `outcome_groups`."""
    outcome_columns = {
        name for outcomes in outcome_groups for outcome in outcomes for name in outcome.columns
    }
    for name, span in resolver.declarations.imputed.items():
        if name not in outcome_columns:
            fix = f"add a line such as {name}[i] ~ N(mu_{name}, sigma_{name})"
            resolver.collector.add(f"`{name}` cannot be imputed: it has no likelihood.", span, fix)
