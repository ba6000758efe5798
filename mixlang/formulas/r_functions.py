"""Translates the R functions in a formula to mixlang functions."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.common.messages import find_closest_name, format_count, format_list
from mixlang.compiler.resolve.calls import SUMMARY_FUNCTIONS
from mixlang.functions.registry import FUNCTION_ARITY
from mixlang.model_data.evaluator import REDUCTIONS
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression
from mixlang.syntax.tree import map_operands

ROW = ast.Name(("i",))
R_TRUTH_VALUES = {"TRUE": 1.0, "FALSE": 0.0, "T": 1.0, "F": 0.0, "True": 1.0, "False": 0.0}
_FUNCTION_ALIASES = {
    "plogis": "logistic",
    "inv_logit": "logistic",
    "qlogis": "logit",
    "pnorm": "Phi",
    "qnorm": "probit",
}
# Functions of R and Stan that the language lacks, as expressions of their arguments `a` and `b`.
_FUNCTION_DEFINITIONS = {
    name: text
    for names, text in {
        "pmax fmax": "ifelse(a > b, a, b)",
        "pmin fmin": "ifelse(a < b, a, b)",
        "pow": "a^b",
        "fabs": "abs(a)",
        "step": "ifelse(a < 0, 0, 1)",
        "sign": "(a > 0) - (a < 0)",
        "expm1": "exp(a) - 1",
        "log1m": "log1p(-a)",
        "tan": "sin(a) / cos(a)",
        "atan": "inv_tan_half(a) / 2",
        "asin": "inv_tan_half(a / (1 + sqrt(1 - a^2)))",
        "atanh": "logit((1 + a) / 2) / 2",
        "asinh": "log(squareplus(2 * a))",
        "Phi_approx": "logistic(0.07056 * a^3 + 1.5976 * a)",
    }.items()
    for name in names.split()
}
_MAX_ARGUMENT_NODES = 1_000  # a definition may repeat an argument, so nested calls grow exponentially
_MANUAL_EXPANSION_FIX = "expand the rest of the formula, and add the term's equations to the model"
_UNSUPPORTED_GROUPS = {
    "te ti": ("tensor products with overlapping penalties", "write `t2(x, z)`, as in brms"),
    "s t2 gp mo poly bs ns": ("inside a function or as a grouping factor", "write it as a term of its own"),
    "me mi": (
        "in a group term or inside a function",
        "write it as a population term, alone or in an interaction",
    ),
    "cs cse": ("category-specific effects", 'write it as a population term of "sratio", "cratio" or "acat"'),
    "mmc": ("covariates of members", f"{_MANUAL_EXPANSION_FIX}: `x1[i] * u[g1[i]] + x2[i] * u[g2[i]]`"),
    "gr mm car": ("in this position", "write a whole term, as in `(1 | mm(g1, g2))` or `+ car(...)`"),
    "ar ma arma cosy unstr": ("in this position", "add it as a term of its own to the response's formula"),
    "sar fcor": (
        "autocorrelation",
        "remove it, or use a lagged column as a predictor",
    ),
    "mvbind": ("in this position", "write it as the whole response: `mvbind(a, b) ~ x`"),
    "cbind": (
        "a matrix",
        'write `successes | trials(n)`, or for several counts use the family "multinomial"',
    ),
    "Surv": ("a survival object", "write `time | cens(censored)`"),
    "factor as.factor ordered as.ordered relevel C": (
        "inside a function",
        "write `factor(x)` as a term, or make the column categorical in the data",
    ),
    "offset": ("inside a function", "add it as a term of its own"),
}
_UNSUPPORTED_FUNCTIONS = {
    name: reason for names, reason in _UNSUPPORTED_GROUPS.items() for name in names.split()
}
FORMULA_FUNCTIONS = frozenset(
    {
        "I",
        "round",
        "ceiling",
        *_UNSUPPORTED_FUNCTIONS,
        *_FUNCTION_ALIASES,
        *_FUNCTION_DEFINITIONS,
        *SUMMARY_FUNCTIONS,
        *FUNCTION_ARITY,
    }
)


def reject_unsupported_call(call: ast.Call) -> None:
    """Raise an error if `call` is to a known R or brms function that is not supported."""
    if reason := _UNSUPPORTED_FUNCTIONS.get(call.function.id):
        feature, fix = reason
        raise MixlangError(f"`{call.function.id}()` is not supported ({feature}).", call.span, fix)


def iter_value_names(node: ast.Node) -> Iterator[ast.Name]:
    """Yield the names in `node` that denote values, excluding function and keyword names."""
    match node:
        case ast.Name():
            yield node
        case ast.Call(_, args, keywords):
            for argument in (*args, *(value for _, value in keywords)):
                yield from iter_value_names(argument)
        case _:
            for child in ast.iter_children(node):
                yield from iter_value_names(child)


def make_missing_column_error(name: ast.Name, columns: Collection[str]) -> MixlangError:
    """Build the error for a `name` that is not in `columns`."""
    closest_name = find_closest_name(name.id, columns)
    fix = (
        f"did you mean `{closest_name}`?"
        if closest_name
        else f"the columns are {format_list(list(columns), max_items=20)}"
    )
    return MixlangError(f"The data has no column `{name.id}`.", name.span, fix)


def translate_r_expression(expr: ast.Expr, columns: Collection[str], *, unindexed: bool = False) -> ast.Expr:
    """Translate the R expression `expr` of `columns`, preserving spans: `log(x)` becomes `log(x[i])`.

    With `unindexed`, columns get no row index.
    """

    def translate_operand(part: ast.Expr) -> ast.Expr:
        return translate_r_expression(part, columns, unindexed=unindexed)

    match expr:
        case ast.Name() if expr.id in columns:
            return expr if unindexed else ast.Index(expr, (replace(ROW, span=expr.span),), span=expr.span)
        case ast.Name() if expr.id in R_TRUTH_VALUES:
            return ast.Number(R_TRUTH_VALUES[expr.id], span=expr.span)
        case ast.Name() if expr.id not in ("pi", "inf", "Inf"):
            raise make_missing_column_error(expr, columns)
        case ast.Name():
            return replace(expr, parts=(expr.id.lower(),))
        case ast.Number() | ast.Text():
            return expr
        case ast.Unary():
            return replace(expr, operand=translate_operand(expr.operand))
        case ast.Binary():
            return replace(expr, left=translate_operand(expr.left), right=translate_operand(expr.right))
        case ast.Sum():
            return replace(expr, terms=tuple(map(translate_operand, expr.terms)))
        case ast.Call():
            return _translate_call(expr, columns, unindexed=unindexed)
    raise MixlangError(
        f"A formula's columns take no index, got `{format_expression(expr)}`.",
        expr.span,
        "write the column's name alone",
    )


def _reject_nested_rounding(call: ast.Call) -> None:
    """Raise an error if an argument of `call` calls `round`: each level would double the expression."""
    pending: list[ast.Node] = [*call.args]
    while pending:
        if isinstance(node := pending.pop(), ast.Call) and node.function.id == "round":
            raise MixlangError(
                "`round()` is not supported inside `round()`.", node.span, "compute it as a column"
            )
        pending += ast.iter_children(node)


def _expand_definition(call: ast.Call, args: tuple[ast.Expr, ...]) -> ast.Expr:
    """Return the definition of the function of `call`, on its translated `args`."""
    name = call.function.id
    definition = parse_expression(_FUNCTION_DEFINITIONS[name])
    parameters = sorted({parameter.id for parameter in iter_value_names(definition)})
    if call.keywords or len(args) != len(parameters):
        raise MixlangError(f"`{name}` takes {format_count(len(parameters), 'unnamed argument')}.", call.span)
    if sum(len(ast.list_nodes(arg)) for arg in args) > _MAX_ARGUMENT_NODES:
        message = f"The arguments of `{name}()` expand to more than {_MAX_ARGUMENT_NODES:,} operations."
        raise MixlangError(message, call.span, "compute it as a column")

    def substitute_arguments(expr: ast.Expr) -> ast.Expr:
        if isinstance(expr, ast.Name):
            return args[parameters.index(expr.id)]
        return replace(map_operands(expr, substitute_arguments), span=call.span)

    return substitute_arguments(definition)


def _translate_call(call: ast.Call, columns: Collection[str], *, unindexed: bool) -> ast.Expr:
    reject_unsupported_call(call)
    name = _FUNCTION_ALIASES.get(call.function.id, call.function.id)
    args = tuple(
        translate_r_expression(arg, columns, unindexed=unindexed or name in REDUCTIONS) for arg in call.args
    )
    if name in _FUNCTION_DEFINITIONS:
        return _expand_definition(call, args)
    keywords = {key: translate_r_expression(value, columns, unindexed=True) for key, value in call.keywords}
    options = {key.id: value for key, value in keywords.items()}

    def make_call(function: str, *arguments: ast.Expr) -> ast.Call:
        return ast.Call(replace(call.function, parts=(function,)), arguments, span=call.span)

    match name, args, options:
        case "I", (value,), {} if not options:
            return value
        case ("log", (value, base), {**rest}) | ("log", (value,), {"base": base, **rest}) if not rest:
            return ast.Binary("/", make_call("log", value), make_call("log", base), span=call.span)
        case "ceiling", (value,), {} if not options:
            return ast.Unary("-", make_call("floor", ast.Unary("-", value)), span=call.span)
        case "round", (value,), {} if not options:
            _reject_nested_rounding(call)
            # This difference rounds half to even, as R does.
            halves = (ast.Sum((ast.Number(0.5), value), ("+", sign)) for sign in "+-")
            floors = (make_call("floor", ast.Binary("/", half, ast.Number(2))) for half in halves)
            return ast.Sum(tuple(floors), ("+", "-"), span=call.span)
        case "scale", (value,), {} if options.keys() <= {"center", "scale"}:
            flags = tuple(options.get(key, ast.Number(1)) for key in ("center", "scale"))
            if flags[0] != ast.Number(1) or flags[1] not in (ast.Number(0), ast.Number(1)):
                fix = "write the arithmetic, as in `I((x - 10) / 2)`"
                raise MixlangError("The only option of `scale()` is `scale=FALSE`.", call.span, fix)
            return make_call("scale" if flags[1] == ast.Number(1) else "center", value)
    return replace(make_call(name, *args), keywords=tuple(keywords.items()))
