"""Prints checked expressions and distributions, close to the syntax of a model."""

from mixlang.distributions.spec import DISTRIBUTION_SPECS
from mixlang.functions.registry import FUNCTIONS
from mixlang.functions.spec import ATOM_PRECEDENCE
from mixlang.ir.data_expressions import OPERATOR_PRECEDENCE
from mixlang.ir.design_spec import LEVEL_INDEX_KEY
from mixlang.ir.distributions import (
    CensoredNode,
    DistributionCall,
    DistributionNode,
    GaussianProcessNode,
    HurdleNode,
    MixtureNode,
    MVNormalNode,
    TruncatedNode,
    ZeroInflatedNode,
)
from mixlang.ir.expressions import Apply, Const, Data, Expr, Linear, Ref, Term
from mixlang.ir.free_variable import is_free_variable
from mixlang.ir.model import CheckedModel


def format_ir_expression(expr: Expr, model: CheckedModel) -> str:
    """Return `expr` as text, with the level labels and column names of `model`."""
    match expr:
        case Const(value):
            return "." if is_free_variable(expr) else f"{value:.6g}"
        case Data(key):
            return key
        case Ref(name, None):
            return name
        case Ref(name, int(position)):
            return (
                f"{name}[{model.design.dimensions[model.parameters[name].dimension or ''].labels[position]}]"
            )
        case Ref(name, index):
            return f"{name}[{'.' if index == LEVEL_INDEX_KEY else format_index(str(index), model)}]"
        case Apply(function, args) if function in OPERATOR_PRECEDENCE:
            # The left operand of + or * needs no parentheses at equal precedence.
            is_left_operand = [int(function in "+-*/" and position == 0) for position in range(len(args))]
            formatted_args = [
                _format_operand(arg, OPERATOR_PRECEDENCE[function] + 1 - is_left, model)
                for arg, is_left in zip(args, is_left_operand, strict=True)
            ]
            return "not " * (function == "not") + f" {function} ".join(formatted_args)
        case Apply(function, args):
            return f"{function}({', '.join(format_ir_expression(arg, model) for arg in args)})"
        case Linear(terms, offset):
            parts = [_format_term(term, model) for term in terms]
            parts += [format_ir_expression(offset, model)] * (offset != Const(0.0))
            return " + ".join(parts).replace(" + -", " - ")


def format_index(index_key: str, model: CheckedModel) -> str:
    """Return the column names of the index array `index_key` in `model`, separated by commas."""
    return ", ".join(index.display_name for index in model.design_spec.index_specs[index_key].key)


def _format_term(term: Term, model: CheckedModel) -> str:
    factors = [*([term.scale] if term.scale else []), term.ref]
    if isinstance(term.column, Data):
        factors.append(term.column)
    elif abs(term.column.value) != 1:
        factors.insert(0, term.column)
    sign = "-" * (term.column == Const(-1.0))
    return sign + " * ".join(_format_operand(factor, OPERATOR_PRECEDENCE["*"], model) for factor in factors)


def _format_operand(expr: Expr, min_precedence: int, model: CheckedModel) -> str:
    precedence = ATOM_PRECEDENCE
    if isinstance(expr, Apply):
        precedence = FUNCTIONS[expr.function].precedence
    elif isinstance(expr, Linear):
        precedence = OPERATOR_PRECEDENCE["+" if expr.terms[1:] or expr.offset != Const(0.0) else "*"]
    elif isinstance(expr, Data):
        data_expr = model.design_spec.data_exprs.get(expr.key)  # the frequencies of a basis have none
        precedence = data_expr.precedence if data_expr else ATOM_PRECEDENCE
    text = format_ir_expression(expr, model)
    return text if precedence >= min_precedence else f"({text})"


def format_distribution(distribution: DistributionNode, model: CheckedModel) -> str:
    """Return `distribution` as text, with the level labels and column names of `model`."""

    def format_argument(value: Expr | tuple[Expr, ...] | None) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(map(format_argument, value))}]"
        return "" if value is None else format_ir_expression(value, model)

    match distribution:
        case DistributionCall(name, args):
            spec = DISTRIBUTION_SPECS[name]
            needs_keyword = {
                argument.name: bool(spec.variant_of) or argument.optional for argument in spec.arguments
            }
            choices = {argument.name: argument.choices for argument in spec.arguments}
            formatted_args = [
                f"{key}=" * needs_keyword[key]
                + (
                    f'"{choices[key][int(value.value)]}"'
                    if choices[key] and isinstance(value, Const)
                    else format_argument(value)
                )
                for key, value in args.items()
            ]
            return f"{spec.display_name}({', '.join(formatted_args)})"
        case MVNormalNode(mean, sds, correlation, nu):
            start = f"MVStudentT({format_argument(nu)}, " if nu else "MVNormal("
            return f"{start}{format_argument(mean)}, sds {format_argument(sds)}, correlation {correlation})"
        case GaussianProcessNode(sd, lengths):
            return f"GP(sd={format_argument(sd)}, length={format_argument(lengths)})"
        case TruncatedNode(base, lower, upper):
            return f"{format_distribution(base, model)} T[{format_argument(lower)}, {format_argument(upper)}]"
        case CensoredNode(base, left, right, interval):
            pairs = zip(
                ("left", "right", "interval", "upper"), (left, right, *(interval or ())), strict=False
            )
            flags = [f"{keyword}={format_argument(value)}" for keyword, value in pairs if value]
            return f"Censored({format_distribution(base, model)}, {', '.join(flags)})"
        case ZeroInflatedNode(p, base) | HurdleNode(p, base):
            wrapper = distribution.display_name
            return f"{wrapper}({format_argument(p)}, {format_distribution(base, model)})"
        case MixtureNode(weights, components):
            return (
                f"Mixture({format_argument(weights)}, "
                f"{', '.join(format_distribution(component, model) for component in components)})"
            )
