"""Reduces R expressions to literals by substitution and constant folding, and matches call arguments."""

import math
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError, Source
from mixlang.common.messages import format_line_reference, format_source_span
from mixlang.formulas.r_calls.built_formulas import convert_to_paste, update_formula
from mixlang.formulas.r_calls.script import Assignment, RScript
from mixlang.formulas.r_calls.syntax import (
    RCall,
    RName,
    RNode,
    RNumber,
    RString,
    RSum,
    get_children,
    iter_nodes,
    parse_tokens,
    substitute_names,
    tokenize_source,
)
from mixlang.syntax.parser import MAX_CHARACTERS, MAX_NESTING_DEPTH

MAX_REDUCTION_STEPS = 100_000
NULL = RName("NULL")
_QUALIFIED_NAME = re.compile(r"[\w.]+\s*::")
_TRUTH_VALUES = {"TRUE": True, "T": True, "FALSE": False, "F": False}
_FUNCTION_FACTORIES = (
    "match.fun",
    "get",
    "Vectorize",
    "Negate",
    "approxfun",
    "splinefun",
    "ecdf",
    "partial",
    "compose",
)
_CONSTANTS = {"Inf": math.inf, "pi": math.pi}
_NUMERIC_FUNCTIONS: Mapping[tuple[str, int], Callable[..., float]] = {
    ("-", 1): operator.neg,
    ("+", 1): operator.pos,
    ("*", 2): operator.mul,
    ("/", 2): operator.truediv,
    ("%/%", 2): operator.floordiv,
    ("^", 2): math.pow,
    ("log", 1): math.log,
    ("exp", 1): math.exp,
    ("sqrt", 1): math.sqrt,
    ("floor", 1): math.floor,
    ("ceiling", 1): math.ceil,
    ("round", 1): round,
    ("as.integer", 1): math.trunc,
}


class ValueReader:
    """Reads the values of expressions in `script`. What it cannot reduce stays an expression."""

    def __init__(self, script: RScript, call_position: int) -> None:
        """`call_position` is the model call's character offset."""
        self._call_position = call_position
        self._script, self._step_count, self._depth = script, 0, 0

    def reduce_node(self, node: RNode) -> RNode:
        """Return the value of `node`. Formulas and the arguments of unknown functions stay as written."""
        self._count_steps(1, node)
        if self._depth > 2 * MAX_NESTING_DEPTH:
            raise _make_nesting_error(node)
        self._depth += 1
        try:
            match node:
                case RName():
                    return self._reduce_name(node, node.span.start if node.span else 0)
                case RSum():
                    return self._reduce_sum(node)
                case RCall():
                    return self._reduce_call(node)
            return node
        finally:
            self._depth -= 1

    def read_number(self, node: RNode, argument: str) -> float:
        """Return the number that `node` denotes, or raise an error that names `argument`."""
        if isinstance(value := self.reduce_node(node), RNumber):
            return value.value
        raise self.make_value_error(value, argument, "a number")

    def read_string(self, node: RNode, argument: str) -> str:
        """Return the string that `node` denotes, or raise an error that names `argument`."""
        if isinstance(value := self.reduce_node(node), RString):
            return value.value
        raise self.make_value_error(value, argument, "a string")

    def read_boolean(self, node: RNode, argument: str) -> bool:
        """Return the truth value that `node` denotes, or raise an error that names `argument`."""
        match value := self.reduce_node(node):
            case RName(name) | RString(name) if name in _TRUTH_VALUES:
                return _TRUTH_VALUES[name]
            case RNumber(number):
                return number != 0
        raise self.make_value_error(value, argument, "TRUE or FALSE")

    def read_items(self, node: RNode) -> tuple[RNode, ...]:
        """Return the elements of the vector that `node` denotes. Any other value is its one element."""
        return _get_items(self.reduce_node(node))

    def substitute_names(self, node: RNode, replacements: Mapping[str, RNode]) -> RNode:
        """Return `node` with the names in `replacements` replaced, within the limits on size and nesting."""
        return self._validate_size(substitute_names(node, replacements))

    def _validate_size(self, node: RNode) -> RNode:
        level = [node]
        for _ in range(2 * MAX_NESTING_DEPTH):
            level = [child for parent in level for child in get_children(parent)]
            self._count_steps(len(level), node)
            if not level:
                return node
        raise _make_nesting_error(node)

    def read_variable(self, name: RName, position: int | None) -> RNode:
        """Return the value of `name` at the character offset `position`, or at `name` itself if None."""
        if position is None or name.span is None:
            return self.reduce_node(name)
        assignments = self._script.get_assignments(name.id, position)
        # A formula does not see the local variables of a function that it is passed to.
        if assignments and not assignments[-1].is_certain_at(name.span.start):
            return name
        return self._reduce_name(name, position)

    def _reject_function_alias(self, call: RCall, assignment: Assignment) -> None:
        """Raise an error if `assignment` may bind the function of `call` to another function."""
        if assignment.value is None or len(assignment.target) > 1:
            return
        self._count_steps(1 + len(assignment.value) // 10, call)
        try:
            value = self.reduce_node(self._script.parse_range(assignment.value))
        except MixlangError:
            return
        match value:
            case RName(name) if name not in (call.function, "NULL", "NA", *_TRUTH_VALUES):
                pass
            case RCall(function) if function in _FUNCTION_FACTORIES:
                pass
            case _:
                return
        message = f"`{call.function}` may be another function after {format_line_reference(assignment.span)}."
        raise MixlangError(message, call.span, "call that function by its own name, or rename the variable")

    def inline_function(self, call: RCall, position: int) -> RNode | None:
        """Return the body of the script's function that `call` calls, on its arguments, or None without one.

        The function is the one defined at the character offset `position`. Raise an error unless its body
        is one expression of its parameters.
        """
        if not call.span or _QUALIFIED_NAME.match(call.span.text):
            return None
        assignments = self._script.get_assignments(call.function, position)
        definitions = [item for item in assignments if item.value and self._script.is_function(item.value)]
        if not definitions:
            for assignment in assignments:
                self._reject_function_alias(call, assignment)
            return None
        last = definitions[-1]
        assert last.value is not None
        self._count_steps(len(last.value), call)
        is_certain = last is assignments[-1] and len(last.target) == 1 and last.is_certain_at(position)
        match self._script.parse_function(last.value) if is_certain else None:
            case RCall(_, args, defaults), RCall("return", (body,), ()) | body:
                names = [*(arg.id for arg in args if isinstance(arg, RName)), *dict(defaults)]
                arguments = dict(defaults) | match_arguments(call, names)
                used_names = {part.id for part in iter_nodes(body) if isinstance(part, RName)}
                is_closed = used_names <= {*arguments, *_TRUTH_VALUES, *_CONSTANTS, ""}
                if is_closed and _has_trailing_literal_defaults(args, defaults):
                    return self.substitute_names(body, arguments)
        message = (
            f"The function `{call.function}` on {format_line_reference(last.span)} is never run, "
            "and is not one expression of its arguments."
        )
        raise MixlangError(message, call.span, "compute it as a column of the data")

    def is_derived_column(self, value: RNode, table_name: str, columns: Collection[str]) -> bool:
        """Test whether `value` reads `columns` only as `table_name$x`, which does not change later."""
        parts = list(iter_nodes(value))
        members = [part.args for part in parts if isinstance(part, RCall) and part.function == "$"]
        column_count = sum(isinstance(part, RName) and part.id in columns for part in parts)
        assignments = self._script.get_assignments(table_name, self._call_position)
        return (
            0 < len(members) == column_count
            and all(owner == RName(table_name) for owner, _ in members)
            and not any(isinstance(part, RCall) and part.function in ("[", "get", "lag") for part in parts)
            and value.span is not None
            and all(item.span.end <= value.span.start for item in assignments)
        )

    def is_assigned_between(self, node: RNode, first: RNode, last: RNode) -> bool:
        """Test whether the script assigns any variable of `node` after `first` and before `last`."""
        start, end = (each.span.start if each.span else 0 for each in (first, last))
        names = {part.id for part in iter_nodes(node) if isinstance(part, RName)}
        return any(
            item.span.end > start for name in names for item in self._script.get_assignments(name, end)
        )

    def make_value_error(self, value: RNode, argument: str, expected: str) -> MixlangError:
        """Build the error for an `argument` whose reduced `value` is not of the `expected` kind."""
        message = f"`{argument}` must be {expected}, got `{format_source_span(value.span, 'nothing')}`."
        fix = "write its value: the R code is read, and never run"
        if isinstance(value, RName) and value.span:
            if assignments := self._script.get_assignments(value.id, value.span.start):
                line = format_line_reference(assignments[-1].span)
                fix = f"`{value.id}` depends on code that is never run, on {line}: write its value"
            else:
                fix = f"write its value, or paste the assignment of `{value.id}` before the call"
        return MixlangError(message, value.span, fix)

    def parse_string(self, string: RString) -> RNode:
        """Parse the R code in `string`, as `as.formula` does."""
        source = Source(string.value)
        self._count_steps(len(string.value) // 10, string)
        return parse_tokens(source, tokenize_source(source), string.span)

    def _count_steps(self, count: int, node: RNode) -> None:
        self._step_count += count
        if self._step_count > MAX_REDUCTION_STEPS:
            message = f"Reading this takes more than the limit of {MAX_REDUCTION_STEPS:,} steps."
            raise MixlangError(message, node.span, "write the value itself")

    def _reduce_name(self, name: RName, position: int) -> RNode:
        assignments = self._script.get_assignments(name.id, position)
        if not assignments:
            return RNumber(_CONSTANTS[name.id], span=name.span) if name.id in _CONSTANTS else name
        last = assignments[-1]
        if last.value is None or len(last.target) > 1 or not last.is_certain_at(position):
            return name
        self._count_steps(len(last.value) // 10, name)
        try:
            value = self._script.parse_range(last.value)
        except MixlangError:
            return name  # the error that names the argument refers to this assignment
        return self.reduce_node(value)

    def _reduce_sum(self, node: RSum) -> RNode:
        terms = tuple(map(self.reduce_node, node.terms))
        numbers = [term.value for term in terms if isinstance(term, RNumber)]
        if len(numbers) < len(terms):
            return replace(node, terms=terms)
        signed = (value if sign == "+" else -value for value, sign in zip(numbers, node.signs, strict=True))
        return RNumber(sum(signed), span=node.span)

    def _reduce_call(self, call: RCall) -> RNode:
        match call:
            case RCall("(", (value,)) | RCall("<-", (_, value)):
                return self.reduce_node(value)
            case RCall("c", args, ()):
                items = tuple(item for arg in args for item in self.read_items(arg))
                self._count_steps(len(items), call)
                return items[0] if len(items) == 1 else replace(call, args=items)
            case RCall("as.formula" | "formula", (value,), ()):
                value = self.reduce_node(value)
                return self.parse_string(value) if isinstance(value, RString) else value
            case RCall("paste" | "paste0"):
                return self._reduce_paste(call)
            case RCall("sprintf" | "glue" | "str_glue" | "reformulate"):
                pasted = convert_to_paste(call, self.reduce_node)
                if pasted and isinstance(text := self._reduce_paste(pasted), RString):
                    return self.parse_string(text) if call.function == "reformulate" else text
            case RCall("update" | "update.formula", (_, _), ()):
                return self._reduce_update(call)
            case RCall("$", (owner, RName(key))):
                if isinstance(record := self.reduce_node(owner), RCall) and record.function == "list":
                    return (
                        self.reduce_node(dict(record.keywords)[key]) if key in dict(record.keywords) else call
                    )
            case RCall(":", (_, _)):
                return self._reduce_range(call)
            case RCall(function, args, ()) if (function, len(args)) in _NUMERIC_FUNCTIONS:
                return self._reduce_arithmetic(call)
        return call

    def _reduce_update(self, call: RCall) -> RNode:
        old, new = map(self.reduce_node, call.args)
        match old, self.parse_string(new) if isinstance(new, RString) else new:
            case RCall("~", (response, _)) as formula, RCall("~") as changes:
                if not (isinstance(response, RCall) and response.function == "|"):
                    return self._validate_size(update_formula(formula, changes))
        return call

    def _reduce_range(self, call: RCall) -> RNode:
        match tuple(map(self.reduce_node, call.args)):
            case RNumber(first), RNumber(last) if math.isfinite(last - first):
                count = int(abs(last - first)) + 1
                self._count_steps(count, call)
                values = (first + math.copysign(index, last - first) for index in range(count))
                return RCall("c", tuple(RNumber(value, span=call.span) for value in values), span=call.span)
        return call

    def _reduce_arithmetic(self, call: RCall) -> RNode:
        numbers = [arg.value for arg in map(self.reduce_node, call.args) if isinstance(arg, RNumber)]
        if len(numbers) < len(call.args):
            return call
        try:
            return RNumber(float(_NUMERIC_FUNCTIONS[call.function, len(numbers)](*numbers)), span=call.span)
        except ArithmeticError, ValueError:
            return call

    def _reduce_paste(self, call: RCall) -> RNode:
        options = dict(call.keywords)
        if options.keys() - {"collapse", *(["sep"] * (call.function == "paste"))}:
            return call
        vectors = [self.read_items(arg) for arg in call.args]
        if not vectors or not all(v and all(isinstance(x, RString | RNumber) for x in v) for v in vectors):
            return call
        separator = self.read_string(options.get("sep", RString(" " * (call.function == "paste"))), "sep")
        collapse = self.read_string(options["collapse"], "collapse") if "collapse" in options else None
        rows, length = [], 0
        for index in range(max(map(len, vectors))):
            parts = [format_literal(vector[index % len(vector)]) for vector in vectors]
            length += sum(map(len, parts)) + len(separator) * len(parts) + len(collapse or "")
            self._count_steps(len(parts), call)
            if length > MAX_CHARACTERS:
                message = f"This string is longer than the limit of {MAX_CHARACTERS:,} characters."
                raise MixlangError(message, call.span)
            rows.append(separator.join(parts))
        strings = [
            RString(row, span=call.span) for row in (rows if collapse is None else [collapse.join(rows)])
        ]
        return strings[0] if len(strings) == 1 else RCall("c", tuple(strings), span=call.span)


def _make_nesting_error(node: RNode) -> MixlangError:
    message = f"This value nests deeper than the limit of {2 * MAX_NESTING_DEPTH} levels."
    return MixlangError(message, node.span, "write the value itself")


def _has_trailing_literal_defaults(names: Sequence[RNode], defaults: Sequence[tuple[str, RNode]]) -> bool:
    """Test whether each of a function's `defaults` is a literal, and follows the `names` that have none."""
    last_start = max((name.span.start for name in names if name.span), default=0)
    return all(
        (isinstance(value, RNumber | RString) or (isinstance(value, RName) and value.id in _TRUTH_VALUES))
        and value.span
        and value.span.start > last_start
        for _, value in defaults
    )


def _get_items(value: RNode) -> tuple[RNode, ...]:
    if isinstance(value, RCall) and value.function == "c" and not value.keywords:
        return value.args
    return () if value == NULL else (value,)


def is_constant(value: RNode) -> bool:
    """Test whether the reduced `value` is a number, a string or a vector of them."""
    items = value.args if isinstance(value, RCall) and value.function == "c" else (value,)
    return all(isinstance(item, RNumber | RString) for item in items)


def format_literal(node: RNode) -> str:
    """Return the string or number `node` as R's `as.character` does."""
    assert isinstance(node, RString | RNumber)
    return node.value if isinstance(node, RString) else f"{node.value:.15g}"


# R lets a name repeat among `...`. These only set how much is printed, so neither value matters.
_REPEATABLE_NAMES = frozenset({"refresh", "verbose", "show_messages", "open_progress"})


def match_arguments(
    call: RCall, parameters: Sequence[str], extra_names: Sequence[str] = ()
) -> dict[str, RNode]:
    """Match the arguments of `call` to `parameters` as R does: by name, by prefix, and then by position.

    `extra_names` are accepted by their full names only. An omitted argument is left out of the result.
    """
    arguments: dict[str, RNode] = {}
    exact_names = {key for key, _ in call.keywords}
    for key, value in call.keywords:
        candidates = [name for name in parameters if name.startswith(key) and name not in exact_names]
        if key in parameters or key in extra_names:
            candidates = [key]
        if len(candidates) != 1:
            message = f"The argument `{key}` of `{call.function}()` is not supported."
            raise MixlangError(message, value.span or call.span, "remove it, if it does not change the model")
        if candidates[0] in arguments and key not in _REPEATABLE_NAMES.intersection(extra_names):
            raise MixlangError(f"The argument `{key}` is given twice.", value.span or call.span, "keep one")
        arguments[candidates[0]] = value
    free_names = [name for name in parameters if name not in arguments]
    for value in call.args[len(free_names) :]:
        if value != RName(""):
            raise MixlangError(f"`{call.function}()` has too many arguments.", value.span, "name this one")
    arguments |= dict(zip(free_names, call.args, strict=False))
    return {key: value for key, value in arguments.items() if value != RName("")}
