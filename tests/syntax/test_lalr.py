"""The fast lexer and parser loops against Lark's own, on the examples and on mutations of them."""

import random
from pathlib import Path

from lark import Token, UnexpectedToken
from lark.lexer import BasicLexer

from mixlang.syntax.grammar_analysis import build_parse_table, format_parse_table, load_grammar
from mixlang.syntax.lalr import PARSE_TABLE_PATH, LalrParser, UnexpectedTokenError
from mixlang.syntax.line_joiner import split_statements
from mixlang.syntax.postlexer import classify_keywords

GRAMMAR = load_grammar()
GRAMMAR.lexer = BasicLexer(GRAMMAR.lexer_conf)
PARSER = LalrParser(build_parse_table(GRAMMAR))
TEXTS = [
    path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parents[2].glob("examples/*.mix"))
]
TEXTS += [
    "y | trials(n) ~ a * b + splines::ns(x, 2) + (1 + a || g / h)",
    "x ~ N(0, 1) T[, 2²] where not a ≤ b",
]


def parse_with_lark(tokens, start_rule):
    """Return the tree of `tokens`, or the index of the unexpected token."""
    parser = GRAMMAR.parse_interactive(start=start_rule)
    for index, token in enumerate([*tokens, Token("$END", "")]):
        try:
            tree = parser.feed_token(token)
        except UnexpectedToken:
            return index
    return tree


def describe_tokens(tokens):
    return [(token.type, token.value, token.start_pos, token.end_pos) for token in tokens]


def test_committed_parse_table_is_that_of_the_grammar():
    is_current = PARSE_TABLE_PATH.read_text(encoding="utf-8") == format_parse_table(
        build_parse_table(GRAMMAR)
    )
    assert is_current, "run `python -m mixlang.syntax.grammar_analysis`"


def test_tokens_trees_and_error_indices_equal_larks():
    rng, tree_count, error_count = random.Random(1), 0, 0
    for original in TEXTS * 5:
        text = "".join(rng.choice('()[]|~=:,.-`"§\n x1') if rng.random() < 0.01 else c for c in original)
        assert describe_tokens(PARSER.iter_tokens(text)) == describe_tokens(GRAMMAR.lex(text))
        for statement in split_statements(PARSER.iter_tokens(text)):
            for start_rule in ("statement", "formula"):
                tokens = classify_keywords(statement, is_statement=start_rule == "statement")
                try:
                    result, tree_count = PARSER.parse_tokens(tokens, start_rule), tree_count + 1
                except UnexpectedTokenError as error:
                    result, error_count = error.index, error_count + 1
                assert result == parse_with_lark(tokens, start_rule)
    assert min(tree_count, error_count) > 20
