"""Generic rewriting of syntax trees."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from mixlang.syntax import ast


def rewrite_tree[T: ast.Node](root: T, rewrite: Callable[[ast.Node], ast.Node]) -> T:
    """Return `root` with `rewrite` applied to every node, children first."""

    def rewrite_field(value: Any) -> Any:
        if isinstance(value, ast.Node):
            return rewrite_tree(value, rewrite)
        return tuple(map(rewrite_field, value)) if isinstance(value, tuple) else value

    return cast(
        T, rewrite(replace(root, **{name: rewrite_field(value) for name, value in vars(root).items()}))
    )
