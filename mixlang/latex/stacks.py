"""Rewrites the printed forms of stacks: entries that a subscript selects, and their covariance matrices."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.latex.normal_scales import Equation
from mixlang.latex.rewriting import rewrite_tree
from mixlang.syntax import ast
from mixlang.syntax.tree import (
    ROW_VARIABLE,
    get_left_sides,
    get_name,
    is_matrix,
    iter_variables,
    select_equations,
)

_ENTRY_NAME = re.compile(r"([A-Za-z]++)_(?:[a-z]_?)?(0|[1-9][0-9]?)")  # `u_{j,1}` or `u_1`
_PRINTED_COVARIANCE_NAME = re.compile(r"S(_.++)?")


def rewrite_covariances(equations: Sequence[Equation], others: Sequence[ast.Statement]) -> list[Equation]:
    """Return `equations` with each stack's covariance in plain form. `others` is the rest of the model.

    The transpose of a diagonal matrix is that matrix, and an undefined `S` is an undefined `Sigma`.
    """
    all_equations = [*equations, *select_equations(others)]
    declared_names = {left for each in all_equations for left in get_left_sides(each)}
    used_names = set(iter_variables(*(each.right for each in all_equations)))
    has_matrix_input = any(isinstance(each, ast.MatrixInput) for each in others)
    originals: dict[ast.Node, ast.Name] = {
        transpose: each.left
        for each in all_equations
        if isinstance(each, ast.Definition) and isinstance(each.left, ast.Name) and _is_diagonal(each.right)
        if (transpose := ast.Name((f"{each.left.id}_prime",))) not in declared_names
    }

    def rewrite_node(node: ast.Node) -> ast.Node:
        match node:
            case ast.Name() if node in originals:
                return replace(originals[node], span=node.span)
            case ast.Tilde((ast.Vector(),), ast.Call(_, (mean,), ((name, matrix),)) as call):
                if is_matrix(matrix) and name.id[0].isupper() and name not in used_names:
                    return replace(node, right=replace(call, args=(mean, matrix), keywords=()))
            case ast.Tilde((ast.Vector(),), ast.Call(_, (mean, ast.Name() as name)) as call):
                match = _PRINTED_COVARIANCE_NAME.fullmatch(name.id)
                if match and name not in declared_names and not has_matrix_input:
                    covariance = replace(name, parts=(f"Sigma{match[1] or ''}",))
                    if covariance not in declared_names and covariance not in used_names:
                        return replace(node, right=replace(call, args=(mean, covariance)))
        return node

    return [rewrite_tree(each, rewrite_node) for each in equations]


def _is_diagonal(expr: ast.Expr) -> bool:
    if not isinstance(expr, ast.Vector):
        return isinstance(expr, ast.Call) and expr.function.id == "diag"
    return all(
        isinstance(row, ast.Vector)
        and all(entry == ast.Number(0) for column, entry in enumerate(row.items) if column != index)
        for index, row in enumerate(expr.items)
    )


def select_stack_entries(
    equations: Sequence[Equation], bindings: Mapping[str, str]
) -> tuple[list[Equation], list[ast.Factor]]:
    r"""Return `equations` with a vector for each entry of `u_{g[i],1}` and `u_{g[i],t[i]}`.

    Also return statements that restrict each such column `t`, or its column in `bindings`, to the numbers
    of the entries.
    """
    selector = _EntrySelector(equations, bindings)
    equations = [replace(each, right=rewrite_tree(each.right, selector.rewrite_use)) for each in equations]
    equations = [
        replace(each, left=tuple(rewrite_tree(left, selector.rename_entry) for left in each.left))
        if isinstance(each, ast.Tilde)
        else each
        for each in equations
    ]
    return equations, list(dict.fromkeys(selector.factors))


class _EntrySelector:
    """Rewrites the uses of the entries that the priors in `equations` declare, and then those priors."""

    def __init__(self, equations: Sequence[Equation], bindings: Mapping[str, str]) -> None:
        self._bindings = bindings
        self.factors: list[ast.Factor] = []
        self._groups: dict[str, str] = {}  # by stem
        self._entries: dict[str, dict[ast.Name, int]] = defaultdict(dict)
        left_sides = [left for each in equations if isinstance(each, ast.Tilde) for left in each.left]
        used_names = set(map(get_name, iter_variables(*(each.right for each in equations))))
        for node in iter_variables(*left_sides):
            is_unused = isinstance(node, ast.Name) and node not in used_names
            if is_unused and (match := _ENTRY_NAME.fullmatch(get_name(node).id)):
                self._entries[match[1]][get_name(node)] = int(match[2])
        # Where `n` indexes the rows, `u_i` is the prior of `u_{subj[n]}`.
        self._level_priors = {
            node.id.removesuffix("_i"): node
            for node in left_sides
            if isinstance(node, ast.Name) and node.id.endswith("_i") and node not in used_names
        }
        self._new_names: dict[ast.Node, str] = {}

    def rewrite_use(self, node: ast.Node) -> ast.Node:
        """Return `node` in terms of the entries' vectors, if it selects an entry."""
        match node:
            case ast.Index(ast.Name((stem,)), (ast.Index(group, (row,)), entry)) if self._entries.get(stem):
                if isinstance(entry, ast.Number):
                    return (
                        self._create_entry(node, group, row, int(entry.value))
                        if entry.value % 1 == 0
                        else node
                    )
                if isinstance(entry, ast.Index) and entry.indices == (row,):
                    return self._sum_entries(node, group, entry)
            case ast.Index(ast.Name((name,)), (ast.Name(("n",)),)):
                stem, _, label = name.partition("_")
                if len(label) > 1 and stem in self._level_priors:
                    self._record_group(stem, label, node)
                    self._new_names[self._level_priors[stem]] = name
        return node

    def rename_entry(self, node: ast.Node) -> ast.Node:
        """Return the left side `node` under the name that its uses now have."""
        if isinstance(node, ast.Name) and node in self._new_names:
            return replace(node, parts=(self._new_names[node],))
        return node

    def _record_group(self, stem: str, group: str, use: ast.Index) -> None:
        if (first := self._groups.setdefault(stem, group)) != group:
            message = f"`{stem}` has one prior, but both `{first}` and `{group}` index it."
            raise MixlangError(message, use.span, "use one symbol for each grouping column")

    def _create_entry(self, use: ast.Index, group: ast.Name, row: ast.Expr, number: int) -> ast.Index:
        stem = use.name.id
        self._record_group(stem, group.id, use)
        name = f"{stem}_{number}_{group.id}"
        self._new_names |= {key: name for key, value in self._entries[stem].items() if value == number}
        return ast.Index(ast.Name((name,), span=use.span), (row,), span=use.span)

    def _sum_entries(self, use: ast.Index, group: ast.Name, entry: ast.Index) -> ast.Expr:
        numbers = sorted(self._entries[use.name.id].values())
        if len(numbers) < 2 or numbers != list(range(1, len(numbers) + 1)):
            message = f"The entries of `{use.name.id}` must be numbered from 1, got {numbers}."
            raise MixlangError(message, use.span, "list every entry on the left of its prior")
        column = ast.Name((self._bindings.get(entry.name.id, entry.name.id),), span=entry.span)
        levels = tuple(ast.Number(float(number), span=entry.span) for number in numbers)
        # Without this, a row with any other value would silently get no entry.
        self.factors.append(ast.Factor(column, levels, span=entry.span))
        value = ast.Index(column, (ast.Name((ROW_VARIABLE,)),), span=entry.span)
        terms = (
            ast.Binary(
                "*", self._create_entry(use, group, entry.indices[0], number), ast.Binary("==", value, level)
            )
            for number, level in zip(numbers, levels, strict=True)
        )
        return ast.Sum(tuple(terms), ("+",) * len(numbers), span=use.span)
