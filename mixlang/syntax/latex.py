"""Typesets a model as a methods section would. The output needs amsmath only."""

from collections.abc import Iterable
from typing import NamedTuple

from mixlang.functions.registry import FUNCTION_ARITY, FUNCTIONS
from mixlang.syntax import ast
from mixlang.syntax.latex_symbols import format_latex_symbol, format_latex_text, format_latex_word
from mixlang.syntax.printer import (
    Precedence,
    format_expression,
    format_number,
    get_operand_precedences,
    get_precedence,
)

# Characters of a sum, as typed, that fit a line of a page.
_MAX_SUM_WIDTH = 70
_REDUCTION_SYMBOLS = {"min": r"\min", "max": r"\max"}
_DISTRIBUTION_SYMBOLS = {
    "n": r"\mathcal{N}",
    "normal": r"\mathcal{N}",
    "n+": r"\mathcal{N}^{+}",
    "t": "t",
    "student_t": "t",
}


class LatexEquation(NamedTuple):
    """One line of the display. A line that continues a long sum has only a right side."""

    left: str
    relation: str
    right: str


def format_latex_program(program: ast.Program) -> str:
    r"""Return `program` as an `aligned` block, for use inside `\[ \]` or `$$ $$`."""
    # A `[` straight after the `\\` that ends a row would be read as its option; rows start with `\left[`.
    rows = (
        f"{left} &{relation or r'\quad'} {right}".lstrip()
        for left, relation, right in format_latex_equations(program)
    )
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def format_latex_equations(program: ast.Program) -> list[LatexEquation]:
    """Return the equations of `program`, with long sums wrapped. Data statements are omitted."""
    lines = []
    for statement in program.statements:
        match statement:
            case ast.Definition(left, ast.Sum() as right):
                texts = _wrap_sum(right)
                texts[-1] += _format_ranges(statement)
                first, *rest = texts
                lines += [
                    LatexEquation(_format_left_side(left), "=", first),
                    *(LatexEquation("", "", "{} " + line) for line in rest),
                ]
            case ast.Tilde() | ast.Definition():
                lines.append(format_latex_equation(statement))
    return lines


def format_latex_equation(statement: ast.Tilde | ast.Definition) -> LatexEquation:
    """Return `statement` as one equation, without wrapping."""
    if isinstance(statement, ast.Tilde):
        return LatexEquation(
            r",\ ".join(map(_format_left_side, statement.left)),
            r"\sim",
            format_latex_expression(statement.right)
            + "".join(map(_format_clause, statement.clauses))
            + _format_ranges(statement),
        )
    right = _format_as_number(statement.right) + _format_ranges(statement)
    return LatexEquation(_format_left_side(statement.left), "=", right)


def _format_clause(clause: ast.Clause) -> str:
    if clause.value is None:
        return rf" \quad \text{{({clause.keyword})}}"
    # In a paper, a bare "where" introduces another equation.
    keyword = "only where" if clause.keyword == "where" else clause.keyword
    return rf" \quad \text{{{keyword} }} {format_latex_expression(clause.value)}"


def _format_ranges(statement: ast.Tilde | ast.Definition) -> str:
    def format_word(word: ast.Expr) -> str:
        is_word = isinstance(word, ast.Name) and not (len(word.id) == 1 and word.id.isascii())
        return (
            format_latex_word(word.parts)
            if is_word and isinstance(word, ast.Name)
            else format_latex_expression(word)
        )

    return "".join(
        r", \quad \text{for } "
        + r"\ ".join(format_word(name) for name in (each.column, each.variable) if name)
        + rf" = 1, \dots, {format_word(each.count)}"
        for each in statement.ranges
    )


def _format_left_side(expr: ast.Expr) -> str:
    if isinstance(expr, ast.Vector) and len(expr.items) > 3:
        entries = r" \\ ".join("{" + format_latex_expression(item) + "}" for item in expr.items)
        return rf"\begin{{bmatrix}} {entries} \end{{bmatrix}}"
    return _format_as_number(expr)


def _wrap_sum(expr: ast.Sum) -> list[str]:
    lines, line_width = [""], 0
    for term, text in zip(expr.terms, _format_terms(expr), strict=True):
        length = len(format_expression(term)) + 3
        if line_width and line_width + length > _MAX_SUM_WIDTH:
            lines.append("")
            line_width = 0
        lines[-1] = f"{lines[-1]} {text}".lstrip()
        line_width += length
    return lines


def _format_terms(expr: ast.Sum) -> list[str]:
    rest = zip(expr.signs[1:], expr.terms[1:], strict=True)
    return [
        _format_operand(expr.terms[0], Precedence.PRODUCT),
        *(f"{sign} {_format_right_operand(term, Precedence.PRODUCT)}" for sign, term in rest),
    ]


def format_latex_expression(expr: ast.Expr) -> str:
    """Return `expr` as LaTeX mathematics."""
    match expr:
        case ast.Number(value):
            mantissa, _, exponent = format_number(value).partition("e")
            return rf"{mantissa} \times 10^{{{exponent}}}" if exponent else mantissa
        case ast.Text(value):
            return format_latex_text(f"“{value}”")
        case ast.Name(parts):
            return r"\infty" if parts == ("inf",) else format_latex_symbol(parts)
        case ast.Dot():
            return r"\bullet"
        case ast.Index(name, indices):
            return format_latex_symbol(name.parts, ",".join(map(_format_index, indices)))
        case ast.Vector(items):
            return rf"\left[{_format_items(items)}\right]"
        case ast.Call():
            return _format_call(expr)
        case ast.Unary(op, operand):
            return _get_operator_symbol("neg" if op == "-" else op) + _format_right_operand(
                operand, get_precedence(expr)
            )
        case ast.Binary():
            return _format_binary(expr)
        case ast.Sum():
            return " ".join(_format_terms(expr))
        case ast.Truncation(distribution, lower, upper):
            low = r"-\infty" if lower is None else format_latex_expression(lower)
            high = r"\infty" if upper is None else format_latex_expression(upper)
            return rf"{format_latex_expression(distribution)}\ \text{{T}}\left[{low}, {high}\right]"


def _format_index(expr: ast.Expr) -> str:
    """Return the index `expr`. As in Gelman and Hill, the inner index of `a[g[i]]` is in brackets."""
    if isinstance(expr, ast.Index):
        return f"{format_latex_symbol(expr.name.parts)}[{','.join(map(_format_index, expr.indices))}]"
    return format_latex_expression(expr)


def _format_binary(expr: ast.Binary) -> str:
    if expr.op == "/":
        return rf"\frac{{{_format_as_number(expr.left)}}}{{{_format_as_number(expr.right)}}}"
    left_precedence, right_precedence = get_operand_precedences(expr)
    if expr.op == "^":
        is_scientific = isinstance(expr.left, ast.Number) and "e" in format_number(expr.left.value)
        base = _format_operand(expr.left, left_precedence + is_scientific)
        return f"{{{base}}}^{{{_format_as_number(expr.right)}}}"
    left = _format_operand(expr.left, left_precedence)
    return f"{left} {_get_operator_symbol(expr.op)} {_format_right_operand(expr.right, right_precedence)}"


def _get_operator_symbol(name: str) -> str:
    spec = FUNCTIONS.get(name)  # the `:` of a formula has no record
    return spec.latex if spec and spec.latex else name


def _format_call(call: ast.Call) -> str:
    name = call.function.id
    spec = FUNCTIONS[name] if name in FUNCTION_ARITY else None
    match name, call.args, call.keywords:
        case _, (argument,), () if spec and spec.latex_delimiters:
            return format_latex_expression(argument).join(spec.latex_delimiters)
        case "mean", (ast.Name((_,)) as argument,), ():
            return rf"\overline{{{format_latex_expression(argument)}}}"
    symbol = spec.latex if spec else _REDUCTION_SYMBOLS.get(name)
    head = symbol or _DISTRIBUTION_SYMBOLS.get(name.lower()) or format_latex_word(call.function.parts)
    keywords = [
        f"{format_latex_word(key.parts)} = {_format_as_number(value)}" for key, value in call.keywords
    ]
    return head + _add_parentheses(", ".join([*map(_format_argument, call.args), *keywords]))


def _format_argument(expr: ast.Expr) -> str:
    """Return the positional argument `expr`, so that `x == 1` does not look like a named one."""
    is_like_keyword = isinstance(expr, ast.Binary) and expr.op == "==" and isinstance(expr.left, ast.Name)
    return _format_as_number(expr) if is_like_keyword else format_latex_expression(expr)


def _format_as_number(expr: ast.Expr) -> str:
    """Return `expr` in a numeric context, where a condition becomes an indicator function."""
    is_condition = Precedence.OR <= get_precedence(expr) <= Precedence.COMPARISON
    return (
        rf"\mathbf{{1}}\left[{format_latex_expression(expr)}\right]"
        if is_condition
        else format_latex_expression(expr)
    )


def _format_operand(expr: ast.Expr, min_precedence: int) -> str:
    if get_precedence(expr) >= min_precedence:
        return format_latex_expression(expr)
    return (
        _format_as_number(expr)
        if Precedence.OR <= get_precedence(expr) <= Precedence.COMPARISON < min_precedence
        else _add_parentheses(format_latex_expression(expr))
    )


def _format_right_operand(expr: ast.Expr, min_precedence: int) -> str:
    text = _format_operand(expr, min_precedence)
    return _add_parentheses(text) if text.startswith("-") and min_precedence > Precedence.SUM else text


def _format_items(items: Iterable[ast.Expr]) -> str:
    return ", ".join(map(format_latex_expression, items))


def _add_parentheses(text: str) -> str:
    return rf"\left({text}\right)" if r"\frac" in text else f"({text})"
