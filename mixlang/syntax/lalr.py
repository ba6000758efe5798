"""Runs the terminals and the LALR table of `grammar_analysis`, at about twice the speed of Lark's own loops.

Tokens have offsets but no line numbers, and the reductions that only pass a value up the levels of operator
precedence call nothing. `tests/syntax/test_lalr.py` compares the tokens and the trees with Lark's.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from lark import Token, Tree

PARSE_TABLE_PATH = Path(__file__).with_name("parse_table.json")

type _Reduction = tuple[str, int, Callable[[list[Any]], Any] | None]  # symbol, child count, constructor


class RuleRecord(TypedDict):
    """A rule that reduces `length` values to `symbol`, and builds a tree named `node`."""

    symbol: str
    length: int
    node: str
    children: list[int | None]  # the index of a value, its complement to inline the value's children, or None
    unwraps: bool  # whether an only child replaces the tree


class ParseTable(TypedDict):
    """A lexer and an LALR parser as JSON values."""

    terminals: list[list[str]]  # names and patterns, by priority; together they match any character
    ignored_types: list[str]
    start_states: dict[str, int]
    end_states: dict[str, int]
    rules: list[RuleRecord]
    actions: list[dict[str, int]]  # by state and symbol: the next state, or the complement of a rule index


class UnexpectedTokenError(Exception):
    """Parsing stopped at the token `index`, which is the token count at the end of the input."""

    def __init__(self, index: int) -> None:
        self.index = index


class LalrParser:
    """The lexer and parser of `table`."""

    def __init__(self, table: ParseTable) -> None:
        self._table = table
        self._pattern = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in table["terminals"]))
        self._ignored_types = frozenset(table["ignored_types"])
        reductions: list[_Reduction] = [
            (rule["symbol"], rule["length"], None if _is_identity(rule) else partial(_build_tree, rule))
            for rule in table["rules"]
        ]
        self._actions: list[dict[str, int | _Reduction]] = [
            {symbol: action if action >= 0 else reductions[~action] for symbol, action in row.items()}
            for row in table["actions"]
        ]
        self._shortcuts: dict[tuple[int, str, str], int] = {}  # the results of `_skip_identities`

    def _skip_identities(self, below: int, symbol: str, token_type: str) -> int:
        """Return the state above `below` after `symbol` and the identity reductions before `token_type`."""
        state = self._actions[below][symbol]
        assert isinstance(state, int)
        action = self._actions[state].get(token_type)
        if isinstance(action, tuple) and not action[2]:
            return self._skip_identities(below, action[0], token_type)
        return state

    def iter_tokens(self, text: str) -> Iterator[Token]:
        """Yield the tokens of `text`, without the ignored ones."""
        for match in self._pattern.finditer(text):
            if (token_type := match.lastgroup or "") not in self._ignored_types:
                yield Token(token_type, match[0], match.start(), None, None, None, None, match.end())

    def parse_tokens(self, tokens: Sequence[Token], start_rule: str) -> Tree[Token]:
        """Return the tree of `tokens` as `start_rule`, or raise `UnexpectedTokenError`."""
        actions: Any = self._actions
        shortcuts = self._shortcuts
        states, end_state = [self._table["start_states"][start_rule]], self._table["end_states"][start_rule]
        values: list[Any] = []
        for index, token in enumerate((*tokens, None)):
            token_type = "$END" if token is None else token.type
            while type(action := actions[states[-1]].get(token_type)) is tuple:
                symbol, child_count, construct = action
                if construct:
                    start = len(values) - child_count
                    values[start:] = [construct(values[start:])]
                    states[start + 1 :] = [actions[states[start]][symbol]]
                else:
                    key = states[-2], symbol, token_type
                    states[-1] = shortcuts.get(key) or shortcuts.setdefault(key, self._skip_identities(*key))
                if token is None and states[-1] == end_state:
                    tree: Tree[Token] = values[-1]
                    return tree
            if action is None:
                raise UnexpectedTokenError(index)
            states.append(action)
            values.append(token)
        raise UnexpectedTokenError(len(tokens))


def _is_identity(rule: RuleRecord) -> bool:
    """Return whether the value of `rule` is that of its one child, as for `?sum: product`."""
    return rule["unwraps"] and rule["length"] == 1 and rule["children"] == [0]


def _build_tree(rule: RuleRecord, values: list[Any]) -> Any:
    children: list[Any] = []
    for index in rule["children"]:
        if index is None or index >= 0:
            children.append(None if index is None else values[index])
        elif children:
            children += values[~index].children
        else:
            children = values[~index].children  # without a copy, a repetition takes linear time
    return children[0] if rule["unwraps"] and len(children) == 1 else Tree(rule["node"], children)
