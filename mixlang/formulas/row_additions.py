"""The additions that act on the rows of a response: `weights`, `rate`, `subset`, `mi`."""

from dataclasses import dataclass, replace

import numpy as np

from mixlang.common.arrays import Bools
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_float
from mixlang.data.table import Table
from mixlang.formulas.families import FormulaFamily
from mixlang.formulas.name_allocator import NameAllocator
from mixlang.formulas.r_functions import R_TRUTH_VALUES
from mixlang.formulas.variables import VariableRegistry, select_complete_rows
from mixlang.syntax import ast
from mixlang.syntax.printer import format_expression

_SIGNATURES = {"weights": ("x", "scale"), "rate": ("denom",), "subset": ("x",), "mi": ("sdy",)}
_EXAMPLES = {"weights": "weights(w)", "rate": "rate(exposure)", "subset": "subset(keep)", "mi": "mi()"}
_RATE_FAMILIES = ("poisson", "negbinomial", "geometric")


@dataclass(frozen=True)
class RowAdditions:
    """The arguments of one response's row additions, in R's syntax."""

    weight: ast.Expr | None = None
    exposure: ast.Expr | None = None
    subset: ast.Expr | None = None
    is_imputed: bool = False
    has_measurement_error: bool = False

    @property
    def expressions(self) -> list[ast.Expr]:
        """Return the weight and the exposure, if present."""
        return [expr for expr in (self.weight, self.exposure) if expr]


def split_row_additions(formula: ast.Formula, family: FormulaFamily) -> tuple[ast.Formula, RowAdditions]:
    """Return `formula` without its row additions, and their arguments, validated against `family`.

    A normal outcome with `mi(se)` has the marginal distribution of `se(se, sigma=TRUE)`, which replaces it.
    """
    expr = formula.additions
    calls = expr.terms if isinstance(expr, ast.Sum) and "-" not in expr.signs else filter(None, [expr])
    others, arguments = list[ast.Expr](), dict[str, dict[str, ast.Expr]]()
    for call in calls:
        name = call.function.id.removeprefix("resp_") if isinstance(call, ast.Call) else ""
        if not isinstance(call, ast.Call) or name not in _SIGNATURES:
            others.append(call)
            continue
        if name in arguments:
            raise MixlangError(f"`{name}()` is given twice.", call.span, "keep one")
        arguments[name] = _bind_arguments(name, call)
        _validate_family(name, call, family)
        if error := arguments[name].get("sdy"):
            others.append(ast.Call(ast.Name(("se",)), (error, ast.Number(1)), span=call.span))
    if not arguments:
        return formula, RowAdditions()
    if "mi" in arguments and not isinstance(formula.response, ast.Name):
        message = f"`mi()` needs a column as the response, got `{format_expression(formula.response)}`."
        raise MixlangError(message, formula.response.span, "transform the column in the data")
    additions = RowAdditions(
        _read_weight(arguments["weights"]) if "weights" in arguments else None,
        arguments.get("rate", {}).get("denom"),
        arguments.get("subset", {}).get("x"),
        "mi" in arguments,
        bool(arguments.get("mi")),
    )
    remaining = ast.Sum(tuple(others), ("+",) * len(others)) if others else None
    return replace(formula, additions=remaining), additions


def _bind_arguments(name: str, call: ast.Call) -> dict[str, ast.Expr]:
    signature = _SIGNATURES[name]
    arguments = {key.id: value for key, value in call.keywords}
    arguments |= zip([key for key in signature if key not in arguments], call.args, strict=False)
    is_bound = len(arguments) == len(call.args) + len(call.keywords) and arguments.keys() <= set(signature)
    if not is_bound or (name != "mi" and signature[0] not in arguments):
        message = f"These arguments of `{name}()` are not supported."
        raise MixlangError(message, call.span, f"write `{_EXAMPLES[name]}`")
    return arguments


def _validate_family(name: str, call: ast.Call, family: FormulaFamily) -> None:
    if name == "rate" and family.name not in _RATE_FAMILIES:
        fix = 'use "poisson", "negbinomial" or "geometric", or add `offset(log(exposure))` to the terms'
    elif name == "mi" and (call.args or call.keywords) and family.name != "gaussian":
        fix = 'use the family "gaussian", or write the equations with a latent value for each row'
    else:
        return
    message = f"`{format_expression(call)}` is not supported for the family `{family.name}`."
    raise MixlangError(message, call.span, fix)


def _read_weight(arguments: dict[str, ast.Expr]) -> ast.Expr:
    weight, flag = arguments["x"], arguments.get("scale", ast.Name(("FALSE",)))
    if (is_scaled := R_TRUTH_VALUES.get(format_expression(flag))) is None:
        message = f"`scale` must be TRUE or FALSE, got `{format_expression(flag)}`."
        raise MixlangError(message, flag.span, "write `weights(w, scale=TRUE)`")
    mean = ast.Call(ast.Name(("mean",)), (weight,), span=weight.span)
    return ast.Binary("/", weight, mean, span=weight.span) if is_scaled else weight


def evaluate_subset(subset: ast.Expr | None, table: Table, *, drop_missing: bool) -> Bools:
    """Return the mask of the rows of `table` where `subset` holds, which is every row for None."""
    if subset is None:
        return np.ones(len(table), bool)
    complete = select_complete_rows(table, [subset], drop_missing=drop_missing)
    variables = VariableRegistry(complete, complete, NameAllocator(table.columns), "sum")
    if variables.is_factor(subset) or not np.isin(values := variables.evaluate_numeric(subset), (0, 1)).all():
        message = f"`{format_expression(subset)}` is not true or false."
        raise MixlangError(message, subset.span, 'write a condition, as in `subset(group == "a")`')
    if not values.any():
        message = f"`{format_expression(subset)}` is false in every row."
        raise MixlangError(message, subset.span, "check the condition against the data")
    return np.isin(table.row_numbers, complete.row_numbers[values == 1])


def apply_exposure(call: ast.Expr, exposure: ast.Expr, variables: VariableRegistry, rows: Bools) -> ast.Expr:
    """Multiply the mean and any shape of the count distribution in `call` by `exposure`, as brms does."""
    values = variables.evaluate_numeric(exposure)
    if (is_invalid := (values <= 0) & rows).any():
        raise MixlangError(
            f"The exposure `{format_expression(exposure)}` is {format_float(values[is_invalid.argmax()])} in "
            f"row {variables.table.row_numbers[is_invalid.argmax()]}, but must be positive.",
            exposure.span,
            "correct the data, or leave the row out",
        )
    factor = variables.translate_expression(exposure)

    def multiply_arguments(node: ast.Expr) -> ast.Expr:
        if isinstance(node, ast.Truncation):
            return replace(node, distribution=multiply_arguments(node.distribution))
        assert isinstance(node, ast.Call)
        if node.function.id == "Censored":
            return replace(node, args=(multiply_arguments(node.args[0]),))
        products = (factor if arg == ast.Number(1) else ast.Binary("*", arg, factor) for arg in node.args)
        return replace(node, args=tuple(products))

    return multiply_arguments(call)
