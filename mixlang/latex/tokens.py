"""Classifies the lexemes of mathematics. Fonts, spacing and labels are removed, and arguments get braces."""

import re
from collections import deque
from difflib import get_close_matches

from mixlang.common.errors import MixlangError, Span
from mixlang.latex import commands
from mixlang.latex.grammar import (
    MAX_NESTING_DEPTH,
    RELATION_TYPES,
    Token,
    iter_depths,
    iter_lexemes,
    join_spans,
    make_nesting_error,
)
from mixlang.syntax.latex_symbols import GREEK_LETTERS, TEXT_ESCAPES

_LAYOUT_TYPES = ("SPACE", "NEWLINE", "COMMENT")
_UNESCAPED = {escape: character for character, escape in TEXT_ESCAPES.items()}
_ESCAPE = "|".join(map(re.escape, sorted(_UNESCAPED, key=len, reverse=True)))
# How the writer typesets a name or label: `\text{mom}{\_}\text{iq}`.
_TEXT_PIECE = re.compile(rf"\\text\{{([^{{}}\\]++)\}}|\{{({_ESCAPE})\}}")
_BOOKDOWN_LABEL = re.compile(r"\(\\#eq:[\w:./-]{1,200}\)")
_ROW_OPTION = re.compile(r"\*?(?:\[\s*+-?[\d.]{1,20}\s*+(?:pt|em|ex|mm|cm|in)\s*+\])?")
_WIDE_SPACE = re.compile(r"(?:(?:~|\\[ ;:,])[ \t]*+){2,}+")
# A letter names an appendix or a supplement. `(X1)` is more likely a column.
EQUATION_NUMBER = re.compile(r"\((?:[A-HS]\.?)?[0-9][0-9.]{0,8}[a-z]?\)")
_FINAL_EQUATION_NUMBER = re.compile(rf"{EQUATION_NUMBER.pattern}\s*+(?:\\\\|\\end|\Z)")
_TRUNCATION = re.compile(r"(?:\\[a-z]{1,20}\{)?(?:T\b|weight|only|\(aux)")
_POSITION_OPTION = re.compile(r"\[[tbc]\](?=[\s{&])")
_INDEPENDENCE = re.compile("iid|ind|indep|independent|independently", re.IGNORECASE)
_UNQUOTED_NAME = re.compile(r"(?:\\[_ ,&%#$]|\\text\{-\}|[^\\{}_^$~+=*/()\[\]])*+")
# equatiomatic prints a transformed column inside `\operatorname`.
_OPERATOR_NAME = re.compile(r"(?!(?:offset|log|sqrt|scale)\()(?:\\[_ ,&%#$]|\\text\{-\}|[^\\{}_^$~])*+")
# How equatiomatic prints the caret of `I(x^2)`.
_TEXT_CARET = re.compile(r"\\texttt\{\\\^\{\}\}(?=[0-9]\})")
_MAX_NAME_LENGTH = 1000
_MAX_LEADING_ESCAPES = 3


def tokenize_math(span: Span, *, has_implicit_rows: bool = False) -> list[Token]:
    """Return the tokens of the mathematics in `span`. With `has_implicit_rows`, a line break ends a row."""
    return _Tokenizer(span, has_implicit_rows).read_tokens()


def make_unknown_command_error(span: Span) -> MixlangError:
    """Return the error for the command at `span`."""
    matches = get_close_matches(
        span.text[1:40], [*commands.TOKENS_BY_COMMAND, *commands.TEXT_COMMANDS], 1, 0.8
    )
    fix = (
        rf"did you mean `\{matches[0]}`?" if matches else "macros are not expanded: write out what it denotes"
    )
    fix = commands.FIXES_BY_COMMAND.get(span.text[1:], fix)
    return MixlangError(f"The command `{span.text[:40]}` is not read.", span, fix)


class _Tokenizer:
    def __init__(self, span: Span, has_implicit_rows: bool) -> None:
        self._text = span.source.text
        self._end = span.end
        self._lexemes = deque(iter_lexemes(span))
        self._tokens: list[Token] = []
        self._environments: list[Token] = []
        self._has_implicit_rows = has_implicit_rows
        self._left_positions: list[int] = []
        self._depth = 0
        self._last_relation = ""

    def read_tokens(self) -> list[Token]:
        while self._lexemes:
            self._read_item()
        for opening in self._environments:
            fix = rf"add `\end{{{opening.value}}}`"
            raise MixlangError(f"The environment `{opening.value}` is not closed.", opening.span, fix)
        return self._tokens

    def _emit(self, token_type: str, value: str, span: Span, font: str = "") -> None:
        self._tokens.append(Token(token_type, value, span, font))
        if token_type in RELATION_TYPES:
            self._last_relation = token_type

    def _read_item(self) -> None:
        lexeme = self._lexemes.popleft()
        self._depth += 1
        if self._depth > MAX_NESTING_DEPTH:
            raise make_nesting_error(lexeme.span)
        if lexeme.type == "NEWLINE" and self._has_implicit_rows and not self._environments:
            self._emit("ROW", "", lexeme.span)
        elif lexeme.type in _LAYOUT_TYPES or self._read_text_run(lexeme) or self._read_wide_space(lexeme):
            pass
        elif lexeme.type == "COMMAND":
            self._read_command(lexeme.value[1:], lexeme.span)
        elif lexeme.type == "CHARACTER":
            self._read_character(lexeme)
        else:
            token_type = {"LETTERS": "WORD", "DIGITS": "NUMBER", "DOTS": "ELLIPSIS"}[lexeme.type]
            self._emit(token_type, lexeme.value, lexeme.span)
        self._depth -= 1

    def _skip_to(self, position: int) -> None:
        while self._lexemes and self._lexemes[0].span.start < position:
            self._lexemes.popleft()

    def _peek(self) -> str:
        while self._lexemes and self._lexemes[0].type in _LAYOUT_TYPES:
            self._lexemes.popleft()
        return self._lexemes[0].value if self._lexemes else ""

    def _read_text_run(self, lexeme: Token) -> bool:
        r"""Read pieces such as `\text{a}{\_}\text{b}` as one token, if they start at `lexeme`."""
        position, pieces, has_text = lexeme.span.start, list[re.Match[str]](), False
        while (piece := _TEXT_PIECE.match(self._text, position, self._end)) and (
            piece[2] or not pieces or pieces[-1][2]
        ):
            # Beside ordinary text, braces around a Greek letter or a relation are only a group.
            if not pieces and piece[2] and piece[2][-1].isalpha() and piece[2] != r"\backslash":
                return False
            pieces.append(piece)
            has_text = has_text or bool(piece[1])
            if not has_text and len(pieces) > _MAX_LEADING_ESCAPES:
                return False
            position = piece.end()
        if not (has_text and any(piece[2] for piece in pieces)):
            return False
        self._skip_to(position)
        value = "".join(piece[1] or _UNESCAPED[piece[2]] for piece in pieces)
        self._emit_text(value, Span(lexeme.span.source, lexeme.span.start, position))
        return True

    def _read_wide_space(self, lexeme: Token) -> bool:
        """Read the spaces at `lexeme`. Before an equation number or after a distribution they are a gap."""
        if not (spaces := _WIDE_SPACE.match(self._text, lexeme.span.start, self._end)):
            return False
        self._skip_to(spaces.end())
        follows_distribution = self._last_relation == "SIM" and self._tokens[-1].type == "RPAR"
        if _FINAL_EQUATION_NUMBER.match(self._text, spaces.end(), self._end) or (
            follows_distribution and not _TRUNCATION.match(self._text, spaces.end(), self._end)
        ):
            self._emit("GAP", "", lexeme.span)
        return True

    def _emit_text(self, value: str, span: Span, font: str = "") -> None:
        if quoted := re.fullmatch(r"“(.*)”|``(.*)''|\"(.*)\"", value):
            self._emit("STRING", quoted[quoted.lastindex or 0], span)
        elif value.strip():
            self._emit("TEXT", value, span, font)

    def _read_character(self, lexeme: Token) -> None:
        character, span = lexeme.value, lexeme.span
        if character == "{":
            self._read_group(lexeme)
        elif character in "_^" and self._tokens and self._tokens[-1].type == "SIM":
            _validate_independence(self._read_raw_argument(span), span)
        elif character in "_^":
            self._emit("SUB" if character == "_" else "SUP", character, span)
            self._read_script(span)
        elif character in "²³":
            for token_type in ("SUP", "LBRACE", "NUMBER", "RBRACE"):
                self._emit(token_type, "2" if character == "²" else "3", span)
        elif character == "&":
            self._emit("CELL", "&", span)
        elif label := _BOOKDOWN_LABEL.match(self._text, span.start, self._end):
            self._skip_to(label.end())
        elif character in commands.TOKENS_BY_CHARACTER:
            token_type, value = commands.TOKENS_BY_CHARACTER[character]
            self._emit(token_type, value, span)
        elif character != "~":
            fix = r"remove it, or write a name that has it as `\text{...}`"
            raise MixlangError(f"`{character}` is not expected here.", span, fix)
        elif not self._text[span.end : span.end + 1].strip() and not self._text[span.start - 1].strip():
            raise MixlangError("In LaTeX mathematics, `~` is a space.", span, r"write `\sim`, or remove it")

    def _read_items_in_braces(self, opening: Token) -> Span:
        while self._peek() != "}":
            if not self._lexemes:
                raise MixlangError("This `{` is not closed.", opening.span, "add `}`")
            self._read_item()
        return self._lexemes.popleft().span

    def _read_group(self, opening: Token) -> None:
        start = len(self._tokens)
        self._emit("LBRACE", "{", opening.span)
        closing = self._read_items_in_braces(opening)
        content = self._tokens[start + 1 :]
        types = {token.type for token, depth in iter_depths(content) if not depth}
        is_sum = bool(types & {"PLUS", "MINUS"})
        if is_sum and self._peek() in ("^", "_"):
            message = "A script after this group has two readings, since braces do not print."
            raise MixlangError(message, join_spans(opening.span, closing), "use parentheses")
        # Braces do not print, so `a - {b + c}` is `a - b + c`. `{:}` and `{_j}` only set spacing or colour.
        if is_sum or types & RELATION_TYPES or types <= {"COLON"} or content[0].type in ("SUB", "SUP"):
            del self._tokens[start]
        else:
            self._emit("RBRACE", "}", closing)

    def _read_argument(self, owner: Span) -> Span:
        """Read one argument of `owner` without its braces, and return the span of its last lexeme."""
        if self._peek() in ("", "}"):
            raise MixlangError(f"`{owner.text}` needs an argument.", owner, "add one in braces")
        first = self._lexemes[0]
        if first.value == "{":
            return self._read_items_in_braces(self._lexemes.popleft())
        if first.type in ("LETTERS", "DIGITS") and len(first.value) > 1:  # TeX takes one character
            self._lexemes.popleft()
            source, start = first.span.source, first.span.start
            if len(first.value) > _MAX_NAME_LENGTH:
                raise make_nesting_error(first.span)
            self._lexemes.extendleft(reversed([*iter_lexemes(Span(source, start + 1, first.span.end))]))
            self._lexemes.appendleft(next(iter_lexemes(Span(source, start, start + 1))))
        span = self._lexemes[0].span
        self._read_item()
        return span

    def _read_braced_argument(self, owner: Span) -> None:
        self._emit("LBRACE", "{", owner)
        self._emit("RBRACE", "}", self._read_argument(owner))

    def _read_script(self, owner: Span) -> None:
        word = self._peek()
        if len(word) > 1 and self._lexemes[0].type == "LETTERS":
            span = self._lexemes[0].span
            if self._text[span.end : span.end + 1] != owner.text:  # `\beta_jx_i` has one reading
                message = (
                    f"`{owner.text}{word[:40]}` has two readings: TeX takes only `{word[0]}` as the script."
                )
                product = f"{owner.text}{word[0]} {word[1:40]}"
                fix = f"write `{owner.text}{{{word[:40]}}}`, or `{product}` for a product"
                raise MixlangError(message, join_spans(owner, span), fix)
        start = len(self._tokens)
        self._read_braced_argument(owner)
        if len(self._tokens) == start + 3:
            mark = self._tokens[start + 1]
            if name := {"+": "+", "*": "star", "'": "prime"}.get(mark.value):
                self._tokens[start + 1] = Token("TEXT", name, mark.span)

    def _read_raw_argument(self, owner: Span) -> Span:
        """Consume one argument of `owner`, and return the span of its text."""
        if self._peek() == "*":
            self._lexemes.popleft()
        if self._peek() in ("", "}"):
            raise MixlangError(f"`{owner.text}` needs an argument.", owner, "add one in braces")
        first = self._lexemes.popleft()
        depth = int(first.value == "{")
        while depth and self._lexemes:
            last = self._lexemes.popleft()
            if not (depth := depth + (last.value == "{") - (last.value == "}")):
                return Span(owner.source, first.span.end, last.span.start)
        if depth:
            raise MixlangError("This `{` is not closed.", first.span, "add `}`")
        return first.span

    def _read_command(self, name: str, span: Span) -> None:
        if name in commands.IGNORED_COMMANDS:
            return
        if name in commands.COMMANDS_WITH_IGNORED_ARGUMENT or name == "hspace":
            self._read_raw_argument(span)
            if name == "hspace":
                self._emit("GAP", "", span)
        elif name in commands.TOKENS_BY_COMMAND:
            token_type, value = commands.TOKENS_BY_COMMAND[name]
            self._emit(token_type, value, span)
            if name == "\\" and (option := _ROW_OPTION.match(self._text, span.end, self._end)):
                self._skip_to(option.end())
        elif name in commands.TOKENS_WITH_ARGUMENTS:
            token_type, value, argument_count = commands.TOKENS_WITH_ARGUMENTS[name]
            self._emit(token_type, value, span)
            for _ in range(argument_count):
                self._read_braced_argument(span)
        else:
            self._read_markup_command(name, span)

    def _read_markup_command(self, name: str, span: Span) -> None:
        if caret := _TEXT_CARET.match(self._text, span.start, self._end):
            self._skip_to(caret.end())
            self._emit("SUP", "^", span)
            self._read_script(span)
        elif name in commands.TEXT_COMMANDS or name == "mathord":
            self._read_text(span, is_verbatim=name == "mathord")
        elif name in commands.NAME_FONTS or name in commands.STYLE_FONTS:
            self._read_font(name, span)
        elif name in ("left", "right"):
            self._read_delimiter(name, span)
        elif name in ("begin", "end"):
            self._read_environment_boundary(name, span)
        elif name in ("overset", "stackrel", "underset"):
            self._read_annotated_relation(span)
        elif name in ("intertext", "shortintertext"):
            if re.search("[$=~]", (prose := self._read_raw_argument(span)).text):
                raise MixlangError(
                    rf"Mathematics in `\{name}` is not read.", prose, "give it a row of its own"
                )
            self._emit("ROW", "", span)
        elif name in ("underbrace", "overbrace"):
            self._read_argument(span)
            if self._peek() == ("_" if name == "underbrace" else "^"):
                self._read_raw_argument(self._lexemes.popleft().span)
        elif name == "_":
            self._emit("UNDERSCORE", "_", span)
        else:
            raise make_unknown_command_error(span)

    def _read_text(self, owner: Span, *, is_verbatim: bool) -> None:
        content = self._read_raw_argument(owner)
        span = Span(owner.source, owner.start, min(content.end + 1, self._end))
        if is_verbatim:
            self._emit("TEXT", _decode_verbatim_name(content), span, "verbatim")
        else:
            self._emit_text(_decode_text(content), span)

    def _read_font(self, name: str, owner: Span) -> None:
        if self._peek() == "*":
            self._lexemes.popleft()
        if name in commands.NAME_FONTS and self._peek() == "{":
            start = self._lexemes[0].span.end
            pattern = _OPERATOR_NAME if name == "operatorname" else _UNQUOTED_NAME
            content = pattern.match(self._text, start, min(self._end, start + _MAX_NAME_LENGTH))
            if content and self._text[content.end() : content.end() + 1] == "}" and not content[0].isdigit():
                value = _decode_text(self._read_raw_argument(owner))
                span = Span(owner.source, owner.start, content.end() + 1)
                self._emit_text(value, span, "operator" if name == "operatorname" else "")
                return
        start = len(self._tokens)
        span = join_spans(owner, self._read_argument(owner))
        if len(self._tokens) != start + 1:
            return
        token = self._tokens[-1]._replace(span=span)
        if (token.value == "1" and name in ("mathbf", "mathbb", "mathds", "mathbbm")) or (
            token.value,
            name,
        ) == ("I", "mathbb"):
            token = token._replace(type="INDICATOR")
        elif token.type in ("WORD", "NUMBER") and name == "operatorname" and token.value not in GREEK_LETTERS:
            token = token._replace(type="TEXT", font="operator")
        self._tokens[-1] = token

    def _read_delimiter(self, name: str, span: Span) -> None:
        delimiter = self._peek()
        if name == "left":
            self._left_positions.append(len(self._tokens))
        elif self._left_positions:
            start = self._left_positions.pop()
            if delimiter == "." and [token.type for token in self._tokens[start : start + 2]] == [
                "LSET",
                "BEGIN",
            ]:
                del self._tokens[start]  # a brace beside a system of equations
        if delimiter in (".", "|", r"\vert"):
            span = join_spans(span, self._lexemes.popleft().span)
            if delimiter != ".":
                self._emit("LFUNCTION" if name == "left" else "RFUNCTION", "abs", span)

    def _read_environment_boundary(self, command: str, owner: Span) -> None:
        content = self._read_raw_argument(owner)
        name, span = content.text.removesuffix("*"), Span(owner.source, owner.start, content.end + 1)
        if name not in commands.DISPLAY_ENVIRONMENTS and name not in commands.MATRIX_ENVIRONMENTS:
            raise MixlangError(
                f"The environment `{name[:40]}` is not read.", span, "use `align` or `bmatrix`"
            )
        if command == "end":
            if not self._environments or self._environments.pop().value != name:
                raise MixlangError(f"`{span.text}` closes no `\\begin{{{name}}}`.", span, "match the two")
        else:
            self._environments.append(Token("BEGIN", name, span))
            if len(self._environments) > MAX_NESTING_DEPTH:
                raise make_nesting_error(span)
            if option := _POSITION_OPTION.match(self._text, span.end, self._end):
                self._skip_to(option.end())
            if name in commands.ENVIRONMENTS_WITH_ARGUMENT:
                self._read_raw_argument(span)
        self._emit(command.upper(), name, span)

    def _read_annotated_relation(self, owner: Span) -> None:
        r"""Read `\overset{iid}{\sim}`. Any other annotation, such as "approx", would change the meaning."""
        annotation = self._read_raw_argument(owner)
        start = len(self._tokens)
        span = join_spans(owner, self._read_argument(owner))
        is_tilde = [token.type for token in self._tokens[start:]] == ["SIM"]
        _validate_independence(annotation if is_tilde else span, span)


def _validate_independence(annotation: Span, span: Span) -> None:
    """Raise at `span` unless `annotation` says that draws are independent."""
    if not _INDEPENDENCE.fullmatch(
        re.sub(r"\\(?:text|math|rm|tiny|script)[a-z]*+|[\W_]", "", annotation.text)
    ):
        raise MixlangError(r"Only `iid` or `ind` on `\sim` is read.", span, "remove the annotation")


def _decode_text(content: Span) -> str:
    r"""Return the characters that `content`, the argument of `\text`, prints."""
    pieces = []
    for lexeme in iter_lexemes(content):
        name = lexeme.value[1:] if lexeme.type == "COMMAND" else None
        if name is None:
            is_markup = lexeme.type == "COMMENT" or lexeme.value in "{}$"
            pieces.append("" if is_markup else " " if lexeme.value in "~\n" else lexeme.value)
        elif name in "_&%#$" or name in commands.GREEK_NAMES:
            pieces.append(commands.GREEK_NAMES.get(name, name))
        elif name in commands.IGNORED_COMMANDS or name in ("quad", "qquad"):
            pieces.append(" ")
        elif commands.TOKENS_BY_COMMAND.get(name, ("",))[0] == "ELLIPSIS":
            pieces.append("...")
        elif name not in commands.TEXT_COMMANDS:
            raise make_unknown_command_error(lexeme.span)
    return "".join(pieces)


def _decode_verbatim_name(content: Span) -> str:
    r"""Return the name that `content`, the argument of `\mathord`, spells with text and escapes."""
    position, pieces = content.start, []
    while position < content.end and (piece := _TEXT_PIECE.match(content.source.text, position, content.end)):
        pieces.append(piece[1] or _UNESCAPED[piece[2]])
        position = piece.end()
    if position < content.end or not pieces:
        raise MixlangError(r"`\mathord` is read only around `\text{...}` and escapes.", content, "remove it")
    return "".join(pieces)
