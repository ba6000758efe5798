"""Prints formulas and expressions as R code. Users' text is always a quoted name or a string."""

import re
from collections.abc import Mapping, Sequence

from mixlang.common.errors import MixlangError
from mixlang.formulas.factor_calls import unwrap_factor_call
from mixlang.formulas.r_functions import FORMULA_FUNCTIONS
from mixlang.syntax import ast
from mixlang.syntax.printer import format_expression, format_number

_SYNTACTIC_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.]*")
_RESERVED_WORDS = frozenset(
    [
        "if",
        "else",
        "repeat",
        "while",
        "function",
        "for",
        "in",
        "next",
        "break",
        "NULL",
        "NA",
        "NaN",
        "NA_integer_",
        "NA_real_",
        "NA_character_",
        "NA_complex_",
    ]
)
_R_CONSTANTS = {"True": "TRUE", "False": "FALSE", "inf": "Inf"}
_R_FUNCTIONS = {
    "logistic": "plogis",
    "inv_logit": "plogis",
    "logit": "qlogis",
    "Phi": "pnorm",
    "probit": "qnorm",
    "ln": "log",
}
# Any other function would run in R, although the expansion skips it in a term that is subtracted.
_FUNCTIONS_OF_R = (
    "c cbind factor as.factor ordered as.ordered relevel C cut interaction as.numeric as.double as.integer "
    "as.character offset trials cens se trunc weights rate subset thres dec mi me mvbind gr mm mmc cs cse "
    "car bhaz "
    "dirichlet"
)
_MIXLANG_ONLY_FUNCTIONS = ("inv_cloglog", "softplus")
_OPERATORS = {"or": ("|", 1), "and": ("&", 2), "*": ("*", 6), "/": ("/", 6), ":": (":", 7), "^": ("^", 9)}
_NEGATION, _COMPARISON, _SUM, _SIGN, _ATOM = 3, 4, 5, 8, 10


def quote_r_string(text: str, quote: str = '"') -> str:
    """Return `text` between two of `quote`, with every character escaped that could end or hide it."""

    def escape_character(character: str) -> str:
        if character in (quote, "\\"):
            return "\\" + character
        if character.isprintable():
            return character
        if quote == "`":  # R allows no \U there
            return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="replace"))
        return f"\\U{{{ord(character):x}}}"

    return quote + "".join(map(escape_character, text)) + quote


def quote_r_name(name: str) -> str:
    """Return `name` as an R symbol, in backticks unless it is syntactic."""
    return (
        name if _SYNTACTIC_NAME.fullmatch(name) and name not in _RESERVED_WORDS else quote_r_string(name, "`")
    )


def format_r_vector(items: Sequence[str]) -> str:
    """Return the R vector of the already formatted `items`."""
    return f"c({', '.join(items)})"


class RPrinter:
    """Prints with the column names in `substitutions` in place of their terms, and `.` as `dot_columns`."""

    def __init__(
        self, substitutions: Mapping[ast.Expr, str], dot_columns: Sequence[str] = (), *, is_stan: bool = False
    ) -> None:
        """With `is_stan`, functions have their names in Stan, as a non-linear formula needs."""
        self._substitutions, self._dot_columns = substitutions, dot_columns
        self._function_names = (
            {"logistic": "inv_logit", "plogis": "inv_logit", "ln": "log"} if is_stan else _R_FUNCTIONS
        )
        self._group_ids: dict[ast.Expr, str] = {}

    def format_expr(self, expr: ast.Expr, minimum_precedence: int = 0) -> str:
        """Format `expr`, in parentheses if it binds less tightly than `minimum_precedence`."""
        text, precedence = self._format_node(expr)
        return f"({text})" if precedence < minimum_precedence else text

    def _format_node(self, expr: ast.Expr) -> tuple[str, int]:
        if expr in self._substitutions:
            return quote_r_name(self._substitutions[expr]), _ATOM
        match expr:
            case ast.Number(value):
                return format_number(value), _ATOM
            case ast.Text(value):
                return quote_r_string(value), _ATOM
            case ast.Name():
                return quote_r_name(_R_CONSTANTS.get(expr.id, expr.id)), _ATOM
            case ast.Dot():
                return " + ".join(map(quote_r_name, self._dot_columns)), _SUM
            case ast.Vector(items):
                return format_r_vector([self.format_expr(item) for item in items]), _ATOM
            case ast.Unary(operator, operand):
                symbol, precedence = ("-", _SIGN) if operator == "-" else ("!", _NEGATION)
                return symbol + self.format_expr(operand, _SIGN), precedence
            case ast.Sum(terms, signs):
                rest = (
                    f" {sign} {self.format_expr(term, _SUM + 1)}"
                    for sign, term in zip(signs[1:], terms[1:], strict=True)
                )
                return self.format_expr(terms[0], _SUM) + "".join(rest), _SUM
            case ast.Binary(operator, left, right):
                symbol, precedence = _OPERATORS.get(operator, (operator, _COMPARISON))
                is_left_associative = precedence != _COMPARISON and symbol != "^"
                operands = (
                    self.format_expr(left, precedence + (not is_left_associative)),
                    self.format_expr(right, precedence + 1),
                )
                return (symbol if symbol in ":^" else f" {symbol} ").join(operands), precedence
            case ast.Call():
                return self._format_call(expr), _ATOM
        raise MixlangError(f"`{format_expression(expr)}` cannot be written in R.", expr.span)

    def _format_call(self, call: ast.Call) -> str:
        name = call.function.id
        if name in ("|", "||"):
            terms, *ids, grouping = call.args
            labels = [self._group_ids.setdefault(item, f"ID{len(self._group_ids) + 1}") for item in ids]
            grouping_text = RPrinter({}).format_expr(_simplify_grouping(grouping))
            return "(" + f" {name} ".join([self.format_expr(terms), *labels, grouping_text]) + ")"
        keywords = [f"{quote_r_name(key.id)} = {self.format_expr(value)}" for key, value in call.keywords]
        is_known = name.removeprefix("resp_") in {*FORMULA_FUNCTIONS, *_FUNCTIONS_OF_R.split(), *_R_FUNCTIONS}
        is_grouped = name in ("mean", "sd", "median", "min", "max", "sum", "center", "scale") and any(
            key.id == "by" for key, _ in call.keywords
        )
        if not is_known or is_grouped or name in _MIXLANG_ONLY_FUNCTIONS:
            message = f"`{format_expression(call)}` has no counterpart in R."
            raise MixlangError(message, call.span, "compute it as a column of the data")
        if name == "center":
            name, keywords = "scale", ["scale = FALSE"]
        arguments = ", ".join([*map(self.format_expr, call.args), *keywords])
        return f"{self._function_names.get(name, name)}({arguments})"


def _simplify_grouping(expr: ast.Expr) -> ast.Expr:
    """Remove `factor()` and `interaction()` from the grouping `expr`, since brms takes only names there."""
    match unwrap_factor_call(expr):
        case ast.Binary(operator, left, right):
            return ast.Binary(operator, _simplify_grouping(left), _simplify_grouping(right))
        case ast.Call(ast.Name(("interaction",)), (first, second, *rest)) as call:
            remainder = ast.Call(call.function, (second, *rest)) if rest else second
            return _simplify_grouping(ast.Binary(":", first, remainder))
        case operand:
            return operand
