"""Reads the argument `data` of a call: the name of its table, and the steps that select rows and columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_source_span
from mixlang.data.table import Column
from mixlang.formulas.r_calls.row_numbers import read_row_numbers
from mixlang.formulas.r_calls.script import RScript
from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, RNumber, RString, RSum, iter_nodes
from mixlang.formulas.r_calls.values import ValueReader, is_constant

_NEUTRAL_FUNCTIONS = "as.data.frame data.frame as_tibble as.tibble tibble as.data.table data.table ungroup ("
_MAX_CONDITION_DEPTH = 32
_DATA_TABLE_NAME = re.compile(r"\b(data\.table|fread|setDT)\b")


def is_file_read(node: RNode) -> bool:
    """Test whether `node` is a call such as `read.csv(path)`."""
    return isinstance(node, RCall) and node.function.startswith(("read", "fread"))


class DataArgumentReader:
    """Collects the row conditions of an expression of `script`, on a table with these `columns`."""

    def __init__(self, script: RScript, values: ValueReader, columns: Mapping[str, Column]) -> None:
        self._script, self._values = script, values
        self.columns = dict(columns)  # those that each `select` retains
        self._table_columns = tuple(columns)
        self.table_name: str | None = None
        self.conditions: list[RNode] = []
        self.droplevels_index: int | None = None  # the number of `conditions` before the last `droplevels`

    def read_expression(self, node: RNode) -> None:
        """Read `node`, which is the argument `data` or a part of it."""
        match node:
            case RName(name):
                self.table_name = name
            case RCall("%>%" | "|>", (source, RName(function))):
                self.read_expression(RCall(function, (source,), span=node.span))
            case RCall("%>%" | "|>", (source, RCall() as step)):
                rest = step.args[1:] if step.args[:1] == (RName("."),) else step.args
                self.read_expression(replace(step, args=(source, *rest)))
            case RCall("subset", args, keywords) if args and "select" in dict(keywords):
                options = dict(keywords)
                columns = options.pop("select")
                rows = replace(node, keywords=tuple(options.items())) if args[1:] or options else args[0]
                self.read_expression(rows)
                self._select_columns([columns], node)
            case RCall("[", (_, _, _), (("drop", RName("FALSE" | "F")),)) | RCall(
                "as.data.frame" | "data.frame", (_,), (("stringsAsFactors", _),)
            ):
                self.read_expression(replace(node, keywords=()))
            case RCall("[", (source, index, RCall("c", items, ())), ()) if all(
                isinstance(item, RString) for item in items
            ):
                self.read_expression(source)
                self._read_matrix_index(index, node)
                self._select_columns(items, node)
            case RCall("subset", (source, condition), ()) | RCall(
                "subset", (source,), (("subset", condition),)
            ):
                self.read_expression(source)
                self.conditions += self.iter_conjuncts(condition)
            case RCall("filter", (source, *conditions), ()):
                self.read_expression(source)
                self.conditions += (part for each in conditions for part in self.iter_conjuncts(each))
            case RCall("$") | RCall("[", (_, RCall("[", (_,))), ()):
                pass  # an element of a list
            case RCall("[", (source, index, RName("")), ()):
                self.read_expression(source)
                self._read_matrix_index(index, node)
            case RCall("[", (source, RCall(function) as index), ()) if function != "c":
                self.read_expression(source)  # data.table's form
                self._read_row_index(index, node)
            case _:
                self._read_table_function(node)

    def _read_table_function(self, node: RNode) -> None:
        """Read `node` as a call that takes a table and no condition."""
        match node:
            case RCall("select", (source, *items), ()) if items:
                self.read_expression(source)
                self._select_columns(items, node)
            case RCall(function, (source,), ()) if function in _NEUTRAL_FUNCTIONS.split():
                self.read_expression(source)
            case RCall("droplevels", (source,), ()):
                self.read_expression(source)
                self.droplevels_index = len(self.conditions)
            case RCall("na.omit", (source,), ()):
                self.read_expression(source)
                self.conditions += self._iter_completeness_conditions()
            case RCall("drop_na", (source, *items), ()):
                self.read_expression(source)
                self.conditions += (
                    [_build_presence_test(RName(name)) for name in self._read_names(items, node)]
                    if items
                    else self._iter_completeness_conditions()
                )
            case _ if not is_file_read(node):
                raise _make_unrun_error(node)

    def iter_conjuncts(self, node: RNode) -> Iterator[RNode]:
        """Yield conditions that together select the rows where `node` is true."""
        match node:
            case RCall("(" | "which", (operand,), ()):
                yield from self.iter_conjuncts(operand)
            case RCall("&", operands) if any(map(_is_missingness_test, iter_nodes(node))):
                yield from (part for operand in operands for part in self.iter_conjuncts(operand))
            case RCall("!", (RCall("is.na", (RName() | RCall("$") as column,), ()),)):
                yield _build_presence_test(column)
            case RCall("complete.cases", (RName(name),), ()) if name == self.table_name:
                yield from self._iter_completeness_conditions()
            case _:
                yield node

    def _iter_completeness_conditions(self) -> Iterator[RNode]:
        incomplete_names = (name for name, column in self.columns.items() if column.missing.any())
        return (_build_presence_test(RName(name)) for name in incomplete_names)

    def _read_matrix_index(self, index: RNode, subscript: RNode) -> None:
        """Read the `index` of `d[index, ]`. Numbers are supported only before any other selection."""
        if not self.conditions and (conditions := read_row_numbers(self._values, index, self._table_columns)):
            self.conditions += conditions
        elif isinstance(index, RName):
            self._read_row_index(index, subscript)
        else:
            has_member = any(isinstance(part, RCall) and part.function == "$" for part in iter_nodes(index))
            self._read_row_index(self._bind_variables(index, subscript, has_member=has_member), subscript)

    def _bind_variables(self, node: RNode, subscript: RNode, *, has_member: bool) -> RNode:
        """Replace each variable in `node` that has a column's name: `[` of a data frame sees no columns.

        `has_member` says that the index of `subscript` writes a column as `d$x`.
        """

        def bind_operand(operand: RNode) -> RNode:
            return self._bind_variables(operand, subscript, has_member=has_member)

        match node:
            case RSum(terms):
                return replace(node, terms=tuple(map(bind_operand, terms)))
            case RCall(function, args, keywords) if function != "$":
                options = tuple((key, bind_operand(value)) for key, value in keywords)
                return replace(node, args=tuple(map(bind_operand, args)), keywords=options)
            case RName(name) if name in self._table_columns and name != self.table_name and node.span:
                is_data_table = _DATA_TABLE_NAME.search(self._script.source.text)
                if not self._script.get_assignments(name, node.span.start):
                    if is_data_table or not has_member:
                        return node  # only the column can be meant
                elif not is_data_table:
                    value = self._values.reduce_node(node)
                    if is_constant(value) and not (isinstance(value, RNumber) and value.value < 0):
                        return value
                    is_derived = isinstance(value, RCall | RSum) and self._is_current(value, subscript)
                    if is_derived or is_constant(value):
                        return RCall("(", (value,), span=node.span)
                message = (
                    f"`{name}` in this row index is a column's name, but may be a variable of the script."
                )
                fix = f"write the variable's value, or `{self.table_name}${name}` for the column"
                raise MixlangError(message, node.span, fix)
        return node

    def _read_row_index(self, index: RNode, subscript: RNode) -> None:
        match index:
            case RName(""):
                return
            case RCall("-", (RCall("which", (condition,), ()),)):
                index = RCall("!", (RCall("(", (condition,)),), span=index.span)
            case RCall(":" | "c" | "-"):
                raise _make_unrun_error(subscript)
        condition = self._substitute_variables(index, subscript, 0)
        for part in iter_nodes(condition):
            match part:
                case RCall("$", (owner, _)) | RCall("[", (RName() as owner, _, *_)):
                    if owner != RName(self.table_name or ""):
                        raise _make_unrun_error(subscript)
        self.conditions += self.iter_conjuncts(condition)

    def _substitute_variables(self, node: RNode, subscript: RNode, depth: int) -> RNode:
        """Replace each variable in the condition `node`, a part of `subscript`, by its definition."""
        if depth > _MAX_CONDITION_DEPTH:
            message = f"This row index nests deeper than the limit of {_MAX_CONDITION_DEPTH} levels."
            raise MixlangError(message, subscript.span, "select the rows in the data")
        match node:
            case RCall("!" | "&" | "|" | "(" | "which", args, ()):
                return replace(
                    node, args=tuple(self._substitute_variables(arg, subscript, depth + 1) for arg in args)
                )
            case RName(name) if name not in self.columns or depth == 0:
                value = self._values.reduce_node(node)
                if not isinstance(value, RCall) or not self._is_current(value, subscript):
                    raise _make_unrun_error(subscript)
                return RCall("(", (self._substitute_variables(value, subscript, depth + 1),), span=node.span)
        return node

    def _is_current(self, definition: RNode, subscript: RNode) -> bool:
        """Test whether `definition` reads its columns as `d$x`, and none is assigned before `subscript`."""
        parts = list(iter_nodes(definition))
        members = [part.args[1] for part in parts if isinstance(part, RCall) and part.function == "$"]
        names = [part.id for part in parts if isinstance(part, RName) and part.id in self.columns]
        has_subscript = any(isinstance(part, RCall) and part.function in ("[", "get") for part in parts)
        if has_subscript or len(names) != len(members) or not (definition.span and subscript.span):
            return False
        for assignment in self._script.get_assignments(self.table_name or "", subscript.span.start):
            # Only `d$z <- ...` and `d$z[rows] <- ...` are known to change one column.
            is_one_column = not assignment.is_by_reference and assignment.span.text.startswith(
                f"{self.table_name}$"
            )
            changed_names = self._script.get_names(assignment.target)[1:2]
            is_unrelated = is_one_column and changed_names and changed_names[0] not in names
            if assignment.span.end > definition.span.start and not is_unrelated:
                return False
        return True

    def _select_columns(self, items: Sequence[RNode], call: RNode) -> None:
        excluded = [item.args[0] for item in items if isinstance(item, RCall) and item.function == "-"]
        if len(excluded) == len(items):
            excluded_names = self._read_names(excluded, call)
            names = [name for name in self.columns if name not in excluded_names]
        else:
            names = self._read_names(items, call)
        self.columns = {name: self.columns[name] for name in names}

    def _read_names(self, items: Sequence[RNode], call: RNode) -> list[str]:
        """Return the columns that the `items` of `call` name."""
        names = []
        for item in items:
            match item:
                case RName(name) | RString(name) if name in self.columns:
                    names.append(name)
                case RCall("c", parts, ()):
                    names += self._read_names(parts, call)
                case _:
                    raise _make_unrun_error(call)
        return names


def _is_missingness_test(node: RNode) -> bool:
    return isinstance(node, RCall) and node.function in ("is.na", "complete.cases")


def _build_presence_test(column: RNode) -> RNode:
    """Return a condition that is true except where `column` is missing, in R and in a `where` statement."""
    return RCall("==", (column, column), span=column.span)


def _make_unrun_error(node: RNode) -> MixlangError:
    message = f"The argument `data` is code that is never run: `{format_source_span(node.span)}`."
    return MixlangError(message, node.span, "pass its result as the data, and write `data = d`")
