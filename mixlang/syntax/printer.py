"""Prints syntax trees as text that parses back to the same tree."""

from collections.abc import Iterator
from enum import IntEnum

from mixlang.syntax import ast
from mixlang.syntax.identifiers import quote_identifier, quote_string

LINE_WIDTH = 100


class Precedence(IntEnum):
    """The precedence levels of the grammar, lowest first."""

    TRUNCATION = 0
    OR = 1
    AND = 2
    NOT = 3
    COMPARISON = 4
    SUM = 5
    PRODUCT = 6
    SIGN = 7
    POWER = 8
    ATOM = 9


_BINARY_PRECEDENCE = {
    "or": Precedence.OR,
    "and": Precedence.AND,
    "*": Precedence.PRODUCT,
    "/": Precedence.PRODUCT,
    "^": Precedence.POWER,
}


def get_precedence(expr: ast.Expr) -> Precedence:
    """Return the precedence of the outermost operator of `expr`."""
    match expr:
        case ast.Truncation():
            return Precedence.TRUNCATION
        case ast.Binary(op):
            return _BINARY_PRECEDENCE.get(op, Precedence.COMPARISON)
        case ast.Unary(op):
            return Precedence.NOT if op == "not" else Precedence.SIGN
        case ast.Sum():
            return Precedence.SUM
    return Precedence.ATOM


def get_operand_precedences(expr: ast.Binary) -> tuple[int, int]:
    """Return the lowest precedences at which the operands of `expr` need no parentheses."""
    precedence = get_precedence(expr)
    if precedence == Precedence.POWER:
        return Precedence.ATOM, Precedence.SIGN
    return precedence + (precedence == Precedence.COMPARISON), precedence + 1


def format_program(program: ast.Program) -> str:
    """Return `program` with one statement per line. The tree has no comments or headings."""
    return "".join(format_statement(statement, LINE_WIDTH) + "\n" for statement in program.statements)


def format_statement(statement: ast.Statement, width: int | None = None) -> str:
    """Return `statement` on one line or, given a `width`, with a long sum or list wrapped."""
    lines = [""]
    for segment in _iter_segments(statement):
        # A line that starts with a sign and has no `~` or `=` would continue the statement above.
        may_break = lines[-1] and not lines[0].startswith("-")
        if width and may_break and len(lines[-1] + segment.rstrip()) > width:
            lines[-1] = lines[-1].rstrip()
            lines.append("    ")
        lines[-1] += segment
    ranges = statement.ranges if isinstance(statement, ast.Tilde | ast.Definition) else ()
    return "\n".join(lines) + "".join(map(_format_range, ranges))


def _format_range(index_range: ast.IndexRange) -> str:
    names = " ".join(format_expression(name) for name in (index_range.column, index_range.variable) if name)
    return f", for {names} = 1, ..., {format_expression(index_range.count)}"


def _iter_segments(statement: ast.Statement) -> Iterator[str]:
    """Yield the text of `statement`, split after each comma and sign at which a line may end."""
    match statement:
        case ast.DataFile(path):
            yield f"data {quote_string(path)}"
        case ast.MatrixInput(name, path):
            yield f"matrix {format_expression(name)}" + ("" if path is None else f" {quote_string(path)}")
        case ast.Where(condition):
            yield f"where {format_expression(condition)}"
        case ast.IndexBinding(variable, column):
            yield f"index {format_expression(variable)} = {format_expression(column)}"
        case ast.MissingDrop():
            yield "missing drop"
        case ast.MissingImpute(column):
            yield f"missing impute {format_expression(column)}"
        case ast.Responses(names):
            yield f"responses {_format_items(names)}"
        case ast.Factor(column, levels, coding):
            if isinstance(coding, ast.Name):
                coding = ast.Call(ast.Name(("coding",)), (coding,))
            levels_text = f" levels({_format_items(levels)})" if levels else ""
            coding_text = f" {format_expression(coding)}" if coding else ""
            yield f"factor {format_expression(column)}{levels_text}{coding_text}"
        case ast.Tilde(left, right, clauses):
            yield from _iter_left_segments(left, "~")
            # Directly after a `~`, `N + (` would start a half-normal.
            text = format_expression(right) + "".join(
                f" {each.keyword} {format_expression(each.value)}" if each.value else f" {each.keyword}"
                for each in clauses
            )
            yield "`N`" + text[1:] if text.startswith("N + (") else text
        case ast.Definition(left, right):
            yield from _iter_left_segments((left,), "=")
            yield from (
                _iter_term_segments(right) if isinstance(right, ast.Sum) else [format_expression(right)]
            )


def _iter_left_segments(items: tuple[ast.Expr, ...], relation: str) -> Iterator[str]:
    match items:
        case (ast.Vector(entries),):
            opening, items, closing = "[", entries, "]"
        case _:
            opening = closing = ""
    texts = [format_operand(item, Precedence.SUM) for item in items]
    texts[0] = opening + texts[0]
    yield from (f"{text}, " for text in texts[:-1])
    yield f"{texts[-1]}{closing} {relation} "


def _iter_term_segments(expr: ast.Sum) -> Iterator[str]:
    for term, ending in zip(expr.terms, [*(f" {sign} " for sign in expr.signs[1:]), ""], strict=True):
        yield format_operand(term, Precedence.PRODUCT) + ending


def format_number(value: float) -> str:
    """Return the shortest text that parses as `value`."""
    return repr(float(value)).removesuffix(".0").replace("e+", "e").replace("e-0", "e-")


def format_expression(expr: ast.Expr) -> str:
    """Return `expr` as text, with only the necessary parentheses."""
    match expr:
        case ast.Number(value):
            return format_number(value)
        case ast.Text(value):
            return quote_string(value)
        case ast.Name(parts):
            return ":".join(map(quote_identifier, parts))
        case ast.Dot():
            return "."
        case ast.Index(name, indices):
            return f"{format_expression(name)}[{_format_items(indices)}]"
        case ast.Vector(items):
            return f"[{_format_items(items)}]"
        case ast.Call():
            return _format_call(expr)
        case ast.Unary(op, operand):
            text = format_operand(operand, get_precedence(expr))
            # Before `-` or `[`, `not` is a name.
            return "-" + text if op == "-" else f"not ({text})" if text[0] in "-[" else f"not {text}"
        case ast.Binary(op, left, right):
            first, second = map(format_operand, (left, right), get_operand_precedences(expr), strict=True)
            return f"{first}^{second}" if op == "^" else f"{first} {op} {second}"
        case ast.Sum():
            return "".join(_iter_term_segments(expr))
        case ast.Truncation(distribution, lower, upper):
            bounds = ", ".join("" if bound is None else format_expression(bound) for bound in (lower, upper))
            return f"{format_operand(distribution, Precedence.OR)} T[{bounds}]"


def _format_call(call: ast.Call) -> str:
    keywords = [f"{format_expression(name)}={format_expression(value)}" for name, value in call.keywords]
    arguments = [*map(format_expression, call.args), *keywords]
    is_half = call.function.id == "N+" and (len(arguments) > 1 or bool(keywords))
    return f"{'N+' if is_half else format_expression(call.function)}({', '.join(arguments)})"


def _format_items(items: tuple[ast.Expr, ...]) -> str:
    return ", ".join(map(format_expression, items))


def format_operand(expr: ast.Expr, min_precedence: int) -> str:
    """Return `expr` as text, in parentheses if its precedence is below `min_precedence`."""
    text = format_expression(expr)
    return text if get_precedence(expr) >= min_precedence else f"({text})"
