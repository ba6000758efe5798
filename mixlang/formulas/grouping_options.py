"""Parses the calls that give structure to a group term: `gr`, `mm` and `car`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_list
from mixlang.formulas.r_functions import R_TRUTH_VALUES
from mixlang.syntax import ast
from mixlang.syntax.printer import format_expression

GROUPING_FUNCTIONS = ("gr", "mm")
_COMMON_KEYWORDS = ("cor", "id", "cov", "dist")
_KEYWORDS = {"gr": ("by", "rank", *_COMMON_KEYWORDS), "mm": ("weights", "scale", *_COMMON_KEYWORDS)}


@dataclass(frozen=True)
class GroupingOptions:
    """The arguments of `gr`, `mm` or `car`. The defaults are those of a plain group term."""

    is_membership: bool = False  # each grouping column is one membership, and not part of an interaction
    weights: tuple[ast.Expr, ...] = ()
    normalizes_weights: bool = True
    by: ast.Expr | None = None
    matrix: ast.Name | None = None
    is_student: bool = False
    car_type: str | None = None
    rank: int | None = None  # of the covariance of the effects, if it is restricted
    span: Span | None = field(default=None, compare=False)

    @property
    def expressions(self) -> tuple[ast.Expr, ...]:
        """Return the arguments that read columns, except the grouping columns."""
        return (*self.weights, *filter(None, [self.by]))


@dataclass(frozen=True)
class Grouping:
    """A parsed call of `gr`, `mm` or `car`."""

    columns: tuple[ast.Expr, ...]
    options: GroupingOptions
    is_correlated: bool = True
    id: ast.Expr | None = None


def parse_grouping_call(call: ast.Call) -> Grouping:
    """Parse `call`, a call of `gr` or `mm`."""
    function = call.function.id
    keywords = _collect_keywords(call, _KEYWORDS[function])
    is_membership, columns = function == "mm", call.args
    if len(columns) < 2 if is_membership else len(columns) != 1:
        expected = "two or more grouping columns" if is_membership else "one grouping column"
        message = f"`{function}` takes {expected}, got {len(columns)}."
        raise MixlangError(message, call.span, "write `gr(g, cov = A)` or `mm(g1, g2)`")
    options = GroupingOptions(
        is_membership,
        _parse_weights(keywords.get("weights"), len(columns)),
        parse_truth_value(keywords, "scale", default=True),
        keywords.get("by"),
        _parse_matrix_name("cov", keywords["cov"]) if "cov" in keywords else None,
        _parse_choice(keywords, "dist", ("gaussian", "student")) == "student",
        rank=_parse_rank(keywords),
        span=call.span,
    )
    if options.matrix and (options.by or options.is_student):
        message = f"`cov` cannot be combined with `{'by' if options.by else 'dist'}`."
        raise MixlangError(message, call.span, "keep one of the two")
    group_id = keywords.get("id")
    return Grouping(
        columns if is_membership else _split_interaction(columns[0]),
        options,
        parse_truth_value(keywords, "cor", default=True),
        ast.Name((group_id.value,)) if isinstance(group_id, ast.Text) else group_id,
    )


def parse_car_call(call: ast.Call) -> Grouping:
    """Parse `call`, as in `car(W, gr = area, type = "icar")`."""
    names = ("M", "gr", "type")
    keywords = _collect_keywords(call, names)
    free_names = [name for name in names if name not in keywords]
    keywords |= zip(free_names, call.args, strict=False)
    if len(call.args) != len(free_names) or len(keywords) < len(names):
        raise MixlangError(
            "`car` takes an adjacency matrix, `gr` and `type`: rows are matched to the matrix by label, and "
            'brms\'s default type "escar" is not supported.',
            call.span,
            'write `car(W, gr = area, type = "icar")`, or `type = "bym2"`',
        )
    options = GroupingOptions(
        matrix=_parse_matrix_name("M", keywords["M"]),
        car_type=_parse_choice(keywords, "type", ("icar", "bym2")),
        span=call.span,
    )
    return Grouping(_split_interaction(keywords["gr"]), options)


def _collect_keywords(call: ast.Call, names: Sequence[str]) -> dict[str, ast.Expr]:
    for key, _ in call.keywords:
        if key.id not in names:
            message = f"`{call.function.id}` does not support the argument `{key.id}`."
            raise MixlangError(message, key.span, f"its arguments are {format_list(names)}")
    return {key.id: value for key, value in call.keywords if value != ast.Name(("NULL",))}


def _split_interaction(expr: ast.Expr) -> tuple[ast.Expr, ...]:
    """Return the columns of `expr`. Inside a call, `a:b` is parsed as one name."""
    if isinstance(expr, ast.Name):
        return tuple(ast.Name((part,), span=expr.span) for part in expr.parts)
    if not isinstance(expr, ast.Call):
        message = f"A grouping column is a name or an interaction, got `{format_expression(expr)}`."
        raise MixlangError(message, expr.span, "write one group term for each grouping")
    return (expr,)


def _parse_rank(keywords: Mapping[str, ast.Expr]) -> int | None:
    if (expr := keywords.get("rank")) is None:
        return None
    if not (isinstance(expr, ast.Number) and expr.value >= 1 and float(expr.value).is_integer()):
        raise MixlangError(f"`rank` must be a positive integer, got `{format_expression(expr)}`.", expr.span)
    if others := sorted(keywords.keys() - {"rank"}):
        raise MixlangError(f"`rank` cannot be combined with `{others[0]}`.", expr.span, "keep one of the two")
    return int(expr.value)


def _parse_weights(expr: ast.Expr | None, member_count: int) -> tuple[ast.Expr, ...]:
    match expr:
        case None:
            return ()
        case ast.Call(ast.Name(("cbind",)), weights, ()) if len(weights) == member_count:
            return weights
    message = f"`weights` must be a `cbind` of {member_count} columns, got `{format_expression(expr)}`."
    raise MixlangError(message, expr.span, "write `weights = cbind(w1, w2)`, one for each grouping column")


def _parse_matrix_name(argument: str, expr: ast.Expr) -> ast.Name:
    if not (isinstance(expr, ast.Name) and len(expr.parts) == 1):
        message = f"`{argument}` must be the name of a matrix in `data2`, got `{format_expression(expr)}`."
        raise MixlangError(message, expr.span, 'write its name, and pass data2={"A": ...}')
    return expr


def _parse_choice(keywords: Mapping[str, ast.Expr], name: str, choices: Sequence[str]) -> str:
    """Return the text of the argument `name` in `keywords`, by default the first of `choices`."""
    expr = keywords.get(name, ast.Text(choices[0]))
    if not (isinstance(expr, ast.Text) and expr.value in choices):
        expected = format_list(choices, '"', conjunction="or")
        raise MixlangError(f"`{name}` must be {expected}, got `{format_expression(expr)}`.", expr.span)
    return expr.value


def parse_truth_value(keywords: Mapping[str, ast.Expr], name: str, *, default: bool) -> bool:
    """Return the argument `name` in `keywords`, which must be TRUE or FALSE, or else `default`."""
    if (expr := keywords.get(name)) is None:
        return default
    if not (isinstance(expr, ast.Name) and expr.id in R_TRUTH_VALUES):
        raise MixlangError(f"`{name}` must be TRUE or FALSE, got `{format_expression(expr)}`.", expr.span)
    return bool(R_TRUTH_VALUES[expr.id])
