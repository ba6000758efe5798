"""Finds the names in a model's text and their declarations, and renames them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mixlang.common.errors import MixlangError, Span
from mixlang.compiler.resolve.declarations import walk_ast, walk_program
from mixlang.frontends.lsp.analysis import Analysis, TextEdit
from mixlang.ir.model_printer import format_checked_model
from mixlang.notation.subscripts import find_stem_columns, split_name
from mixlang.syntax import ast
from mixlang.syntax.identifiers import canonicalize_name
from mixlang.syntax.parser import parse_expression


class Occurrence(NamedTuple):
    """A name in the text. `role` is "column", "function", "declaration" or "reference"."""

    name: ast.Name
    span: Span
    role: str
    subscript: str = ""  # the letters that follow `name` in the text: the "j" of `b0_j`

    @property
    def key(self) -> tuple[str, str]:
        """Return what all occurrences of one column, function or variable share."""
        kind = self.role if self.role in ("column", "function") else "variable"
        return kind, canonicalize_name(self.name.parts)


def iter_occurrences(analysis: Analysis) -> Iterator[Occurrence]:
    """Yield every name in the statements of `analysis`. A subscripted name is given by its stem."""
    columns, core_names = analysis.table.columns if analysis.table else {}, set()
    if analysis.checked_model:
        core_nodes = walk_program(analysis.checked_model.program)
        core_names = {node for node in core_nodes if isinstance(node, ast.Name)}
    for occurrence in _iter_written_names(analysis):
        name = occurrence.name
        is_literal = (
            occurrence.role == "function" or name.id in columns or not core_names or name in core_names
        )
        if is_literal or not (split := split_name(name)):
            yield occurrence
        elif stem_columns := find_stem_columns(split[0], columns):
            yield Occurrence(ast.Name((stem_columns[0],)), occurrence.span, "column", split[1])
        else:
            yield occurrence._replace(name=split[0], subscript=split[1])


def _iter_written_names(analysis: Analysis) -> Iterator[Occurrence]:
    columns = analysis.table.columns if analysis.table else {}
    for statement in analysis.statements:
        nodes = list(walk_ast(statement))
        roles = {id(name): "declaration" for name in _iter_declared_names(statement)}
        for node in nodes:
            match node:
                case ast.Call(function, _, keywords):
                    roles |= {id(name): "function" for name in (function, *(key for key, _ in keywords))}
                case ast.Index(name, (ast.Name(),)) if name.id in columns and not _is_prior(statement, node):
                    roles[id(name)] = "column"
        is_about_data = not isinstance(statement, ast.Tilde | ast.Definition)
        for node in nodes:
            if isinstance(node, ast.Name) and node.span:
                default_role = "column" if is_about_data and node.id in columns else "reference"
                yield Occurrence(node, node.span, roles.get(id(node), default_role))


def _is_prior(statement: ast.Statement, target: ast.Index) -> bool:
    is_level_indexed = target.indices != (ast.Name(("i",)),)
    return is_level_indexed and any(name is target.name for name in _iter_declared_names(statement))


def _iter_declared_names(node: ast.Node) -> Iterator[ast.Name]:
    match node:
        case ast.Name():
            yield node
        case ast.Index(name) | ast.MatrixInput(name) | ast.IndexBinding(name):
            yield name
        case ast.Definition(left):
            yield from _iter_declared_names(left)
        case ast.Tilde(items) | ast.Vector(items) | ast.Call(_, items):
            for item in items:
                yield from _iter_declared_names(item)


def find_occurrence(analysis: Analysis, offset: int) -> Occurrence | None:
    """Return the shortest name that touches `offset`, if any."""
    candidates = (each for each in iter_occurrences(analysis) if each.span.start <= offset <= each.span.end)
    return min(candidates, key=lambda each: each.span.end - each.span.start, default=None)


def find_declarations(analysis: Analysis, occurrence: Occurrence) -> list[Span]:
    """Return the prior or definition of `occurrence`; for a column, its `factor` or the `data` statement."""
    if occurrence.role != "column":
        occurrences = iter_occurrences(analysis)
        return [
            each.span for each in occurrences if each.key == occurrence.key and each.role == "declaration"
        ]
    statements = [
        *(s for s in analysis.statements if isinstance(s, ast.Factor) and s.column == occurrence.name),
        *(s for s in analysis.statements if isinstance(s, ast.DataFile)),
    ]
    return [statement.span for statement in statements[:1] if statement.span]


def rename_variable(analysis: Analysis, offset: int, new_name: str) -> list[TextEdit]:
    """Return the edits that rename the variable at `offset`. Raise if they would change the model."""
    occurrence = find_occurrence(analysis, offset)
    if occurrence is None or occurrence.key[0] != "variable":
        raise MixlangError("Only a parameter or a defined name can be renamed.")
    new_name = new_name.strip()
    if occurrence.subscript:  # an editor proposes the whole word, so the new name may keep the subscript
        new_name = re.sub(rf"(_\d+){occurrence.subscript}$|_{occurrence.subscript}$", r"\1", new_name)
    if not isinstance(parsed_name := parse_expression(new_name, "new name"), ast.Name):
        raise MixlangError(f"The new name must be a name, got {new_name!r}.")
    if analysis.checked_model is None:
        raise MixlangError("A name can be changed only in a model that has a `data` line and no errors.")
    occurrences = list(iter_occurrences(analysis))
    if any(each.key == ("variable", canonicalize_name(parsed_name.parts)) for each in occurrences):
        raise MixlangError(f"The model already has the name `{parsed_name.id}`.")
    separator = "" if re.search(r"_\d+$", new_name) else "_"  # `beta_0j`, but `b0_j`
    edits = [
        TextEdit(
            each.span.start, each.span.end, new_name + (separator + each.subscript) * bool(each.subscript)
        )
        for each in occurrences
        if each.key == occurrence.key
    ]
    edits = sorted(set(edits))  # `a < b < c` has two nodes for `b`
    renamed = analysis.apply_edits(edits)
    names = occurrence.name.id, parsed_name.id
    if _list_density_lines(renamed, *names) != _list_density_lines(analysis, *names):
        # A name can select a column, an implied sd or an intercept.
        reason = renamed.errors[0].message if renamed.errors else "The name is part of the model's meaning."
        raise MixlangError(f"Renaming `{names[0]}` to `{names[1]}` would change the model. {reason}")
    return edits


def _list_density_lines(analysis: Analysis, old_name: str, new_name: str) -> list[str]:
    """Return the sorted priors and likelihoods of `analysis`, with `old_name` in place of `new_name`."""
    text = format_checked_model(analysis.checked_model) if analysis.checked_model else ""
    text = re.sub(rf"(?<![\w.]){re.escape(new_name)}(?![\w.])", lambda _: old_name, text)
    return sorted(line for line in text.splitlines() if line.startswith(("prior ", "likelihood ")))
