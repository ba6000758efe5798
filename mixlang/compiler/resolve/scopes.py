"""The scopes in which an expression is resolved."""

from dataclasses import dataclass

from mixlang.compiler.resolve.declarations import (
    ROW_VARIABLES,
)
from mixlang.compiler.resolve.expressions import (
    LabelIndex,
    LevelIndex,
)
from mixlang.ir.data_expressions import (
    IndexKey,
)


@dataclass(frozen=True)
class ResolutionScope:
    """The index variables that an expression may use."""

    variables: tuple[str, ...] = ()  # the indices on the left: i, j or a dot
    level: IndexKey | LevelIndex | LabelIndex | None = None  # what `j` stands for
    allows_unindexed: bool = False  # columns need no index, as in `where` and `mean(x)`


SCALAR_SCOPE, ROW_SCOPE, UNINDEXED_SCOPE = (
    ResolutionScope(),
    ResolutionScope(ROW_VARIABLES),
    ResolutionScope(ROW_VARIABLES, allows_unindexed=True),
)
