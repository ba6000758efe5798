"""Rewrites the expressions inside any node of the IR."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, cast

from mixlang.ir.expressions import Expr, Linear, Ref


def map_linear_predictors[T](
    node: T, transform: Callable[[Linear], Expr], substitutes: Mapping[Ref, Expr] | None = None
) -> T:
    """Return `node` with `transform` applied to each `Linear`, and `substitutes` for other references."""

    def rewrite_part(part: Any) -> Any:
        if isinstance(part, Linear):
            return transform(part)
        if isinstance(part, Ref):
            return (substitutes or {}).get(part, part)
        if isinstance(part, tuple):
            return tuple(map(rewrite_part, part))
        if isinstance(part, Mapping):
            return {key: rewrite_part(value) for key, value in part.items()}
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{f.name: rewrite_part(getattr(part, f.name)) for f in fields(part)})
        return part

    return cast(T, rewrite_part(node))
