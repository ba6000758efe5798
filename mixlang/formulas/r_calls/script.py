"""Finds the calls and assignments among the tokens of an R script, without parsing the rest."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby

from lark import Token

from mixlang.common.errors import MixlangError, Source, Span
from mixlang.formulas.r_calls.syntax import RNode, get_span, parse_tokens, tokenize_source
from mixlang.syntax.parser import MAX_NESTING_DEPTH

MAX_SCRIPT_CHARACTERS = 1_000_000
_CLOSING_BRACKETS = {"LPAR": "RPAR", "LSQB": "RSQB", "LBRACE": "RBRACE"}
_OPERAND_ENDS = ("NAME", "NUMBER", "STRING", "RAW_STRING", *_CLOSING_BRACKETS.values())
_HEADER_KEYWORDS = ("if", "for", "while", "function", "\\")
_BODY_KEYWORDS = ("else", "repeat")
_UPDATING_FUNCTIONS = (
    "set",
    "setnames",
    "setattr",
    "setnafill",
    "setorder",
    "setorderv",
    "setkey",
    "setkeyv",
)
_R_CHUNK = re.compile(
    r"^[ \t]*+```++[ \t]*+\{?[rR]\b[^\n]*+\n(.*?)(?:^[ \t]*+```|\Z)", re.MULTILINE | re.DOTALL
)


@dataclass(frozen=True)
class Assignment:
    """A statement that changes `name`. Ranges are of token indices."""

    name: str
    span: Span
    target: range
    value: range | None  # None if it is not an expression of the script, as for a function's parameter
    scope: Span | None  # the block or branch that holds it; outside it, the assignment may not have run
    is_by_reference: bool = False  # data.table changes `name` in place, and `target` is the whole expression

    def is_certain_at(self, position: int) -> bool:
        """Test whether the code at the character offset `position` runs only after this assignment."""
        return self.scope is None or self.scope.start <= position < self.scope.end


@dataclass(frozen=True)
class CallSite:
    """A call of `function`, and the `variable` that its result is assigned to."""

    function: str
    span: Span
    tokens: range
    variable: str | None
    is_piped: bool
    scope: Span | None


class RScript:
    """An index of the statements in the R code `text`, called `name` in errors."""

    def __init__(self, text: str, name: str, functions: Collection[str]) -> None:
        """Index the assignments, and the calls of `functions`."""
        if not isinstance(text, str):
            raise MixlangError(f"`text` must be R code as a str, got {type(text).__name__}.")
        if len(text) > MAX_SCRIPT_CHARACTERS:
            message = f"{name} is longer than the limit of {MAX_SCRIPT_CHARACTERS:,} characters."
            raise MixlangError(message, fix="pass the call and the assignments that it refers to")
        self.source = Source(_blank_prose(text.removeprefix("\ufeff").replace("\r\n", "\n")), name)
        self._tokens, self._functions = tokenize_source(self.source), functions
        self._closing_indices = self._match_brackets()
        self.calls: list[CallSite] = []
        self._assignments: dict[str, list[Assignment]] = {}
        self._index_sequence(range(len(self._tokens)), None, is_block=True)
        for assignments in self._assignments.values():
            assignments.sort(key=lambda assignment: assignment.span.end)

    def parse_range(self, indices: range) -> RNode:
        """Parse the tokens at `indices` as one expression. Functions and control flow become names."""
        tokens, index = [], indices.start
        while index < indices.stop:
            token = self._tokens[index]
            if token in _HEADER_KEYWORDS or token.type in ("LBRACE", "RAW_STRING"):
                for item in self._iter_items(range(index, indices.stop)):
                    if self._tokens[item].type in ("COMMA", "RPAR", "RSQB"):
                        break
                    index = self._closing_indices.get(item, item)
                token = Token("NAME", "<code>", token.start_pos, end_pos=self._tokens[index].end_pos)
            tokens.append(token)
            index += 1
        return parse_tokens(self.source, tokens)

    def is_function(self, indices: range) -> bool:
        """Test whether the tokens at `indices` define a function."""
        tokens = (self._tokens[index] for index in indices)
        return next((token for token in tokens if token.type != "NEWLINE"), "") in ("function", "\\")

    def parse_function(self, indices: range) -> tuple[RNode, RNode] | None:
        """Return the header, as a call, and the body of the function at `indices`, if it is one statement."""
        items = [index for index in self._iter_items(indices) if self._tokens[index].type != "NEWLINE"]
        if len(items) < 3 or not self._is_header(items[1]):
            return None
        body = range(items[2], indices.stop)
        if self._tokens[body.start].type == "LBRACE":
            inner = range(body.start + 1, self._closing_indices[body.start])
            is_break = [self._tokens[i].type in ("NEWLINE", "SEMICOLON") for i in self._iter_items(inner)]
            if items[3:] or [key for key, _ in groupby(is_break)].count(False) != 1:
                return None
            body = inner
        name = Token.new_borrow_pos("NAME", "function", self._tokens[items[0]])
        header = self._tokens[items[1] : self._closing_indices[items[1]] + 1]
        return parse_tokens(self.source, [name, *header]), self.parse_range(body)

    def get_assignments(self, name: str, position: int) -> list[Assignment]:
        """Return the assignments to `name` that end before the character offset `position`, in order."""
        assignments = self._assignments.get(name, [])
        return assignments[: bisect_left(assignments, position + 1, key=lambda item: item.span.end)]

    def get_names(self, indices: range) -> list[str]:
        """Return the names and strings among the tokens at `indices`, without their quotes."""
        tokens = self._tokens[indices.start : indices.stop]
        return [token.strip("`\"'") for token in tokens if token.type in ("NAME", "STRING")]

    def _get_span(self, indices: range) -> Span:
        return get_span(self.source, self._tokens[indices[0]], self._tokens[indices[-1]])

    def _match_brackets(self) -> dict[int, int]:
        closing_indices, open_indices = {}, list[int]()
        for index, token in enumerate(self._tokens):
            span = get_span(self.source, token, token)
            if token.type in _CLOSING_BRACKETS:
                open_indices.append(index)
                if len(open_indices) > MAX_NESTING_DEPTH:
                    raise MixlangError(
                        f"This nests deeper than the limit of {MAX_NESTING_DEPTH} levels.", span
                    )
            elif token.type in _CLOSING_BRACKETS.values():
                if not open_indices or _CLOSING_BRACKETS[self._tokens[open_indices[-1]].type] != token.type:
                    raise MixlangError(f"This `{token}` closes no bracket.", span, "paste whole statements")
                closing_indices[open_indices.pop()] = index
            elif token.type == "STRAY" and token in "\"'`":
                raise MixlangError(f"This {token} is never closed.", span, "paste whole statements")
        if open_indices:
            token = self._tokens[open_indices[-1]]
            span = get_span(self.source, token, token)
            raise MixlangError(f"This `{token}` is never closed.", span, "paste whole statements")
        return closing_indices

    def _iter_items(self, indices: range) -> Iterator[int]:
        """Yield the `indices` of the tokens outside brackets, and of the outermost opening brackets."""
        index = indices.start
        while index < indices.stop:
            yield index
            index = self._closing_indices.get(index, index) + 1

    def _is_header(self, index: int) -> bool:
        """Test whether the token at `index` opens the parentheses after `if`, `for` or `function`."""
        return (
            self._tokens[index].type == "LPAR" and index > 0 and self._tokens[index - 1] in _HEADER_KEYWORDS
        )

    def _index_sequence(self, indices: range, scope: Span | None, *, is_block: bool) -> None:
        """Index the statements of a block, or else the comma-separated arguments, at `indices`."""
        items, is_complete = list[int](), False
        for index in self._iter_items(indices):
            token = self._tokens[index]
            if token.type in ("SEMICOLON", "COMMA") or (token.type == "NEWLINE" and is_block and is_complete):
                self._index_statement(items, scope, is_block=is_block)
                items, is_complete = [], False
            elif token.type != "NEWLINE":
                items.append(index)
                is_operand = token.type in (*_OPERAND_ENDS, *_CLOSING_BRACKETS)
                is_complete = is_operand and token not in _BODY_KEYWORDS and not self._is_header(index)
        self._index_statement(items, scope, is_block=is_block)

    def _index_statement(self, items: list[int], scope: Span | None, *, is_block: bool) -> None:
        """Index the statement whose tokens outside brackets are at `items`."""
        if not items:
            return
        stop = self._closing_indices.get(items[-1], items[-1]) + 1
        target_start, variable = items[0], None
        for position, index in enumerate(items):
            token = self._tokens[index]
            if token.type == "ASSIGN" or token == "%<>%" or (token.type == "EQUALS" and is_block):
                value = range(index + 1, stop) if token != "%<>%" else None
                self._add_assignment(range(target_start, index), value, range(target_start, stop), scope)
                variable = self._tokens[target_start].strip("`") if index == target_start + 1 else None
                target_start = index + 1
            elif token.type == "RIGHT_ASSIGN":
                self._add_assignment(
                    range(index + 1, stop), range(target_start, index), range(target_start, stop), scope
                )
            elif token.type in _CLOSING_BRACKETS:
                end = self._closing_indices[index]
                is_braced = token.type == "LBRACE"
                inner_scope = self._get_span(range(index, end + 1)) if is_braced else scope
                self._index_sequence(range(index + 1, end), inner_scope, is_block=is_braced)
                self._add_update_by_reference(items, position, scope)
                if self._is_header(index) and position + 1 < len(items):
                    scope = self._get_span(range(end + 1, stop))
                    self._add_parameters(index, scope)
                    target_start = items[position + 1]
                elif token.type == "LPAR" and position and self._tokens[index - 1] in self._functions:
                    self._add_call(items[max(0, position - 4) : position], end, variable, scope)
            elif token in _BODY_KEYWORDS and position + 1 < len(items):
                target_start = items[position + 1]
                scope = self._get_span(range(target_start, stop))

    def _add_call(self, leading_items: list[int], end: int, variable: str | None, scope: Span | None) -> None:
        """Record the call whose name is the last of `leading_items`, and whose `)` is at `end`."""
        *previous, name = (self._tokens[index] for index in leading_items)
        if previous and previous[-1].type == "NAMESPACE":
            previous = previous[:-2]
        if not previous or previous[-1].type != "MEMBER":
            tokens = range(leading_items[-1], end + 1)
            is_piped = bool(previous) and previous[-1].type == "SPECIAL"
            self.calls.append(CallSite(str(name), self._get_span(tokens), tokens, variable, is_piped, scope))

    def _add_assignment(
        self, target: range, value: range | None, statement: range, scope: Span | None
    ) -> None:
        # The variable of `contrasts(d$A)[1]` is the first name that is not called.
        for index in target:
            is_called = index + 1 < target.stop and self._tokens[index + 1].type in ("LPAR", "NAMESPACE")
            if self._tokens[index].type in ("NAME", "STRING") and not is_called:
                name = self._tokens[index].strip("`\"'")
                assignment = Assignment(name, self._get_span(statement), target, value, scope)
                self._assignments.setdefault(name, []).append(assignment)
                return

    def _add_update_by_reference(self, items: list[int], position: int, scope: Span | None) -> None:
        """Record `d[, x := ...]` or `setnames(d, ...)`, if its bracket opens at `position` of `items`."""
        tokens, start = self._tokens, items[position]
        end = self._closing_indices[start]
        if tokens[start].type == "LPAR" and position and tokens[start - 1] in _UPDATING_FUNCTIONS:
            first = start - 1
            name_index = next((i for i in range(start, end) if self._is_argument_name(i)), end)
        elif tokens[start].type == "LSQB" and any(
            map(self._is_walrus, self._iter_items(range(start + 1, end)))
        ):
            # In a chain such as `d[...][, x := ...]`, the variable precedes all brackets.
            preceding = (items[offset] for offset in range(position, -1, -1))
            first = name_index = next((i for i in preceding if tokens[i].type != "LSQB"), start)
        else:
            return
        if tokens[name_index].type == "NAME":
            name, indices = tokens[name_index].strip("`"), range(first, end + 1)
            update = Assignment(name, self._get_span(indices), indices, None, scope, is_by_reference=True)
            self._assignments.setdefault(name, []).append(update)

    def _is_argument_name(self, index: int) -> bool:
        return self._tokens[index].type == "NAME" and self._tokens[index + 1].type != "EQUALS"

    def _is_walrus(self, index: int) -> bool:
        """Test whether data.table's `:=`, or its alias `let(`, starts at the token `index`."""
        token, following = self._tokens[index : index + 2]
        is_call = token.strip("`\"'") in (":=", "let") and following.type == "LPAR"
        return is_call or (token.type, following.type) == ("COLON", "EQUALS")

    def _add_parameters(self, opening_index: int, scope: Span) -> None:
        """Record the parameters of a function, or the variable of a loop, as having unknown values."""
        if self._tokens[opening_index - 1] in ("if", "while"):
            return
        is_parameter = True
        for index in self._iter_items(range(opening_index + 1, self._closing_indices[opening_index])):
            token = self._tokens[index]
            if is_parameter and token.type == "NAME":
                self._add_assignment(range(index, index + 1), None, range(index, index + 1), scope)
            is_parameter = token.type == "COMMA" or (is_parameter and token.type == "NEWLINE")


def _blank_prose(text: str) -> str:
    """Return `text` with only the R chunks if it is R Markdown or Quarto. Line numbers are preserved."""
    parts, position = [], 0
    for chunk in _R_CHUNK.finditer(text):
        parts += ["\n" * text.count("\n", position, chunk.start(1)), chunk[1]]
        position = chunk.end(1)
    return "".join(parts) if parts else text
