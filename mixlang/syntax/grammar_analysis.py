"""Analyses grammar/mix.lark with Lark, and writes the table that `mixlang.syntax.lalr` runs.

The analysis takes a tenth of a second, so its result is committed. After a change of the grammar, run
`python -m mixlang.syntax.grammar_analysis` in a checkout.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lark import Lark, Token
from lark.grammar import Rule, Terminal
from lark.lark import PostLex
from lark.lexer import BasicLexer

from mixlang.syntax.lalr import PARSE_TABLE_PATH, ParseTable, RuleRecord

GRAMMAR_PATH = Path(__file__).parents[2] / "grammar" / "mix.lark"
START_RULES = ("statement", "expression", "formula")


class _LayoutPostLexer(PostLex):
    """Lark drops the terminals that no rule uses, unless a post-lexer asks for them."""

    always_accept = ("NEWLINE", "HEADING", "STRAY")

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        """Return `stream` unchanged."""
        return stream


def load_grammar() -> Lark:
    """Return the analysed grammar of mixlang."""
    text = GRAMMAR_PATH.read_text(encoding="utf-8")
    return Lark(text, parser="lalr", lexer="basic", start=list(START_RULES), postlex=_LayoutPostLexer())


def build_parse_table(grammar: Lark) -> ParseTable:
    """Return the terminals, rules and actions of `grammar`, whose lexer is "basic"."""
    lexer = BasicLexer(grammar.lexer_conf)
    table = grammar.parse_interactive(start=START_RULES[0]).parser_state.parse_conf.parse_table
    rule_indices = {rule: index for index, rule in enumerate(grammar.rules)}
    # Lark's numbering of the states depends on the hash seed, and a breadth-first one does not.
    states = [table.start_states[name] for name in START_RULES]
    actions = []
    for state in states:
        row = {}
        for symbol, (_, target) in sorted(table.states[state].items()):
            if not isinstance(target, Rule) and target not in states:
                states.append(target)
            row[str(symbol)] = ~rule_indices[target] if isinstance(target, Rule) else states.index(target)
        actions.append(row)
    return {
        "terminals": [[terminal.name, terminal.pattern.to_regexp()] for terminal in lexer.terminals],
        "ignored_types": sorted(lexer.ignore_types),
        "start_states": {name: states.index(table.start_states[name]) for name in START_RULES},
        "end_states": {name: states.index(table.end_states[name]) for name in START_RULES},
        "rules": [_describe_rule(rule) for rule in grammar.rules],
        "actions": actions,
    }


def _describe_rule(rule: Rule) -> RuleRecord:
    symbols = enumerate(rule.expansion)
    children: list[int | None] = []
    for is_placeholder in rule.options.empty_indices or [False] * len(rule.expansion):
        if is_placeholder:
            children.append(None)
            continue
        index, symbol = next(symbols)
        if not isinstance(symbol, Terminal):
            children.append(~index if symbol.name.startswith("_") else index)
        elif rule.options.keep_all_tokens or not symbol.filter_out:
            children.append(index)
    return {
        "symbol": str(rule.origin.name),
        "length": len(rule.expansion),
        "node": str(rule.alias or rule.origin.name),
        "children": children,
        "unwraps": bool(rule.options.expand1 and not rule.alias),
    }


def format_parse_table(table: ParseTable) -> str:
    """Return `table` as JSON with a line for each terminal, rule and state."""

    def format_value(value: Any) -> str:
        if not isinstance(value, list):
            return json.dumps(value)
        return "[\n" + ",\n".join(json.dumps(item, separators=(",", ":")) for item in value) + "\n]"

    return "{" + ",\n".join(f'"{key}": {format_value(value)}' for key, value in table.items()) + "}\n"


if __name__ == "__main__":
    PARSE_TABLE_PATH.write_text(format_parse_table(build_parse_table(load_grammar())), encoding="utf-8")
