"""Rewrites a call in an R formula to an equivalent that `mixlang.formula` reads."""

from dataclasses import replace

from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, RNumber, RString, RSum
from mixlang.formulas.r_calls.values import ValueReader, match_arguments
from mixlang.model_data.evaluator import REDUCTIONS

_TRUE_NAMES = (RName("TRUE"), RName("T"))


def rewrite_call(call: RCall, values: ValueReader) -> RNode | None:
    """Return an expression with the value of `call`, or None if `call` is printed as it is."""
    match call:
        case RCall("[", (RCall("scale") as scaled, RName(""), RNumber(1)), ()) | RCall(
            "c" | "as.vector" | "drop", (RCall("scale") as scaled,), ()
        ):
            return scaled
        case RCall("[", (RName() as table, RName(""), key), ()) | RCall(
            "[", (RName() as table, RCall("[", (key,), ())), ()
        ) if isinstance(name := values.reduce_node(key), RString):
            return RCall("$", (table, name), span=call.span)
        case RCall("get", (key,), ()) if isinstance(name := values.reduce_node(key), RString):
            return RName(name.value, span=call.span)
        case RCall("scale", args, keywords) if args[1:] or any(
            isinstance(values.reduce_node(option), RNumber) for _, option in keywords
        ):
            return _rewrite_scale(call, values)
        case RCall(function, (_,), (("na.rm", flag),)) if function in REDUCTIONS:
            # A summary in a formula already skips missing values.
            return replace(call, keywords=()) if flag in _TRUE_NAMES else None
        case RCall("if_else" | "fifelse", (_, _, _), ()):
            return replace(call, function="ifelse")
        case RCall("between", (value, lower, upper), ()):
            return _add_parentheses(RCall("&", (RCall(">=", (value, lower)), RCall("<=", (value, upper)))))
        case RCall("dummy", (column, RString() as level), ()):
            return RCall("as.numeric", (RCall("==", (column, level)),), span=call.span)
        case RCall("fct_relevel", (column, RString() as level), ()):
            return RCall("relevel", (RCall("as.factor", (column,)),), (("ref", level),), span=call.span)
        case RCall("%%" | "%/%" as operator, (left, right)):
            quotient = RCall("floor", (RCall("/", (left, right)),), span=call.span)
            remainder = RSum((left, RCall("*", (right, quotient))), ("+", "-"))
            return _add_parentheses(remainder) if operator == "%%" else quotient
    return None


def _add_parentheses(node: RNode) -> RCall:
    return RCall("(", (node,), span=node.span)


def _rewrite_scale(call: RCall, values: ValueReader) -> RNode | None:
    """Return the `scale` in `call` with named flags, or as arithmetic if its options are numbers."""
    options = match_arguments(call, ["x", "center", "scale"])
    if (value := options.pop("x", None)) is None:
        return None
    match [values.reduce_node(options.get(key, RName("TRUE"))) for key in ("center", "scale")]:
        case RName(), RName():
            return replace(call, args=(value,), keywords=tuple(options.items()))
        case RNumber() as center, RNumber() | RName("FALSE" | "F") as divisor:
            result: RNode = RSum((_add_parentheses(value), _add_parentheses(center)), ("+", "-"))
            if isinstance(divisor, RNumber):
                result = RCall("/", (_add_parentheses(result), _add_parentheses(divisor)))
            return RCall("I", (result,), span=call.span)
        case RName("TRUE" | "T"), RNumber() as divisor:  # the number 1 is a divisor, and not TRUE
            centered = RCall("scale", (value,), (("scale", RName("FALSE")),))
            return RCall("I", (RCall("/", (centered, _add_parentheses(divisor))),), span=call.span)
    raise values.make_value_error(call, "scale", "given flags, or numbers for both `center` and `scale`")
